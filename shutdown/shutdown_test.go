package shutdown_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/shutdown"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBoom = errors.New("boom")

// A rig is a Coordinator that records when its hooks start.
type rig struct {
	*shutdown.Coordinator
	t     *testing.T
	logs  testkit.Logs
	start time.Time

	mu      sync.Mutex
	started map[string]time.Duration
}

func newRig(t *testing.T, cfg shutdown.Config) *rig {
	r := &rig{t: t, start: time.Now(), started: map[string]time.Duration{}}
	cfg.NoSignals, cfg.Logger = true, slog.New(slog.NewJSONHandler(&r.logs, nil))
	if cfg.Delay == 0 {
		cfg.Delay = -1 // also when the tests run on Kubernetes
	}
	r.Coordinator = shutdown.New(cfg)
	return r
}

func bubble(t *testing.T, cfg shutdown.Config, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, cfg)) })
}

// add adds a hook that must run once, with a live context.
func (r *rig) add(p shutdown.Phase, name string, stop func(context.Context) error) {
	r.Add(p, name, func(ctx context.Context) error {
		assert.NoError(r.t, ctx.Err(), name)
		r.mu.Lock()
		assert.NotContains(r.t, r.started, name)
		r.started[name] = time.Since(r.start)
		r.mu.Unlock()
		return stop(ctx)
	})
}

func (r *rig) starts() map[string]time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.started)
}

func (r *rig) ready() int {
	w := httptest.NewRecorder()
	r.Readiness().ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	return w.Code
}

func (r *rig) hangForGood(context.Context) error {
	<-r.t.Context().Done()
	return nil
}

func takes(d time.Duration) func(context.Context) error {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

func ended(ctx context.Context) context.Context {
	ctx, cancel := context.WithTimeout(ctx, -1)
	cancel()
	return ctx
}

type times = map[string]time.Duration

const s = time.Second

func TestOrder(t *testing.T) {
	bubble(t, shutdown.Config{Delay: 3 * s}, func(t *testing.T, r *rig) {
		r.add(shutdown.Release, "db", takes(0))
		r.add(shutdown.Drain+1, "fed", takes(s))
		r.add(shutdown.Drain, "a", takes(s))
		r.add(shutdown.Drain, "b", takes(2*s))
		r.add(-5, "first", takes(s))
		assert.Equal(t, http.StatusOK, r.ready())
		time.AfterFunc(1, func() { assert.Equal(t, http.StatusServiceUnavailable, r.ready()) })

		require.NoError(t, r.Shutdown(t.Context()))
		assert.Equal(t, times{"first": 3 * s, "a": 4 * s, "b": 4 * s, "fed": 6 * s, "db": 7 * s}, r.starts())
		assert.Equal(t, 7*s, time.Since(r.start))
	})
}

func TestDefaults(t *testing.T) {
	for _, tt := range []struct {
		host         string
		grace, delay time.Duration
		want         time.Duration
	}{{"", 0, 0, 0}, {"k8s", 0, 0, 5 * s}, {"k8s", 10 * s, 0, 2 * s}, {"k8s", 0, -1, 0}, {"k8s", 0, s, s}} {
		t.Setenv("KUBERNETES_SERVICE_HOST", tt.host)
		logs := testkit.CaptureLogs(t)
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			require.NoError(t, shutdown.New(shutdown.Config{Grace: tt.grace, Delay: tt.delay}).Shutdown(t.Context()))
			assert.Equal(t, tt.want, time.Since(start), "%+v", tt)
		})
		assert.Contains(t, logs.String(), "shutdown: finished")
	}
}

func TestHungPhasesShareTheTime(t *testing.T) {
	for _, tt := range []struct {
		delay time.Duration
		want  []time.Duration
	}{
		{0, []time.Duration{0, 84, 92}},
		{500, []time.Duration{76, 84, 92}},
		{0, []time.Duration{0, 50, 55, 60, 65, 70, 75, 80, 85, 90, 95}},
	} {
		bubble(t, shutdown.Config{Grace: 100 * s, Delay: tt.delay * s}, func(t *testing.T, r *rig) {
			want := times{}
			for i, at := range tt.want {
				want[fmt.Sprint("hook", i)] = at * s
				r.add(shutdown.Phase(i), fmt.Sprint("hook", i), r.hangForGood)
			}
			err := r.Shutdown(t.Context())
			assert.Equal(t, want, r.starts())
			assert.Equal(t, 100*s, time.Since(r.start))
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			for name := range want {
				assert.ErrorContains(t, err, `"`+name+`"`)
			}
		})
	}
}

