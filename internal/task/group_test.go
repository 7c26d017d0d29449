package task_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/internal/diag"
	"github.com/asynckit/asynckit/internal/fault"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/keyed"
)

func TestDeadContextTakesNothing(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		e, why := newExecutor(1, 1, true), errors.New("why")
		ctx, cancel := context.WithCancelCause(bg)
		cancel(why)
		err := e.submit(ctx, func(context.Context) { t.Error("ran") })
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorIs(t, err, why)
		assert.Zero(t, e.stats())
	})
}

// Nothing here waits for the workers, so most tasks pass through the inbox.
func TestBurstMeetsTheExactBound(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		for _, queue := range []int{0, 1, 100, 2000} {
			e, gate := newExecutor(40, queue, false), make(chan struct{})
			var started atomic.Int64
			for range 40 + queue {
				require.NoError(t, e.submit(bg, func(context.Context) { started.Add(1); <-gate }))
			}
			refusal, ok := errors.AsType[*fault.RefusedError](e.submit(bg, nothing))
			require.True(t, ok)
			assert.ErrorIs(t, refusal, e.errFull)
			assert.Equal(t, "mail", refusal.Name)
			assert.Equal(t, stats{running: 40, queued: queue, rejected: 1}, e.stats())
			synctest.Wait()
			assert.EqualValues(t, 40, started.Load())
			close(gate)
			require.NoError(t, e.close(bg))
			assert.EqualValues(t, 40+queue, started.Load())
		}
	})
}

func TestStuckTasksHoldUpNothing(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		e, gate := newExecutor(11, 500, true), make(chan struct{})
		var quick atomic.Int64
		for i := range 10_000 {
			task := func(context.Context) { quick.Add(1) }
			if i%1000 == 500 {
				task = func(context.Context) { <-gate }
			}
			require.NoError(t, e.submit(bg, task))
		}
		synctest.Wait()
		assert.EqualValues(t, 9990, quick.Load())
		close(gate)
	})
}

func TestBlockedSubmitters(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		e := newExecutor(1, 0, true)
		_, finish := e.hold(t, bg)
		var order []string
		block := func(ctx context.Context, name string) <-chan error {
			return start(func() error { return e.submit(ctx, func(context.Context) { order = append(order, name) }) })
		}
		impatient, cancel := context.WithCancel(bg)
		expired, cancelled := block(after(t, time.Second), "expired"), block(impatient, "cancelled")
		first, second := block(bg, "first"), block(bg, "second")
		assert.ErrorIs(t, <-expired, context.DeadlineExceeded)
		assert.Equal(t, stats{running: 1, waiting: 3, oldest: time.Second}, e.stats())

		cancel()
		finish() // before the cancelled submitter has had time to leave
		assert.ErrorIs(t, <-cancelled, context.Canceled)
		assert.NoError(t, errors.Join(<-first, <-second))
		assert.Equal(t, []string{"first", "second"}, order)
		assert.Zero(t, e.stats())
	})
}

func TestWorkersSurvive(t *testing.T) {
	exits := map[string]func(context.Context){
		"boom":   func(context.Context) { panic("boom") },
		"Goexit": func(context.Context) { runtime.Goexit() },
	}
	for name, exit := range exits {
		t.Run(name, func(t *testing.T) {
			bubbled(t, func(t *testing.T, newExecutor maker) {
				logs, e, ran := testkit.CaptureLogs(t), newExecutor(1, 1, true), 0
				for range 5 {
					require.NoError(t, e.submit(bg, exit))
					require.NoError(t, e.submit(bg, func(context.Context) { ran++ }))
				}
				require.NoError(t, e.submit(bg, exit))
				require.NoError(t, e.close(bg))
				assert.Equal(t, 5, ran)
				assert.Equal(t, 6, logs.Panics())
				assert.Contains(t, logs.String(), name)
				assert.Contains(t, logs.String(), e.kind+` \"mail\"`)
			})
		})
	}
}

func TestWorkersCarryOnlyTheirOwnLabels(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		testkit.CaptureLogs(t)
		e := newExecutor(1, 10, false)
		var seen []string
		look := func(context.Context) {
			for group := range strings.SplitSeq(diag.Dump(), "\n\n") {
				if strings.Contains(group, "diag.Dump") {
					seen = append(seen, group)
				}
			}
		}
		relabel := func(ctx context.Context) { pprof.Do(ctx, pprof.Labels("step", "render"), nothing) }
		exit := func(ctx context.Context) { relabel(ctx); runtime.Goexit() }
		pprof.Do(bg, pprof.Labels("request", "7"), func(ctx context.Context) {
			for _, task := range []func(context.Context){look, relabel, look, exit, look} {
				require.NoError(t, e.submit(ctx, task))
			}
		})
		require.NoError(t, e.close(bg))
		require.Len(t, seen, 3)
		for _, group := range seen {
			assert.Contains(t, group, fmt.Sprintf(`labels: {"asynckit.kind":%q, "asynckit.name":"mail"}`, e.kind))
		}
	})
}

