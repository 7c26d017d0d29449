package retry_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestHedge(t *testing.T) {
	const s = time.Second
	type policy = retry.HedgePolicy[int]
	three, permanent := policy{Attempts: 3, Delay: s}, retry.Permanent(errDown)
	for _, c := range []struct {
		name          string
		policy        policy
		replies       []reply
		winner, calls int
		takes         time.Duration
		errs          []error
	}{
		{"fast primary", policy{}, []reply{{99 * ms, nil}}, 1, 1, 99 * ms, nil},
		{"slow primary", policy{}, []reply{{s, nil}, {ms, nil}}, 2, 2, 101 * ms, nil},
		{"primary still wins", policy{}, []reply{{s, nil}}, 1, 2, s, nil},
		{"a delay between each", three, []reply{{9 * s, nil}, {9 * s, nil}, {}}, 3, 3, 2 * s, nil},
		{"no delay", policy{Attempts: 3, Delay: -1}, []reply{{9 * s, nil}, {9 * s, nil}, {s, nil}}, 3, 3, s, nil},
		{"one attempt", policy{Attempts: 1}, []reply{{s, nil}}, 1, 1, s, nil},
		{"a failure does not win", policy{}, []reply{{s, nil}, {0, errDown}}, 1, 2, s, nil},
		{"a failure brings the next forward", three, []reply{{ms, errDown}, {}}, 2, 2, ms, nil},
		{"RetryAfter holds the next back", three, []reply{{0, busy(5 * s)}, {}}, 2, 2, 5 * s, nil},
		{"RetryAfter outlasts another failure", three, []reply{{2 * s, errDown}, {0, busy(5 * s)}, {}}, 3, 3, 6 * s, nil},
		{"a permanent failure spares the primary", three, []reply{{5 * s, nil}, {0, permanent}}, 1, 2, 5 * s, nil},
		{"a permanent failure is the one reported", three, []reply{{5 * s, errOther}, {0, permanent}}, 0, 2, 5 * s, []error{permanent}},
		{"all fail", three, []reply{{5 * s, errDown}, {0, errOther}}, 0, 3, 5 * s, []error{retry.ErrExhausted, errDown}},
		{"RetryAfter passes the deadline", three, []reply{{ms, busy(time.Hour)}}, 0, 1, ms, []error{context.DeadlineExceeded, errDown}},
		{"deadline", policy{}, []reply{{time.Hour, nil}}, 0, 2, time.Minute, []error{context.DeadlineExceeded}},
		{"deadline after a failure", policy{}, []reply{{time.Hour, nil}, {0, errDown}}, 0, 2, time.Minute, []error{context.DeadlineExceeded, errDown}},
	} {
		bubble(t, c.name, func(t *testing.T) {
			d, start := replying(c.replies...), time.Now()
			v, err := retry.Hedge(timeout(t, time.Minute), c.policy, d.call)
			var jitter time.Duration
			if c.winner > 0 && strings.HasPrefix(c.name, "RetryAfter") {
				jitter = s
			}
			assert.WithinRange(t, time.Now(), start.Add(c.takes), start.Add(c.takes+jitter))
			if c.policy.Delay >= 0 { // otherwise the attempts take their numbers in any order
				assert.Equal(t, c.winner, v)
			}
			assert.Equal(t, c.errs == nil, err == nil, err)
			for _, want := range c.errs {
				assert.ErrorIs(t, err, want)
			}
			time.Sleep(time.Hour)
			assert.Equal(t, c.calls, d.calls())
		})
	}
}

