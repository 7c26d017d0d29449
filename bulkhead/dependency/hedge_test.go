package dependency_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead/dependency"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/internal/testkit"
)

func hedging() config {
	return config{Hedge: true, HedgeAfter: time.Second, Retry: retry.Policy{Base: -1}, Breaker: breaker.Config{IsFailure: notNoAccount}}
}

func TestHedge(t *testing.T) {
	const s = time.Second
	for _, c := range []struct {
		name          string
		replies       []reply
		winner, calls int
		takes         time.Duration
		counted       [2]int
		err           error
	}{
		{"a fast query has none", []reply{{s - 1, nil}}, 1, 1, s - 1, [2]int{1, 0}, nil},
		{"the hedge wins", []reply{{5 * s, nil}, {s, nil}}, 2, 2, 2 * s, [2]int{1, 0}, nil},
		{"the first still wins", []reply{{5 * s, nil}}, 1, 2, 5 * s, [2]int{1, 0}, nil},
		{"a failed hedge spares the first", []reply{{5 * s, nil}, {0, errDown}}, 1, 2, 5 * s, [2]int{2, 1}, nil},
		{"a failed first spares the hedge", []reply{{2 * s, errDown}, {5 * s, nil}}, 2, 2, 6 * s, [2]int{2, 1}, nil},
		{"an answer ends it", []reply{{5 * s, nil}, {0, errNoAccount}}, 0, 2, s, [2]int{1, 0}, errNoAccount},
		{"a permanent error ends it", []reply{{5 * s, nil}, {0, retry.Permanent(errDown)}}, 0, 2, s, [2]int{1, 0}, errDown},
		{"one, on top of the attempts", []reply{{2 * s, errDown}}, 0, 4, 7 * s, [2]int{4, 4}, retry.ErrExhausted},
		{"a retry can have it", []reply{{0, errDown}, {5 * s, nil}, {}}, 3, 3, s, [2]int{2, 1}, nil},
		{"the caller's deadline", []reply{{time.Hour, nil}}, 0, 2, 9 * s, [2]int{2, 2}, context.DeadlineExceeded},
	} {
		bubble(t, c.name, func(t *testing.T) {
			d, service, start := dependency.New(hedging()), replying(c.replies...), time.Now()
			v, err := dependency.Query(timeout(t, 9*s), d, service.call)
			assert.ErrorIs(t, err, c.err)
			assert.Equal(t, c.winner, v)
			assert.Equal(t, c.takes, time.Since(start))
			synctest.Wait()
			assert.Equal(t, c.calls, service.calls())
			assert.Equal(t, c.counted, counted(d))
			assert.Zero(t, d.Stats().Bulkhead.InUse)
			assert.EqualValues(t, c.calls-1, d.Stats().Budget.Retries)
		})
	}
}

func TestNoHedge(t *testing.T) {
	slow := func(t *testing.T, d *dependency.Dependency) {
		t.Helper()
		s := replying(reply{5 * time.Second, nil})
		_, err := dependency.Query(t.Context(), d, s.call)
		assert.NoError(t, err)
		assert.Equal(t, 1, s.calls())
		assert.Zero(t, d.Stats().Bulkhead.InUse)
	}
	bubble(t, "that would wait for a permit", func(t *testing.T) {
		cfg := hedging()
		cfg.Limit = 2
		d := dependency.New(cfg)
		occupy(t, d, 1500*ms)
		slow(t, d)
		assert.Zero(t, d.Stats().Budget.Retries)
	})
	bubble(t, "beyond the budget", func(t *testing.T) {
		cfg := hedging()
		cfg.Retry.Budget = new(retry.Budget)
		for range 10 {
			require.True(t, cfg.Retry.Budget.Spend())
		}
		slow(t, dependency.New(cfg))
	})
	bubble(t, "for a probe", func(t *testing.T) {
		cfg := hedging()
		cfg.Breaker = breaker.Config{Window: 1, OpenFor: -1}
		d := dependency.New(cfg)
		_, _ = dependency.Command(t.Context(), d, replying(reply{0, errDown}).call)
		slow(t, d)
	})
	bubble(t, "before the percentile is known", func(t *testing.T) { slow(t, dependency.New(config{Hedge: true})) })
	bubble(t, "for Idempotent", func(t *testing.T) {
		s := replying(reply{5 * time.Second, nil})
		_, _ = dependency.Idempotent(t.Context(), dependency.New(hedging()), s.call)
		assert.Equal(t, 1, s.calls())
	})
}

func TestAHedgeIsTimedFromThePermit(t *testing.T) {
	bubble(t, "and not from the call", func(t *testing.T) {
		cfg := hedging()
		cfg.Limit = 2
		d, s := dependency.New(cfg), replying(reply{900 * ms, nil})
		occupy(t, d, 900*ms)
		occupy(t, d, 900*ms)
		_, _ = dependency.Query(t.Context(), d, s.call)
		assert.Equal(t, 1, s.calls())
	})
}

