package dependency_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/bulkhead/dependency"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
)

// A healthy service gets twice the load that its limit lets through.
func TestOurOwnQueueDoesNotOpenTheBreaker(t *testing.T) {
	for name, patience := range map[string]time.Duration{"patient callers": time.Minute, "callers with a short deadline": 100 * ms} {
		bubble(t, name, func(t *testing.T) {
			d := dependency.New(config{Limit: 10, Timeout: 100 * ms, Wait: 90 * ms})
			s := replying(reply{40 * ms, nil})
			var wg sync.WaitGroup
			var succeeded atomic.Int32
			for range 500 {
				wg.Go(func() {
					if _, err := dependency.Query(timeout(t, patience), d, s.call); err == nil {
						succeeded.Add(1)
					}
				})
				time.Sleep(2 * ms)
			}
			wg.Wait()
			stats := d.Stats()
			assert.Zero(t, stats.Breaker.Opened)
			assert.Zero(t, stats.Breaker.Failures)
			assert.Zero(t, stats.Budget.Retries)
			if patience == time.Minute {
				assert.GreaterOrEqual(t, succeeded.Load(), int32(250), "all that the limit allows")
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		name    string
		wait    time.Duration
		prepare func(*dependency.Dependency)
		err     error
		takes   time.Duration
	}{
		{"open", 0, func(d *dependency.Dependency) { d.Breaker().ForceOpen() }, breaker.ErrOpen, 0},
		{"closed", 0, func(d *dependency.Dependency) { _ = d.Close(ended) }, bulkhead.ErrClosed, 0},
		{"full", 0, func(*dependency.Dependency) {}, bulkhead.ErrFull, time.Second},
		{"full, with no waiting", -1, func(*dependency.Dependency) {}, bulkhead.ErrFull, 0},
	} {
		bubble(t, c.name, func(t *testing.T) {
			always := retry.Policy{RetryIf: func(error) bool { return true }}
			d, s, start := dependency.New(config{Name: "ledger", Limit: 1, Wait: c.wait, Retry: always}), replying(reply{}), time.Now()
			occupy(t, d, 5*time.Second)
			c.prepare(d)
			_, err := dependency.Query(t.Context(), d, s.call)
			assert.ErrorIs(t, err, c.err)
			require.IsType(t, &fault.RefusedError{}, err)
			assert.Contains(t, err.Error(), "ledger")
			assert.Equal(t, c.takes, time.Since(start))
			_, err = dependency.Command(t.Context(), d, s.call)
			assert.ErrorIs(t, err, c.err)
			assert.Zero(t, s.calls())
			assert.EqualValues(t, 2, d.Stats().Breaker.Rejected+d.Stats().Bulkhead.Rejected)
		})
	}
	for _, ran := range []int{1, 2} {
		bubble(t, fmt.Sprint("after attempt ", ran), func(t *testing.T) {
			d, s := dependency.New(config{Breaker: breaker.Config{Window: ran}}), replying(reply{0, errDown})
			_, err := dependency.Query(t.Context(), d, s.call)
			assert.ErrorIs(t, err, errDown)
			assert.NotErrorIs(t, err, breaker.ErrOpen)
			assert.Equal(t, ran == 1, err == errDown) //nolint:errorlint // the very error
			assert.Equal(t, ran, s.calls())
		})
	}
	bubble(t, "at once while probes hold every permit", func(t *testing.T) {
		d := dependency.New(config{Limit: 1, Breaker: breaker.Config{Window: 1, Probes: 1, OpenFor: -1}})
		_, _ = dependency.Command(t.Context(), d, replying(reply{0, errDown}).call)
		occupy(t, d, 5*time.Second)
		_, err := dependency.Query(t.Context(), d, one)
		assert.ErrorIs(t, err, breaker.ErrOpen)
	})
	bubble(t, "by a breaker that opened during the wait", func(t *testing.T) {
		d := dependency.New(config{Limit: 1})
		occupy(t, d, 500*ms)
		time.AfterFunc(ms, d.Breaker().ForceOpen)
		_, err := dependency.Query(t.Context(), d, one)
		assert.ErrorIs(t, err, breaker.ErrOpen)
		assert.Zero(t, d.Stats().Bulkhead.InUse)
	})
}

func TestAnOutageAndItsEnd(t *testing.T) {
	bubble(t, "the budget bounds the retries", func(t *testing.T) {
		d := dependency.New(config{Hedge: true, HedgeAfter: ms, Retry: retry.Policy{Base: ms}, Breaker: breaker.Config{MinCalls: 1e6}})
		s := replying(reply{2 * ms, errDown})
		for range 1000 {
			_, _ = dependency.Query(t.Context(), d, s.call)
		}
		assert.InDelta(t, 1000+10+100, s.calls(), 2)
	})
	bubble(t, "the breaker opens and closes", func(t *testing.T) {
		d, s := dependency.New(config{}), replying(reply{0, errDown})
		for range 1000 {
			_, _ = dependency.Query(t.Context(), d, s.call)
		}
		assert.Equal(t, 20, s.calls())
		time.Sleep(10 * time.Second)
		for range 3 {
			_, err := dependency.Query(t.Context(), d, one)
			assert.NoError(t, err)
		}
		assert.Equal(t, breaker.Closed, d.Breaker().State())
	})
}
