// Package keyed runs tasks in order for each key, and in parallel across keys.
//
// An [Executor] stands behind a consumer loop: events of one account apply one
// after another, and a slow account delays no other. [Offsets] tells that loop
// what it may commit when records finish out of order.
//
// An idle Executor holds no goroutine, timer or channel.
package keyed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/executor"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// The reasons for a refusal. They arrive in a [*RefusedError]: use [errors.Is].
var (
	ErrFull   = errors.New("keyed: full")
	ErrClosed = errors.New("keyed: closed")
)

// A RefusedError reports that a task was turned away, and never ran. It matches
// [ErrFull] or [ErrClosed], and is never a timeout.
type RefusedError = fault.RefusedError

// A Policy says what [Executor.Submit] does when the executor or the key is full.
type Policy int

const (
	// Wait blocks until there is room or the submitter's context ends. One key's
	// submitters are accepted in order of arrival, and hold up no other key's.
	Wait Policy = iota
	// Reject refuses the task with ErrFull.
	Reject
)

// Config sets up an [Executor]. The zero value is usable.
type Config struct {
	// Name appears in errors, logs, Stats and the workers' pprof labels.
	Name string
	// Workers is how many tasks may run at once. Zero means 64.
	Workers int
	// Capacity bounds the tasks accepted and not yet finished, running ones
	// included. Zero means 4096.
	Capacity int
	// PerKey is the same bound for one key, so that a stuck key cannot fill the
	// executor. Zero means a quarter of Capacity, and at least 1.
	PerKey int
	// WhenFull applies at either bound. Zero is Wait.
	WhenFull Policy
}

// An Executor runs each key's tasks one at a time, in the order accepted. The
// end of one happens before the start of the next, even if it panicked.
//
// Keys do not share lanes. While a worker is free, no task waits behind another
// key's; when none is, the keys take turns, one task each. A key with no work
// takes no memory.
//
// An Executor is made by [New], and is safe for concurrent use.
type Executor[K comparable] struct {
	name             string
	capacity, perKey int
	whenFull         Policy
	seed             maphash.Seed

	inbox   executor.Inbox[submission[K]]
	group   executor.Group // its lock guards the rest, and every lane
	lanes   table[K]
	keys    int                     // lanes with an unfinished task
	longest int                     // no lane has more unfinished tasks than this
	ready   laneQueue[K]            // lanes with a queued task and no running one
	starved syncutil.List[*lane[K]] // lanes whose first waiter lacks only Capacity
}

// New returns an idle executor. It panics if a number in cfg is negative, or
// cfg.WhenFull is no policy.
func New[K comparable](cfg Config) *Executor[K] {
	if cfg.WhenFull != Wait && cfg.WhenFull != Reject {
		panic(fmt.Sprintf("keyed: Config.WhenFull must be Wait or Reject, got %d", cfg.WhenFull))
	}
	e := &Executor[K]{name: cfg.Name, whenFull: cfg.WhenFull, seed: maphash.MakeSeed()}
	e.capacity = setting("Capacity", cfg.Capacity, 4096)
	e.perKey = setting("PerKey", cfg.PerKey, max(e.capacity/4, 1))
	e.inbox.Room, e.inbox.Accept = e.roomLocked, e.acceptLocked
	e.group.Init(executor.Config{
		Kind:      "keyed",
		Name:      cfg.Name,
		Workers:   setting("Workers", cfg.Workers, 64),
		ErrFull:   &fault.RefusedError{Name: cfg.Name, Reason: ErrFull},
		ErrClosed: &fault.RefusedError{Name: cfg.Name, Reason: ErrClosed},
		Inbox:     &e.inbox,
		Take:      e.takeLocked,
		Finish:    e.finishLocked,
	})
	return e
}

func setting(field string, n, fallback int) int {
	if n < 0 {
		panic(fmt.Sprintf("keyed: Config.%s must not be negative, got %d", field, n))
	}
	return cmp.Or(n, fallback)
}