func TestOldestWait(t *testing.T) {
	for _, burst := range []int{1, 32, 33, 1000} {
		t.Run(fmt.Sprint(burst), func(t *testing.T) {
			bubbled(t, func(t *testing.T, newExecutor maker) {
				e, step := newExecutor(1, 3000, false), make(chan struct{})
				for range 3 {
					for range burst {
						require.NoError(t, e.submit(bg, func(context.Context) { <-step }))
					}
					time.Sleep(time.Minute)
				}
				for done := range 3*burst - 1 {
					next := done + 1 // the first queued task
					require.Equal(t, time.Duration(3-next/burst)*time.Minute, e.stats().oldest)
					step <- struct{}{}
					synctest.Wait()
				}
				assert.Equal(t, stats{running: 1}, e.stats())
				close(step)
			})
		})
	}
}

func TestClose(t *testing.T) {
	bubbled(t, func(t *testing.T, newExecutor maker) {
		e := newExecutor(1, 3, true)
		running, finish := e.hold(t, bg)
		var order []int
		for i := range 3 {
			require.NoError(t, e.submit(bg, func(ctx context.Context) {
				assert.ErrorIs(t, ctx.Err(), context.Canceled)
				<-ctx.Done()
				order = append(order, i)
			}))
		}
		blocked := start(func() error { return e.submit(bg, func(context.Context) { t.Error("ran") }) })

		patient := start(func() error { return e.close(after(t, time.Minute)) })
		assert.ErrorIs(t, <-blocked, e.errClosed)
		assert.ErrorIs(t, e.submit(bg, nothing), e.errClosed)
		assert.EqualValues(t, 2, e.stats().rejected)

		assert.ErrorIs(t, e.close(after(t, time.Second)), context.DeadlineExceeded)
		assert.NoError(t, running.Err(), "another Close still waits")
		err := <-patient
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "4 unfinished")
		assert.Error(t, running.Err())

		later := start(func() error { return e.close(bg) })
		assert.Empty(t, later)
		finish()
		assert.NoError(t, <-later)
		assert.Equal(t, []int{0, 1, 2}, order)
		assert.NoError(t, e.close(dead()))
	})
}

func TestCloseRefusesBeforeAnyTaskHasStarted(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	bubbled(t, func(t *testing.T, newExecutor maker) {
		e := newExecutor(4, 4, true)
		require.NoError(t, e.submit(bg, func(ctx context.Context) { <-ctx.Done() }))
		require.Error(t, e.close(dead()))
		assert.ErrorIs(t, e.submit(bg, nothing), e.errClosed)
	})
}

func TestFlush(t *testing.T) {
	sleep := func(d time.Duration) func(context.Context) { return func(context.Context) { time.Sleep(d) } }
	synctest.Test(t, func(t *testing.T) {
		e, begin := keyed.New[string](keyed.Config{}), time.Now()
		ctx := after(t, time.Second)
		require.NoError(t, e.Submit(bg, "a", sleep(2*time.Second)))
		require.NoError(t, e.Lane("a").Submit(bg, func(own context.Context) {
			assert.ErrorContains(t, e.Flush(own), "cannot wait for the task that called it")
			assert.NoError(t, e.Submit(own, "b", sleep(time.Hour)))
			time.Sleep(time.Second)
		}))
		assert.ErrorIs(t, e.Flush(ctx), context.DeadlineExceeded)
		assert.NoError(t, e.Flush(bg))
		assert.Equal(t, 3*time.Second, time.Since(begin))
		assert.NoError(t, e.Close(bg))
		assert.NoError(t, e.Flush(ctx), "nothing is unfinished")
	})
}

// On one core, each burst is over before the goroutine hired for its second task has run.
func TestLateGoroutines(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	each(t, func(t *testing.T, newExecutor maker) {
		e, done, before := newExecutor(4, 100, true), make(chan struct{}, 1), runtime.NumGoroutine()
		burst := func() {
			_ = e.submit(bg, nothing)
			_ = e.submit(bg, func(context.Context) { done <- struct{}{} })
			<-done
			for e.stats().running > 0 {
				runtime.Gosched()
			}
		}
		most := 0
		for range 2000 {
			burst()
			most = max(most, runtime.NumGoroutine())
		}
		assert.Less(t, most-before, 200, "they do not pile up")

		for range 20 {
			burst()
			synctest.Test(t, func(t *testing.T) {
				now := time.Now()
				require.NoError(t, e.submit(bg, func(context.Context) { assert.True(t, now.Equal(time.Now()), "ran outside the bubble") }))
				synctest.Wait()
				assert.Zero(t, e.stats())
			})
		}
	})
}

func TestOneAllocationATask(t *testing.T) {
	each(t, func(t *testing.T, newExecutor maker) {
		e, done := newExecutor(4, 100, true), make(chan struct{})
		task := func(context.Context) { done <- struct{}{} }
		testkit.Allocs(t, 1, func() { _ = e.submit(bg, task); <-done })
		testkit.Allocs(t, 1, func() { _ = e.submit(bg, nothing) })
		assert.NoError(t, e.close(bg))
	})
}