func TestFailuresAreNamedAndCostNobodyATurn(t *testing.T) {
	bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
		r.add(shutdown.Intake, "fails", func(context.Context) error { return errBoom })
		r.add(shutdown.Drain, "panics", func(context.Context) error { panic("ouch") })
		r.add(shutdown.Drain+1, "exits", func(context.Context) error { runtime.Goexit(); return nil })
		r.add(shutdown.Flush, "hangs", r.hangForGood)
		r.add(shutdown.Flush+1, "heeds", func(ctx context.Context) error { <-ctx.Done(); return errors.New("3 left") })
		r.add(7000, "fine", takes(1))

		err := r.Shutdown(t.Context())
		assert.EqualError(t, err, `shutdown: "fails" in Intake: boom
shutdown: "panics" in Drain: panic: ouch
shutdown: "exits" in Drain+1: panic: runtime.Goexit was called
shutdown: "hangs" in Flush: did not finish in time
shutdown: "heeds" in Flush+1: did not finish in time: 3 left`)
		assert.ErrorIs(t, err, errBoom)
		assert.ErrorAs(t, err, new(*shutdown.PanicError))
		assert.Equal(t, 23*s, r.starts()["fine"])
		assert.Equal(t, 2, r.logs.Panics())
		assert.Regexp(t, `"name":"hangs","stacks":"[^\n]*hangForGood`, r.logs.String())
		assert.NotRegexp(t, `"name":"heeds","stacks":"[^\n]*hangForGood`, r.logs.String())
		assert.Same(t, err, r.Run(t.Context()))
	})
}

func TestTheStartingContext(t *testing.T) {
	type key struct{}
	timeout := func(d time.Duration) func(context.Context) (context.Context, func()) {
		return func(ctx context.Context) (context.Context, func()) { return context.WithTimeout(ctx, d) }
	}
	cancelled := func(ctx context.Context) (context.Context, func()) {
		ctx, cancel := context.WithTimeout(ctx, s)
		cancel()
		return ctx, cancel
	}
	for name, tt := range map[string]struct {
		stop func(*shutdown.Coordinator, context.Context) error
		ctx  func(context.Context) (context.Context, func())
		want time.Duration
	}{
		"a sooner deadline":   {(*shutdown.Coordinator).Shutdown, timeout(5 * s), 5 * s},
		"a later deadline":    {(*shutdown.Coordinator).Shutdown, timeout(time.Hour), 25 * s},
		"a past deadline":     {(*shutdown.Coordinator).Shutdown, timeout(-1), 25 * s},
		"cancelled":           {(*shutdown.Coordinator).Shutdown, cancelled, 25 * s},
		"Run with a deadline": {(*shutdown.Coordinator).Run, timeout(5 * s), 30 * s},
		"Run, cancelled":      {(*shutdown.Coordinator).Run, cancelled, 25 * s},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
				r.add(shutdown.Drain, "hook", func(ctx context.Context) error {
					assert.Equal(t, "value", ctx.Value(key{}))
					<-ctx.Done()
					assert.ErrorIs(t, ctx.Err(), context.DeadlineExceeded)
					return nil
				})
				ctx, cancel := tt.ctx(context.WithValue(t.Context(), key{}, "value"))
				defer cancel()
				assert.ErrorIs(t, tt.stop(r.Coordinator, ctx), context.DeadlineExceeded)
				assert.Equal(t, tt.want, time.Since(r.start))
			})
		})
	}
}

