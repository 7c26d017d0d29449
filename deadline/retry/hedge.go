package retry

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/fault"
)

// A HedgePolicy says when [Hedge] starts more attempts at a T. It holds no
// state of any call, so one value serves many goroutines.
type HedgePolicy[T any] struct {
	// Attempts is the most calls made, the first included. 0 means 2.
	Attempts int
	// Delay is the time from one attempt's start to the next's: set it near
	// the call's 95th percentile. 0 means 100 ms; negative means no delay.
	Delay time.Duration
	// Budget, if not nil, must allow each attempt after the first. When it
	// does not, no more are started, and those that are running go on.
	Budget *Budget
	// Discard, if not nil, receives each successful result that Hedge does not
	// return, on that attempt's goroutine and perhaps after Hedge has returned.
	// Its panic is only logged.
	Discard func(T)
}

// Hedge calls fn on a new goroutine, and again after each Delay without a
// success. It returns the first success, and cancels the other attempts without
// waiting for them. The winner's context ends too: read streams inside fn.
//
// A failure brings the next attempt forward, to at once or to the error's
// RetryAfter. One that [Do] would never retry, such as a panic, means that no
// more are started. Hedge fails only when no attempt is left running, or at
// once when ctx ends, with the same errors as Do.
//
// Within any attempt but the first, Do and Hedge call their function only
// once, so that the attempts of nested layers add up and do not multiply.
func Hedge[T any](ctx context.Context, p HedgePolicy[T], fn func(context.Context) (T, error)) (T, error) {
	if fn == nil {
		panic("retry: Hedge: fn is nil")
	}
	if p.Attempts < 0 {
		panic(fmt.Sprintf("retry: HedgePolicy.Attempts must not be negative, got %d", p.Attempts))
	}
	var zero T
	if ctx.Err() != nil {
		return zero, fault.ContextErr(ctx)
	}
	work, cancel := context.WithCancel(ctx)
	defer cancel()

	// Unbuffered, so that each result is either received or discarded.
	results := make(chan result[T])
	s := schedule{attempts: cmp.Or(p.Attempts, 2), delay: cmp.Or(p.Delay, 100*time.Millisecond), budget: p.Budget}
	s.timer = time.NewTimer(s.delay)
	defer s.timer.Stop()
	s.started(ctx)
	go attempt(work, fn, results, p.Discard)

	for s.running > 0 || s.stop == nil {
		select {
		case r := <-results:
			if s.ended(ctx, r.err); r.err == nil {
				return r.value, nil
			}
		case <-s.timer.C:
			if s.allows(ctx) {
				s.timer.Reset(s.delay)
				s.started(ctx)
				go attempt(context.WithValue(work, hedgeKey{}, work), fn, results, p.Discard)
			}
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return zero, interrupted(ctx, s.count, s.last)
		}
	}
	if isFinal(s.last) {
		return zero, s.last
	}
	return zero, giveUp(s.stop, s.count, s.last)
}

type result[T any] struct {
	value T
	err   error
}

func attempt[T any](ctx context.Context, fn func(context.Context) (T, error), results chan<- result[T], discard func(T)) {
	fault.Call(ctx, "retry Hedge", fn, func(v T, err error) {
		select {
		case results <- result[T]{v, err}:
		case <-ctx.Done():
			if err == nil && discard != nil {
				fault.Contain(ctx, "retry Discard", func() { discard(v) })
			}
		}
	})
}

// A schedule decides when one call of Hedge starts its attempts.
type schedule struct {
	attempts int
	delay    time.Duration
	budget   *Budget

	timer          *time.Timer // for the next attempt
	notBefore      time.Time   // the latest time that a RetryAfter named
	count, running int
	earned         bool
	last           error // the failure to report: a final one, else the latest
	stop           error // why no more attempts start; nil while they may
}

func (s *schedule) started(ctx context.Context) {
	s.count++
	s.running++
	if s.count >= s.attempts || s.count == 1 && inHedge(ctx) {
		s.stop = ErrExhausted
	}
}

// allows reports whether the attempt that is due may start.
func (s *schedule) allows(ctx context.Context) bool {
	if s.stop != nil || ctx.Err() != nil {
		return false
	}
	if !s.budget.spend() {
		s.stop = errNoBudget
	}
	return s.stop == nil
}

func (s *schedule) ended(ctx context.Context, err error) {
	s.running--
	if !s.earned {
		s.earned = true
		s.budget.earn(err)
	}
	if err == nil || isFinal(s.last) {
		return
	}
	s.last = err
	if isFinal(err) {
		s.stop = err
	}
	if s.stop != nil {
		return
	}
	now := time.Now()
	if at := now.Add(retryAfter(err)); at.After(s.notBefore) {
		s.notBefore = at
	}
	if wait := s.notBefore.Sub(now); fits(ctx, wait) {
		s.timer.Reset(wait)
	} else {
		s.stop = errNoTime
	}
}

// hedgeKey marks the context of an attempt after the first. Its value is the
// context that ends with that call of Hedge.
type hedgeKey struct{}

// inHedge reports whether ctx belongs to such an attempt. Work that an attempt
// has detached keeps its values, and must keep its retries too.
func inHedge(ctx context.Context) bool {
	hedge, _ := ctx.Value(hedgeKey{}).(context.Context)
	return hedge != nil && hedge.Err() == nil && ctx.Done() != nil
}
