package admission_test

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/admission"
)

// These tests show each rule of the limiter on a small, regular load.
// The module in bench/overload measures it on large and random ones.

// A service is a controller in front of a pool of workers, in a bubble.
type service struct {
	*admission.Controller
	sync.WaitGroup
	workers                    chan struct{}
	running, answered, refused atomic.Int64
}

type work struct {
	takes   time.Duration
	timeout time.Duration // ends the wait for a worker too; 0: none
	aside   bool          // needs no worker
	deaf    bool          // does not notice its timeout
	pause   time.Duration // spent waiting for the client, first
	err     error

	route, path, tenant string
}

func newService(cfg admission.Config, workers int) *service {
	return &service{Controller: admission.New(cfg), workers: make(chan struct{}, workers)}
}

func (s *service) send(w work) {
	s.Go(func() {
		ctx := admission.WithTenant(admission.WithRoute(background, w.route), w.tenant)
		if w.timeout > 0 {
			var cancel func()
			ctx, cancel = context.WithTimeout(ctx, w.timeout)
			defer cancel()
		}
		admit := s.Admit
		if w.path != "" {
			admit = func(ctx context.Context) (*admission.Ticket, error) {
				return s.AdmitRequest(ctx, &http.Request{Method: http.MethodGet, URL: &url.URL{Path: w.path}})
			}
		}
		ticket, err := admit(ctx)
		if errors.Is(err, admission.ErrOverloaded) {
			s.refused.Add(1)
		}
		if err != nil {
			return
		}
		s.running.Add(1)
		defer s.running.Add(-1)
		defer ticket.Fail(w.err)
		if w.pause > 0 {
			ticket.Pause()
			time.Sleep(w.pause)
			ticket.Resume()
		}
		if w.deaf {
			ctx = background
		}
		if !w.aside {
			select {
			case s.workers <- struct{}{}:
				defer func() { <-s.workers }()
			case <-ctx.Done():
				return
			}
		}
		select {
		case <-time.After(w.takes):
			if w.err == nil {
				s.answered.Add(1)
			}
		case <-ctx.Done():
		}
	})
}

// offer sends the kinds of work in turn for d, and returns the answers a second.
func (s *service) offer(perSecond int, d time.Duration, kinds ...work) float64 {
	before, gap := s.answered.Load(), time.Second/time.Duration(perSecond)
	for i := range int(d / gap) {
		s.send(kinds[i%len(kinds)])
		time.Sleep(gap)
	}
	return float64(s.answered.Load()-before) / d.Seconds()
}

func (s *service) burst(n int, w work) {
	for range n {
		s.send(w)
	}
}

func withService(t *testing.T, workers int, test func(*testing.T, *service)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newService(admission.Config{}, workers)
		defer s.Wait()
		test(t, s)
	})
}

func between(t *testing.T, least, most, got int) {
	t.Helper()
	assert.True(t, least <= got && got <= most, "got %d, want %d to %d", got, least, most)
}

// unlimited is Stats.Limit while no route is limited.
const unlimited = 100_000

var (
	quick = work{takes: 20 * ms}
	slow  = work{takes: 100 * ms}
	poll  = work{takes: time.Minute, aside: true}
)

func TestLimitFallsToASmallCapacity(t *testing.T) {
	withService(t, 4, func(t *testing.T, s *service) {
		s.offer(400, 4*time.Second, quick)
		assert.Greater(t, s.offer(400, 4*time.Second, quick), 190.0)
		between(t, 4, 8, s.Stats().Limit)
	})
}

func TestALargeServiceIsNotLimitedFromCold(t *testing.T) {
	withService(t, 200, func(t *testing.T, s *service) {
		s.offer(1500, 2*time.Second, slow)
		assert.Zero(t, s.refused.Load())
		assert.Equal(t, unlimited, s.Stats().Limit)
	})
}

func TestSlowerWorkGetsMoreRoom(t *testing.T) {
	withService(t, 200, func(t *testing.T, s *service) {
		s.offer(500, time.Second, quick)
		s.offer(500, 3*time.Second, work{takes: 200 * ms})
		assert.GreaterOrEqual(t, s.Stats().Limit, 100)
		assert.Zero(t, s.Stats().Waiting)
	})
}

func TestFasterWorkGetsLessRoom(t *testing.T) {
	withService(t, 4, func(t *testing.T, s *service) {
		s.offer(80, 15*time.Second, slow)
		s.offer(300, 15*time.Second, quick)
		between(t, 2, 8, s.Stats().Limit)
	})
}

