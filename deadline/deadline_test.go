package deadline_test

import (
	"context"
	"errors"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/internal/timeouts"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	ms      = time.Millisecond
	forever = time.Duration(math.MaxInt64)
	none    = time.Duration(math.MinInt64) // no deadline
)

var errDown = errors.New("down")

type task = func(context.Context) (int, error)

func one(context.Context) (int, error) { return 1, nil }

// hang returns when its context ends, and loses the cause as many libraries do.
func hang(ctx context.Context) (int, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

// after ignores its context.
func after(d time.Duration, v int, err error) task {
	return func(context.Context) (int, error) {
		time.Sleep(d)
		return v, err
	}
}

func never(t *testing.T) task {
	return func(context.Context) (int, error) {
		t.Error("the function ran")
		return 0, nil
	}
}

// bubble runs test in virtual time, and then lets abandoned functions finish.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			defer time.Sleep(24 * time.Hour)
			test(t)
		})
	})
}

func timeout(t *testing.T, d time.Duration) context.Context {
	if d == none {
		return t.Context()
	}
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func left(ctx context.Context) time.Duration {
	if at, ok := ctx.Deadline(); ok {
		return time.Until(at)
	}
	return none
}

// serve runs handle on the context that Middleware makes for those header lines.
func serve(ctx context.Context, limit time.Duration, lines []string, handle func(context.Context)) {
	r := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	r.Header["Grpc-Timeout"] = lines
	next := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { handle(r.Context()) })
	deadline.Middleware(limit, next).ServeHTTP(httptest.NewRecorder(), r)
}

func TestWithinAndReserve(t *testing.T) {
	within := func(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
		return deadline.Within(ctx, "step", d)
	}
	inherited := context.DeadlineExceeded.Error()
	for _, c := range []struct {
		name            string
		derive          func(context.Context, time.Duration) (context.Context, context.CancelFunc)
		parent, d, want time.Duration
		cause           string
	}{
		{"limit", within, none, 5 * ms, 5 * ms, `deadline: "step" exceeded its limit of 5ms`},
		{"limit before the parent", within, 9 * ms, 5 * ms, 5 * ms, `deadline: "step" exceeded its limit of 5ms`},
		{"limit with the parent", within, 5 * ms, 5 * ms, 5 * ms, inherited},
		{"huge limit", within, 9 * ms, forever, 9 * ms, inherited},
		{"negative limit", within, none, -ms, -ms, `deadline: "step" exceeded its limit of -1ms`},
		{"no limit", within, none, 0, none, ""},
		{"no limit of its own", within, 9 * ms, 0, 9 * ms, inherited},
		{"margin", deadline.Reserve, 9 * ms, 2 * ms, 7 * ms, "deadline: only the reserve is left"},
		{"margin over what is left", deadline.Reserve, ms, 2 * ms, -ms, "deadline: only the reserve is left"},
		{"huge margin", deadline.Reserve, ms, forever, ms - forever, "deadline: only the reserve is left"},
		{"negative margin", deadline.Reserve, 9 * ms, math.MinInt64, 9 * ms, inherited},
		{"margin on no deadline", deadline.Reserve, none, ms, none, ""},
	} {
		bubble(t, c.name, func(t *testing.T) {
			ctx, cancel := c.derive(timeout(t, c.parent), c.d)
			defer cancel()
			assert.Equal(t, c.want, left(ctx))
			if c.want == none {
				cancel()
				assert.Equal(t, context.Canceled, context.Cause(ctx))
				return
			}
			assert.Equal(t, c.want <= 0, ctx.Err() != nil)
			<-ctx.Done()
			assert.Equal(t, context.DeadlineExceeded, ctx.Err())
			assert.EqualError(t, context.Cause(ctx), c.cause)
			assert.ErrorIs(t, context.Cause(ctx), context.DeadlineExceeded)
			assert.True(t, os.IsTimeout(context.Cause(ctx)))
		})
	}
}

