package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// An Executor runs tasks, as a bulkhead pool or a keyed lane does. If Submit
// returns nil it calls the task exactly once, with ctx's values, and otherwise never.
type Executor interface {
	Submit(ctx context.Context, task func(context.Context)) error
}

// MemoryConfig configures a [Memory]. Its zero value is ready to use.
//
// One scope cannot lock the others out. At a limit, a scope that holds under 1%
// of it is still accepted, until the total is 10% over.
type MemoryConfig struct {
	// Name appears in refusals and in Stats.
	Name string

	// Executor runs the jobs, and its refusal is the client's 503. Close leaves
	// it open. Nil means 16 workers and a queue of 1024.
	Executor Executor

	// Retention is how long a job and its key are kept once it has finished.
	// Zero means an hour.
	Retention time.Duration

	// MaxJobs bounds the jobs kept, finished or not. Nothing is forgotten early
	// to make room: new jobs are refused with [ErrFull]. Zero means 100,000.
	MaxJobs int

	// MaxBytes refuses new jobs in the same way while the inputs of unfinished
	// jobs and the results of finished ones add up to it. Zero means 256 MiB.
	//
	// If jobs that are already accepted fill it with results, those that have not
	// started fail with 503, and those that have with 507 unless their result is small.
	MaxBytes int64
}

// Memory is a [Backend] for one process. It does not survive a restart: jobs,
// results and keys are lost, and no other process can answer for them.
//
// A job's context has the values of the request that submitted it, such as its
// log fields. An idle Memory has no goroutine or timer, so it frees expired
// jobs only when it is next called.
type Memory struct {
	cfg    MemoryConfig
	limits usage
	// The executor is a bulkhead pool. It is known to cut a task loose from its
	// submitter's context, and its tasks are interchangeable, where another
	// executor may choose a task's place by its context.
	pooled bool

	mu      sync.Mutex
	runners map[string]Runner
	byID    map[string]*entry
	byKey   map[string]*entry
	// Each entry is in one of these lists, oldest first.
	offered, queued, running, retrying, finished syncutil.List[*entry]

	// An executor cannot take a task back. So the task of a job that was cancelled
	// in the queue is spare, and a job that a pool has no room for may be
	// queued without a task of its own. There are never more of those than spare tasks.
	spareTasks, taskless int

	total  usage
	scopes map[string]*usage
	room   roomEstimate

	stats             Stats // Running, the totals, and in Waiting the duplicates
	closed, abandoned bool
	closers           syncutil.Closers
}

var _ interface {
	Backend
	Finder
} = (*Memory)(nil)

const defaultWorkers, defaultQueue = 16, 1024

// NewMemory returns an empty backend. It panics if a limit is negative.
func NewMemory(cfg MemoryConfig) *Memory {
	switch {
	case cfg.Retention < 0:
		panic(fmt.Sprintf("job: MemoryConfig.Retention must not be negative, got %v", cfg.Retention))
	case cfg.MaxJobs < 0:
		panic(fmt.Sprintf("job: MemoryConfig.MaxJobs must not be negative, got %d", cfg.MaxJobs))
	case cfg.MaxBytes < 0:
		panic(fmt.Sprintf("job: MemoryConfig.MaxBytes must not be negative, got %d", cfg.MaxBytes))
	}
	cfg.Retention = cmp.Or(cfg.Retention, time.Hour)
	maxBytes := cmp.Or(cfg.MaxBytes, 256<<20)
	limits := usage{
		storedJobs: int64(cmp.Or(cfg.MaxJobs, 100_000)), unfinishedJobs: math.MaxInt64,
		allBytes: maxBytes, resultBytes: maxBytes,
	}
	if cfg.Executor == nil {
		// The pool cannot tell scopes apart, so its queue is longer than our limit.
		limits[unfinishedJobs] = defaultWorkers + defaultQueue
		cfg.Executor = bulkhead.NewPool(bulkhead.PoolConfig{Name: cfg.Name, Workers: defaultWorkers, Queue: 2 * defaultQueue})
	}
	_, pooled := cfg.Executor.(*bulkhead.Pool)
	return &Memory{
		cfg: cfg, pooled: pooled, limits: limits, runners: map[string]Runner{},
		byID: map[string]*entry{}, byKey: map[string]*entry{}, scopes: map[string]*usage{},
	}
}