// Submit puts task at the end of key's lane. After an error ([ErrFull],
// [ErrClosed] or the context's) the task never runs. After nil it is called
// exactly once, and the call of Submit happens before that. A panic or
// [runtime.Goexit] in it is logged through slog, and the lane goes on.
//
// ctx bounds only the wait for room. The task's context has ctx's values but not
// its deadline or cancellation, and is cancelled only if [Executor.Close] gives up.
//
// A running task that submits to its own executor, on any key, with its own
// context or one derived from it, gets ErrFull where it would have to wait, and
// is accepted during Close.
//
// Submit panics if key cannot be hashed or, like NaN, does not equal itself.
func (e *Executor[K]) Submit(ctx context.Context, key K, task func(context.Context)) error {
	if task == nil {
		panic("keyed: Submit: task is nil")
	}
	hash := maphash.Comparable(e.seed, key)
	if key != key { //nolint:gocritic // true of NaN
		panic("keyed: Submit: key does not equal itself (NaN)")
	}
	if ctx.Err() != nil {
		return fault.ContextErr(ctx)
	}
	s := submission[K]{key, hash, executor.New(ctx, task)}
	if e.inbox.Put(s) {
		return nil
	}
	e.group.Lock()
	if e.fullLocked(s) || e.group.ClosedLocked() {
		e.group.Unlock()
		return e.submitSlow(e.group.Inspect(ctx), s)
	}
	e.acceptLocked(s)
	e.group.Unlock()
	return nil
}

func (e *Executor[K]) submitSlow(call executor.Call, s submission[K]) error {
	e.group.Lock()
	full := e.fullLocked(s)
	err := e.group.CheckLocked(call, full, e.whenFull == Wait)
	switch {
	case err != nil:
	case full:
		return e.group.WaitAndUnlock(call, e.blockLocked(s))
	default:
		e.acceptLocked(s)
	}
	e.group.Unlock()
	return err
}

// A Lane is one key of an [Executor], as an executor that needs no key.
// It is only a name for the pair: it takes no room in the executor.
type Lane[K comparable] struct {
	executor *Executor[K]
	key      K
}

// Lane returns the executor of key's tasks.
func (e *Executor[K]) Lane(key K) Lane[K] { return Lane[K]{e, key} }

// Submit is [Executor.Submit] with the lane's key.
func (l Lane[K]) Submit(ctx context.Context, task func(context.Context)) error {
	return l.executor.Submit(ctx, l.key, task)
}

// Flush waits for the tasks accepted before the call, whose ends happen before
// it returns nil. It neither waits for later tasks nor holds them up.
//
// If ctx ends first, Flush returns its error and the tasks go on. Given a running
// task's own context, it returns an error instead of waiting for that task.
func (e *Executor[K]) Flush(ctx context.Context) error { return e.group.Flush(ctx) }

// Close refuses blocked submitters and new tasks with [ErrClosed], then waits
// for the accepted tasks, whose ends happen before it returns nil.
//
// If ctx ends first, Close returns an error that matches ctx.Err() and counts the
// unfinished tasks. Unless another Close still waits, their contexts are then
// cancelled; those in a lane are still called, in order. A later Close waits for
// them. Given a running task's own context, Close closes the executor and returns
// an error instead of waiting for that task.
func (e *Executor[K]) Close(ctx context.Context) error { return e.group.Close(ctx) }

// Stats is a snapshot of an [Executor].
type Stats struct {
	Name     string
	Keys     int    // keys with an unfinished task
	Running  int    // tasks that have a worker
	Queued   int    // tasks that wait for their key or for a worker
	Waiting  int    // submitters that wait for room
	Rejected uint64 // tasks refused with ErrFull or ErrClosed so far
	// OldestWait is the age of the oldest queued task or waiting submitter, or 0
	// if there is none. A task's age is good to about a millisecond, plus the
	// scheduler's delay if every core is busy.
	OldestWait time.Duration
}

// Stats returns the executor's figures, all from one instant.
func (e *Executor[K]) Stats() Stats {
	e.group.Lock()
	defer e.group.Unlock()
	s := e.group.StatsLocked()
	return Stats{
		Name:       e.name,
		Keys:       e.keys,
		Running:    s.Running,
		Queued:     s.Queued,
		Waiting:    s.Waiting,
		Rejected:   s.Rejected,
		OldestWait: s.OldestWait,
	}
}