func TestServiceIsStoppedInItsPhase(t *testing.T) {
	for want, result := range map[string]error{
		"<nil>":                                fmt.Errorf("poll: %w", context.Canceled),
		"shutdown: \"service\" in Drain: boom": errBoom,
		"shutdown: \"service\" in Drain: context canceled\nboom": errors.Join(context.Canceled, errBoom),
	} {
		bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
			r.add(shutdown.Intake, "before", takes(s))
			r.add(shutdown.Flush, "after", takes(0))
			r.Go(shutdown.Drain, "service", func(ctx context.Context) error {
				<-ctx.Done()
				time.Sleep(2 * s)
				return result
			})
			assert.Equal(t, want, fmt.Sprint(r.Shutdown(t.Context())))
			assert.Equal(t, times{"before": 0, "after": 3 * s}, r.starts())
		})
	}
}

func TestServiceThatEndsByItself(t *testing.T) {
	for want, run := range map[string]func(context.Context) error{
		"boom":             func(context.Context) error { return errBoom },
		"context canceled": func(context.Context) error { return context.Canceled },
		"panic: ouch":      func(context.Context) error { panic("ouch") },
	} {
		bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
			r.add(shutdown.Release, "db", takes(0))
			r.Go(shutdown.Intake, "clean", takes(0))
			synctest.Wait()
			assert.Equal(t, http.StatusOK, r.ready())

			r.Go(shutdown.Intake, "service", run)
			synctest.Wait()
			assert.Equal(t, times{"db": 0}, r.starts(), "nobody waits yet")
			r.add(shutdown.Drain, "added by main, too late", takes(s))
			assert.EqualError(t, r.Run(t.Context()), `shutdown: "service" in Intake: `+want)
			assert.Equal(t, s, time.Since(r.start))
		})
	}
}

func TestEndedServiceKeepsNoTimeBack(t *testing.T) {
	bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
		r.Go(shutdown.Release, "ended", takes(0))
		r.Go(shutdown.Drain, "hung", r.hangForGood)
		synctest.Wait()
		assert.EqualError(t, r.Shutdown(t.Context()), `shutdown: "hung" in Drain: did not finish in time`)
		assert.Equal(t, 25*s, time.Since(r.start))
		assert.Contains(t, r.logs.String(), "hangForGood")
	})
}

func TestLateHooks(t *testing.T) {
	bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
		r.add(shutdown.Drain, "adder", func(context.Context) error {
			r.add(shutdown.Intake, "past", func(context.Context) error { time.Sleep(5 * s); return errBoom })
			r.add(shutdown.Drain, "present", takes(0))
			r.add(shutdown.Flush, "future", takes(0))
			r.Go(shutdown.Intake, "service", func(ctx context.Context) error { <-ctx.Done(); return nil })
			time.Sleep(s)
			return nil
		})
		assert.EqualError(t, r.Shutdown(t.Context()), `shutdown: "past" in Intake: boom`)
		assert.Equal(t, 5*s, time.Since(r.start))

		r.add(shutdown.Release, "afterwards", func(context.Context) error { return errors.New("only logged") })
		synctest.Wait()
		assert.Equal(t, times{"adder": 0, "past": 0, "present": 0, "future": s, "afterwards": 5 * s}, r.starts())
		assert.Contains(t, r.logs.String(), "only logged")
	})
}

func TestPhaseAddedBehindAHungOneGetsItsTurn(t *testing.T) {
	bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
		r.add(shutdown.Drain, "hangs", func(ctx context.Context) error {
			r.add(shutdown.Flush, "a", r.hangForGood)
			r.add(shutdown.Flush, "b", takes(0))
			r.add(shutdown.Release, "c", r.hangForGood)
			r.add(shutdown.Intake, "late", r.hangForGood)
			return r.hangForGood(ctx)
		})
		assert.ErrorIs(t, r.Shutdown(t.Context()), context.DeadlineExceeded)
		assert.Equal(t, times{"hangs": 0, "late": 0, "a": 21 * s, "b": 21 * s, "c": 23 * s}, r.starts())
		assert.Equal(t, 25*s, time.Since(r.start))
	})
}

func TestHookAddedAtTheLastMomentCannotExtendGrace(t *testing.T) {
	bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
		r.add(shutdown.Drain, "hangs", func(ctx context.Context) error {
			time.Sleep(25 * s)
			r.add(shutdown.Intake, "late", r.hangForGood)
			r.add(shutdown.Release, "later phase", r.hangForGood)
			return r.hangForGood(ctx)
		})
		assert.Error(t, r.Shutdown(t.Context()))
		assert.Equal(t, 25*s, time.Since(r.start))
		synctest.Wait()
		assert.Len(t, r.starts(), 3)
	})
}

