package executortest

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

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
	"github.com/asynckit/asynckit/internal/testkit"
)

func deadContextTakesNothing(t *testing.T, newExecutor Maker) {
	e, why := newExecutor(1, 1, true), errors.New("why")
	ctx, cancel := context.WithCancelCause(bg)
	cancel(why)
	err := e.Submit(ctx, func(context.Context) { t.Error("ran") })
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, why)
	assert.Zero(t, e.Stats())
}

// Nothing here waits for the workers, so most tasks pass through the inbox.
func burstMeetsTheExactBound(t *testing.T, newExecutor Maker) {
	for _, queue := range []int{0, 1, 100, 2000} {
		e, gate := newExecutor(40, queue, false), make(chan struct{})
		var started atomic.Int64
		for range 40 + queue {
			require.NoError(t, e.Submit(bg, func(context.Context) { started.Add(1); <-gate }))
		}
		refusal, ok := errors.AsType[*fault.RefusedError](e.Submit(bg, nothing))
		require.True(t, ok)
		assert.ErrorIs(t, refusal, e.ErrFull)
		assert.Equal(t, "mail", refusal.Name)
		assert.Equal(t, Stats{Running: 40, Queued: queue, Rejected: 1}, e.Stats())
		synctest.Wait()
		assert.EqualValues(t, 40, started.Load())
		close(gate)
		require.NoError(t, e.Close(bg))
		assert.EqualValues(t, 40+queue, started.Load())
	}
}

func stuckTasksHoldUpNothing(t *testing.T, newExecutor Maker) {
	e, gate := newExecutor(11, 500, true), make(chan struct{})
	var quick atomic.Int64
	for i := range 10_000 {
		task := func(context.Context) { quick.Add(1) }
		if i%1000 == 500 {
			task = func(context.Context) { <-gate }
		}
		require.NoError(t, e.Submit(bg, task))
	}
	synctest.Wait()
	assert.EqualValues(t, 9990, quick.Load())
	close(gate)
}

func blockedSubmitters(t *testing.T, newExecutor Maker) {
	e := newExecutor(1, 0, true)
	_, finish := e.hold(t, bg)
	var order []string
	block := func(ctx context.Context, name string) <-chan error {
		return start(func() error { return e.Submit(ctx, func(context.Context) { order = append(order, name) }) })
	}
	impatient, cancel := context.WithCancel(bg)
	expired, cancelled := block(after(t, time.Second), "expired"), block(impatient, "cancelled")
	first, second := block(bg, "first"), block(bg, "second")
	assert.ErrorIs(t, <-expired, context.DeadlineExceeded)
	assert.Equal(t, Stats{Running: 1, Waiting: 3, OldestWait: time.Second}, e.Stats())

	cancel()
	finish() // before the cancelled submitter has had time to leave
	assert.ErrorIs(t, <-cancelled, context.Canceled)
	assert.NoError(t, errors.Join(<-first, <-second))
	assert.Equal(t, []string{"first", "second"}, order)
	assert.Zero(t, e.Stats())
}

func workersSurvive(t *testing.T, newExecutor Maker) {
	exits := map[string]func(context.Context){
		"boom":   func(context.Context) { panic("boom") },
		"Goexit": func(context.Context) { runtime.Goexit() },
	}
	for name, exit := range exits {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				logs, e, ran := testkit.CaptureLogs(t), newExecutor(1, 1, true), 0
				for range 5 {
					require.NoError(t, e.Submit(bg, exit))
					require.NoError(t, e.Submit(bg, func(context.Context) { ran++ }))
				}
				require.NoError(t, e.Submit(bg, exit))
				require.NoError(t, e.Close(bg))
				assert.Equal(t, 5, ran)
				assert.Equal(t, 6, logs.Panics())
				assert.Contains(t, logs.String(), name)
				assert.Contains(t, logs.String(), e.Kind+` \"mail\"`)
			})
		})
	}
}

