package bulkhead_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/internal/testkit"
)

// A scene is a bulkhead whose two permits are held, with a waiter for both
// ahead of a waiter for one.
type scene struct {
	b       *bulkhead.Bulkhead
	held    *bulkhead.Permit
	cancel  func()
	callers sync.WaitGroup
}

func (s *scene) acquire(ctx context.Context, n int) {
	s.callers.Go(func() {
		p, _ := s.b.AcquireN(ctx, n)
		p.Release()
	})
}

func TestEndingsRace(t *testing.T) {
	type ending = testkit.Ending[*scene]
	dead, cancel := context.WithCancel(bg)
	cancel()
	testkit.Pairs(t, func(t *testing.T) *scene {
		ctx, cancel := context.WithCancel(bg)
		s := &scene{b: bulkhead.New(bulkhead.Config{Limit: 2}), cancel: cancel}
		s.held = take(t, s.b, 2)
		for i, ctx := range []context.Context{ctx, bg} {
			s.acquire(ctx, 2-i)
			for s.b.Stats().Waiting == i {
				runtime.Gosched()
			}
		}
		return s
	}, func(t *testing.T, s *scene) {
		s.held.Release()
		s.callers.Wait() // a lost wake-up hangs here
		s.cancel()
		assert.Zero(t, s.b.Stats().InUse)
		assert.Zero(t, s.b.Stats().Waiting)
		assert.NoError(t, s.b.Close(dead))
	},
		ending{Name: "release", Do: func(s *scene) { s.held.Release() }},
		ending{Name: "cancel", Do: func(s *scene) { s.cancel() }},
		ending{Name: "lower", Do: func(s *scene) { s.b.SetLimit(1) }},
		ending{Name: "raise", Do: func(s *scene) { s.b.SetLimit(4) }},
		ending{Name: "close", Do: func(s *scene) { _ = s.b.Close(dead) }},
		ending{Name: "acquire", Do: func(s *scene) { s.acquire(bg, 1) }},
	)
}

// Timers that are due at one instant fire in random order.
func TestTimeoutRaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for round := range 4 * testkit.Rounds {
			b := bulkhead.New(bulkhead.Config{Limit: 1})
			held := take(t, b, 1)
			ctx, cancel := context.WithCancel(bg)
			rivals := []func(){held.Release, cancel, func() { b.SetLimit(2) }, func() { _ = b.Close(bg) }}
			time.AfterFunc(time.Second, func() {
				for range round % 5 {
					runtime.Gosched()
				}
				rivals[round%len(rivals)]()
			})
			p, err := b.TryAcquire(ctx, time.Second)
			require.Equal(t, err == nil, p != nil)
			synctest.Wait()
			p.Release()
			held.Release()
			cancel()
			s := b.Stats()
			require.Zero(t, s.InUse)
			require.EqualValues(t, 1, s.Waits)
			if err == nil {
				require.Zero(t, s.Rejected)
			}
		}
	})
}

func TestLimitHoldsUnderLoad(t *testing.T) {
	const limit = 3
	b := bulkhead.New(bulkhead.Config{Limit: limit})
	var inside atomic.Int64
	use := func() {
		for i := range 3000 {
			p, err := b.AcquireN(bg, 1+i%2)
			if !assert.NoError(t, err) {
				return
			}
			assert.LessOrEqual(t, inside.Add(int64(1+i%2)), int64(limit))
			inside.Add(-int64(1 + i%2))
			p.Release()
		}
	}
	testkit.Race(use, use, use, func() {
		for i := range 3000 {
			b.SetLimit(limit - i%2)
			assert.LessOrEqual(t, b.Stats().InUse, limit)
		}
	})
	assert.Zero(t, b.Stats().InUse)
}
