// Package retry repeats a failed call without making an outage worse.
//
// [Do] tries again after a failure, and [Hedge] after a delay. Use them only
// for calls that are safe to repeat. Neither sleeps past the context's deadline,
// both respect an error's RetryAfter, and a shared [Budget] bounds the load that
// they add. [Policy.Next] serves a queue that delivers its work again later.
//
// Layers do not multiply. Once a layer has retried a failure, or has given up
// on it, no layer above retries it again.
package retry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/timeouts"
)

const defaultAttempts = 3

// A Policy says how [Do] retries. It holds no state of any call, so one value
// serves many goroutines.
type Policy struct {
	// Attempts is the most calls made, the first included. 0 means 3.
	Attempts int
	// The wait after attempt n is random, from 0 up to Base × 2ⁿ⁻¹ or Max,
	// whichever is less. 0 means 100 ms and 10 s; negative means no wait.
	Base, Max time.Duration
	// Budget, if not nil, must allow each retry.
	Budget *Budget
	// RetryIf reports whether a failure is worth another attempt. Nil means that
	// all are, except an open circuit breaker. It is not asked about those that
	// Do never retries. If it panics, Do returns a [*PanicError].
	RetryIf func(err error) bool
	// OnRetry, if not nil, runs before each wait, with the number of the
	// attempt that failed, counted from 1. Its panic is only logged.
	OnRetry func(ctx context.Context, attempt int, err error, wait time.Duration)
}

// Do calls fn, on the caller's goroutine, until it succeeds. If ctx has already
// ended, fn is skipped. A panic in fn goes on to the caller.
//
// Otherwise Do returns the zero T and an error that matches the last failure.
// If that is a refusal and an earlier attempt was not refused, it matches the
// earlier failure instead, since a refusal means that nothing ran. It matches also:
//   - [ErrExhausted], when the attempts or the budget are used up;
//   - ctx's error, when ctx ends;
//   - [context.DeadlineExceeded], at once, when the next wait would reach
//     ctx's deadline.
//
// A timeout that fn sets for itself is retried like any other failure. Never
// retried are a [Permanent] error, a [*PanicError], and an error on which
// another Do or Hedge has given up.
//
// A failure can name the least wait, with a method RetryAfter() time.Duration or
// as a Problem's RetryAfter. Do then waits that long, and up to a fifth more. If
// the hint is beyond ctx's deadline, or beyond both Max and a minute, Do returns
// at once, with an error whose own RetryAfter method gives the hint.
func Do[T any](ctx context.Context, p Policy, fn func(context.Context) (T, error)) (T, error) {
	if fn == nil {
		panic("retry: Do: fn is nil")
	}
	if p.Attempts < 0 {
		panic(fmt.Sprintf("retry: Policy.Attempts must not be negative, got %d", p.Attempts))
	}
	if ctx.Err() != nil {
		var zero T
		return zero, fault.ContextErr(ctx)
	}
	v, err := fn(ctx)
	p.Budget.earn(err)
	if err == nil {
		return v, nil
	}
	return again(ctx, &p, fn, err)
}

// again goes on from a first attempt that failed with err.
func again[T any](ctx context.Context, p *Policy, fn func(context.Context) (T, error), err error) (zero T, _ error) {
	h := history{attempts: 1}
	if err := p.pause(ctx, &h, err); err != nil {
		return zero, err
	}
	defer timeouts.Retrying(ctx)()
	for {
		// Only retries get a scope, which keeps a call that succeeds free of allocations.
		scope := &timeouts.Scope{Context: ctx}
		h.attempts++
		v, err := fn(scope)
		if err == nil {
			return v, nil
		}
		if ctx.Err() == nil && scope.Interrupted(err) {
			h.add(err)
			return zero, h.stop(nil)
		}
		if err := p.pause(ctx, &h, err); err != nil {
			return zero, err
		}
	}
}

// pause waits for the attempt after one that failed with last, or returns the
// error to give up with.
func (p *Policy) pause(ctx context.Context, h *history, last error) error {
	h.add(last)
	if ctx.Err() != nil {
		return h.interrupted(ctx)
	}
	if isFinal(last) {
		return h.stop(nil)
	}
	if retry, panicked := screen(ctx, p.RetryIf, last); !retry {
		if panicked != nil {
			return panicked
		}
		noteDeclined(ctx, last)
		return h.stop(nil)
	}
	left := timeLeft(ctx)
	wait, why := h.obey(last, max(p.Max, patience), left)
	wait = max(wait, p.backoff(h.attempts))
	switch {
	case h.attempts >= cmp.Or(p.Attempts, defaultAttempts) || inHedge(ctx):
		return h.stop(ErrExhausted)
	case why != nil:
		return h.stop(why)
	case wait >= left:
		return h.stop(errNoTime)
	case !p.Budget.Spend():
		return h.stop(errNoBudget)
	}

	// The timer starts first, so that a slow hook does not lengthen the wait.
	var timer *time.Timer
	if wait > 0 {
		timer = time.NewTimer(wait)
		defer timer.Stop()
	}
	p.announce(ctx, h.attempts, last, wait)
	if timer != nil {
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return h.interrupted(ctx)
	}
	return nil
}

// Next applies p to work that a queue delivers again, where no goroutine waits.
// Call it after each attempt, counted from 1, with that attempt's error or nil.
// It reports whether to deliver the work again, and after how long. If so, it
// has called OnRetry. It never blocks, and passes ctx only to OnRetry and the log.
//
// The work is given up when Attempts are used up, on a [Permanent] error or a
// [*PanicError], and when RetryIf declines or panics. Nothing else loses it:
//   - an open breaker, and a failure on which a Do inside the work gave up, are
//     delivered again;
//   - a RetryAfter beyond both Max and a minute is cut to the longer of the two;
//   - when the Budget is empty, the wait is at least Max.
func (p Policy) Next(ctx context.Context, attempt int, err error) (wait time.Duration, again bool) {
	if attempt < 1 {
		panic(fmt.Sprintf("retry: Next: attempt must be at least 1, got %d", attempt))
	}
	if attempt == 1 {
		p.Budget.earn(nil) // a layer inside the work does not earn for the queue
	}
	if err == nil || IsPermanent(err) || isPanic(err) || attempt >= cmp.Or(p.Attempts, defaultAttempts) {
		return 0, false
	}
	if p.RetryIf != nil {
		if retry, _ := screen(ctx, p.RetryIf, err); !retry {
			return 0, false
		}
	}
	least := min(retryAfter(err), max(p.Max, patience))
	if !p.Budget.Spend() {
		least = max(least, cmp.Or(p.Max, defaultMax))
	}
	wait = max(spread(least, forever), p.backoff(attempt))
	p.announce(ctx, attempt, err, wait)
	return wait, true
}

func (p *Policy) announce(ctx context.Context, attempt int, err error, wait time.Duration) {
	if p.OnRetry != nil {
		fault.Contain(ctx, "retry OnRetry", func() { p.OnRetry(ctx, attempt, err, wait) })
	}
}

// screen reports whether retryIf, or the default if that is nil, accepts err.
func screen(ctx context.Context, retryIf func(error) bool, err error) (retry bool, panicked error) {
	if retryIf == nil {
		return !errors.Is(err, breaker.ErrOpen), nil
	}
	ask := func(context.Context) (bool, error) { return retryIf(err), nil }
	fault.Call(ctx, "retry RetryIf", ask, func(ok bool, err error) { retry, panicked = ok, err })
	return retry, panicked
}
