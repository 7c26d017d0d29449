package overload

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

var errBackend = errors.New("the backend failed")

// A request is everything about one arrival that is left to chance. It is drawn
// before the limiter sees it, so that every limiter meets the same requests.
type request struct {
	critical, scored bool
	kind             kind
	takes            time.Duration
	lag              time.Duration // from the queue to the backend: a few microseconds
}

// Only ordinary requests count towards goodput; a refusal of any kind counts.
type kind int

const (
	ordinary  kind = iota
	holding        // waits without a worker, as a long poll does
	expiring       // waits without a worker until its deadline
	failing        // fails at once
	bypassing      // succeeds at once without a worker
)

// A run is one scenario, with one limiter and one seed. Events at the same
// instant happen in random order, so it keeps them apart where it can.
type run struct {
	scenario
	admit   admitFunc
	backend backend
	over    context.Context // ends with the run

	clients sync.WaitGroup
	idle    chan request // to a client goroutine that is free

	mu                                     sync.Mutex
	offered, refused, critical, criticalOK float64
	answers                                []time.Duration
}

func simulate(t *testing.T, s scenario, l limiter, seed uint64) (result Result) {
	synctest.Test(t, func(*testing.T) {
		over, end := context.WithCancel(context.Background())
		r := &run{scenario: s, admit: l.start(over), over: over, idle: make(chan request)}
		r.backend.drag, r.backend.cancels = s.drag, s.cancels
		r.timeout = cmp.Or(s.timeout, time.Second) - 1 // just before a wait of a second runs out

		rng := rand.New(rand.NewPCG(seed, 0))
		possible := 0.0
		for _, p := range s.phases {
			possible += min(r.offer(rng, p, true), p.capacity()*p.lasts.Seconds())
		}
		// The load goes on until the last scored request has had its time.
		last := s.phases[len(s.phases)-1]
		last.lasts, last.burst, last.polls = r.timeout, 0, 0
		r.offer(rng, last, false)
		end()
		close(r.idle)
		r.clients.Wait()

		result = Result{
			Goodput:  min(100, 100*float64(len(r.answers))/possible),
			Critical: 100 * r.criticalOK / r.critical,
			Refused:  100 * r.refused / r.offered,
		}
		if slices.Sort(r.answers); len(r.answers) > 0 {
			result.P50 = r.answers[len(r.answers)/2]
		}
	})
	return result
}

// offer plays one phase, and returns how many ordinary requests arrived.
func (r *run) offer(rng *rand.Rand, p phase, scored bool) (arrived float64) {
	r.backend.resize(p.workers)
	arrive := func(k kind) {
		q := request{critical: rng.Float64() < 0.1, scored: scored, kind: k, takes: p.service.draw(rng)}
		q.lag = time.Duration(1 + int(arrived)%4000)
		if k == ordinary {
			arrived++
		}
		select {
		case r.idle <- q:
		default:
			r.clients.Go(func() { r.client(q) })
		}
	}
	for range p.polls {
		arrive(holding)
		time.Sleep(time.Microsecond)
	}
	for range p.burst {
		arrive(ordinary)
		time.Sleep(time.Microsecond)
	}
	left := p.lasts
	for p.rate > 0 {
		gap := scale(time.Second, rng.ExpFloat64()/p.rate)
		if gap >= left {
			break
		}
		time.Sleep(gap)
		left -= gap
		if rng.Float64() < p.oddShare {
			arrive(p.odd)
		} else {
			arrive(ordinary)
		}
	}
	time.Sleep(left)
	return arrived
}

// client makes one request after another: a used stack is cheaper than a new one.
func (r *run) client(q request) {
	turn := make(chan struct{}, 1)
	for more := true; more; q, more = <-r.idle {
		start := time.Now()
		refused, ok := r.attempt(q, turn)
		for n := 0; !ok && n < r.retries && r.over.Err() == nil; n++ {
			time.Sleep(50 * time.Millisecond) // whatever Retry-After said
			refused, ok = r.attempt(q, turn)
		}
		if q.scored {
			r.score(q, refused, ok, time.Since(start))
		}
	}
}

func (r *run) attempt(q request, turn chan struct{}) (refused, ok bool) {
	ctx, cancel := r.context(q)
	defer cancel()
	start := time.Now()
	release, err := r.admit(ctx, q.critical)
	if err != nil {
		return ctx.Err() == nil, false
	}
	if time.Since(start) > 0 {
		time.Sleep(q.lag)
	}
	switch q.kind {
	case ordinary:
		r.backend.serve(ctx, q.takes, turn)
		err = ctx.Err()
	case holding:
		sleep(ctx, r.hold)
	case expiring:
		<-ctx.Done()
		err = ctx.Err()
	case failing:
		err = errBackend
		fallthrough
	case bypassing:
		time.Sleep(200 * time.Microsecond)
	}
	release(err)
	return false, err == nil
}

func (r *run) context(q request) (context.Context, func()) {
	switch {
	case q.kind == holding:
		return context.WithCancel(r.over)
	case r.hangsUp:
		ctx, cancel := context.WithCancel(context.Background())
		timer := time.AfterFunc(r.timeout, cancel)
		return ctx, func() { timer.Stop(); cancel() }
	}
	return context.WithTimeout(context.Background(), r.timeout)
}

func (r *run) score(q request, refused, ok bool, took time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.offered++
	if refused {
		r.refused++
	}
	if q.kind != ordinary {
		return
	}
	if ok {
		r.answers = append(r.answers, took)
	}
	if q.critical {
		r.critical++
		if ok {
			r.criticalOK++
		}
	}
}
