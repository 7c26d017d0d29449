package otelasync_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/bulkhead"
	otelasync "github.com/asynckit/asynckit/contrib/otel"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/guard"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/keyed"
	"github.com/asynckit/asynckit/shutdown"
)

var errRefused = &fault.RefusedError{Name: "db", Reason: bulkhead.ErrFull}

// watch counts f under the name "quote".
func watch(r *rig, f *future.Future[int]) *future.Future[int] {
	return otelasync.Future(background, r.tel, "quote", func(context.Context) *future.Future[int] { return f })
}

func TestOutcomes(t *testing.T) {
	for _, tt := range []struct {
		err     error
		outcome string
	}{
		{nil, "success"},
		{errBoom, "error"},
		{&future.PanicError{Value: context.Canceled}, "error"},
		{fmt.Errorf("bank: %w", context.DeadlineExceeded), "timeout"},
		{errors.Join(errRefused, future.ErrTimeout), "timeout"},
		{future.ErrCanceled, "cancelled"},
		{errRefused, "refused"},
	} {
		bubble(t, func(r *rig) {
			p := future.NewPromise[int]()
			f := watch(r, p.Future())
			g := otelasync.Guard[int](background, r.tel, "quote", nil)
			time.Sleep(2 * time.Second)
			r.has(series{"future_pending{name=quote}": 1, "guard_pending{name=quote}": 1})

			want := 0
			if tt.err == nil {
				want = 7
				p.Complete(7)
				g.Resume(7)
			} else {
				p.Fail(tt.err)
				g.Fail(tt.err)
			}
			for kind, result := range map[string]func() (int, error){"future": f.Result, "guard": g.Wait} {
				v, err := result()
				assert.Equal(r, want, v)
				assert.Equal(r, tt.err, err)
				r.has(series{
					kind + "_pending{name=quote}":                                           0,
					kind + "_duration_seconds_count{name=quote,outcome=" + tt.outcome + "}": 1,
					kind + "_duration_seconds_sum{name=quote,outcome=" + tt.outcome + "}":   2,
				})
			}
		})
	}
}

func TestFuturePassesCancellationOn(t *testing.T) {
	for outcome, tt := range map[string]struct {
		stop  func(*future.Future[int])
		cause error
	}{
		"timeout":   {func(f *future.Future[int]) { f.OrTimeout(0) }, future.ErrTimeout},
		"cancelled": {func(f *future.Future[int]) { f.Cancel() }, future.ErrCanceled},
	} {
		bubble(t, func(r *rig) {
			cause := make(chan error)
			f := otelasync.Future(background, r.tel, "quote", func(ctx context.Context) *future.Future[int] {
				return future.Go(ctx, func(ctx context.Context) (int, error) {
					<-ctx.Done()
					cause <- context.Cause(ctx)
					return 0, ctx.Err()
				})
			})
			synctest.Wait()
			tt.stop(f)
			assert.ErrorIs(r, <-cause, tt.cause)
			synctest.Wait()
			r.has(series{"future_pending{name=quote}": 0, "future_duration_seconds_count{name=quote,outcome=" + outcome + "}": 1})
			assert.Zero(r, r.sum("future_late"))
		})
	}
}

func TestFutureSparesOtherConsumers(t *testing.T) {
	r, p := newRig(t), future.NewPromise[int]()
	other := watch(r, p.Future())
	watch(r, p.Future()).Cancel()
	require.True(t, p.Complete(7))
	v, _ := other.Result()
	assert.Equal(t, 7, v)
}

func TestFutureTimesItsStart(t *testing.T) {
	bubble(t, func(r *rig) {
		otelasync.Future(background, r.tel, "quote", func(context.Context) *future.Future[int] {
			time.Sleep(time.Second)
			return future.Completed(1)
		})
		assert.Panics(r, func() {
			otelasync.Future(background, r.tel, "quote", func(context.Context) *future.Future[int] { panic("boom") })
		})
		r.has(series{"future_pending{name=quote}": 0, "future_duration_seconds_sum{name=quote,outcome=success}": 1})
	})
}

func TestGuardIsCountedWhateverDeliverDoes(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	bubble(t, func(r *rig) {
		var got []error
		deliver := func(_ int, err error) {
			got = append(got, err)
			panic("boom")
		}
		ended, cancel := context.WithCancel(background)
		cancel()
		otelasync.Guard(ended, r.tel, "quote", deliver)
		g := otelasync.Guard(background, r.tel, "quote", deliver)
		g.SetTimeout(time.Second)
		<-g.Done()
		require.Len(r, got, 2)
		assert.ErrorIs(r, got[0], guard.ErrCanceled)
		assert.ErrorIs(r, got[1], guard.ErrTimeout)
		r.has(series{
			"guard_pending{name=quote}":                                  0,
			"guard_duration_seconds_count{name=quote,outcome=cancelled}": 1,
			"guard_duration_seconds_sum{name=quote,outcome=timeout}":     1,
		})
	})
	assert.Equal(t, 2, logs.Panics())
}