func TestWhoseDeadline(t *testing.T) {
	type step = func(context.Context, task) error
	derived := func(derive func(context.Context) (context.Context, context.CancelFunc)) step {
		return func(ctx context.Context, fn task) error {
			ctx, cancel := derive(ctx)
			defer cancel()
			_, err := fn(ctx)
			return err
		}
	}
	within := func(d time.Duration) step {
		return derived(func(ctx context.Context) (context.Context, context.CancelFunc) { return deadline.Within(ctx, "s", d) })
	}
	reserve := derived(func(ctx context.Context) (context.Context, context.CancelFunc) { return deadline.Reserve(ctx, 10*ms) })
	detach := derived(func(ctx context.Context) (context.Context, context.CancelFunc) {
		return context.WithCancel(context.WithoutCancel(ctx))
	})
	call := func(d time.Duration) step {
		return func(ctx context.Context, fn task) error {
			_, err := deadline.Call(ctx, "s", d, fn)
			return err
		}
	}
	part := func(total, limit time.Duration) step {
		return func(ctx context.Context, fn task) error {
			f := deadline.NewFanOut(ctx, deadline.Budget{Total: total, Reserve: 10 * ms})
			deadline.Required(f, "s", limit, fn)
			_, err := f.Wait()
			return err
		}
	}
	for _, c := range []struct {
		name    string
		server  time.Duration
		steps   []step
		clients bool
	}{
		{"header", time.Second, nil, true},
		{"header alone", 0, nil, true},
		{"shorter server limit", 50 * ms, nil, false},
		{"equal server limit", 100 * ms, nil, false},
		{"reserve", time.Second, []step{reserve}, true},
		{"two reserves", time.Second, []step{reserve, reserve}, true},
		{"reserve on the server's limit", 50 * ms, []step{reserve}, false},
		{"longer step", time.Second, []step{within(200 * ms), reserve}, true},
		{"equal step", time.Second, []step{within(100 * ms)}, true},
		{"shorter step", time.Second, []step{within(99 * ms)}, false},
		{"reserve on a shorter step", time.Second, []step{within(99 * ms), reserve}, false},
		{"step longer than the reserve leaves", time.Second, []step{reserve, within(95 * ms)}, true},
		{"longer call", time.Second, []step{call(200 * ms)}, true},
		{"shorter call", time.Second, []step{call(50 * ms)}, false},
		{"budget of the context", time.Second, []step{part(0, 0)}, true},
		{"longer budget", time.Second, []step{part(200*ms, 95*ms)}, true},
		{"reserve in a part", time.Second, []step{part(0, 0), reserve}, true},
		{"equal budget", time.Second, []step{part(100*ms, 0)}, true},
		{"shorter budget", time.Second, []step{part(99*ms, 0)}, false},
		{"shorter part", time.Second, []step{part(0, 50*ms)}, false},
		{"detached", time.Second, []step{detach, within(time.Second), reserve}, false},
	} {
		bubble(t, c.name, func(t *testing.T) {
			var run func(ctx context.Context, steps []step) error
			run = func(ctx context.Context, steps []step) error {
				var err error
				if len(steps) == 0 {
					<-ctx.Done()
					err = context.Cause(ctx)
				} else {
					err = steps[0](ctx, func(ctx context.Context) (int, error) { return 0, run(ctx, steps[1:]) })
				}
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.Equal(t, c.clients, errors.Is(err, timeouts.ErrClientDeadline), err)
				return err
			}
			serve(t.Context(), c.server, []string{"100m"}, func(ctx context.Context) { _ = run(ctx, c.steps) })
		})
	}

	bubble(t, "an earlier deadline outside the middleware", func(t *testing.T) {
		serve(timeout(t, 100*ms), 0, []string{"100m"}, func(ctx context.Context) {
			assert.False(t, timeouts.HasClientDeadline(ctx))
		})
	})
}

func TestMisusePanics(t *testing.T) {
	f := deadline.NewFanOut(t.Context(), deadline.Budget{})
	for want, misuse := range map[string]func(){
		"deadline: Call: fn is nil":         func() { _, _ = deadline.Call[int](t.Context(), "s", 0, nil) },
		"deadline: Required: fn is nil":     func() { deadline.Required[int](f, "s", 0, nil) },
		"deadline: Optional: fn is nil":     func() { deadline.Optional(f, "s", 0, 0, nil) },
		"deadline: Middleware: next is nil": func() { deadline.Middleware(0, nil) },
		"deadline: WatchdogConfig.Interval must not be negative, got -1s": func() {
			deadline.NewWatchdog(deadline.WatchdogConfig{Interval: -time.Second})
		},
	} {
		assert.PanicsWithValue(t, want, misuse)
	}
}

func withinOnce() {
	_, cancel := deadline.Within(context.Background(), "step", time.Minute)
	cancel()
}

func callOnce() { _, _ = deadline.Call(context.Background(), "step", time.Minute, one) }

func fanOutOnce() {
	f := deadline.NewFanOut(context.Background(), deadline.Budget{})
	for range 4 {
		deadline.Required(f, "part", time.Second, one)
	}
	_, _ = f.Wait()
}

func TestAllocations(t *testing.T) {
	testkit.Allocs(t, 5, withinOnce)
	testkit.Allocs(t, 8, callOnce)
	testkit.Allocs(t, 32, fanOutOnce)
}

func Benchmark(b *testing.B) {
	for name, once := range map[string]func(){"Within": withinOnce, "Call": callOnce, "FanOut": fanOutOnce} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				once()
			}
		})
	}
}