// Register implements [Backend].
func (m *Memory) Register(kind string, run Runner) {
	if run == nil {
		panic("job: Register: run is nil")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.runners[kind] != nil {
		panic(fmt.Sprintf("job: kind %q is already registered", kind))
	}
	m.runners[kind] = run
}

// Submit implements [Backend]. It waits for as long as the executor does.
func (m *Memory) Submit(ctx context.Context, s Submission) (Record, error) {
	return m.submit(ctx, s, nil)
}

func (m *Memory) submit(ctx context.Context, s Submission, decoded any) (Record, error) {
	// The executor's wait ends with ctx or with Close.
	var wait context.Context
	var stopWait context.CancelCauseFunc
	var unlink func() bool
	if m.pooled {
		wait, stopWait = context.WithCancelCause(ctx)
		defer stopWait(nil)
	} else {
		// The link to ctx is cut once the job is accepted, so even an executor that
		// hands its caller's context to the task cannot let a disconnect cancel the job.
		wait, stopWait, unlink = linkedTo(ctx)
		defer unlink()
	}
	e := newEntry(wait, s)
	e.stop, e.decoded = stopWait, decoded

	for {
		if err := fault.ContextErr(ctx); err != nil {
			return Record{}, err
		}
		m.mu.Lock()
		m.expireLocked()
		first := m.byKey[s.Key]
		if first == nil {
			err := m.reserveLocked(e)
			m.mu.Unlock()
			if err != nil {
				return Record{}, err
			}
			return m.offer(wait, e, func(ctx context.Context) {
				if unlink != nil {
					unlink()
				}
				m.start(ctx, e)
			})
		}
		if first.rec.State != "" {
			rec, err := first.repeat(s)
			m.mu.Unlock()
			return rec, err
		}
		m.awaitAnswerAndUnlock(ctx, first)
	}
}

// linkedTo returns a context with ctx's values, which ends with ctx until unlink is called.
func linkedTo(ctx context.Context) (linked context.Context, stop context.CancelCauseFunc, unlink func() bool) {
	linked, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	return linked, cancel, context.AfterFunc(ctx, func() { cancel(fault.ContextErr(ctx)) })
}

// awaitAnswerAndUnlock holds a duplicate back until the executor has answered
// for first. Until then there is no job to show it, nor a key to conflict with.
func (m *Memory) awaitAnswerAndUnlock(ctx context.Context, first *entry) {
	answered := first.watch()
	m.stats.Waiting++
	m.mu.Unlock()
	select {
	case <-answered:
	case <-ctx.Done():
	}
	m.mu.Lock()
	m.stats.Waiting--
	m.mu.Unlock()
}

// offer gives a reserved job to the executor.
func (m *Memory) offer(ctx context.Context, e *entry, task func(context.Context)) (rec Record, err error) {
	var accepted, refused bool
	defer func() { // also if the executor panics
		m.mu.Lock()
		defer m.mu.Unlock()
		if refused && !m.closed && m.spareTasks > m.taskless && m.pooled && errors.Is(err, bulkhead.ErrFull) {
			accepted, err, e.taskless = true, nil, true
			m.taskless++
		}
		if accepted {
			m.acceptLocked(e)
			rec = e.rec
			return
		}
		m.withdrawLocked(e)
		if m.closed {
			refused, err = true, &fault.RefusedError{Name: m.cfg.Name, Reason: ErrClosed}
		}
		if refused {
			m.stats.Rejected++
		}
	}()
	err = m.cfg.Executor.Submit(ctx, task)
	if _, refused = errors.AsType[*RefusedError](err); !refused && err != nil && ctx.Err() == nil {
		refused, err = true, &fault.RefusedError{Name: m.cfg.Name, Reason: err} // from an executor with errors of its own
	}
	accepted = err == nil
	return rec, err
}

// Find implements [Finder].
func (m *Memory) Find(_ context.Context, s Submission) (Record, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expireLocked()
	if e := m.byKey[s.Key]; e != nil && e.rec.State != "" {
		return e.repeat(s)
	}
	return Record{}, ErrNotFound
}

// Get implements [Backend].
func (m *Memory) Get(ctx context.Context, ref Ref) (Record, error) {
	return m.find(ctx, ref, func(*entry) {})
}

// Cancel implements [Backend].
func (m *Memory) Cancel(ctx context.Context, ref Ref) (Record, error) {
	var stop context.CancelCauseFunc
	rec, err := m.find(ctx, ref, func(e *entry) {
		if e.active != nil {
			stop = e.stop
			m.finishLocked(e, Canceled, nil, nil)
		}
	})
	if stop != nil {
		stop(errCanceled)
	}
	return rec, err
}

// watch is Get, with a channel that is closed when an unfinished job finishes.
func (m *Memory) watch(ctx context.Context, ref Ref) (rec Record, finished <-chan struct{}, err error) {
	rec, err = m.find(ctx, ref, func(e *entry) {
		if e.active != nil {
			finished = e.watch()
		}
	})
	return rec, finished, err
}

// find returns a job's record, after calling visit with it under the lock.
func (m *Memory) find(ctx context.Context, ref Ref, visit func(*entry)) (Record, error) {
	if err := fault.ContextErr(ctx); err != nil {
		return Record{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expireLocked()
	e := m.byID[ref.ID]
	if e == nil || e.Ref != ref || e.rec.State == "" {
		return Record{}, ErrNotFound
	}
	visit(e)
	return e.rec, nil
}

// Close refuses new jobs and blocked submissions with [ErrClosed], then waits
// until the queued jobs have run, retries included, and every function has returned.
//
// If ctx ends first, the error matches ctx.Err() and counts what is unfinished.
// When the last waiting call gives up, the unfinished jobs fail with 503, the
// running ones' contexts end, and the queued ones never run. A later call waits
// for the functions that are still going.
func (m *Memory) Close(ctx context.Context) error {
	m.mu.Lock()
	m.closed = true
	stops := stopsOf(&m.offered)
	m.mu.Unlock()
	for _, stop := range stops {
		stop(errAbandoned)
	}

	last, err := m.closers.Wait(ctx, &m.mu, "job", m.unfinishedLocked)
	if last {
		m.mu.Lock()
		m.abandoned = true
		stops = append(stopsOf(&m.running), stopsOf(&m.retrying)...)
		for _, l := range []*syncutil.List[*entry]{&m.running, &m.retrying, &m.queued} {
			for l.Len() > 0 {
				m.finishLocked(l.Front().Value, Failed, nil, interrupted)
			}
		}
		m.mu.Unlock()
		for _, stop := range stops {
			stop(errAbandoned)
		}
	}
	return err
}

func stopsOf(l *syncutil.List[*entry]) (stops []context.CancelCauseFunc) {
	for n := l.Front(); n != nil; n = n.Next() {
		stops = append(stops, n.Value.stop)
	}
	return stops
}

// Stats returns a snapshot.
func (m *Memory) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expireLocked()
	s := m.stats
	s.Name, s.Queued, s.Stored = m.cfg.Name, m.queued.Len()+m.retrying.Len(), len(m.byID)
	s.Waiting += m.offered.Len()
	for _, oldest := range []*syncutil.Node[*entry]{m.offered.Front(), m.queued.Front()} {
		if oldest != nil {
			s.OldestWait = max(s.OldestWait, time.Since(oldest.Value.since))
		}
	}
	return s
}
