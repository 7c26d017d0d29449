package task_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/internal/diag"
	"github.com/asynckit/asynckit/internal/testkit"
)

type key struct{}

func TestContextKeepsOnlyValues(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		e, gone := newExecutor(1, 0, false), errors.New("client gone")
		request, cancel := context.WithCancelCause(context.WithValue(after(t, time.Second), key{}, "ada"))
		ctx, finish := e.hold(t, request)
		child, cancelChild := context.WithCancel(ctx)
		defer cancelChild()
		cancel(gone)
		time.Sleep(time.Minute)

		for _, ctx := range []context.Context{ctx, child} {
			assert.Equal(t, "ada", ctx.Value(key{}))
			assert.NoError(t, ctx.Err())
			assert.NoError(t, context.Cause(ctx))
			_, limited := ctx.Deadline()
			assert.False(t, limited)
		}
		assert.Equal(t, fmt.Sprintf(`task of %s "mail"`, e.kind), fmt.Sprint(ctx))

		require.Error(t, e.close(after(t, time.Second)))
		for _, ctx := range []context.Context{ctx, child} {
			<-ctx.Done()
			assert.Equal(t, context.Canceled, ctx.Err())
			assert.ErrorIs(t, context.Cause(ctx), context.Canceled)
			assert.ErrorContains(t, context.Cause(ctx), `"mail": close gave up`)
			assert.NotErrorIs(t, context.Cause(ctx), gone)
			assert.NotErrorIs(t, context.Cause(ctx), context.DeadlineExceeded)
		}
		finish()
	})
}

func TestDerivingFromAContextCostsNoGoroutine(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		e := newExecutor(1, 0, false)
		ctx, finish := e.hold(t, t.Context())
		child, cancel := context.WithTimeout(ctx, time.Hour)
		defer cancel()
		called := make(chan struct{})
		context.AfterFunc(ctx, func() { close(called) })
		synctest.Wait()
		assert.False(t, strings.Contains(diag.Dump(), "propagateCancel"))

		require.Error(t, e.close(dead()))
		assert.Error(t, child.Err())
		<-called
		finish()
	})
}

func TestContextOutlivesItsTask(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		e := newExecutor(1, 0, false)
		old, finish := e.hold(t, bg)
		done := old.Done()
		finish()
		_, finish = e.hold(t, bg)
		require.Error(t, e.close(dead()))
		finish()

		assert.Equal(t, done, old.Done())
		assert.NoError(t, old.Err(), "Done is open, so Err must be nil")
	})
}

func TestIdleExecutorMovesBetweenBubbles(t *testing.T) {
	each(t, func(t *testing.T, newExecutor maker) {
		e := newExecutor(2, 100, true)
		for range 3 {
			synctest.Test(t, func(t *testing.T) {
				unasked, finish := e.hold(t, bg)
				finish()
				for range 300 {
					require.NoError(t, e.submit(bg, func(ctx context.Context) {
						select {
						case <-ctx.Done():
						case <-time.After(time.Microsecond):
						}
					}))
				}
				time.Sleep(time.Second)
				assert.Nil(t, unasked.Done())
			})
		}
		assert.NoError(t, e.close(bg))
	})
}

func TestOwnContextNeverWaits(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		e := newExecutor(1, 0, true)
		own, finish := e.hold(t, bg)
		derived, cancel := context.WithCancel(context.WithoutCancel(own))
		defer cancel()
		assert.ErrorIs(t, e.submit(own, nothing), e.errFull)
		assert.ErrorIs(t, e.submit(derived, nothing), e.errFull)
		assert.EqualValues(t, 2, e.stats().rejected)
		finish()

		_, finish = e.hold(t, bg)
		stale := start(func() error { return e.submit(own, nothing) })
		assert.Empty(t, stale, "a finished task's context is anybody's")
		finish()
		assert.NoError(t, <-stale)
		assert.NoError(t, e.close(own))
		assert.ErrorIs(t, e.submit(own, nothing), e.errClosed)
	})
}

