package breaker

import (
	"context"
	"errors"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/timeouts"
)

// Do calls fn on the caller's goroutine and returns its result as it is. It
// skips fn and returns ctx's error if ctx has ended, or a [*RefusedError] that
// matches [ErrOpen] if the breaker is open or has no slot for another probe.
//
// If ctx ends before fn returns, the call is judged by [context.Cause],
// whatever fn returned, and otherwise by fn's error. A timeout is a failure.
// So is a panic, which goes on to the caller. These are neither a success nor a
// failure, because they say nothing about the dependency:
//   - a cancellation, as when a client leaves or a sibling call fails;
//   - the end of a deadline that a client set;
//   - a [*RefusedError], from a bulkhead or another breaker inside fn;
//   - a call that began before the latest change of state.
func Do[T any](ctx context.Context, b *Breaker, fn func(context.Context) (T, error)) (v T, err error) {
	if fn == nil {
		panic("breaker: Do: fn is nil")
	}
	if ctx.Err() != nil {
		return v, fault.ContextErr(ctx)
	}
	c := call{period: b.closedPeriod.Load()}
	if c.period == 0 || b.cfg.SlowCall > 0 {
		if c, err = b.admit(); err != nil {
			return v, err
		}
	}

	verdict := ignored // if OnStateChange calls Goexit
	defer func() {
		if verdict != good || c.timed != nil || !b.spotless.Load() {
			b.record(c, verdict)
		}
	}()
	if c.changed {
		b.notify()
	}

	verdict = failed // unless fn returns
	v, err = fn(ctx)
	if err == nil && ctx.Err() == nil {
		verdict = good
	} else {
		verdict = b.judge(ctx, err)
	}
	return v, err
}

// judge returns the outcome of a call that returned an error or whose context has ended.
func (b *Breaker) judge(ctx context.Context, err error) outcome {
	if _, refused := errors.AsType[*RefusedError](err); refused {
		return ignored
	}
	if ctx.Err() != nil {
		if ownTimeout(ctx) {
			return failed
		}
		return ignored
	}

	// Something inside fn may have stopped it.
	switch {
	case errors.Is(err, timeouts.ErrClientDeadline):
		return ignored
	case timeouts.TimedOut(err):
		if timeouts.ClientTimeSpent(ctx) {
			return ignored
		}
	case errors.Is(err, context.Canceled):
		return ignored
	}

	failure := true
	if b.cfg.IsFailure == nil {
		failure = !timeouts.IsAnswer(err)
	} else {
		fault.Contain(ctx, "breaker IsFailure", func() { failure = b.cfg.IsFailure(err) })
	}
	if failure {
		return failed
	}
	return good
}

// ownTimeout reports whether ctx ended because the work under it took too long,
// and not because of a client's impatience or another call's failure.
func ownTimeout(ctx context.Context) bool {
	cause := fault.ContextErr(ctx)
	switch {
	case !fault.IsTimeout(cause) || errors.Is(cause, timeouts.ErrClientDeadline):
		return false
	case fault.IsTimeout(ctx.Err()):
		return !timeouts.HasClientDeadline(ctx)
	}
	// Someone cancelled ctx with a timeout as the cause. An errgroup does that with
	// the error of a sibling that timed out. The timers of guard and future mark the
	// context, and a hand-written timer is expected to give the bare error.
	return ctx.Value(timeouts.TimedOutKey{}) != nil || cause == context.DeadlineExceeded //nolint:errorlint // the bare error only
}
