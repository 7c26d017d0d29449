package job

import (
	"net/http"
	"time"

	"github.com/asynckit/asynckit/fault/problem"
)

// The things that a [Memory] limits.
const (
	storedJobs     = iota
	unfinishedJobs // limited only on the default executor; another has a limit of its own
	allBytes       // the inputs of unfinished jobs, and the results
	resultBytes
)

// A usage is an amount of each of those things: a limit, a total or a scope's part.
type usage [4]int64

// At a limit, a scope that holds less than one part in lightShare of it is still
// accepted, until the total is over it by one part in reserveShare.
const lightShare, reserveShare = 100, 10

// smallResult is the size of a result that is kept even if there is no room. Such
// a result is often the only record that, say, a payment was made.
const smallResult = 1 << 10

var (
	noRoomToRun = problem.From(&Problem{
		Status: http.StatusServiceUnavailable, Code: "unavailable", Detail: "The job did not run, as there is no room for its result.",
	})
	noRoomForResult = problem.From(&Problem{
		Status: http.StatusInsufficientStorage, Code: "result_dropped", Detail: "The job ran, but there is no room for its result.",
	})
)

// size returns what e counts for in its present state.
func (e *entry) size() usage {
	if e.active == nil {
		return usage{storedJobs: 1, allBytes: int64(len(e.rec.Result)), resultBytes: int64(len(e.rec.Result))}
	}
	return usage{storedJobs: 1, unfinishedJobs: 1, allBytes: e.inputBytes}
}

// chargeLocked adds e's size to the total and to its scope's, or with a sign of -1 takes it off.
func (m *Memory) chargeLocked(e *entry, sign int64) {
	for what, n := range e.size() {
		m.total[what] += sign * n
		e.held[what] += sign * n
	}
}

// excessLocked returns how much of something must be freed before a scope that
// holds held may have more of it. There is room if that is not positive.
func (m *Memory) excessLocked(what int, held *usage) int64 {
	excess := m.total[what] - m.limits[what] + 1
	if excess > 0 && held[what] <= (m.limits[what]-1)/lightShare {
		excess -= m.limits[what] / reserveShare
	}
	return excess
}

// A roomEstimate remembers the last answer of roomInLocked until a job expires. A
// flood of refusals would otherwise walk thousands of jobs each, under the lock.
type roomEstimate struct {
	jobs, bytes int64 // what had to be freed
	since       time.Time
}

// roomInLocked returns how long it is until expiry has freed so many jobs and
// bytes, or 0 if that depends on jobs that have not finished.
func (m *Memory) roomInLocked(jobs, bytes int64) time.Duration {
	jobs, bytes = max(jobs, 0), max(bytes, 0)
	if bytes > m.total[resultBytes] || jobs+bytes == 0 {
		return 0 // inputs are freed as their jobs run
	}
	if jobs > int64(m.finished.Len()) {
		return m.cfg.Retention
	}
	n := m.finished.Front()
	if m.room.jobs != jobs || m.room.bytes != bytes {
		m.room = roomEstimate{jobs: jobs, bytes: bytes}
		for ; jobs > 0 || bytes > 0; n = n.Next() {
			jobs, bytes, m.room.since = jobs-1, bytes-int64(len(n.Value.rec.Result)), n.Value.since
		}
	}
	return m.cfg.Retention - time.Since(m.room.since)
}
