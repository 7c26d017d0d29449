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
// whichever is first, then running, then finished. Between two runs it is
// retrying. Of its function, its time limit, Cancel and Close, the first to finish
// it wins. A finished entry keeps its record and its key, and nothing of the request.
type entry struct {
	Ref
	key, fingerprint string
	rec              Record
	node             syncutil.Node[*entry]
	since            time.Time // when it was submitted, or once finished, when it finished
	held             *usage    // by all of its scope's jobs
	*active                    // nil once it has finished
}

// active is the part of an entry that only an unfinished job needs.
type active struct {
	values         context.Context // has the submitter's
	params, fields map[string]string
	input          json.RawMessage
	decoded        any // for the first attempt, which may change it
	inputBytes     int64
	attempt        int
	taskless       bool // it was queued on the strength of a spare task

	stop    context.CancelCauseFunc // ends the function, or the wait for the executor or for a retry
	changed chan struct{}           // if someone waits for the executor's answer, or later for the job's end
}

func newEntry(values context.Context, s Submission) *entry {
	a := &active{values: values, params: s.Params, fields: s.Fields, input: s.Input, inputBytes: int64(len(s.Input)), attempt: 1}
	for name, value := range s.Params {
		a.inputBytes += int64(len(name) + len(value))
	}
	return &entry{Ref: s.Ref, key: s.Key, fingerprint: s.Fingerprint, active: a}
}

// repeat answers a submission that has e's key.
func (e *entry) repeat(s Submission) (Record, error) {
	if e.fingerprint != s.Fingerprint {
		return Record{}, ErrKeyReused
	}
	return e.rec, nil
}

func (a *active) watch() <-chan struct{} {
	if a.changed == nil {
		a.changed = make(chan struct{})
	}
	return a.changed
}

func (a *active) notify() {
	if a.changed != nil {
		close(a.changed)
		a.changed = nil
	}
}

// reserveLocked makes e offered, or refuses it.
func (m *Memory) reserveLocked(e *entry) error {
	if m.runners[e.Kind] == nil {
		return fmt.Errorf("job: kind %q is not registered", e.Kind)
	}
	if m.closed {
		m.stats.Rejected++
		return &fault.RefusedError{Name: m.cfg.Name, Reason: ErrClosed}
	}
	if e.held = m.scopes[e.Scope]; e.held == nil {
		e.held = new(usage)
	}
	jobs, bytes := m.excessLocked(storedJobs, e.held), m.excessLocked(allBytes, e.held)
	if jobs > 0 || bytes > 0 || m.excessLocked(unfinishedJobs, e.held) > 0 {
		m.stats.Rejected++
		return &fault.RefusedError{Name: m.cfg.Name, Reason: ErrFull, Delay: m.roomInLocked(jobs, bytes)}
	}
	if e.held[storedJobs] == 0 {
		m.scopes[e.Scope] = e.held
	}
	m.chargeLocked(e, 1)
	e.node.Value, e.since = e, time.Now()
	m.offered.PushBack(&e.node)
	m.byID[e.ID] = e
	if e.key != "" {
		m.byKey[e.key] = e
	}
	return nil
}

// answerLocked ends e's time as an offer, and reports whether it was one.
func (m *Memory) answerLocked(e *entry) bool {
	if !m.offered.Remove(&e.node) {
		return false
	}
	e.notify()
	e.stop = nil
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

// dequeueLocked takes e out of the queue by some other means than its own task,
// and reports whether it was there.
func (m *Memory) dequeueLocked(e *entry) bool {
	if !m.queued.Remove(&e.node) {
		return false
	}
	if e.taskless {
		m.taskless--
	} else {
		m.spareTasks++
	}
	return true
}

// finishLocked gives an accepted job its final state, unless it has one.
func (m *Memory) finishLocked(e *entry, state State, result json.RawMessage, p *Problem) {
	if m.running.Remove(&e.node) || m.retrying.Remove(&e.node) || m.dequeueLocked(e) {
		m.recordLocked(e, state, result, p)
	}
}

// recordLocked finishes a job that is in no list.
func (m *Memory) recordLocked(e *entry, state State, result json.RawMessage, p *Problem) {
	m.finished.PushBack(&e.node)
	m.chargeLocked(e, -1)
	e.notify()
	e.active, e.since = nil, time.Now()
	e.rec.State, e.rec.Result, e.rec.Problem, e.rec.Progress = state, result, p, 0
	e.rec.FinishedAt = e.since.UTC()
	e.rec.ExpiresAt = e.rec.FinishedAt.Add(m.cfg.Retention)
	m.chargeLocked(e, 1)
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
		m.room = roomEstimate{}
	}
}

func (m *Memory) forgetLocked(e *entry) {
	delete(m.byID, e.ID)
	delete(m.byKey, e.key)
	if m.chargeLocked(e, -1); e.held[storedJobs] == 0 {
		delete(m.scopes, e.Scope)
	}
}

func (m *Memory) unfinishedLocked() int {
	return m.offered.Len() + m.queued.Len() + m.retrying.Len() + m.stats.Running
}

func (m *Memory) wakeLocked() {
	if m.unfinishedLocked() == 0 {
		m.closers.WakeLocked()
	}
}
