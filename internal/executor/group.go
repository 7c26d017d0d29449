package executor

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/asynckit/asynckit/internal/syncutil"
)

// Config is what an executor tells its [Group].
type Config struct {
	Kind, Name         string // for labels, logs and errors
	Workers            int
	ErrFull, ErrClosed error // the refusals
	Inbox              inbox // an *Inbox

	// Take removes the task that should start next. It is called once for each
	// call of [Group.ReadyLocked]. Finish is given Take's second result after
	// that task has ended. Both are called under the group's lock.
	Take   func() (t *Task, lane any)
	Finish func(lane any)
}

// A Group runs the tasks of one executor, whose state its lock also guards.
//
// A task is accepted, then ready (nothing but a worker is missing), then
// running, then finished. It counts as running from the moment that one of the
// Workers places is free for it, so the counts never depend on the scheduler.
// Until a goroutine takes it, it is untaken: see [starter].
//
// Every change ends in Unlock, which gives free places to ready tasks and
// starts a worker for them.
type Group struct {
	cfg     Config
	what    string
	labels  context.Context
	aborted atomic.Pointer[scope] // a cancelled scope, once a Close has given up

	mu        syncutil.SpinMutex
	tasks     tracker
	starter   starter
	finished  uint // tasks that workers have ended; it wraps around
	workers   int
	ready     int // tasks that wait for a place
	running   int // tasks that have one
	untaken   int // running tasks that no goroutine has taken yet
	inline    int // tasks that run on their submitters' goroutines
	inboxOpen bool
	closed    bool
	rejected  uint64
	scope     *scope // nil until a task asks, and again when idle
	waiters   syncutil.List[*Waiter]
	closers   syncutil.Closers
}

// Init prepares g, which must not be copied afterwards.
func (g *Group) Init(cfg Config) {
	g.cfg, g.workers = cfg, cfg.Workers
	g.what = cfg.Kind
	if cfg.Name != "" {
		g.what = fmt.Sprintf("%s %q", cfg.Kind, cfg.Name)
	}
	g.labels = syncutil.Labels(cfg.Kind, cfg.Name)
}

// Lock locks the group and its executor, with every submitted task accepted.
func (g *Group) Lock() {
	g.mu.Lock()
	g.collectLocked(true)
}

// Unlock unlocks them, and sees to it that ready tasks start.
func (g *Group) Unlock() { g.unlock(true) }

// unlock is Unlock. Working out the inbox's room takes its lock, so a worker
// asks for that, with refill, only now and then.
func (g *Group) unlock(refill bool) {
	g.placeLocked()
	if g.untaken == 0 {
		g.collectLocked(true) // no worker is starting that would empty the inbox
		refill = true
	}
	if refill && g.untaken > 0 && !g.closed {
		g.cfg.Inbox.open()
		g.inboxOpen = true
	}
	if g.untaken > 0 && !g.starter.starting {
		g.startWorkerAndUnlock()
		return
	}
	if g.running == 0 && g.starter.starting {
		g.starter.abandon()
	}
	g.mu.Unlock()
}

// collectLocked accepts the tasks in the inbox. With shut, it also closes the inbox.
func (g *Group) collectLocked(shut bool) {
	if g.inboxOpen {
		g.cfg.Inbox.collect(shut)
		g.inboxOpen = !shut
		g.placeLocked()
	}
}

// ClosedLocked reports whether Close has been called.
func (g *Group) ClosedLocked() bool { return g.closed }

// LenLocked counts the unfinished tasks, except those that their submitters run.
func (g *Group) LenLocked() int { return g.tasks.unfinished - g.inline }

// WorkersLocked returns how many tasks may run at once.
func (g *Group) WorkersLocked() int { return g.workers }

// SetWorkersLocked changes how many tasks may run at once.
func (g *Group) SetWorkersLocked(n int) { g.workers = n }

// AcceptLocked counts t as accepted, which the executor must queue.
func (g *Group) AcceptLocked(t *Task) { t.batch = g.tasks.add(g) }

// ReadyLocked says that Take has one more task to give.
func (g *Group) ReadyLocked() { g.ready++ }

// placeLocked turns ready tasks into running ones, as far as Workers allows.
func (g *Group) placeLocked() {
	if n := min(g.ready, g.workers-g.running); n > 0 {
		g.ready -= n
		g.running += n
		g.untaken += n
	}
}

func (g *Group) finishLocked(t *Task) {
	t.fn = nil
	g.tasks.finish(t.batch)
	if g.tasks.unfinished == 0 {
		g.scope = nil
		g.closers.WakeLocked()
	}
}

// RunAndUnlock accepts t and runs it on this goroutine, outside the lock.
func (g *Group) RunAndUnlock(call Call, t *Task) {
	c := &caller{values: t.values}
	c.task.Store(call.from)
	t.values = c
	g.AcceptLocked(t)
	t.batch.queued--
	g.inline++
	g.Unlock()
	defer func() {
		c.task.Store(nil)
		g.Lock()
		defer g.Unlock()
		g.inline--
		g.finishLocked(t)
	}()
	t.run()
}
