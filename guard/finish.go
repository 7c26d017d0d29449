package guard

import (
	"context"
	"fmt"

	"github.com/asynckit/asynckit/fault"
)

// offer finishes g with a result, or else reports that result as late.
func (g *Guard[T]) offer(v T, err error) bool {
	var won bool
	if err == nil {
		won = g.finish(Succeeded, v, nil, always)
	} else {
		won = g.abort(Failed, err, always)
	}
	if won {
		return true
	}
	fault.ReportLate(g.work.Parent(), err)
	g.mu.Lock()
	onLate := g.onLate
	g.mu.Unlock()
	if onLate != nil {
		fault.Contain(g.work.Parent(), "guard OnLate", func() { onLate(v, err) })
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
	g.mu.Lock()
	if g.outcome != Pending || timeout != always && timeout != g.timeouts {
		g.mu.Unlock()
		return false
	}
	// The watcher of the context runs on its own goroutine, so work that saw the
	// end may get here first, with an error of its own. It then acts for the watcher.
	won := g.outcomeLocked() == Pending
	if !won {
		outcome = byContext
	}
	deliver, timer, overdue := g.deliver, g.timer, g.overdue
	g.outcome, g.deliver, g.timer, g.onTimeout = outcome, nil, nil, nil
	g.mu.Unlock()

	if won {
		g.value, g.err = v, err
		if g.unwatch != nil {
			g.unwatch()
		}
	} else {
		_, g.err = endOf(g.work.Parent())
	}
	if timer != nil {
		timer.Stop()
	}
	switch {
	case overdue && outcome != Canceled: // a fallback does not hide from the work that it took too long
		g.work.Cancel(ErrTimeout)
	case err != nil && fault.IsTimeout(err):
		g.work.CancelForSibling(ErrTimeout)
	default:
		g.work.Cancel(ErrCanceled)
	}
	g.wrapUp(deliver)
	return won
}

// byContext stands for Canceled or TimedOut, as [endOf] tells. That calls the
// methods of the caller's cause, so it is left until the lock is released.
const byContext Outcome = -1

func (g *Guard[T]) outcomeLocked() Outcome {
	if g.outcome == Pending && g.work.Parent().Err() != nil {
		return byContext
	}
	return g.outcome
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
		fault.Contain(g.work.Parent(), "guard deliver", func() { deliver(g.value, g.err) })
	}
	for cleanup := g.nextCleanup(); cleanup != nil; cleanup = g.nextCleanup() {
		fault.Contain(g.work.Parent(), "guard cleanup", cleanup)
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
