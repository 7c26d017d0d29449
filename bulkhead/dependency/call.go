package dependency

import (
	"context"
	"errors"
	"time"

	"github.com/asynckit/asynckit/bulkhead"
)

// Query calls fn, which must be safe to repeat, and retries its failures. After
// an error the T is zero.
//
// Config.Timeout ends fn's context, and so may fn's return: read streams inside
// it. An error after the timeout matches [context.DeadlineExceeded] too, and a
// success after it is still returned. Both count against the breaker.
//
// Without Config.Hedge, fn runs on the caller's goroutine, so nothing outlives the
// call and a panic goes on to the caller. With it, two calls of fn may run at once
// on other goroutines. The loser is cancelled but not waited for, and a panic
// there becomes a [*PanicError].
//
// If the dependency itself refuses the first attempt, fn never runs, and the error
// matches [breaker.ErrOpen], [bulkhead.ErrFull] or [bulkhead.ErrClosed]. If it
// refuses a retry, the error is that of the attempt before.
func Query[T any](ctx context.Context, d *Dependency, fn func(context.Context) (T, error)) (T, error) {
	v, _, err := repeat(ctx, d, newFunction("Query", d, fn), d.cfg.Hedge)
	return v, err
}

// Idempotent is [Query] without the hedge, for a call that is safe to repeat but
// should not run twice at once, such as a write with an idempotency key.
func Idempotent[T any](ctx context.Context, d *Dependency, fn func(context.Context) (T, error)) (T, error) {
	v, _, err := repeat(ctx, d, newFunction("Idempotent", d, fn), false)
	return v, err
}

// Command is [Query] for a call that is not safe to repeat. It calls fn at most
// once, on the caller's goroutine, and returns fn's T even with an error.
func Command[T any](ctx context.Context, d *Dependency, fn func(context.Context) (T, error)) (v T, _ error) {
	op := newFunction("Command", d, fn)
	permit, f := d.acquire(ctx)
	if f == nil {
		v, f = op.attempt(ctx, permit, permit.Waited())
	}
	if f != nil {
		return v, f.err
	}
	return v, nil
}

// A function is the operation of calling fn.
type function[T any] struct {
	d  *Dependency
	fn func(context.Context) (T, error)
}

func newFunction[T any](caller string, d *Dependency, fn func(context.Context) (T, error)) function[T] {
	if fn == nil {
		panic("dependency: " + caller + ": fn is nil")
	}
	return function[T]{d, fn}
}

func (op function[T]) attempt(ctx context.Context, permit *bulkhead.Permit, waited bool) (v T, f *failure) {
	defer permit.Release()
	d := op.d
	var end time.Time
	if d.cfg.Timeout > 0 {
		end = time.Now().Add(d.cfg.Timeout)
		// A context is most of a call's cost, and adds nothing to an earlier deadline.
		if at, ok := ctx.Deadline(); !ok || !at.Before(end) {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadlineCause(ctx, end, d.errTimeout)
			defer cancel()
		}
	}
	f = d.protect(ctx, waited, func() (*failure, bool) {
		var err error
		v, err = op.fn(ctx)
		if err == nil {
			return nil, d.timedOut(ctx)
		}
		// A socket that was given ctx's deadline can time out a moment before ctx does.
		if !end.IsZero() && time.Until(end) <= 0 {
			<-ctx.Done()
		}
		timedOut := d.timedOut(ctx)
		if timedOut {
			err = d.afterTimeout(err)
		}
		status, ok := errors.AsType[*StatusError](err)
		return &failure{err: err, blameless: ok && clientRanOut(ctx, status.Code)}, timedOut
	})
	return v, f
}

func (function[T]) discard(T) {}