func workersCarryOnlyTheirOwnLabels(t *testing.T, newExecutor Maker) {
	testkit.CaptureLogs(t)
	e := newExecutor(1, 10, false)
	var seen []string
	look := func(context.Context) {
		for group := range strings.SplitSeq(syncutil.Dump(), "\n\n") {
			if strings.Contains(group, "syncutil.Dump") {
				seen = append(seen, group)
			}
		}
	}
	relabel := func(ctx context.Context) { pprof.Do(ctx, pprof.Labels("step", "render"), nothing) }
	exit := func(ctx context.Context) { relabel(ctx); runtime.Goexit() }
	pprof.Do(bg, pprof.Labels("request", "7"), func(ctx context.Context) {
		for _, task := range []func(context.Context){look, relabel, look, exit, look} {
			require.NoError(t, e.Submit(ctx, task))
		}
	})
	require.NoError(t, e.Close(bg))
	require.Len(t, seen, 3)
	for _, group := range seen {
		assert.Contains(t, group, fmt.Sprintf(`labels: {"asynckit.kind":%q, "asynckit.name":"mail"}`, e.Kind))
	}
}

func oldestWait(t *testing.T, newExecutor Maker) {
	for _, burst := range []int{1, 32, 33, 1000} {
		t.Run(fmt.Sprint(burst), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e, step := newExecutor(1, 3000, false), make(chan struct{})
				for range 3 {
					for range burst {
						require.NoError(t, e.Submit(bg, func(context.Context) { <-step }))
					}
					time.Sleep(time.Minute)
				}
				for done := range 3*burst - 1 {
					next := done + 1 // the first queued task
					require.Equal(t, time.Duration(3-next/burst)*time.Minute, e.Stats().OldestWait)
					step <- struct{}{}
					synctest.Wait()
				}
				assert.Equal(t, Stats{Running: 1}, e.Stats())
				close(step)
			})
		})
	}
}

func closeWaitsAndGivesUp(t *testing.T, newExecutor Maker) {
	e := newExecutor(1, 3, true)
	running, finish := e.hold(t, bg)
	var order []int
	for i := range 3 {
		require.NoError(t, e.Submit(bg, func(ctx context.Context) {
			assert.ErrorIs(t, ctx.Err(), context.Canceled)
			<-ctx.Done()
			order = append(order, i)
		}))
	}
	blocked := start(func() error { return e.Submit(bg, func(context.Context) { t.Error("ran") }) })

	patient := start(func() error { return e.Close(after(t, time.Minute)) })
	assert.ErrorIs(t, <-blocked, e.ErrClosed)
	assert.ErrorIs(t, e.Submit(bg, nothing), e.ErrClosed)
	assert.EqualValues(t, 2, e.Stats().Rejected)

	assert.ErrorIs(t, e.Close(after(t, time.Second)), context.DeadlineExceeded)
	assert.NoError(t, running.Err(), "another Close still waits")
	err := <-patient
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "4 unfinished")
	assert.Error(t, running.Err())

	later := start(func() error { return e.Close(bg) })
	assert.Empty(t, later)
	finish()
	assert.NoError(t, <-later)
	assert.Equal(t, []int{0, 1, 2}, order)
	assert.NoError(t, e.Close(dead()))
}

func closeRefusesBeforeAnyTaskHasStarted(t *testing.T, newExecutor Maker) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		e := newExecutor(4, 4, true)
		require.NoError(t, e.Submit(bg, func(ctx context.Context) { <-ctx.Done() }))
		require.Error(t, e.Close(dead()))
		assert.ErrorIs(t, e.Submit(bg, nothing), e.ErrClosed)
	})
}

// On one core, each burst is over before the worker started for its second task has run.
func lateGoroutines(t *testing.T, newExecutor Maker) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	e, done, before := newExecutor(4, 100, true), make(chan struct{}, 1), runtime.NumGoroutine()
	burst := func() {
		_ = e.Submit(bg, nothing)
		_ = e.Submit(bg, func(context.Context) { done <- struct{}{} })
		<-done
		for e.Stats().Running > 0 {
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
			require.NoError(t, e.Submit(bg, func(context.Context) { assert.True(t, now.Equal(time.Now()), "ran outside the bubble") }))
			synctest.Wait()
			assert.Zero(t, e.Stats())
		})
	}
}

func oneAllocationATask(t *testing.T, newExecutor Maker) {
	e, done := newExecutor(4, 100, true), make(chan struct{})
	task := func(context.Context) { done <- struct{}{} }
	testkit.Allocs(t, 1, func() { _ = e.Submit(bg, task); <-done })
	testkit.Allocs(t, 1, func() { _ = e.Submit(bg, nothing) })
	assert.NoError(t, e.Close(bg))
}