func TestRaces(t *testing.T) {
	type state struct {
		*rig
		added, ran atomic.Int32
	}
	type ending = testkit.Ending[*state]
	add := func(s *state) {
		s.added.Add(1)
		s.Add(shutdown.Drain, "hook", func(ctx context.Context) error {
			s.ran.Add(1)
			assert.NoError(s.t, ctx.Err())
			return nil
		})
	}
	testkit.Pairs(t, func(t *testing.T) *state {
		s := &state{rig: newRig(t, shutdown.Config{})}
		add(s)
		return s
	}, func(t *testing.T, s *state) {
		assert.Equal(t, s.Shutdown(t.Context()), s.Run(t.Context()))
		assert.Equal(t, s.added.Load(), s.ran.Load())
	},
		ending{Name: "Shutdown", Do: func(s *state) { _ = s.Shutdown(s.t.Context()) }},
		ending{Name: "Run", Do: func(s *state) { _ = s.Run(ended(s.t.Context())) }},
		ending{Name: "failure", Do: func(s *state) { s.Go(shutdown.Intake, "service", func(context.Context) error { return errBoom }) }},
		ending{Name: "Add", Do: add})
}

// TestModel checks random sets of hooks against the rule for sharing time.
func TestModel(t *testing.T) {
	rng := testkit.Rand(t)
	for range 50 {
		const grace = 100 * s
		bubble(t, shutdown.Config{Grace: grace}, func(t *testing.T, r *rig) {
			phases := map[shutdown.Phase]times{}
			for i := range 1 + rng.IntN(15) {
				p, name, d := shutdown.Phase(rng.IntN(12)), fmt.Sprint(i), time.Duration(rng.Int64N(int64(40*s)))
				if phases[p] == nil {
					phases[p] = times{}
				}
				phases[p][name] = d
				r.add(p, name, takes(d))
			}
			err := r.Shutdown(t.Context())

			var now time.Duration
			share := min(8*s, grace/2/time.Duration(max(1, len(phases)-1)))
			for i, p := range slices.Sorted(maps.Keys(phases)) {
				cutoff, end := grace-share*time.Duration(len(phases)-1-i), now
				for name, d := range phases[p] {
					require.Equal(t, now, r.starts()[name])
					require.Equal(t, now+d > cutoff, contains(err, `"`+name+`"`))
					end = max(end, min(now+d, cutoff))
				}
				now = end
			}
			require.Equal(t, now, time.Since(r.start))
			time.Sleep(grace) // for the hooks left behind
		})
	}
}

func contains(err error, text string) bool { return strings.Contains(fmt.Sprint(err), text) }

func TestImpossibleArguments(t *testing.T) {
	c := shutdown.New(shutdown.Config{})
	assert.PanicsWithValue(t, "shutdown: Config.Grace must not be negative, got -1s", func() { shutdown.New(shutdown.Config{Grace: -s}) })
	assert.PanicsWithValue(t, "shutdown: Add: stop is nil", func() { c.Add(0, "", nil) })
	assert.PanicsWithValue(t, "shutdown: Go: run is nil", func() { c.Go(0, "", nil) })
	assert.PanicsWithValue(t, "shutdown: Serve: srv is nil", func() { c.Serve("", nil, nil) })
}

func TestPhaseString(t *testing.T) {
	assert.Equal(t, "[99 Intake Drain+1 Release+99 500]", fmt.Sprint([]shutdown.Phase{99, 100, 201, 499, 500}))
}

func BenchmarkShutdown(b *testing.B) {
	for b.Loop() {
		c := shutdown.New(shutdown.Config{Delay: -1, Logger: slog.New(slog.DiscardHandler)})
		c.Add(shutdown.Drain, "pool", takes(0))
		c.Add(shutdown.Release, "db", takes(0))
		require.NoError(b, c.Shutdown(b.Context()))
	}
}