func TestAHeavierMixIsNotCut(t *testing.T) {
	withService(t, 200, func(t *testing.T, s *service) {
		light := work{takes: 5 * ms}
		s.offer(1000, time.Second, light)
		for range 30 {
			s.offer(1000, 100*ms, light, light, light, light, work{takes: 250 * ms})
			assert.GreaterOrEqual(t, s.Stats().Limit, 32)
		}
		assert.Zero(t, s.Stats().Waiting)
	})
}

func TestTimeoutsThatCapTheLatencyLowerTheLimit(t *testing.T) {
	withService(t, 2, func(t *testing.T, s *service) {
		w := work{takes: 50 * ms, timeout: 300 * ms}
		s.offer(200, 5*time.Second, w)
		assert.Greater(t, s.offer(200, 5*time.Second, w), 35.0)
		between(t, 2, 6, s.Stats().Limit)
	})
}

func TestRecoveryFromAnOutage(t *testing.T) {
	withService(t, 100, func(t *testing.T, s *service) {
		s.offer(500, time.Second, quick)
		s.offer(500, 4*time.Second, work{takes: 50 * ms, err: errWork})
		s.offer(500, 500*ms, quick)
		assert.Greater(t, s.offer(500, time.Second, quick), 490.0)
	})
}

func TestFastFailuresAreNoSignOfHealth(t *testing.T) {
	withService(t, 4, func(t *testing.T, s *service) {
		failure := work{takes: ms, aside: true, err: errWork}
		s.offer(100, time.Second, failure)
		assert.Zero(t, s.Stats().Latency)

		s.offer(400, 4*time.Second, quick)
		s.Wait()
		before := s.Stats()
		s.burst(1000, failure)
		s.Wait()
		assert.LessOrEqual(t, s.Stats().Limit, before.Limit)
		assert.Equal(t, before.Latency, s.Stats().Latency)
	})
}

func TestErrorsAtTheUsualSpeedLeaveTheLimitAlone(t *testing.T) {
	withService(t, 100, func(t *testing.T, s *service) {
		s.offer(500, time.Second, quick)
		s.offer(500, 3*time.Second, work{takes: 20 * ms, err: errWork})
		assert.Equal(t, unlimited, s.Stats().Limit)
		assert.Zero(t, s.refused.Load())
	})
}

func TestLongPollsDoNotUseUpTheLimit(t *testing.T) {
	withService(t, 10, func(t *testing.T, s *service) {
		s.offer(300, 3*time.Second, quick, quick, poll)
		assert.Zero(t, s.Stats().Waits)
		s.burst(500, poll)
		s.offer(200, 65*time.Second, quick)
		assert.Zero(t, s.refused.Load())
		assert.Equal(t, 20*ms, s.Stats().Latency.Round(ms), "a poll is no sample")
		assert.Equal(t, unlimited, s.Stats().Limit)
	})
}

func TestBurstAtAnIdleService(t *testing.T) {
	for _, takes := range []time.Duration{ms, 200 * ms, 5 * time.Second} {
		t.Run(takes.String(), func(t *testing.T) {
			withService(t, 500, func(t *testing.T, s *service) {
				s.burst(500, work{takes: takes})
				s.Wait()
				assert.EqualValues(t, 500, s.answered.Load())
			})
		})
	}
}

func TestAFrozenServiceIsGivenABoundedLoad(t *testing.T) {
	for name, warm := range map[string]time.Duration{"cold": 0, "warm": time.Second} {
		t.Run(name, func(t *testing.T) {
			withService(t, 10, func(t *testing.T, s *service) {
				s.offer(100, warm, quick)
				s.offer(1000, 3*time.Second, work{takes: time.Minute, timeout: time.Second, aside: true, deaf: true})
				between(t, 32, 1600, s.Stats().InFlight)
				assert.Positive(t, s.refused.Load())

				// The limit is not stuck, although none of them has returned.
				s.offer(100, 5*time.Second, quick)
				assert.Greater(t, s.offer(100, time.Second, quick), 95.0)
			})
		})
	}
}

func TestABacklogInTheSchedulerIsInFlight(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		s := newService(admission.Config{}, 1)
		s.offer(10, time.Second, quick)
		var overlapped atomic.Int64
		for range 20 {
			s.Go(func() { // work that never blocks
				ticket, _ := s.Admit(background)
				defer ticket.Release()
				if s.Stats().InFlight > 5 {
					overlapped.Add(1)
				}
			})
		}
		s.Wait()
		assert.Greater(t, overlapped.Load(), int64(5))
	})
}

func TestFixedLimitNeverMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(admission.Config{FixedLimit: 8}, 2)
		for _, w := range []work{quick, slow, poll} {
			s.offer(200, 2*time.Second, quick, w)
			assert.Equal(t, 8, s.Stats().Limit)
			assert.Equal(t, 8, s.Stats().InFlight)
		}
		s.Wait()
	})
}
