package breaker_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/guard"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/internal/timeouts"
)

type task = func(context.Context) (int, error)

const nothing, success, failure = "nothing", "success", "failure"

// verdict returns what one call counts as.
func verdict(ctx context.Context, cfg breaker.Config, fn task) string {
	b := breaker.New(cfg)
	_, _ = breaker.Do(ctx, b, fn)
	s := b.Stats()
	return []string{nothing, success, failure}[s.Calls+s.Failures]
}

func TestJudgesAnError(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	cfg := breaker.Config{IsFailure: func(err error) bool {
		if errors.Is(err, errPanic) {
			panic(err)
		}
		return !errors.Is(err, errNoAccount)
	}}
	for err, want := range map[error]string{
		errDown:                    failure,
		errPanic:                   failure,
		errNoAccount:               success,
		context.DeadlineExceeded:   failure,
		context.Canceled:           nothing,
		timeouts.ErrClientDeadline: nothing,
		&fault.RefusedError{Name: "pool", Reason: errNoAccount}: nothing,
		errors.Join(context.Canceled, context.DeadlineExceeded): failure,
	} {
		assert.Equal(t, want, verdict(t.Context(), cfg, func(context.Context) (int, error) { return 0, fmt.Errorf("call: %w", err) }), err)
	}
	assert.Equal(t, 1, logs.Panics())
}

func TestJudgesAStoppedCallByItsCause(t *testing.T) {
	_, timedOutCall := deadline.Call(t.Context(), "sibling", -1, loadBalance)
	for cause, want := range map[error]string{
		context.Canceled:           nothing,
		errDown:                    nothing,
		context.DeadlineExceeded:   failure,
		future.ErrTimeout:          nothing,
		timeouts.ErrClientDeadline: nothing,
		timedOutCall:               nothing,
		&url.Error{Err: context.DeadlineExceeded}:   nothing,
		&net.OpError{Err: context.DeadlineExceeded}: nothing,
	} {
		for _, returned := range []error{nil, errDown, cause, context.Canceled, context.DeadlineExceeded} {
			ctx, cancel := context.WithCancelCause(t.Context())
			assert.Equal(t, want, verdict(ctx, breaker.Config{}, func(context.Context) (int, error) {
				cancel(cause)
				return 0, returned
			}), "cause %v, returned %v", cause, returned)
		}
	}
	for _, cause := range []error{errDown, timedOutCall} {
		bubble(t, "a deadline with a cause of the caller's", func(t *testing.T) {
			ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, cause)
			defer cancel()
			assert.Equal(t, failure, verdict(ctx, breaker.Config{}, hang))
		})
	}
}

func TestATimeoutOfOursCountsOnlyAgainstTheWorkThatItLimited(t *testing.T) {
	for name, limit := range map[string]func(context.Context, task) (int, error){
		"OrTimeout": func(ctx context.Context, fn task) (int, error) {
			return future.Go(ctx, fn).OrTimeout(time.Second).Await(ctx)
		},
		"guard": func(ctx context.Context, fn task) (int, error) {
			g := guard.New[int](ctx, nil)
			g.SetTimeout(time.Second)
			g.Go(future.Inline{}, fn)
			return g.Wait()
		},
		"Within": func(ctx context.Context, fn task) (int, error) {
			ctx, cancel := deadline.Within(ctx, "step", time.Second)
			defer cancel()
			return future.Go(ctx, fn).Await(ctx)
		},
	} {
		bubble(t, name, func(t *testing.T) {
			limited := make(chan string)
			g, ctx := errgroup.WithContext(t.Context())
			g.Go(func() error {
				_, err := limit(ctx, func(ctx context.Context) (int, error) {
					child, cancel := context.WithCancel(ctx)
					defer cancel()
					got := verdict(child, breaker.Config{}, hang)
					go func() { limited <- got }()
					return 0, ctx.Err()
				})
				return err
			})
			sibling := future.Go(ctx, func(ctx context.Context) (string, error) { return verdict(ctx, breaker.Config{}, hang), nil })
			require.ErrorIs(t, g.Wait(), context.DeadlineExceeded)
			got, _ := sibling.Await(t.Context())
			assert.Equal(t, nothing, got)
			assert.Equal(t, failure, <-limited)
		})
	}
}

func TestPanicsAndDeadContexts(t *testing.T) {
	b := breaker.New(breaker.Config{})
	boom := func(context.Context) (int, error) { panic("boom") }
	ctx, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	_, err := breaker.Do(ctx, b, boom)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Zero(t, b.Stats())

	assert.PanicsWithValue(t, "boom", func() { _, _ = breaker.Do(t.Context(), b, boom) })
	assert.Equal(t, breaker.Stats{Calls: 1, Failures: 1}, b.Stats())
}

