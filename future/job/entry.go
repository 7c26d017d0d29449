package job

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
	"github.com/asynckit/asynckit/internal/syncutil"
)

var (
	errCanceled  = fault.Canceled("job: cancelled by its client")
	errAbandoned = fault.Canceled("job: the backend was closed")
	interrupted  = problem.Interrupted()
)

// An entry is a job in a [Memory], whose lock guards it.
//
// It starts out offered: it holds its key and a place, has no State, and is
// invisible while the executor decides. A refusal withdraws it without a trace.
// It becomes queued when the executor's Submit returns nil or its task starts,
// whichever is first, then running, then finished. Of its function, its time
// limit, Cancel and Close, the first to finish it wins. A finished entry keeps
// its record and its key, and nothing of the request.
type entry struct {
	Submission
	rec   Record
	node  syncutil.Node[*entry]
	since time.Time // when it was submitted, or once finished, when it finished

	stop     context.CancelCauseFunc // ends the executor's wait while offered, and the function while running
	answered chan struct{}           // while offered, if a duplicate waits
}

func (e *entry) size() int64 { return int64(len(e.Input) + len(e.rec.Result)) }

// reserveLocked makes e offered, or refuses it.
func (m *Memory) reserveLocked(e *entry) error {
	var after time.Duration
	reason := ErrFull
	switch {
	case m.runners[e.Kind] == nil:
		return fmt.Errorf("job: kind %q is not registered", e.Kind)
	case m.closed:
		reason = ErrClosed
	case len(m.byID) >= m.cfg.MaxJobs:
		if oldest := m.finished.Front(); oldest != nil {
			after = m.cfg.Retention - time.Since(oldest.Value.since)
		}
	case m.bytes < m.cfg.MaxBytes:
		e.node.Value, e.since = e, time.Now()
		m.offered.PushBack(&e.node)
		m.byID[e.ID] = e
		if e.Key != "" {
			m.byKey[e.Key] = e
		}
		m.bytes += e.size()
		return nil
	}
	m.stats.Rejected++
	return &fault.RefusedError{Name: m.cfg.Name, Reason: reason, Delay: after}
}

// answerLocked ends e's time as an offer, and reports whether it was one.
func (m *Memory) answerLocked(e *entry) bool {
	if !m.offered.Remove(&e.node) {
		return false
	}
	if e.answered != nil {
		close(e.answered)
	}
	e.stop, e.answered = nil, nil
	return true
}

func (m *Memory) withdrawLocked(e *entry) {
	if m.answerLocked(e) {
		m.forgetLocked(e)
		m.wakeLocked()
	}
}

func (m *Memory) acceptLocked(e *entry) {
	if !m.answerLocked(e) {
		return
	}
	e.rec = Record{ID: e.ID, State: Queued, CreatedAt: e.since.UTC()}
	m.queued.PushBack(&e.node)
	if m.abandoned {
		m.finishLocked(e, Failed, nil, interrupted)
	}
}

// run is e's task on the executor.
func (m *Memory) run(ctx context.Context, e *entry) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	m.mu.Lock()
	m.acceptLocked(e)
	if !m.queued.Remove(&e.node) {
		m.mu.Unlock()
		return
	}
	m.running.PushBack(&e.node)
	m.stats.Running++
	e.rec.State, e.rec.StartedAt, e.stop = Running, time.Now().UTC(), stop
	run, task := m.runners[e.Kind], Task{Ref: e.Ref, Params: e.Params, Input: e.Input}
	m.mu.Unlock()

	task.Progress = func(fraction float64) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if e.rec.State == Running {
			e.rec.Progress = fraction
		}
	}
	task.Finish = func(result json.RawMessage, p *Problem) {
		state := Completed
		if p != nil {
			state = Failed
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.finishLocked(e, state, result, p)
	}
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.stats.Running--
		m.finishLocked(e, Failed, nil, interrupted) // if the executor cancelled the task
		m.wakeLocked()
	}()
	run(ctx, task)
}

// finishLocked gives an accepted job its final state, unless it has one.
func (m *Memory) finishLocked(e *entry, state State, result json.RawMessage, p *Problem) {
	if !m.running.Remove(&e.node) && !m.queued.Remove(&e.node) {
		return
	}
	m.finished.PushBack(&e.node)
	m.bytes += int64(len(result)) - e.size()
	e.Input, e.Params, e.stop, e.since = nil, nil, nil, time.Now()
	e.rec.State, e.rec.Result, e.rec.Problem, e.rec.Progress = state, result, p, 0
	e.rec.FinishedAt = e.since.UTC()
	e.rec.ExpiresAt = e.rec.FinishedAt.Add(m.cfg.Retention)
	switch state {
	case Completed:
		m.stats.Completed++
	case Failed:
		m.stats.Failed++
	default:
		m.stats.Canceled++
	}
	m.wakeLocked()
}

func (m *Memory) expireLocked() {
	for n := m.finished.Front(); n != nil && time.Since(n.Value.since) >= m.cfg.Retention; n = m.finished.Front() {
		m.finished.Remove(n)
		m.forgetLocked(n.Value)
	}
}

func (m *Memory) forgetLocked(e *entry) {
	delete(m.byID, e.ID)
	delete(m.byKey, e.Key)
	m.bytes -= e.size()
}

func (m *Memory) unfinishedLocked() int { return m.offered.Len() + m.queued.Len() + m.stats.Running }

func (m *Memory) wakeLocked() {
	if m.unfinishedLocked() == 0 {
		m.closers.WakeLocked()
	}
}