// However a future or a guard ends, and whoever races to end it, it is counted
// once, under the outcome that its consumer saw.
func TestRacingEndsAreCountedOnce(t *testing.T) {
	r, random, want := newRig(t), testkit.Rand(t), series{"future_pending{name=quote}": 0, "guard_pending{name=quote}": 0}
	outcomes := map[error]string{
		nil: "success", errBoom: "error",
		future.ErrCanceled: "cancelled", guard.ErrCanceled: "cancelled", future.ErrTimeout: "timeout", guard.ErrTimeout: "timeout",
	}
	for range 500 {
		p := future.NewPromise[int]()
		f, g := watch(r, p.Future()), otelasync.Guard[int](background, r.tel, "quote", nil)
		ends := []func(){
			func() { p.Complete(1); g.Resume(1) },
			func() { p.Fail(errBoom); g.Fail(errBoom) },
			func() { p.Future().Cancel(); g.Cancel() },
			func() { p.Fail(future.ErrTimeout); g.SetTimeout(0) },
		}
		testkit.Race(ends[random.IntN(len(ends))], ends[random.IntN(len(ends))])
		_, err := f.Await(background)
		want["future_duration_seconds_count{name=quote,outcome="+outcomes[err]+"}"]++
		_, err = g.Wait()
		want["guard_duration_seconds_count{name=quote,outcome="+outcomes[err]+"}"]++
	}
	r.has(want)
}

func TestHook(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	bubble(t, func(r *rig) {
		c := shutdown.New(shutdown.Config{Grace: 100 * time.Second, Delay: -1, NoSignals: true})
		for name, stop := range map[string]func(context.Context) error{
			"clean":  func(context.Context) error { time.Sleep(time.Second); return nil },
			"fails":  func(context.Context) error { return errBoom },
			"panics": func(context.Context) error { panic("boom") },
			"heeds":  func(ctx context.Context) error { <-ctx.Done(); return nil },
			"hangs":  func(context.Context) error { time.Sleep(time.Hour); return nil },
		} {
			c.Add(shutdown.Drain, name, otelasync.Hook(r.tel, name, stop))
		}
		require.ErrorIs(r, c.Shutdown(background), errBoom)
		for range 2 { // before and after the hung one returns
			synctest.Wait()
			r.has(series{
				"shutdown_hook_duration_seconds_sum{name=clean,outcome=success}":  1,
				"shutdown_hook_duration_seconds_count{name=fails,outcome=error}":  1,
				"shutdown_hook_duration_seconds_count{name=panics,outcome=error}": 1,
				"shutdown_hook_duration_seconds_sum{name=heeds,outcome=timeout}":  100,
				"shutdown_hook_duration_seconds_sum{name=hangs,outcome=timeout}":  100,
			})
			assert.EqualValues(r, 5, r.sum("shutdown_hook_duration_seconds_count"))
			time.Sleep(time.Hour)
		}
	})
	assert.Equal(t, 1, logs.Panics())
}

func TestHookTellsACancellationFromATimeout(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(background)
	require.NoError(t, otelasync.Hook(r.tel, "db", func(context.Context) error { cancel(); return nil })(ctx))
	r.has(series{"shutdown_hook_duration_seconds_count{name=db,outcome=cancelled}": 1})
}

// A watchedContext counts the functions that wait for its end.
type watchedContext struct {
	context.Context
	watchers int
}

func (c *watchedContext) Value(any) any { return nil }

func (c *watchedContext) AfterFunc(func()) func() bool {
	c.watchers++
	return func() bool { c.watchers--; return true }
}

func TestHookLeavesNothingOnItsContext(t *testing.T) {
	ctx := &watchedContext{Context: t.Context()}
	require.NoError(t, otelasync.Hook(newRig(t).tel, "db", func(context.Context) error {
		assert.Equal(t, 1, ctx.watchers)
		return nil
	})(ctx))
	assert.Zero(t, ctx.watchers)
}

func TestNilArgumentsPanicAtTheCall(t *testing.T) {
	r := newRig(t)
	for want, call := range map[string]func(){
		"Observer: t":            func() { otelasync.Observer(nil) },
		"Observe: primitive":     func() { otelasync.Observe[keyed.Stats](r.tel, nil) },
		"Executor: ex":           func() { otelasync.Executor(r.tel, "", nil) },
		"Keyed: ex":              func() { otelasync.Keyed[int](r.tel, "", nil) },
		"Submit: task":           func() { _ = otelasync.Executor(r.tel, "", direct{}).Submit(background, nil) },
		"Future: start":          func() { otelasync.Future[int](background, r.tel, "", nil) },
		"Future: start's future": func() { watch(r, nil) },
		"Hook: stop":             func() { otelasync.Hook(r.tel, "", nil) },
	} {
		assert.PanicsWithValue(t, "otelasync: "+want+" is nil", call)
	}
}

func TestADroppedResultCountsAtEachLevel(t *testing.T) {
	r := newRig(t)
	otelasync.Future(background, r.tel, "outer", func(ctx context.Context) *future.Future[int] {
		g := otelasync.Guard[int](ctx, r.tel, "inner", nil)
		for _, err := range []error{nil, errBoom, errRefused, context.Canceled, future.ErrTimeout} {
			fault.ReportLate(g.Context(), err)
		}
		return future.Completed(1)
	})
	r.has(series{"future_late_total{name=outer}": 3, "guard_late_total{name=inner}": 3})
}
