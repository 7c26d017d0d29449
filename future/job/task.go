package job

import (
	"context"
	"encoding/json"
	"time"

	"github.com/asynckit/asynckit/fault"
)

// offerAgain is how long a retry waits after the executor has refused it.
const offerAgain = time.Second

// start is e's first task on the executor.
func (m *Memory) start(ctx context.Context, e *entry) {
	m.mu.Lock()
	m.acceptLocked(e)
	if m.queued.Remove(&e.node) {
		m.unlockAndRun(ctx, e)
		return
	}
	if m.spareTasks--; m.taskless == 0 {
		m.mu.Unlock()
		return
	}
	// A job needs this spare task. To keep the order it goes to the oldest job,
	// whose own task, if it has one, becomes spare in turn.
	e = m.queued.Front().Value
	m.dequeueLocked(e)
	borrowed, stop := context.WithCancelCause(context.WithoutCancel(e.values))
	defer stop(nil)
	if ctx.Err() != nil {
		stop(context.Cause(ctx))
	}
	defer context.AfterFunc(ctx, func() { stop(context.Cause(ctx)) })()
	m.unlockAndRun(borrowed, e)
}

// unlockAndRun runs a job that the caller has just taken out of its list.
func (m *Memory) unlockAndRun(ctx context.Context, e *entry) {
	if !m.roomForResultLocked(e) {
		m.recordLocked(e, Failed, nil, noRoomToRun)
		m.mu.Unlock()
		return
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	m.running.PushBack(&e.node)
	m.stats.Running++
	e.rec.State, e.rec.StartedAt, e.stop = Running, time.Now().UTC(), stop
	r := &memoryRun{m, e, e.attempt}
	runner, task := m.runners[e.Kind], Task{Ref: e.Ref, Params: e.params, Input: e.input, Fields: e.fields, Attempt: e.attempt}
	task.decoded, e.decoded = e.decoded, nil
	m.mu.Unlock()

	task.Progress, task.Finish, task.Retry = r.progress, r.finish, r.retry
	defer r.returned()
	runner(ctx, task)
}

// roomForResultLocked reports whether e may add a result. Inputs do not count
// here, since it is by running jobs that they are freed.
func (m *Memory) roomForResultLocked(e *entry) bool {
	if m.excessLocked(resultBytes, e.held) > 0 {
		m.expireLocked()
	}
	return m.excessLocked(resultBytes, e.held) <= 0
}

// A memoryRun is one attempt at a job.
type memoryRun struct {
	m       *Memory
	e       *entry
	attempt int
}

// currentLocked reports whether the job has neither finished nor moved on to a retry.
func (r *memoryRun) currentLocked() bool { return r.e.active != nil && r.e.attempt == r.attempt }

func (r *memoryRun) progress(fraction float64) {
	r.m.mu.Lock()
	defer r.m.mu.Unlock()
	if r.currentLocked() {
		r.e.rec.Progress = fraction
	}
}

func (r *memoryRun) finish(result json.RawMessage, p *Problem) {
	r.m.mu.Lock()
	defer r.m.mu.Unlock()
	if len(result) > smallResult && !r.m.roomForResultLocked(r.e) {
		p = noRoomForResult
	}
	if p != nil {
		r.m.finishLocked(r.e, Failed, nil, p)
	} else {
		r.m.finishLocked(r.e, Completed, result, nil)
	}
}

func (r *memoryRun) retry(wait time.Duration) {
	m, e := r.m, r.e
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.running.Remove(&e.node) {
		return
	}
	m.retrying.PushBack(&e.node)
	e.attempt++
	e.rec.State, e.rec.StartedAt, e.rec.Progress = Queued, time.Time{}, 0
	var ctx context.Context
	ctx, e.stop = context.WithCancelCause(context.WithoutCancel(e.values))
	go m.offerRetry(ctx, e, wait)
}

func (r *memoryRun) returned() {
	r.m.mu.Lock()
	defer r.m.mu.Unlock()
	r.m.stats.Running--
	if r.currentLocked() { // the executor cancelled the task
		r.m.finishLocked(r.e, Failed, nil, interrupted)
	}
	r.m.wakeLocked()
}

// offerRetry gives e to the executor after wait. The job was accepted long ago, so
// a refusal only delays it. ctx ends if the job is cancelled or given up.
func (m *Memory) offerRetry(ctx context.Context, e *entry, wait time.Duration) {
	task := func(ctx context.Context) {
		m.mu.Lock()
		if m.retrying.Remove(&e.node) {
			m.unlockAndRun(ctx, e)
		} else {
			m.mu.Unlock()
		}
	}
	for accepted := false; !accepted; wait = offerAgain {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
		fault.Contain(ctx, "job executor", func() { accepted = m.cfg.Executor.Submit(ctx, task) == nil })
	}
}