func TestAHedgeAfterAWaitIsNotChargedTheCallersDeadline(t *testing.T) {
	bubble(t, "like the first attempt", func(t *testing.T) {
		cfg := hedging()
		cfg.Limit = 2
		d, s := dependency.New(cfg), replying(reply{time.Hour, nil})
		occupy(t, d, 900*ms)
		occupy(t, d, 900*ms)
		_, _ = dependency.Query(timeout(t, 3*time.Second), d, s.call)
		synctest.Wait()
		assert.Equal(t, 2, s.calls())
		assert.Equal(t, [2]int{2, 0}, counted(d))
	})
}

func TestALoserKeepsItsPermitUntilItReturns(t *testing.T) {
	bubble(t, "and Close waits for it", func(t *testing.T) {
		d, start := dependency.New(hedging()), time.Now()
		s := &service{replies: []reply{{5 * time.Second, nil}, {}}, deaf: true}
		_, _ = dependency.Query(t.Context(), d, s.call)
		assert.Equal(t, time.Second, time.Since(start))
		assert.NoError(t, d.Close(t.Context()))
		assert.Equal(t, 5*time.Second, time.Since(start))
	})
}

func TestAHedgedPanicIsAnError(t *testing.T) {
	bubble(t, "also after a failure", func(t *testing.T) {
		testkit.CaptureLogs(t)
		d, s := dependency.New(hedging()), replying(reply{5 * time.Second, nil}, reply{0, errDown})
		_, err := dependency.Query(t.Context(), d, func(ctx context.Context) (int, error) {
			if _, err := s.call(ctx); err != nil {
				return 0, err
			}
			panic("boom")
		})
		assert.IsType(t, &retry.PanicError{}, err)
		assert.Equal(t, 2, s.calls())
		assert.Zero(t, d.Stats().Bulkhead.InUse)
	})
}

func TestTheHedgeFollowsThePercentile(t *testing.T) {
	rng := testkit.Rand(t)
	bubble(t, "as the latency changes", func(t *testing.T) {
		d := dependency.New(config{Hedge: true})
		// hedged returns the share of queries that got a hedge, once the window has settled.
		hedged := func(latency func() time.Duration) float64 {
			var before uint64
			for i := range 3000 {
				if i == 1000 {
					before = d.Stats().Budget.Retries
				}
				s := replying(reply{latency(), nil}, reply{latency(), nil})
				_, err := dependency.Query(t.Context(), d, s.call)
				require.NoError(t, err)
			}
			return float64(d.Stats().Budget.Retries-before) / 2000
		}
		for _, mean := range []time.Duration{10 * ms, 200 * ms, ms} {
			assert.InDelta(t, 0.05, hedged(func() time.Duration { return time.Duration(rng.ExpFloat64() * float64(mean)) }), 0.015, mean)
		}
		assert.Zero(t, hedged(func() time.Duration { return ms }), "when all take the same time")
	})
}

// However a hedged query ends, every permit comes back.
func TestHedgeRaces(t *testing.T) {
	type state struct {
		d       *dependency.Dependency
		replies chan error
		cancel  context.CancelFunc
		result  chan error
		calls   atomic.Int32
	}
	setup := func(t *testing.T) *state {
		cfg := hedging()
		cfg.HedgeAfter = -1
		ctx, cancel := context.WithCancel(t.Context())
		s := &state{d: dependency.New(cfg), replies: make(chan error, 2), cancel: cancel, result: make(chan error)}
		go func() {
			_, err := dependency.Query(ctx, s.d, func(context.Context) (int, error) {
				s.calls.Add(1)
				return 1, <-s.replies
			})
			s.result <- err
		}()
		return s
	}
	check := func(t *testing.T, s *state) {
		defer s.cancel()
		close(s.replies)
		if err := <-s.result; s.calls.Load() > 0 {
			assert.NotErrorIs(t, err, breaker.ErrOpen)
		}
		assert.NoError(t, s.d.Close(timeout(t, time.Minute)))
		assert.LessOrEqual(t, s.calls.Load(), int32(4))
	}
	type ending = testkit.Ending[*state]
	testkit.Pairs(t, setup, check,
		ending{Name: "success", Do: func(s *state) { s.replies <- nil }},
		ending{Name: "failure", Do: func(s *state) { s.replies <- errDown }},
		ending{Name: "answer", Do: func(s *state) { s.replies <- errNoAccount }},
		ending{Name: "cancel", Do: func(s *state) { s.cancel() }},
		ending{Name: "ForceOpen", Do: func(s *state) { s.d.Breaker().ForceOpen() }},
	)
}
