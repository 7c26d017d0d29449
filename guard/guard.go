// Package guard picks one winner among a result, a timeout and a disconnect.
//
// A [Guard] stands for an operation that a callback, a timer or the end of a
// context may finish. Whichever comes first decides the outcome. The result is
// delivered once, each cleanup runs once, and a result that came too late is
// reported, so that it can be counted or closed.
//
// Callbacks run on the goroutine that finishes the guard, under no lock, and may
// call any method but [Guard.Wait]. One that panics or calls [runtime.Goexit] is
// logged through [log/slog], and what was due after it still runs.
package guard

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/asynckit/asynckit/internal/fault"
)

var (
	// ErrTimeout is matched by the error of a guard that is [TimedOut]. It
	// matches [context.DeadlineExceeded].
	ErrTimeout = fault.Timeout("guard: timed out")

	// ErrCanceled is matched by the error of a guard that is [Canceled]. It
	// matches [context.Canceled].
	ErrCanceled = fault.Canceled("guard: canceled")
)

// A PanicError reports that a function panicked or called [runtime.Goexit]. Its
// field Value (any) is what was passed to panic, and Stack ([]byte) is the
// goroutine's stack at that moment.
type PanicError = fault.PanicError

// A Guard is an operation that finishes once. Make one with [New]. Its methods
// may be called from any goroutine.
//
// The winner does four things, in this order and before its call returns: it
// ends [Guard.Context], calls deliver, runs the cleanups, and closes [Guard.Done].
// The losers do not wait for any of that.
type Guard[T any] struct {
	ctx context.Context

	mu sync.Mutex

	// The result, which never changes once outcome has left Pending.
	outcome Outcome
	value   T
	err     error
	cause   error // for the work's context
	byCtx   bool  // the end of ctx finished the guard

	// What the winner takes away.
	deliver   func(T, error)
	unwatch   func() bool // stops watching ctx
	timer     *time.Timer
	onTimeout func()

	timeouts uint64 // calls of SetTimeout: the timer of an earlier one is stale
	overdue  bool   // the latest timeout has passed
	onLate   func(T, error)

	work     context.Context // made on demand
	stopWork context.CancelCauseFunc

	cleanups []func()
	room     [2]func()     // for the first cleanups
	cleaned  bool          // deliver and every cleanup have run
	done     chan struct{} // made on demand
}

// New returns a pending guard, with no timeout. Deliver, which may be nil, gets
// the result once.
//
// The end of ctx finishes the guard as [Canceled], or as [TimedOut] if its cause
// is a timeout, with an error that also matches that cause. Every result offered
// after that is late. If ctx has ended already, deliver runs before New returns.
func New[T any](ctx context.Context, deliver func(T, error)) *Guard[T] {
	g := &Guard[T]{ctx: ctx, deliver: deliver}
	g.cleanups = g.room[:0]
	if ctx.Err() != nil {
		g.Cancel()
	} else if ctx.Done() != nil {
		unwatch := context.AfterFunc(ctx, func() { g.Cancel() })
		g.mu.Lock()
		g.unwatch = unwatch
		g.mu.Unlock()
	}
	return g
}

// Resume finishes the guard as [Succeeded] and reports true, unless it has
// finished already: then v goes to [Guard.OnLate]. Of all the racing calls of
// Resume, Fail and Cancel, at most one reports true.
func (g *Guard[T]) Resume(v T) bool { return g.offer(v, nil) }

// Fail is [Guard.Resume] for an error, which must not be nil. The outcome is
// [Failed], whatever the error.
func (g *Guard[T]) Fail(err error) bool {
	need(err != nil, "Fail", "err")
	var zero T
	return g.offer(zero, err)
}

// Cancel finishes the guard as [Canceled], with [ErrCanceled], and reports
// whether it was still pending.
func (g *Guard[T]) Cancel() bool { return g.abort(Canceled, ErrCanceled, always) }

// offer finishes g with a result, or else reports that result as late.
func (g *Guard[T]) offer(v T, err error) bool {
	if err == nil && g.finish(Succeeded, v, nil, always) || err != nil && g.abort(Failed, err, always) {
		return true
	}
	g.mu.Lock()
	onLate := g.onLate
	g.mu.Unlock()
	if onLate != nil {
		fault.Contain(g.ctx, "guard OnLate", func() { onLate(v, err) })
	}
	return false
}

// abort is finish without a value.
func (g *Guard[T]) abort(outcome Outcome, err error, timeout uint64) bool {
	var zero T
	return g.finish(outcome, zero, err, timeout)
}

// always is the timeout argument of an attempt that no SetTimeout can call off.
const always = 0