func TestHedgeLosers(t *testing.T) {
	bubble(t, "are cancelled, and their values discarded", func(t *testing.T) {
		logs := testkit.CaptureLogs(t)
		var calls atomic.Int32
		discarded := make(chan int32, 3)
		p := retry.HedgePolicy[int32]{Attempts: 3, Discard: func(v int32) {
			discarded <- v
			panic("boom")
		}}
		v, err := retry.Hedge(t.Context(), p, func(ctx context.Context) (int32, error) {
			n := calls.Add(1)
			if n < 3 {
				<-ctx.Done()
				assert.Equal(t, context.Canceled, context.Cause(ctx))
			}
			return n, map[int32]error{2: errDown}[n]
		})
		synctest.Wait()
		assert.NoError(t, err)
		assert.EqualValues(t, 3, v)
		require.Len(t, discarded, 1)
		assert.EqualValues(t, 1, <-discarded)
		assert.Equal(t, 1, logs.Panics())
	})
}

func TestHedgeBudget(t *testing.T) {
	bubble(t, "bounds the hedges, and never harms the primary", func(t *testing.T) {
		d, p := replying(reply{2 * ms, nil}), retry.HedgePolicy[int]{Delay: ms, Budget: new(retry.Budget)}
		for range 1000 {
			_, err := retry.Hedge(t.Context(), p, d.call)
			require.NoError(t, err)
		}
		assert.InDelta(t, 1000+10+100, d.calls(), 2)
	})
	bubble(t, "bounds an outage", func(t *testing.T) {
		d, p := replying(reply{0, errDown}), retry.HedgePolicy[int]{Budget: new(retry.Budget)}
		for range 1000 {
			_, err := retry.Hedge(t.Context(), p, d.call)
			require.ErrorIs(t, err, retry.ErrExhausted)
		}
		assert.InDelta(t, 1000+10+100, d.calls(), 2)
	})
}

func TestWorkDetachedFromAHedgeKeepsItsRetries(t *testing.T) {
	bubble(t, "during and after", func(t *testing.T) {
		attempts := func(ctx context.Context) int {
			d := replying(reply{0, errDown})
			_, _ = retry.Do(ctx, retry.Policy{}, d.call)
			return d.calls()
		}
		var calls atomic.Int32
		detached, _ := retry.Hedge(t.Context(), retry.HedgePolicy[context.Context]{}, func(ctx context.Context) (context.Context, error) {
			if calls.Add(1) == 1 {
				return nil, errDown
			}
			assert.Equal(t, 1, attempts(ctx))
			assert.Equal(t, 3, attempts(context.WithoutCancel(ctx)))
			return context.WithoutCancel(ctx), nil
		})
		ctx, cancel := context.WithCancel(detached)
		defer cancel()
		assert.Equal(t, 3, attempts(ctx))
	})
}

// Every value that an attempt makes is returned or discarded, once.
func TestHedgeRaces(t *testing.T) {
	type state struct {
		replies chan error
		cancel  context.CancelFunc
		fates   chan bool // of each attempt: whether it is accounted for as a success
		made    atomic.Int32
	}
	setup := func(t *testing.T) *state {
		ctx, cancel := context.WithCancel(t.Context())
		s := &state{replies: make(chan error, 4), cancel: cancel, fates: make(chan bool, 4)}
		started := make(chan struct{})
		p := retry.HedgePolicy[int]{Delay: -1, Discard: func(int) { s.fates <- true }}
		go func() {
			_, err := retry.Hedge(ctx, p, func(context.Context) (int, error) {
				started <- struct{}{}
				err := <-s.replies
				if err == nil {
					s.made.Add(1)
				} else {
					s.fates <- false
				}
				return 1, err
			})
			if err == nil {
				s.fates <- true
			}
		}()
		<-started
		<-started
		return s
	}
	check := func(t *testing.T, s *state) {
		defer s.cancel()
		s.replies <- nil
		s.replies <- nil
		var kept int32
		for range 2 {
			if <-s.fates {
				kept++
			}
		}
		assert.Equal(t, s.made.Load(), kept)
		assert.Empty(t, s.fates)
	}
	type ending = testkit.Ending[*state]
	testkit.Pairs(t, setup, check,
		ending{Name: "success", Do: func(s *state) { s.replies <- nil }},
		ending{Name: "failure", Do: func(s *state) { s.replies <- errDown }},
		ending{Name: "cancel", Do: func(s *state) { s.cancel() }},
	)
}
