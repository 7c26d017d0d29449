package task

import (
	"context"
	"fmt"
	"runtime/pprof"
	"sync"
	"sync/atomic"

	"github.com/asynckit/asynckit/internal/diag"
	"github.com/asynckit/asynckit/internal/drain"
	"github.com/asynckit/asynckit/internal/list"
)

// Config is what an executor tells its [Group].
type Config struct {
	Kind, Name         string // for labels, logs and errors
	Workers            int
	ErrFull, ErrClosed error // the refusals

	// Take removes the task that should start next. It is called once for each
	// call of [Group.ReadyLocked]. Finish is given Take's second result after
	// that task has ended. Both are called under the group's lock.
	Take   func() (t *Task, lane any)
	Finish func(lane any)
}

// A Group runs the tasks of one executor, whose state its lock also guards.
//
// A task is accepted, then ready (nothing but a worker is missing), then
// running, then finished. It counts as running from the moment one of the
// Workers places is free for it, so the counts never depend on the scheduler.
//
// Goroutines are a separate matter. One that finishes a task takes the next, or
// ends if there is none. While any task has a place and no goroutine, exactly
// one new goroutine is on its way, and that one starts the next before it calls
// its own task. So no task waits for a slow one while a place is free, and
// quick tasks are run by a few goroutines, not by one each.
type Group struct {
	cfg     Config
	what    string
	labels  context.Context
	start   func()                // g.work(nil, nil), bound once so that go does not allocate
	aborted atomic.Pointer[scope] // a cancelled scope, once a Close has given up

	mu       sync.Mutex
	ledger   ledger
	workers  int
	ready    int  // tasks that wait for a place
	running  int  // tasks that have one
	unmanned int  // running tasks that no goroutine has taken yet
	starting bool // a goroutine is on its way
	inline   int  // tasks that run on their submitters' goroutines
	closed   bool
	rejected uint64
	scope    *scope // nil until a task asks, and again when idle
	waiters  list.List[*Waiter]
	closers  drain.Waiters
}

// Init prepares g, which must not be copied afterwards.
func (g *Group) Init(cfg Config) {
	g.cfg, g.workers = cfg, cfg.Workers
	g.what = cfg.Kind
	if cfg.Name != "" {
		g.what = fmt.Sprintf("%s %q", cfg.Kind, cfg.Name)
	}
	g.labels = diag.Labels(cfg.Kind, cfg.Name)
	g.start = func() { g.work(nil, nil) }
}

// Lock locks the group and its executor.
func (g *Group) Lock() { g.mu.Lock() }

// Unlock unlocks them, and sees to it that ready tasks start.
func (g *Group) Unlock() {
	g.placeLocked()
	hire := g.unmanned > 0 && !g.starting
	g.starting = g.starting || hire
	g.mu.Unlock()
	if hire {
		go g.start()
	}
}

// ClosedLocked reports whether Close has been called.
func (g *Group) ClosedLocked() bool { return g.closed }

// LenLocked counts the unfinished tasks, except those that their submitters run.
func (g *Group) LenLocked() int { return g.ledger.unfinished - g.inline }

// WorkersLocked returns how many tasks may run at once.
func (g *Group) WorkersLocked() int { return g.workers }

// SetWorkersLocked changes how many tasks may run at once.
func (g *Group) SetWorkersLocked(n int) { g.workers = n }

// AcceptLocked makes the group answer for t, which the executor must queue.
func (g *Group) AcceptLocked(t *Task) { t.cohort = g.ledger.add(g) }

// ReadyLocked says that Take has one more task to give.
func (g *Group) ReadyLocked() { g.ready++ }

func (g *Group) placeLocked() {
	if n := min(g.ready, g.workers-g.running); n > 0 {
		g.ready -= n
		g.running += n
		g.unmanned += n
	}
}

// work runs tasks until none is left for it. It takes over from a goroutine
// that t ended with runtime.Goexit, unless t is nil.
func (g *Group) work(t *Task, lane any) {
	defer func() {
		if t != nil {
			go g.work(t, lane)
		}
	}()
	for {
		// A goroutine inherits a request's labels, and a task may leave its own.
		pprof.SetGoroutineLabels(g.labels)
		if t, lane = g.next(t, lane); t == nil {
			return
		}
		t.run()
	}
}

// next finishes a goroutine's last task, if it had one, and takes another.
func (g *Group) next(last *Task, lane any) (*Task, any) {
	g.Lock()
	defer g.Unlock()
	if last == nil {
		g.starting = false
	} else {
		g.running--
		g.finishLocked(last)
		g.cfg.Finish(lane)
		g.placeLocked()
	}
	if g.unmanned == 0 {
		return nil, nil
	}
	g.unmanned--
	t, lane := g.cfg.Take()
	t.cohort.queued--
	return t, lane
}

func (g *Group) finishLocked(t *Task) {
	t.fn = nil
	g.ledger.finish(t.cohort)
	if g.ledger.unfinished == 0 {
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
	t.cohort.queued--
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