func TestOwnContextIsAcceptedDuringADrain(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		e := newExecutor(1, 1, true)
		own, finish := e.hold(t, bg)
		closed := start(func() error { return e.close(bg) })
		ran := false
		assert.NoError(t, e.submit(own, func(context.Context) { time.Sleep(time.Second); ran = true }))
		assert.ErrorIs(t, e.submit(own, nothing), e.errFull)
		assert.ErrorIs(t, e.submit(bg, nothing), e.errClosed)
		finish()
		assert.NoError(t, <-closed)
		assert.True(t, ran)
	})
}

func TestCloseWithOwnContext(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		e := newExecutor(1, 1, true)
		own, finish := e.hold(t, bg)
		assert.ErrorContains(t, e.close(own), "cannot wait for the task that called it")
		assert.NoError(t, own.Err())
		assert.ErrorIs(t, e.submit(bg, nothing), e.errClosed)
		finish()
	})
}

func TestOnlyTheNearestTaskCounts(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		a, b := newExecutor(1, 0, true), newExecutor(1, 0, true)
		onA, finishA := a.hold(t, bg)
		onB, finishB := b.hold(t, context.WithValue(onA, key{}, "ada"))

		back := make(chan context.Context)
		hop := start(func() error { return a.submit(onB, func(ctx context.Context) { back <- ctx; <-back }) })
		assert.Empty(t, hop, "a task of b waits for room on a")
		assert.ErrorIs(t, b.submit(onB, nothing), b.errFull)
		finishA()
		require.NoError(t, <-hop)
		onA = <-back
		assert.Equal(t, "ada", onA.Value(key{}))
		assert.ErrorIs(t, a.submit(onA, nothing), a.errFull)

		require.Error(t, b.close(dead()))
		assert.NoError(t, onA.Err(), "b's forced close is not a's")
		close(back)
		finishB()
	})
}

func TestCallerRunsActsForItsSubmitter(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		a := newExecutor(1, 0, true)
		b := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1, Queue: -1, WhenFull: bulkhead.CallerRuns})
		onA, finishA := a.hold(t, bg)
		_, finishB := executor{submit: b.Submit}.hold(t, bg)

		var inline context.Context
		require.NoError(t, b.Submit(onA, func(ctx context.Context) {
			inline = ctx
			assert.ErrorIs(t, a.submit(ctx, nothing), a.errFull, "waiting would block a's only worker")
		}))
		later := start(func() error { return a.submit(inline, nothing) })
		assert.Empty(t, later)
		finishA()
		assert.NoError(t, <-later)
		finishB()
	})
}

func TestFinishedTasksAreNotKept(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		e := newExecutor(3, 10, true)
		_, finish := e.hold(t, bg) // the executor stays busy
		defer finish()
		var kept context.Context
		var values, captures []weak.Pointer[[64]byte]
		for range 5 {
			value, captured := new([64]byte), new([64]byte)
			values, captures = append(values, weak.Make(value)), append(captures, weak.Make(captured))
			require.NoError(t, e.submit(context.WithValue(bg, key{}, value), func(context.Context) { captured[0]++ }))
		}
		captured := new([64]byte)
		captures = append(captures, weak.Make(captured))
		require.NoError(t, e.submit(bg, func(ctx context.Context) { kept = ctx; captured[0]++ }))
		synctest.Wait()
		for _, p := range append(values, captures...) {
			assert.True(t, testkit.Collected(p))
		}
		assert.NoError(t, kept.Err())
	})
}

func TestResubmittingKeepsNoChain(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		e, left, gate := newExecutor(1, 1, true), 20_000, make(chan struct{})
		var again func(context.Context)
		again = func(ctx context.Context) {
			if left--; left > 0 {
				assert.NoError(t, e.submit(ctx, again))
				return
			}
			<-gate
			assert.Equal(t, "ada", ctx.Value(key{}))
		}
		before := testkit.Heap()
		require.NoError(t, e.submit(context.WithValue(bg, key{}, "ada"), again))
		synctest.Wait()
		assert.Less(t, testkit.Heap()-before, int64(200<<10))
		close(gate)
	})
}
