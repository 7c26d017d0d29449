package executor

import (
	"context"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// A Call is what a group needs to know of a caller's context. A context's
// methods are the user's code, so they are called before the lock is taken.
type Call struct {
	ctx  context.Context
	done <-chan struct{}
	from *Task // the task that ctx came from, on any executor
	own  *Task // the task of this group that it acts for
}

// Inspect prepares a call that may have to wait or be refused.
//
// Only the nearest task counts: one that a task of this group submitted to
// another executor is an outside caller here, unless it runs on that task's goroutine.
func (g *Group) Inspect(ctx context.Context) Call {
	from := taskOf(ctx)
	own := from
	for own != nil && own.batch.group != g {
		c, ok := own.values.(*caller)
		if own = nil; ok {
			own = c.task.Load()
		}
	}
	return Call{ctx, ctx.Done(), from, own}
}

// insideLocked reports whether the call comes from a task that is still running.
func (c Call) insideLocked() bool { return c.own != nil && c.own.fn != nil }

// CheckLocked returns the refusal of a submit, or nil if it can go ahead: at
// once, or if full is set, by waiting. A running task is let in during a drain,
// and is never made to wait, since it may be waiting for itself.
func (g *Group) CheckLocked(c Call, full, mayWait bool) error {
	switch inside := c.insideLocked(); {
	case g.closed && !inside:
		g.rejected++
		return g.cfg.ErrClosed
	case full && (inside || !mayWait):
		g.rejected++
		return g.cfg.ErrFull
	}
	return nil
}

// A Waiter is a submitter that waits for room.
type Waiter struct {
	Task *Task
	// Leave, if not nil, takes the waiter out of the executor's own queues. It
	// is called once, under the lock, when the wait ends for whatever reason.
	Leave func()

	node    syncutil.Node[*Waiter]
	since   time.Duration
	done    <-chan struct{} // its context's
	woken   chan struct{}
	refused bool // by Close
}

// WaitAndUnlock blocks, outside the lock, until w is admitted, the group is
// closed or the call's context ends. Whichever gets the lock first decides.
func (g *Group) WaitAndUnlock(c Call, w *Waiter) error {
	w.node.Value, w.since, w.done, w.woken = w, syncutil.Now(), c.done, make(chan struct{})
	g.waiters.PushBack(&w.node)
	g.Unlock()
	select {
	case <-w.woken:
	case <-w.done:
		g.Lock()
		g.WakeLocked(w)
		g.Unlock()
	}
	switch {
	case w.Task.batch != nil:
		return nil
	case w.refused:
		return g.cfg.ErrClosed
	}
	return fault.ContextErr(c.ctx)
}

// FirstWaiterLocked returns the submitter that has waited longest, or nil.
func (g *Group) FirstWaiterLocked() *Waiter {
	if n := g.waiters.Front(); n != nil {
		return n.Value
	}
	return nil
}

// Gone reports whether w's context has ended, in which case it takes no room.
func (w *Waiter) Gone() bool {
	select {
	case <-w.done:
		return true
	default:
		return false
	}
}

// WakeLocked ends w's wait, unless it has ended already. Its submitter gets
// nil if its task has been accepted.
func (g *Group) WakeLocked(w *Waiter) {
	if g.waiters.Remove(&w.node) {
		if w.Leave != nil {
			w.Leave()
		}
		close(w.woken)
	}
}

// Flush waits until the tasks accepted so far have finished.
func (g *Group) Flush(ctx context.Context) error {
	c := g.Inspect(ctx)
	g.Lock()
	if c.insideLocked() {
		g.Unlock()
		return fmt.Errorf("%s: Flush cannot wait for the task that called it", g.what)
	}
	if g.tasks.unfinished == 0 {
		g.Unlock()
		return nil
	}
	g.tasks.closeBatch()
	f := &syncutil.Node[flush]{Value: flush{g.tasks.lastID, make(chan struct{})}}
	g.tasks.flushes.PushBack(f)
	g.Unlock()

	select {
	case <-f.Value.done:
	case <-c.done:
		g.Lock()
		pending := g.tasks.flushes.Remove(f)
		g.Unlock()
		if pending {
			return fault.ContextErr(ctx)
		}
	}
	return nil
}

// Close refuses new tasks and blocked submitters, and waits for accepted tasks.
// The last waiting call to give up cancels the tasks' contexts.
func (g *Group) Close(ctx context.Context) error {
	c := g.Inspect(ctx)
	g.Lock()
	g.closed = true
	for w := g.FirstWaiterLocked(); w != nil; w = g.FirstWaiterLocked() {
		w.refused = true
		g.rejected++
		g.WakeLocked(w)
	}
	inside := c.insideLocked()
	g.Unlock()
	if inside {
		return fmt.Errorf("%s: Close cannot wait for the task that called it", g.what)
	}

	last, err := g.closers.Wait(ctx, g, g.what, func() int { return g.tasks.unfinished })
	if last {
		g.abort()
	}
	return err
}

// abort cancels the context of every unfinished task.
func (g *Group) abort() {
	// Even if Close ran out of time, the task and what it called did not.
	cause := fault.Canceled(g.what + ": close gave up on this task")
	// Cancelled before its Done is called, this scope makes no channel to keep.
	aborted := newScope()
	aborted.cancel(cause)

	g.Lock()
	g.aborted.Store(aborted)
	live := g.scope
	g.Unlock()
	if live != nil {
		live.cancel(cause)
	}
}

// Stats holds the figures that every executor reports.
type Stats struct {
	Running, Inline, Queued, Waiting int
	Rejected                         uint64
	OldestWait                       time.Duration
}

// StatsLocked returns the group's figures.
func (g *Group) StatsLocked() Stats {
	s := Stats{
		Running:  g.running,
		Inline:   g.inline,
		Queued:   g.LenLocked() - g.running,
		Waiting:  g.waiters.Len(),
		Rejected: g.rejected,
	}
	if s.Queued > 0 {
		s.OldestWait = g.tasks.oldestWait()
	}
	if w := g.FirstWaiterLocked(); w != nil {
		s.OldestWait = max(s.OldestWait, syncutil.Now()-w.since)
	}
	return s
}
