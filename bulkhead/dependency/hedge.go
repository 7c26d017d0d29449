package dependency

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// withHedge makes one attempt with the permit, and another beside it if that is
// slow. It reports whether it did start the second.
func withHedge[T any](ctx context.Context, d *Dependency, op operation[T], permit *bulkhead.Permit) (v T, hedged bool, f *failure) {
	start := syncutil.Now()
	if delay := cmp.Or(d.cfg.HedgeAfter, d.latency.percentile()); delay == 0 {
		v, f = op.attempt(ctx, permit, permit.Waited())
	} else {
		v, hedged, f = (&race[T]{d: d, op: op, waited: permit.Waited(), permit: permit}).run(ctx, delay)
	}
	// When the hedge wins, the first attempt has taken at least this long. The hedge's
	// own time would leave out every slow call, and the percentile would keep falling.
	if d.cfg.HedgeAfter == 0 && (f == nil || f.answer) {
		d.latency.add(syncutil.Now() - start)
	}
	return v, hedged, f
}

// A race is an attempt and its hedge.
//
// retry.Hedge runs them, and is told only of successes and answers, either of which
// ends the race. Failures are kept here. That leaves the decision to try again to
// the retry layer above, and lets a failed response be closed if it is not needed.
type race[T any] struct {
	d      *Dependency
	op     operation[T]
	waited bool // for the first permit, which took time from the hedge too

	mu      sync.Mutex
	permit  *bulkhead.Permit // for the first attempt, until that takes it
	hedged  bool
	failure *failure // the one to report if no attempt wins
	over    bool
}

// A reply is a success, or an error that is an answer.
type reply[T any] struct {
	value  T
	answer *failure
}

func (r *race[T]) run(ctx context.Context, delay time.Duration) (v T, hedged bool, f *failure) {
	policy := retry.HedgePolicy[reply[T]]{Delay: delay, RetryIf: func(error) bool { return false }, Discard: r.discard}
	won, err := retry.Hedge(ctx, policy, r.attempt)

	r.mu.Lock()
	unused, hedged, failed := r.permit, r.hedged, r.failure
	r.permit, r.over = nil, true
	r.mu.Unlock()
	unused.Release() // ctx ended before the first attempt could start

	panicked, _ := errors.AsType[*PanicError](err)
	switch {
	case err == nil:
		v, f = won.value, won.answer
	case panicked != nil:
		f = &failure{err: panicked}
	case ctx.Err() != nil:
		f = &failure{err: fault.ContextErr(ctx)}
	default:
		return v, hedged, failed
	}
	if failed != nil {
		go failed.release() // the winner does not wait for that
	}
	return v, hedged, f
}

func (r *race[T]) attempt(ctx context.Context) (reply[T], error) {
	permit := r.takePermit(ctx)
	if permit == nil {
		return reply[T]{}, errNoVerdict
	}
	v, f := r.op.attempt(ctx, permit, r.waited)
	if f == nil || f.answer || retry.IsPermanent(f.err) {
		return reply[T]{v, f}, nil
	}
	r.keep(f).release()
	return reply[T]{}, errNoVerdict
}

// takePermit returns the first attempt's permit, and after that one for the hedge.
// It returns nil if the hedge would have to wait, to probe, or to exceed the budget.
func (r *race[T]) takePermit(ctx context.Context) *bulkhead.Permit {
	r.mu.Lock()
	permit := r.permit
	r.permit = nil
	r.mu.Unlock()
	if permit != nil || r.d.breaker.State() != breaker.Closed {
		return permit
	}
	permit, err := r.d.bulkhead.TryAcquire(ctx, 0)
	if err != nil || !r.d.cfg.Retry.Budget.Spend() {
		permit.Release()
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hedged = true
	return permit
}

// keep notes f as the failure to report, and returns the one that is no longer needed.
func (r *race[T]) keep(f *failure) (spare *failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.over || f.skipped && r.failure != nil {
		return f
	}
	spare, r.failure = r.failure, f
	return spare
}

func (r *race[T]) discard(lost reply[T]) {
	if lost.answer != nil {
		lost.answer.release()
	} else {
		r.op.discard(lost.value)
	}
}
