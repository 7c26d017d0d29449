package bulkhead

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/executor"
)

// A Policy says what [Pool.Submit] does when the pool is full.
type Policy int

const (
	// Reject refuses the task with ErrFull.
	Reject Policy = iota
	// Wait blocks until there is room or the submitter's context ends.
	// Blocked submitters are accepted first come, first served.
	Wait
	// CallerRuns runs the task in Submit, which slows the submitter down. It is
	// accepted work like any other: its context is detached, its panic is
	// contained, and Close waits for it. It does not count against Workers.
	CallerRuns
)

// PoolConfig sets up a [Pool].
type PoolConfig struct {
	// Name appears in errors, logs, Stats and the workers' pprof labels.
	Name string
	// Workers is how many tasks may run at once. It is required.
	Workers int
	// Queue is how many more may wait their turn. Zero means 1024, and a
	// negative value none.
	Queue int
	// WhenFull applies once Workers + Queue tasks are unfinished. Zero is Reject.
	WhenFull Policy
}

// A Pool runs tasks in the background, starting them in the order accepted.
// Its goroutines start on demand and end when there is nothing to do.
//
// A Pool is made by [NewPool], and is safe for concurrent use.
type Pool struct {
	name      string
	maxQueued int
	whenFull  Policy

	inbox executor.Inbox[*executor.Task]
	group executor.Group // its lock guards the queue
	queue executor.FIFO
}

// NewPool returns an idle pool. It panics if cfg.Workers is below 1, or
// cfg.WhenFull is no policy.
func NewPool(cfg PoolConfig) *Pool {
	mustBePositive("PoolConfig.Workers", cfg.Workers)
	if cfg.WhenFull < Reject || cfg.WhenFull > CallerRuns {
		panic(fmt.Sprintf("bulkhead: PoolConfig.WhenFull must be Reject, Wait or CallerRuns, got %d", cfg.WhenFull))
	}
	p := &Pool{name: cfg.Name, maxQueued: queueSize(cfg.Queue), whenFull: cfg.WhenFull}
	p.inbox.Room, p.inbox.Accept = p.roomLocked, p.acceptLocked
	p.group.Init(executor.Config{
		Kind:      "pool",
		Name:      cfg.Name,
		Workers:   cfg.Workers,
		ErrFull:   &fault.RefusedError{Name: cfg.Name, Reason: ErrFull},
		ErrClosed: &fault.RefusedError{Name: cfg.Name, Reason: ErrClosed},
		Inbox:     &p.inbox,
		Take:      func() (*executor.Task, any) { return p.queue.Pop(), nil },
		Finish:    func(any) { p.admitLocked() },
	})
	return p
}

// Submit hands task to the pool. After an error ([ErrFull], [ErrClosed] or the
// context's) the task never runs. After nil it is called exactly once, and the
// call of Submit happens before that. A panic or [runtime.Goexit] in it is logged
// through slog, and costs the pool nothing.
//
// ctx bounds only the wait for room. The task's context has ctx's values but not
// its deadline or cancellation, and is cancelled only if [Pool.Close] gives up.
//
// A running task that submits to its own pool, with its own context or one derived
// from it, gets ErrFull where it would have to wait, and is accepted during Close.
func (p *Pool) Submit(ctx context.Context, task func(context.Context)) error {
	if task == nil {
		panic("bulkhead: Submit: task is nil")
	}
	if ctx.Err() != nil {
		return fault.ContextErr(ctx)
	}
	t := executor.New(ctx, task)
	if p.inbox.Put(t) {
		return nil
	}
	p.group.Lock()
	if p.fullLocked() || p.group.ClosedLocked() {
		p.group.Unlock()
		return p.submitSlow(p.group.Inspect(ctx), t)
	}
	p.acceptLocked(t)
	p.group.Unlock()
	return nil
}

func (p *Pool) submitSlow(call executor.Call, t *executor.Task) error {
	p.group.Lock()
	full := p.fullLocked()
	err := p.group.CheckLocked(call, full && p.whenFull != CallerRuns, p.whenFull == Wait)
	switch {
	case err != nil:
	case !full:
		p.acceptLocked(t)
	case p.whenFull == Wait:
		return p.group.WaitAndUnlock(call, &executor.Waiter{Task: t})
	default:
		p.group.RunAndUnlock(call, t)
		return nil
	}
	p.group.Unlock()
	return err
}

func (p *Pool) roomLocked() int {
	workers := p.group.WorkersLocked()
	return workers + min(p.maxQueued, math.MaxInt-workers) - p.group.LenLocked()
}

func (p *Pool) fullLocked() bool { return p.roomLocked() <= 0 }

func (p *Pool) acceptLocked(t *executor.Task) {
	p.group.AcceptLocked(t)
	p.queue.Push(t)
	p.group.ReadyLocked()
}

// admitLocked gives new room to blocked submitters. So the pool is full
// whenever one waits, and a newcomer cannot overtake it.
func (p *Pool) admitLocked() {
	for w := p.group.FirstWaiterLocked(); w != nil && !p.fullLocked(); w = p.group.FirstWaiterLocked() {
		if !w.Gone() {
			p.acceptLocked(w.Task)
		}
		p.group.WakeLocked(w)
	}
}

// SetWorkers changes how many tasks may run at once. Lowering it interrupts no
// task and drops none. It panics if n is below 1.
func (p *Pool) SetWorkers(n int) {
	mustBePositive("SetWorkers: n", n)
	p.group.Lock()
	defer p.group.Unlock()
	p.group.SetWorkersLocked(n)
	p.admitLocked()
}

// Close refuses blocked submitters and new tasks with [ErrClosed], then waits
// for the accepted tasks, whose ends happen before it returns nil.
//
// If ctx ends first, Close returns an error that matches ctx.Err() and counts the
// unfinished tasks. Unless another Close still waits, their contexts are then
// cancelled; those in the queue are still called, in order. A later Close waits
// for them. Given a running task's own context, Close closes the pool and returns
// an error instead of waiting for that task.
func (p *Pool) Close(ctx context.Context) error { return p.group.Close(ctx) }

// PoolStats is a snapshot of a [Pool].
type PoolStats struct {
	Name     string
	Workers  int
	Running  int    // tasks that have a worker; above Workers only after it was lowered
	Inline   int    // tasks that their submitters are running, under CallerRuns
	Queued   int    // tasks that wait for a worker
	Waiting  int    // submitters that wait for room
	Rejected uint64 // tasks refused with ErrFull or ErrClosed so far
	// OldestWait is the age of the oldest queued task or waiting submitter, or 0
	// if there is none. A task's age is good to about a millisecond, plus the
	// scheduler's delay if every core is busy.
	OldestWait time.Duration
}

// Stats returns the pool's figures, all from one instant.
func (p *Pool) Stats() PoolStats {
	p.group.Lock()
	defer p.group.Unlock()
	s := p.group.StatsLocked()
	return PoolStats{
		Name:       p.name,
		Workers:    p.group.WorkersLocked(),
		Running:    s.Running,
		Inline:     s.Inline,
		Queued:     s.Queued,
		Waiting:    s.Waiting,
		Rejected:   s.Rejected,
		OldestWait: s.OldestWait,
	}
}
