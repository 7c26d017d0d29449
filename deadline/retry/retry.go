// Package retry repeats a failed call without making an outage worse.
//
// [Do] tries again after a failure, and [Hedge] after a delay. Use them only
// for calls that are safe to repeat. Neither sleeps past the context's deadline,
// both respect an error's RetryAfter method, and a shared [Budget] bounds the
// load that they add.
//
// Layers do not multiply. Once a layer has retried a failure, or has given up
// on it, no layer above retries it again, provided that the code between them
// wraps errors with %w.
package retry

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/asynckit/asynckit/fault"
)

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
	// RetryIf reports whether a failure is worth another attempt. Nil means
	// that all are. It is not asked about those that Do never retries.
	// If it panics, Do returns a [*PanicError].
	RetryIf func(err error) bool
	// OnRetry, if not nil, runs before each wait, with the number of the
	// attempt that failed, counted from 1. Its panic is only logged.
	OnRetry func(ctx context.Context, attempt int, err error, wait time.Duration)
}

// Do calls fn, on the caller's goroutine, until it succeeds. If ctx has already
// ended, fn is skipped. A panic in fn goes on to the caller.
//
// Otherwise Do returns the zero T and an error that matches the last failure.
// It matches also:
//   - [ErrExhausted], when the attempts or the budget are used up;
//   - ctx's error, when ctx ends;
//   - [context.DeadlineExceeded], at once, when the next wait would reach
//     ctx's deadline.
//
// A timeout that fn sets for itself is retried like any other failure. Never
// retried are a [Permanent] error, a [*PanicError], and an error on which
// another Do or Hedge has given up. If an error has a method
// RetryAfter() time.Duration, Do waits at least that long, even beyond Max.
func Do[T any](ctx context.Context, p Policy, fn func(context.Context) (T, error)) (T, error) {
	if fn == nil {
		panic("retry: Do: fn is nil")
	}
	if p.Attempts < 0 {
		panic(fmt.Sprintf("retry: Policy.Attempts must not be negative, got %d", p.Attempts))
	}
	var zero T
	if ctx.Err() != nil {
		return zero, fault.ContextErr(ctx)
	}
	for attempt := 1; ; attempt++ {
		v, err := fn(ctx)
		if attempt == 1 {
			p.Budget.earn(err)
		}
		if err == nil {
			return v, nil
		}
		if err := p.pause(ctx, attempt, err); err != nil {
			return zero, err
		}
	}
}

// pause waits for the attempt after a failed one, or returns the error to give up with.
func (p *Policy) pause(ctx context.Context, attempt int, last error) error {
	if ctx.Err() != nil {
		return interrupted(ctx, attempt, last)
	}
	if isFinal(last) {
		return last
	}
	if err := p.screen(ctx, last); err != nil {
		if attempt > 1 {
			return Permanent(err) // or a layer above would repeat these attempts
		}
		return err
	}
	if attempt >= cmp.Or(p.Attempts, 3) || inHedge(ctx) {
		return giveUp(ErrExhausted, attempt, last)
	}
	wait := max(p.backoff(attempt), retryAfter(last))
	if !fits(ctx, wait) {
		return giveUp(errNoTime, attempt, last)
	}
	if !p.Budget.spend() {
		return giveUp(errNoBudget, attempt, last)
	}

	// The timer starts first, so that a slow hook does not lengthen the wait.
	var timer *time.Timer
	if wait > 0 {
		timer = time.NewTimer(wait)
		defer timer.Stop()
	}
	if p.OnRetry != nil {
		fault.Contain(ctx, "retry OnRetry", func() { p.OnRetry(ctx, attempt, last, wait) })
	}
	if timer != nil {
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return interrupted(ctx, attempt, last)
	}
	return nil
}

// screen returns nil if RetryIf accepts last, and otherwise the error to return.
func (p *Policy) screen(ctx context.Context, last error) (err error) {
	if p.RetryIf == nil {
		return nil
	}
	ask := func(context.Context) (bool, error) { return p.RetryIf(last), nil }
	fault.Call(ctx, "retry RetryIf", ask, func(retry bool, panicked error) {
		if !retry {
			err = cmp.Or(panicked, last)
		}
	})
	return err
}

// backoff returns the wait after an attempt, with full jitter.
func (p *Policy) backoff(attempt int) time.Duration {
	base, ceiling := cmp.Or(p.Base, 100*time.Millisecond), cmp.Or(p.Max, 10*time.Second)
	if base < 0 || ceiling < 0 {
		return 0
	}
	// Shifting the ceiling down cannot overflow, as shifting the base up can.
	if doublings := attempt - 1; base <= ceiling>>doublings {
		ceiling = base << doublings
	}
	return rand.N(ceiling)
}

// fits reports whether ctx will have time left after wait.
func fits(ctx context.Context, wait time.Duration) bool {
	at, ok := ctx.Deadline()
	return !ok || wait < time.Until(at)
}
