// Package executor is what bulkhead.Pool and keyed.Executor have in common: the
// context of a task, the workers, the blocked submitters, Flush and Close.
// An executor adds only its bounds and the order in which tasks start.
package executor

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/fault"
)

// A Task is a submitted function, its place in a queue and the context that it
// is called with, in one allocation.
//
// As a context it has the submitter's values and its group's cancellation. That
// cancellation is a real [context.WithCancelCause] context, so deriving from a
// task costs no goroutine. A task picks it only when first asked, because most
// never are, and keeps it from then on. It does not end when the task returns.
type Task struct {
	values context.Context
	batch  *batch // set once, on acceptance
	scope  atomic.Pointer[scope]

	// Guarded by the group's lock.
	fn   func(context.Context) // nil once finished
	next *Task
}

// A scope is the cancellation that the tasks of one busy period share.
type scope struct {
	context.Context
	cancel context.CancelCauseFunc
}

func newScope() *scope {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &scope{ctx, cancel}
}

var (
	// never is the scope of a task that finished without having picked one.
	never = &scope{Context: context.Background()}
	// probe has a value for one key: the private one under which package
	// context looks for a parent's cancellation and cause.
	probe = newScope().Context
)

type taskKey struct{}

// New returns a task that will call fn with the values of ctx.
func New(ctx context.Context, fn func(context.Context)) *Task {
	if parent, ok := ctx.(*Task); ok {
		// Or a task that resubmits itself would keep every earlier task alive.
		ctx = parent.values
		if c, ok := ctx.(*caller); ok {
			ctx = c.values
		}
	}
	return &Task{values: ctx, fn: fn}
}

// Deadline reports that a task has none.
func (t *Task) Deadline() (time.Time, bool) { return time.Time{}, false }

// Done is closed when the last waiting Close gives up.
func (t *Task) Done() <-chan struct{} { return t.pickScope().Done() }

// Err is [context.Canceled] once Done is closed.
func (t *Task) Err() error {
	if t.batch.group.aborted.Load() == nil {
		return nil
	}
	return t.pickScope().Err()
}

// Value returns the submitter's value for key.
func (t *Task) Value(key any) any {
	if key == (taskKey{}) {
		return t
	}
	if probe.Value(key) != nil {
		return t.pickScope().Value(key)
	}
	return t.values.Value(key)
}

// String keeps fmt from reading fields that a worker may be writing.
func (t *Task) String() string { return "task of " + t.batch.group.what }

func (t *Task) pickScope() *scope {
	if s := t.scope.Load(); s != nil {
		return s
	}
	g := t.batch.group
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.aborted.Load()
	switch {
	case s != nil:
	case t.fn == nil:
		s = never // the group may be idle, and must not be given a channel to keep
	default:
		if g.scope == nil {
			g.scope = newScope()
		}
		s = g.scope
	}
	t.scope.CompareAndSwap(nil, s)
	return t.scope.Load()
}

// run calls the task's function and logs its panic or Goexit.
func (t *Task) run() {
	returned := false
	defer func() {
		if !returned {
			_ = fault.Recovered(t, slog.Default(), t.batch.group.what, recover())
		}
	}()
	t.fn(t)
	returned = true
}

// A caller stands in for the values of a task that runs on its submitter's
// goroutine. While it does, it also acts for the task that submitted it.
type caller struct {
	values
	task atomic.Pointer[Task]
}

type values = context.Context

func taskOf(ctx context.Context) *Task {
	t, _ := ctx.Value(taskKey{}).(*Task)
	return t
}

// A FIFO is a queue of tasks. The zero value is empty.
type FIFO struct{ head, tail *Task }

// Push appends t.
func (q *FIFO) Push(t *Task) {
	if q.head == nil {
		q.head = t
	} else {
		q.tail.next = t
	}
	q.tail = t
}

// Pop removes the oldest task, which must exist.
func (q *FIFO) Pop() *Task {
	t := q.head
	q.head, t.next = t.next, nil
	if q.head == nil {
		q.tail = nil
	}
	return t
}
