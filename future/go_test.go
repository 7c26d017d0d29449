package future_test

import (
	"context"
	"errors"
	"runtime/pprof"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/internal/syncutil"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/keyed"
)

type work = func(context.Context) (int, error)

func thenOn(ctx context.Context, ex future.Executor, fn work) intFuture {
	return future.ThenOn(ctx, ex, future.Completed(0), func(ctx context.Context, _ int) (int, error) { return fn(ctx) })
}

// onExecutor and queries are the ways to start work.
var (
	onExecutor = map[string]func(context.Context, future.Executor, work) intFuture{"GoOn": future.GoOn[int], "ThenOn": thenOn}

	queries = map[string]func(context.Context, work) intFuture{
		"Go":     future.Go[int],
		"GoOn":   func(ctx context.Context, fn work) intFuture { return future.GoOn(ctx, spawn, fn) },
		"ThenOn": func(ctx context.Context, fn work) intFuture { return thenOn(ctx, spawn, fn) },
	}
)

func mustNotRun(t *testing.T) work {
	return func(context.Context) (int, error) {
		t.Error("the function ran")
		return 0, nil
	}
}

func TestQueries(t *testing.T) {
	for name, query := range queries {
		bubble(t, name+"/has the caller's values, and ends on return", func(t *testing.T) {
			var given context.Context
			f := query(context.WithValue(t.Context(), key("n"), 7), func(ctx context.Context) (int, error) {
				given = ctx
				return ctx.Value(key("n")).(int), ctx.Err()
			})
			synctest.Wait()
			wantValue(t, 7, f)
			<-given.Done()
		})
		bubble(t, name+"/a dead context skips fn", func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			cancel(errBoom)
			err := errOf(query(ctx, mustNotRun(t)))
			assert.ErrorIs(t, err, context.Canceled)
			assert.ErrorIs(t, err, errBoom)
		})
		bubble(t, name+"/waits for a running fn", func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			f := query(ctx, func(ctx context.Context) (int, error) {
				<-ctx.Done()
				assert.Same(t, errBoom, context.Cause(ctx))
				time.Sleep(time.Second)
				return 7, nil
			})
			synctest.Wait()
			cancel(errBoom)
			synctest.Wait()
			wantErr(t, future.ErrPending, f)
			pass(time.Second)
			wantValue(t, 7, f)
		})
		bubble(t, name+"/drops a value after Cancel", func(t *testing.T) {
			f := query(t.Context(), func(ctx context.Context) (int, error) { <-ctx.Done(); return 7, nil })
			synctest.Wait()
			assert.True(t, f.Cancel())
			synctest.Wait()
			wantErr(t, future.ErrCanceled, f)
		})
		bubble(t, name+"/a timeout stays one in nested work", func(t *testing.T) {
			fn, cause := hang()
			var inner intFuture
			query(t.Context(), func(ctx context.Context) (int, error) {
				inner = query(ctx, fn)
				return inner.Await(ctx)
			}).OrTimeout(time.Second)
			pass(time.Second)
			assert.Same(t, future.ErrTimeout, *cause)
			wantErr(t, future.ErrTimeout, inner)
		})
		bubble(t, name+"/fn's own error is kept", func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			f := query(ctx, func(ctx context.Context) (int, error) { <-ctx.Done(); return 7, errBoom })
			pass(time.Second)
			wantErr(t, errBoom, f)
		})
	}
}

type closer = func(context.Context) error

// executors each have one worker, room for one task behind it, and make the next wait.
var executors = map[string]func() (future.Executor, closer){
	"pool": func() (future.Executor, closer) {
		pool := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1, Queue: 1, WhenFull: bulkhead.Wait})
		return pool, pool.Close
	},
	"lane": func() (future.Executor, closer) {
		e := keyed.New[string](keyed.Config{PerKey: 2})
		return e.Lane("a"), e.Close
	},
}

func occupy(t *testing.T, ex future.Executor, tasks int) {
	for range tasks {
		assert.NoError(t, ex.Submit(t.Context(), func(context.Context) { time.Sleep(time.Minute) }))
	}
}

