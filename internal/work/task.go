package work

import (
	"context"
	"time"
)

// A submitted is what an executor gets as its context: the parent of a call,
// with a mark that shows in every context that is derived from it.
//
// A task's context normally has the submitter's values. Asking it and then the
// parent would look at those values twice, and in a chain of calls that each start
// the next, the cost would double at every link. The mark tells a Context that
// asking the task is enough.
type submitted Context

func (s *submitted) Deadline() (time.Time, bool) { return s.parent.Deadline() }
func (s *submitted) Done() <-chan struct{}       { return s.parent.Done() }
func (s *submitted) Err() error                  { return s.parent.Err() }
func (s *submitted) String() string              { return "asynckit submitted context" }

func (s *submitted) Value(key any) any {
	if key == any(s) {
		return s
	}
	return s.parent.Value(key)
}

// setTask makes c follow the context that an executor gave its task.
func (c *Context) setTask(task context.Context) {
	c.task, c.taskInherits = task, task.Value((*submitted)(c)) != nil
}

// probe has a value for one key: the private one under which package context
// looks for a parent's cancellation and cause.
var probe = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// A limit is a result of Deadline.
type limit struct {
	at  time.Time
	set bool
}

var noLimit limit

// taskDeadline returns the earlier of the parent's deadline and the task's. It
// keeps the answer, because an executor may pass the parent's on to the task,
// and asking both would again double the cost at every link of a chain.
func (c *Context) taskDeadline() *limit {
	if l := c.limit.Load(); l != nil {
		return l
	}
	at, set := c.parent.Deadline()
	if other, has := c.task.Deadline(); has && (!set || other.Before(at)) {
		at, set = other, true
	}
	l := &noLimit
	if set {
		l = &limit{at, true}
	}
	c.limit.Store(l)
	return l
}
