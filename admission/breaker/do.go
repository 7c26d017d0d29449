package breaker

import (
	"context"
	"errors"
	"net"
	"net/url"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
	"github.com/asynckit/asynckit/internal/timeouts"
)

// Do calls fn on the caller's goroutine and returns its result as it is. It
// skips fn and returns ctx's error if ctx has ended, or a [*RefusedError] that
// matches [ErrOpen] if the breaker is open or has no slot for another probe.
//
// If ctx ends before fn returns, the call is judged by [context.Cause],
// whatever fn returned, and otherwise by fn's error. A timeout is a failure.
// So is a panic, which goes on to the caller. These count as nothing, because
// they say nothing about the dependency:
//   - a cancellation, as when a client leaves or a sibling call fails;
//   - the end of a deadline that a client's header set;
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
	if c.period == 0 {
		if c, err = b.admit(); err != nil {
			return v, err
		}
	}

	var start time.Duration
	verdict := ignored // if OnStateChange calls Goexit
	defer func() {
		if b.cfg.SlowCall > 0 && verdict != ignored && syncutil.Now()-start >= b.cfg.SlowCall {
			verdict |= slow
		}
		if verdict != good || !b.spotless.Load() {
			b.record(c, verdict)
		}
	}()
	if c.probe != nil {
		b.notify()
	}
	if b.cfg.SlowCall > 0 {
		start = syncutil.Now()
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
		cause := fault.ContextErr(ctx)
		if !fault.IsTimeout(cause) || errors.Is(cause, timeouts.ErrClientDeadline) || fromSibling(ctx, cause) {
			return ignored
		}
		return failed
	}

	// Something inside fn may have stopped it.
	switch {
	case errors.Is(err, timeouts.ErrClientDeadline):
		return ignored
	case timedOut(err):
		if timeouts.ClientTimeSpent(ctx) {
			return ignored
		}
	case errors.Is(err, context.Canceled):
		return ignored
	}

	failure := true
	if b.cfg.IsFailure != nil {
		fault.Contain(ctx, "breaker IsFailure", func() { failure = b.cfg.IsFailure(err) })
	}
	if failure {
		return failed
	}
	return good
}

// fromSibling reports whether ctx was cancelled with another call's timeout as
// its cause. An errgroup does that when its first function to fail timed out.
func fromSibling(ctx context.Context, cause error) bool {
	_, request := errors.AsType[*url.Error](cause)
	_, socket := errors.AsType[*net.OpError](cause)
	ours := timeouts.IsCallResult(cause) && ctx.Value(timeouts.TimedOutKey{}) == nil
	return errors.Is(ctx.Err(), context.Canceled) && (request || socket || ours)
}

// timedOut reports whether err is a context's timeout or a socket's.
func timedOut(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout() || fault.IsTimeout(err)
}