// finish makes an attempt to decide g, and reports whether it won. A timer
// passes the number of its timeout, and loses if that has been replaced.
func (g *Guard[T]) finish(outcome Outcome, v T, err error, timeout uint64) bool {
	// The watcher of ctx runs on its own goroutine, so work that saw ctx end may
	// get here first, with an error of its own. Whoever comes acts for the watcher.
	var cause error
	ended := g.ctx.Err() != nil
	switch {
	case ended:
		var zero T
		v = zero
		outcome, err = endOf(g.ctx)
		cause = context.Cause(g.ctx)
	case err != nil && fault.IsTimeout(err):
		cause = ErrTimeout
	default:
		cause = ErrCanceled
	}

	g.mu.Lock()
	if g.outcome != Pending || timeout != always && timeout != g.timeouts {
		g.mu.Unlock()
		return false
	}
	if g.overdue && !ended && outcome != Canceled {
		cause = ErrTimeout // a fallback does not hide that the work took too long
	}
	g.outcome, g.value, g.err, g.cause, g.byCtx = outcome, v, err, cause, ended
	deliver, unwatch, timer, stopWork := g.deliver, g.unwatch, g.timer, g.stopWork
	g.deliver, g.unwatch, g.timer, g.onTimeout = nil, nil, nil, nil
	g.mu.Unlock()

	if unwatch != nil {
		unwatch()
	}
	if timer != nil {
		timer.Stop()
	}
	if stopWork != nil {
		stopWork(cause)
	}
	g.wrapUp(deliver)
	return !ended
}

// endOf returns the outcome and the error of a guard whose context has ended.
func endOf(ctx context.Context) (Outcome, error) {
	err := fault.ContextErr(ctx)
	if fault.IsTimeout(err) {
		return TimedOut, fmt.Errorf("%w: %w", ErrTimeout, err)
	}
	return Canceled, fmt.Errorf("%w: %w", ErrCanceled, err)
}

// wrapUp calls deliver, if any, then the cleanups, and closes Done.
func (g *Guard[T]) wrapUp(deliver func(T, error)) {
	returned := false
	defer func() {
		if !returned { // Goexit: this goroutine is ending
			go g.wrapUp(nil)
		}
	}()
	if deliver != nil {
		fault.Contain(g.ctx, "guard deliver", func() { deliver(g.value, g.err) })
	}
	for cleanup := g.nextCleanup(); cleanup != nil; cleanup = g.nextCleanup() {
		fault.Contain(g.ctx, "guard cleanup", cleanup)
	}
	returned = true
}

// nextCleanup takes the newest cleanup. If none is left, it closes Done.
func (g *Guard[T]) nextCleanup() (cleanup func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if last := len(g.cleanups) - 1; last >= 0 {
		cleanup, g.cleanups = g.cleanups[last], g.cleanups[:last]
		return cleanup
	}
	if g.done != nil {
		close(g.done)
	}
	g.cleaned, g.done, g.cleanups, g.room = true, closed, nil, [2]func(){}
	return nil
}

// Defer adds a cleanup. Each runs once, after deliver, the last one added first.
// If [Guard.Done] is closed, cleanup runs before Defer returns.
func (g *Guard[T]) Defer(cleanup func()) {
	need(cleanup != nil, "Defer", "cleanup")
	g.mu.Lock()
	cleaned := g.cleaned
	if !cleaned {
		g.cleanups = append(g.cleanups, cleanup)
	}
	g.mu.Unlock()
	if cleaned {
		fault.Contain(g.ctx, "guard cleanup", cleanup)
	}
}

// OnLate sets the function that gets each result that lost: from Resume, from
// Fail, or from a function given to Go. It runs on the loser's goroutine,
// perhaps beside deliver or another call of itself.
//
// A later call replaces fn. Set it before the work starts: results are not kept.
func (g *Guard[T]) OnLate(fn func(T, error)) {
	need(fn != nil, "OnLate", "fn")
	g.mu.Lock()
	defer g.mu.Unlock()
	g.onLate = fn
}

// closed is the Done channel of every guard that has cleaned up.
var closed = make(chan struct{})

func init() { close(closed) }

// Done returns a channel that is closed after deliver and every cleanup.
func (g *Guard[T]) Done() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.done == nil {
		g.done = make(chan struct{})
	}
	return g.done
}

// Wait waits for [Guard.Done] and returns the result. A callback that called it
// would wait for itself.
func (g *Guard[T]) Wait() (T, error) {
	<-g.Done()
	return g.value, g.err
}

// Outcome tells how the guard finished, from the moment that is decided: it is
// no longer [Pending] when deliver runs.
func (g *Guard[T]) Outcome() Outcome {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.outcome
}

// need panics unless the argument of op was given.
func need(given bool, op, arg string) {
	if !given {
		panic("guard: " + op + ": " + arg + " is nil")
	}
}
