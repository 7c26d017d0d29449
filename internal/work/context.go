package work

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/timeouts"
)

// A Context is the context of some work. It behaves as one from
// [context.WithCancelCause] does, and can also follow an executor's task.
//
// Registering with a parent takes its lock twice and several allocations, and
// much work never asks for Done. So a Context only consults its parent until it
// is asked for Done or is seen to have ended. Then it makes a real context and
// defers to that, which is where package context finds the cause, and attaches
// children without a goroutine.
type Context struct {
	parent context.Context
	task   context.Context // nil unless the work is on an executor
	real   atomic.Pointer[realContext]
	limit  atomic.Pointer[limit] // see taskDeadline

	mu           sync.Mutex
	canceled     atomic.Bool // set under mu
	parentFirst  bool        // parent had ended when Cancel was called
	taskInherits bool        // task has parent's values; written with task
	sibling      bool        // cause is the failure of other work
	cause        error
}

type realContext struct {
	context.Context
	cancel      context.CancelCauseFunc
	unwatchTask func() bool
}

// Init makes c a child of parent. Cancel must be called when the work is over.
func (c *Context) Init(parent context.Context) { c.parent = parent }

// Parent returns the context given to Init.
func (c *Context) Parent() context.Context { return c.parent }

// Cancel ends c with cause, unless it has ended already.
func (c *Context) Cancel(cause error) { c.cancel(cause, false) }

// CancelForSibling is Cancel for a cause that is the failure of other work. If
// that is a timeout, it does not say that the work under c was too slow.
func (c *Context) CancelForSibling(cause error) { c.cancel(cause, true) }

func (c *Context) cancel(cause error, sibling bool) {
	if c.canceled.Load() {
		return
	}
	parentFirst := c.parent.Err() != nil
	if parentFirst {
		cause = context.Cause(c.parent) // which may not have reached c yet
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.canceled.Load() {
		return
	}
	c.cause, c.parentFirst, c.sibling = cause, parentFirst, sibling
	if r := c.real.Load(); r != nil {
		r.cancel(cause)
		if r.unwatchTask != nil {
			r.unwatchTask()
		}
	}
	c.canceled.Store(true)
}

// Done returns a channel that is closed when c ends.
func (c *Context) Done() <-chan struct{} { return c.realize().Done() }

// Err returns nil until c ends.
func (c *Context) Err() error {
	c.pollTask()
	if c.real.Load() == nil && !c.canceled.Load() && c.parent.Err() == nil {
		return nil
	}
	return c.realize().Err()
}

// Deadline returns the earlier of the parent's and the task's.
func (c *Context) Deadline() (time.Time, bool) {
	if c.task == nil {
		return c.parent.Deadline()
	}
	l := c.taskDeadline()
	return l.at, l.set
}

// Value returns the task's value for key, or else the parent's.
func (c *Context) Value(key any) any {
	if key == (timeouts.TimedOutKey{}) && fault.IsTimeout(c.ownCause()) {
		return true
	}
	// Package context must not take the task's cancellation for c's own.
	if c.task != nil && probe.Value(key) == nil {
		if v := c.task.Value(key); v != nil || c.taskInherits {
			return v
		}
	}
	if r := c.real.Load(); r != nil {
		return r.Value(key)
	}
	return c.parent.Value(key)
}

// String keeps fmt from reading fields that another goroutine may be writing.
func (c *Context) String() string { return "asynckit work context" }

// ownCause returns the cause that Cancel was given, if that is what ended c.
func (c *Context) ownCause() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.parentFirst || c.sibling {
		return nil
	}
	return c.cause
}

// pollTask ends c if its task has ended, which a watcher would notice only later.
func (c *Context) pollTask() {
	if c.task != nil && !c.canceled.Load() && c.task.Err() != nil {
		c.followTask()
	}
}

func (c *Context) followTask() { c.Cancel(fault.ContextErr(c.task)) }

func (c *Context) realize() *realContext {
	if r := c.real.Load(); r != nil {
		return r
	}
	c.pollTask()
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.real.Load(); r != nil {
		return r
	}
	r, parent := new(realContext), c.parent
	if c.canceled.Load() && !c.parentFirst {
		parent = context.WithoutCancel(parent) // its end came second, if at all
	}
	r.Context, r.cancel = context.WithCancelCause(parent)
	if c.canceled.Load() {
		r.cancel(c.cause)
	} else if c.task != nil && c.task.Done() != nil {
		r.unwatchTask = context.AfterFunc(c.task, c.followTask)
	}
	c.real.Store(r)
	return r
}
