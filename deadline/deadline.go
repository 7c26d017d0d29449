// Package deadline spends a request's time budget.
//
// [Within] and [Reserve] derive contexts, and rely on the work to notice them.
// [Call] and [FanOut] run the work on goroutines, so they return on time even
// if it does not. [Middleware] and [Transport] carry the budget over HTTP. A
// [Watchdog] shows where work that overruns is stuck.
//
// Everywhere a limit of 0 adds no limit, a negative one has expired, and no
// limit outlasts the deadline of the context that it is given. Every timeout
// matches [context.DeadlineExceeded].
package deadline

import (
	"context"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/timeouts"
)

var errReserve = fault.Timeout("deadline: only the reserve is left")

// Within returns a context that ends after limit, with a [context.Cause] that
// names the step. If ctx ends first, the cause is ctx's. Call cancel when the
// step is over.
func Within(ctx context.Context, name string, limit time.Duration) (context.Context, context.CancelFunc) {
	if limit == 0 {
		return context.WithCancel(ctx)
	}
	return until(ctx, time.Now().Add(limit), &limitError{name, limit})
}

// Reserve returns a context that ends margin before ctx's deadline, which
// leaves that long to answer or clean up. Without a deadline or a positive
// margin it ends with ctx. Call cancel when the work is over.
//
// If a client set ctx's deadline ([Middleware], [FromClient]), the new one is
// still the client's, and a circuit breaker does not count its end.
func Reserve(ctx context.Context, margin time.Duration) (context.Context, context.CancelFunc) {
	at, ok := ctx.Deadline()
	if !ok || margin <= 0 {
		return context.WithCancel(ctx)
	}
	at = at.Add(-margin)
	ctx, cause := inherit(ctx, at, errReserve)
	return until(ctx, at, cause)
}

// inherit prepares for a deadline at that is computed from ctx's. Its cause is
// own, unless ctx's deadline is a client's: then so is the new one.
func inherit(ctx context.Context, at time.Time, own error) (context.Context, error) {
	if timeouts.HasClientDeadline(ctx) {
		return timeouts.MarkClientDeadline(ctx, at), timeouts.ErrClientDeadline
	}
	return ctx, own
}

// until is [context.WithDeadlineCause], except that ctx wins a tie: two timers
// for one instant would leave the cause to chance.
func until(ctx context.Context, at time.Time, cause error) (context.Context, context.CancelFunc) {
	if parent, ok := ctx.Deadline(); ok && parent.Equal(at) {
		return context.WithCancel(ctx)
	}
	return context.WithDeadlineCause(ctx, at, cause)
}

// A limitError is the cause of a context whose named limit passed.
type limitError struct {
	name  string
	limit time.Duration
}

func (e *limitError) Error() string {
	return fmt.Sprintf("deadline: %q exceeded its limit of %v", e.name, e.limit)
}

func (e *limitError) Unwrap() error { return context.DeadlineExceeded }

// Timeout lets os.IsTimeout and url.Error recognise a timeout.
func (e *limitError) Timeout() bool { return true }
