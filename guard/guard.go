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
	"sync"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/work"
)

var (
	// ErrTimeout is matched by the error of a guard that is [TimedOut]. It
	// matches [context.DeadlineExceeded].
	ErrTimeout = fault.Timeout("guard: timed out")

	// ErrCanceled is matched by the error of a guard that is [Canceled]. It
	// matches [context.Canceled].
	ErrCanceled = fault.Canceled("guard: canceled")
)

// A PanicError reports that a function panicked or called [runtime.Goexit].
type PanicError = fault.PanicError

// A Guard is an operation that finishes once. Make one with [New]. Its methods
// may be called from any goroutine.
//
// The winner does four things, in this order and before its call returns: it
// ends [Guard.Context], calls deliver, runs the cleanups, and closes [Guard.Done].
// The losers do not wait for any of that.
type Guard[T any] struct {
	work    work.Context // its parent is the context given to New
	unwatch func() bool  // stops watching that parent; not read once it has ended

	// Written by the winner before deliver runs.
	value T
	err   error

	mu        sync.Mutex
	outcome   Outcome
	overdue   bool          // the latest timeout has passed
	cleaned   bool          // deliver and every cleanup have run
	timeouts  uint64        // calls of SetTimeout: the timer of an earlier one is stale
	due       time.Duration // of the latest timeout, on the monotonic clock
	timer     *time.Timer
	deliver   func(T, error)
	onTimeout func()
	onLate    func(T, error)
	cleanups  []func()
	room      [2]func()     // for the first cleanups
	done      chan struct{} // made on demand
}

// New returns a pending guard, with no timeout. Deliver, which may be nil, gets
// the result once.
//
// The end of ctx finishes the guard as [Canceled], or as [TimedOut] if its cause
// is a timeout, with an error that also matches that cause. Every result offered
// after that is late. If ctx has ended already, deliver runs before New returns.
func New[T any](ctx context.Context, deliver func(T, error)) *Guard[T] {
	g := &Guard[T]{deliver: deliver}
	g.work.Init(ctx)
	g.cleanups = g.room[:0]
	if ctx.Err() != nil {
		g.Cancel()
	} else if ctx.Done() != nil {
		g.unwatch = context.AfterFunc(ctx, func() { g.Cancel() })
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
		fault.Contain(g.work.Parent(), "guard cleanup", cleanup)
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
// no longer [Pending] when [Guard.Context] has ended, or when deliver runs.
func (g *Guard[T]) Outcome() Outcome {
	g.mu.Lock()
	outcome := g.outcomeLocked()
	g.mu.Unlock()
	if outcome == byContext {
		outcome, _ = endOf(g.work.Parent())
	}
	return outcome
}

// need panics unless the argument of op was given.
func need(given bool, op, arg string) {
	if !given {
		panic("guard: " + op + ": " + arg + " is nil")
	}
}
