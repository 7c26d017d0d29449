package guard

import (
	"context"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// SetTimeout makes the guard time out d from now, in place of any earlier
// timeout. If d is zero or negative it times out at once. It does nothing once
// the guard has finished.
func (g *Guard[T]) SetTimeout(d time.Duration) {
	g.mu.Lock()
	if g.outcome != Pending {
		g.mu.Unlock()
		return
	}
	if g.timer != nil {
		g.timer.Stop()
	}
	g.timeouts++
	g.due = syncutil.Now() + max(d, 0)
	timeout := g.timeouts
	// From OnTimeout, even an expired timeout takes a timer, so as not to recurse.
	now := d <= 0 && !g.overdue
	g.overdue = false
	if !now {
		g.timer = time.AfterFunc(d, func() { g.expire(timeout) })
	}
	g.mu.Unlock()
	if now {
		g.expire(timeout)
	}
}

// TimeLeft returns the time until the latest timeout, which is zero or negative
// once that has passed, and reports whether one was set. It keeps counting after
// the guard has finished, so it can bound what is left to do with the result.
func (g *Guard[T]) TimeLeft() (time.Duration, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.timeouts == 0 {
		return 0, false
	}
	return g.due - syncutil.Now(), true
}

// OnTimeout sets the function that runs when the guard's own timeout passes; it
// does not run for the end of the context given to [New]. A later call replaces it.
//
// The guard is still pending while fn runs, so fn may resume it with a fallback,
// fail it, or set a new timeout. If it does none of these, the guard finishes as
// [TimedOut] with [ErrTimeout]. If it panics, the guard fails with a [*PanicError].
func (g *Guard[T]) OnTimeout(fn func()) {
	need(fn != nil, "OnTimeout", "fn")
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.outcome == Pending {
		g.onTimeout = fn
	}
}

// expire handles the passing of the timeout with the given number.
func (g *Guard[T]) expire(timeout uint64) {
	g.mu.Lock()
	if timeout != g.timeouts { // replaced too late to stop its timer
		g.mu.Unlock()
		return
	}
	g.overdue = true
	onTimeout := g.onTimeout
	g.mu.Unlock()

	fault.Call(g.work.Parent(), "guard OnTimeout", func(ctx context.Context) (struct{}, error) {
		if onTimeout != nil && ctx.Err() == nil {
			onTimeout()
		}
		return struct{}{}, nil
	}, func(_ struct{}, panicked error) {
		if panicked != nil {
			g.abort(Failed, panicked, always)
		} else {
			g.abort(TimedOut, ErrTimeout, timeout)
		}
	})
}