// hang loses its context's cause, as database/sql does.
func hang(ctx context.Context) (int, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

func TestAnImpatientClientCountsAsNothing(t *testing.T) {
	within := func(limit time.Duration, fn task) task {
		return func(ctx context.Context) (int, error) {
			ctx, cancel := deadline.Within(ctx, "step", limit)
			defer cancel()
			return fn(ctx)
		}
	}
	reserve := func(fn task) task {
		return func(ctx context.Context) (int, error) {
			ctx, cancel := deadline.Reserve(ctx, time.Second)
			defer cancel()
			return fn(ctx)
		}
	}
	called := func(limit time.Duration) task {
		return func(ctx context.Context) (int, error) { return deadline.Call(ctx, "step", limit, hang) }
	}
	socket := func(ctx context.Context) (int, error) {
		at, _ := ctx.Deadline()
		time.Sleep(time.Until(at))
		return 0, &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}
	}
	for _, c := range []struct {
		name string
		fn   task
		want string
	}{
		{"no limit", hang, nothing},
		{"longer limit", within(time.Minute, hang), nothing},
		{"shorter limit", within(time.Second, hang), failure},
		{"longer call", reserve(called(time.Minute)), nothing},
		{"shorter call", reserve(called(time.Second)), failure},
		{"reserve that loses its cause", reserve(hang), nothing},
		{"reserve on a shorter limit", within(3*time.Second, reserve(hang)), failure},
		{"socket with the client's deadline", reserve(socket), nothing},
		{"socket with a shorter limit", within(time.Second, socket), failure},
	} {
		bubble(t, c.name, func(t *testing.T) {
			r := httptest.NewRequest(http.MethodGet, "/", nil)
			r.Header.Set("Grpc-Timeout", "5S")
			got := ""
			deadline.Middleware(time.Hour, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				got = verdict(r.Context(), breaker.Config{}, c.fn)
			})).ServeHTTP(httptest.NewRecorder(), r)
			assert.Equal(t, c.want, got)
		})
	}
}

// A dependency is a loopback server, and a breaker in front of it.
type dependency struct {
	*breaker.Breaker
	server  *httptest.Server
	entered chan struct{} // receives when a request to /wait has arrived
}

func newDependency(t *testing.T) *dependency {
	d := &dependency{Breaker: breaker.New(breaker.Config{Window: 6, OpenFor: time.Hour}), entered: make(chan struct{}, 6)}
	d.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/wait" {
			d.entered <- struct{}{}
			<-r.Context().Done()
		}
		w.WriteHeader(http.StatusInternalServerError)
	}))
	t.Cleanup(d.server.Close)
	return d
}

func (d *dependency) get(ctx context.Context, path string) (int, error) {
	return breaker.Do(ctx, d.Breaker, func(ctx context.Context) (int, error) {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, d.server.URL+path, nil)
		resp, err := d.server.Client().Do(req)
		if err != nil {
			return 0, err
		}
		defer resp.Body.Close()
		_, _ = io.Copy(io.Discard, resp.Body)
		return 0, errDown
	})
}

// An errgroup cancels with the sibling's error as the cause, and net/http returns that cause.
func TestAFailingSiblingDoesNotOpenIt(t *testing.T) {
	for name, fail := range map[string]func(context.Context, *dependency) (int, error){
		"error": func(ctx context.Context, d *dependency) (int, error) { return d.get(ctx, "/") },
		"timeout": func(ctx context.Context, d *dependency) (int, error) {
			ctx, cancel := context.WithCancelCause(ctx)
			go func() {
				<-d.entered
				cancel(context.DeadlineExceeded)
			}()
			return d.get(ctx, "/wait")
		},
	} {
		t.Run(name, func(t *testing.T) {
			healthy, broken := newDependency(t), newDependency(t)
			for range 6 {
				g, ctx := errgroup.WithContext(t.Context())
				g.Go(func() error {
					_, err := healthy.get(ctx, "/wait")
					return err
				})
				<-healthy.entered
				g.Go(func() error {
					_, err := fail(ctx, broken)
					return err
				})
				require.Error(t, g.Wait())
			}
			assert.Equal(t, breaker.Open, broken.State())
			assert.Zero(t, healthy.Stats())
		})
	}
}

func TestAHungDependencyBehindOrTimeoutOpensIt(t *testing.T) {
	hung := newDependency(t)
	for range 6 {
		returned := make(chan struct{})
		f := future.Go(t.Context(), func(ctx context.Context) (int, error) {
			defer close(returned)
			return hung.get(ctx, "/wait")
		})
		<-hung.entered
		_, err := f.OrTimeout(time.Millisecond).Await(t.Context())
		require.ErrorIs(t, err, future.ErrTimeout)
		<-returned
	}
	assert.Equal(t, breaker.Open, hung.State())
}

func TestPermanentErrorsAreAnswers(t *testing.T) {
	notFound := func(context.Context) (int, error) { return 0, retry.Permanent(errNoAccount) }
	assert.Equal(t, success, verdict(t.Context(), breaker.Config{}, notFound))
	assert.Equal(t, failure, verdict(t.Context(), breaker.Config{IsFailure: func(error) bool { return true }}, notFound))
}

func TestASiblingsTimeoutCountsAsNothing(t *testing.T) {
	slowSibling := func(ctx context.Context) (int, error) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err := hang(ctx)
		return 0, fmt.Errorf("query: %w", err)
	}
	bubble(t, "in a guard", func(t *testing.T) {
		g, got := guard.New[int](t.Context(), nil), make(chan string)
		g.SetTimeout(time.Minute)
		g.Go(nil, slowSibling)
		g.Go(nil, func(ctx context.Context) (int, error) {
			got <- verdict(ctx, breaker.Config{}, hang)
			return 0, nil
		})
		assert.Equal(t, nothing, <-got)
	})
	bubble(t, "in an errgroup", func(t *testing.T) {
		g, ctx := errgroup.WithContext(t.Context())
		g.Go(func() error { _, err := slowSibling(ctx); return err })
		assert.Equal(t, nothing, verdict(ctx, breaker.Config{}, hang))
		assert.ErrorIs(t, g.Wait(), context.DeadlineExceeded)
	})
}

func TestADeadlineFromAClient(t *testing.T) {
	for limit, want := range map[time.Duration]string{0: nothing, time.Minute: nothing, time.Second: failure} {
		bubble(t, "under a limit of "+limit.String(), func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			ctx, cancel = deadline.Within(deadline.FromClient(ctx), "step", limit)
			defer cancel()
			assert.Equal(t, want, verdict(ctx, breaker.Config{}, hang))
		})
	}
}
