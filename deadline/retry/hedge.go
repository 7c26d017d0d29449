package retry

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/timeouts"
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
	// RetryIf reports whether a failure is worth another attempt, as in [Policy].
	RetryIf func(err error) bool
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
// RetryAfter. No more are started after a failure that [Do] would never retry,
// such as a panic, one that RetryIf or a layer inside fn declined, or one whose
// RetryAfter is beyond ctx's deadline or a minute. Hedge fails only when no
// attempt is left running, or at once when ctx ends, with the same errors as Do.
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
	s := schedule{most: cmp.Or(p.Attempts, 2), budget: p.Budget, retryIf: p.RetryIf}
	delay := cmp.Or(p.Delay, 100*time.Millisecond)
	s.timer = time.NewTimer(delay)
	defer s.timer.Stop()
	s.started(ctx)
	go attempt(&hedgeContext{Context: work}, fn, results, p.Discard)

	doneRetrying := func() {}
	defer func() { doneRetrying() }()
	for s.running > 0 || !s.stopped {
		select {
		case r := <-results:
			if s.ended(ctx, r.ctx, r.err); r.err == nil {
				return r.value, nil
			}
		case <-s.timer.C:
			if s.allows(ctx) {
				if s.attempts == 1 {
					doneRetrying = timeouts.Retrying(ctx)
				}
				s.timer.Reset(delay)
				s.started(ctx)
				go attempt(&hedgeContext{Context: work, extra: true}, fn, results, p.Discard)
			}
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			if s.running > 0 && isRefusal(s.failure) { // the attempt that is running was not refused
				s.failure, s.refusal = nil, s.failure
			}
			return zero, s.interrupted(ctx)
		}
	}
	return zero, s.stop(s.why)
}

type result[T any] struct {
	ctx   *hedgeContext
	value T
	err   error
}

func attempt[T any](ctx *hedgeContext, fn func(context.Context) (T, error), results chan<- result[T], discard func(T)) {
	fault.Call(ctx, "retry Hedge", fn, func(v T, err error) {
		r := result[T]{ctx, v, err}
		select {
		case results <- r: // Hedge is usually waiting, and then ctx need not make its Done channel
			return
		default:
		}
		select {
		case results <- r:
		case <-ctx.Done():
			if err == nil && discard != nil {
				fault.Contain(ctx, "retry Discard", func() { discard(v) })
			}
		}
	})
}

// A schedule decides when one call of Hedge starts its attempts.
type schedule struct {
	most    int
	budget  *Budget
	retryIf func(error) bool

	history
	timer     *time.Timer // for the next attempt
	notBefore time.Time   // the latest time that a RetryAfter named
	running   int
	earned    bool
	stopped   bool  // no more attempts start
	why       error // the reason for that; nil if it is the failure itself
	settled   bool  // the failure is not worth retrying, so no later one replaces it
}

func (s *schedule) started(ctx context.Context) {
	s.attempts++
	s.running++
	if s.attempts >= s.most || s.attempts == 1 && inHedge(ctx) {
		s.stopped, s.why = true, ErrExhausted
	}
}

// allows reports whether the attempt that is due may start.
func (s *schedule) allows(ctx context.Context) bool {
	if s.stopped || ctx.Err() != nil {
		return false
	}
	if !s.budget.Spend() {
		s.stopped, s.why = true, errNoBudget
	}
	return !s.stopped
}

// ended takes account of an attempt that returned err.
func (s *schedule) ended(ctx context.Context, attempt *hedgeContext, err error) {
	s.running--
	if !s.earned {
		s.earned = true
		s.budget.earn(err)
	}
	if err == nil || s.settled {
		return
	}
	s.add(err)
	if ctx.Err() != nil {
		return
	}
	if !s.worthRetrying(ctx, attempt, err) {
		s.stopped, s.why, s.settled = true, nil, !isRefusal(err)
		return
	}
	wait, why := s.obey(err, patience, timeLeft(ctx))
	switch {
	case s.stopped:
	case why != nil:
		s.stopped, s.why = true, why
	default:
		if at := time.Now().Add(wait); at.After(s.notBefore) {
			s.notBefore = at
		}
		s.timer.Reset(time.Until(s.notBefore))
	}
}

func (s *schedule) worthRetrying(ctx context.Context, attempt *hedgeContext, err error) bool {
	if isFinal(err) || attempt.wasDeclined(err) {
		return false
	}
	retry, panicked := screen(ctx, s.retryIf, err)
	if panicked != nil {
		s.add(panicked)
	} else if !retry {
		noteDeclined(ctx, err)
	}
	return retry
}