func TestOnExecutors(t *testing.T) {
	for kind, newExecutor := range executors {
		for name, start := range onExecutor {
			name = name + " a " + kind + "/"
			bubble(t, name+"a refusal fails the future", func(t *testing.T) {
				ex, closeEx := newExecutor()
				assert.NoError(t, closeEx(t.Context()))
				_, err := start(t.Context(), ex, mustNotRun(t)).Await(t.Context())
				_, refused := errors.AsType[*bulkhead.RefusedError](err)
				assert.True(t, refused, err)
			})
			bubble(t, name+"queued work is skipped, on time", func(t *testing.T) {
				ex, _ := newExecutor()
				occupy(t, ex, 1)
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				f := start(ctx, ex, mustNotRun(t))
				pass(time.Second)
				wantErr(t, context.DeadlineExceeded, f)
				pass(time.Minute)
			})
			bubble(t, name+"cancelled work is skipped", func(t *testing.T) {
				ex, _ := newExecutor()
				occupy(t, ex, 1)
				f := start(t.Context(), ex, mustNotRun(t))
				synctest.Wait()
				f.Cancel()
				pass(time.Minute)
			})
			bubble(t, name+"a forced close leaves nothing pending", func(t *testing.T) {
				ex, closeEx := newExecutor()
				fn, cause := hang()
				running := start(t.Context(), ex, fn)
				synctest.Wait()
				queued := start(t.Context(), ex, mustNotRun(t))
				synctest.Wait()
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				assert.Error(t, closeEx(ctx))
				synctest.Wait()
				assert.ErrorIs(t, *cause, context.Canceled)
				assert.ErrorIs(t, errOf(running), context.Canceled)
				assert.ErrorIs(t, errOf(queued), context.Canceled)
			})
			bubble(t, name+"fn's context is the task's own", func(t *testing.T) {
				ex, closeEx := newExecutor()
				_, err := start(t.Context(), ex, func(ctx context.Context) (int, error) {
					return 0, closeEx(ctx) // would wait for itself with any other
				}).Await(t.Context())
				assert.Error(t, err)
			})
		}
		bubble(t, "ThenOn waits for room in a "+kind+" on its own", func(t *testing.T) {
			ex, _ := newExecutor()
			occupy(t, ex, 2)
			p, f := pending()
			kept, dropped := future.ThenOn(t.Context(), ex, f, incCtx), future.ThenOn(t.Context(), ex, f, incCtx)
			start := time.Now()
			p.Complete(1)
			assert.Zero(t, time.Since(start))
			synctest.Wait()
			dropped.Cancel()
			pass(2 * time.Minute)
			wantValue(t, 2, kept)
		})
	}
}

func TestCancelEndsThenOnsWaitForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fn, cause := hang()
		full := executorFunc(func(ctx context.Context, _ func(context.Context)) error {
			_, err := fn(ctx)
			return err
		})
		thenOn(t.Context(), full, mustNotRun(t)).OrTimeout(time.Second)
		pass(time.Second)
		assert.Same(t, future.ErrTimeout, *cause)
	})
}

func TestThenOnDoesNotInheritTheSettlersLabels(t *testing.T) {
	var dump string
	ex := executorFunc(func(context.Context, func(context.Context)) error {
		dump = syncutil.Dump()
		return errBoom
	})
	p, f := pending()
	stage := future.ThenOn(pprof.WithLabels(t.Context(), pprof.Labels("request", "consumer")), ex, f, incCtx)
	p.Complete(1)
	<-stage.Done()
	assert.Contains(t, dump, `"request":"consumer"`)
}

func TestInline(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	wantValue(t, 1, future.GoOn(t.Context(), future.Inline{}, one))
	wantValue(t, 2, future.ThenOn(t.Context(), &future.Inline{}, future.Completed(1), incCtx))

	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), key("n"), 7))
	assert.NoError(t, future.Inline{}.Submit(ctx, func(task context.Context) {
		cancel()
		assert.NoError(t, task.Err())
		assert.Equal(t, 7, task.Value(key("n")))
		explode()
	}))
	assert.Equal(t, 1, logs.Panics())
	assert.ErrorIs(t, future.Inline{}.Submit(ctx, func(context.Context) { t.Error("the task ran") }), context.Canceled)
}

func TestOnlyADroppedResultIsReportedAsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		heard := make(chan error, 2)
		ctx := fault.OnLate(t.Context(), func(err error) { heard <- err })
		for _, limit := range []time.Duration{time.Hour, time.Second} {
			future.Go(ctx, func(context.Context) (int, error) {
				time.Sleep(time.Minute)
				return 0, errors.New(limit.String())
			}).OrTimeout(limit)
		}
		time.Sleep(2 * time.Minute)
		assert.Len(t, heard, 1)
		assert.EqualError(t, <-heard, "1s")
	})
}
