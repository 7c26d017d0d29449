package coalesce

import (
	"context"
	"time"

	"github.com/asynckit/asynckit/fault"
)

// A call is work that several callers wait for: a flight's function or a batch's
// fetch. It is also that work's context, since both end at the same moment: when
// the work returns, its time is up, its last caller leaves or Close gives up.
// So one channel and one timer serve the callers and the work.
//
// Whichever of those comes first calls endLocked, under the lock of the flight or
// loader, and then closes done. The work may go on running after that.
type call[R any] struct {
	values   context.Context // never ends
	done     chan struct{}
	deadline time.Time // zero for none; not written once the work has started
	timer    *time.Timer
	callers  int

	// These are written once. Read them under the lock, or after done is closed.
	ctxErr error // nil until the call ends
	result R
	err    error
}

func (c *call[R]) Deadline() (time.Time, bool) { return c.deadline, !c.deadline.IsZero() }
func (c *call[R]) Done() <-chan struct{}       { return c.done }
func (c *call[R]) Value(key any) any           { return c.values.Value(key) }

func (c *call[R]) Err() error {
	select {
	case <-c.done:
		return c.ctxErr
	default:
		return nil
	}
}

// String keeps fmt from reading fields that another goroutine may be writing.
func (c *call[R]) String() string { return "asynckit coalesce context" }

func (c *call[R]) endedLocked() bool { return c.ctxErr != nil }

// endLocked gives the callers err, or the result if one was stored. The work's
// context reports ctxErr.
func (c *call[R]) endLocked(err, ctxErr error) {
	c.err, c.ctxErr = err, ctxErr
	if c.timer != nil {
		c.timer.Stop()
	}
}

// wait returns nil once the call has ended, or ctx's error if that ends first.
// If both have ended the call wins, so that a result in hand is never dropped.
func (c *call[R]) wait(ctx context.Context) error {
	left := ctx.Done()
	if left == nil {
		<-c.done
		return nil
	}
	select {
	case <-c.done:
	case <-left:
		if c.Err() == nil {
			return fault.ContextErr(ctx)
		}
	}
	return nil
}
