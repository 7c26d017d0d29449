package admission

import (
	"math"
	"time"

	"github.com/asynckit/asynckit/internal/syncutil"
)

const (
	defaultQueue = 1024

	// The bounds of a wait that follows the latency.
	shortestWait = 10 * time.Millisecond
	longestWait  = 30 * time.Second
)

// A queue decides who is served next and how long each request may wait.
//
// Higher priorities always go first. Within one, the order depends on whether
// the queue is a burst or an overload. A burst drains, so it is served in order
// of arrival and waited out. In an overload that order would serve only requests
// whose callers are about to give up. So once the queue has stood for a few
// latencies it serves the newest first, and once it has stood for as long as
// anyone may wait, ordinary requests are refused after a short wait.
type queue struct {
	meter   *meter
	size    int
	maxWait time.Duration // 0: follows the latency

	lines [Critical - Low + 1]syncutil.List[request] // each in order of arrival
	len   int

	since, emptied time.Duration // see stood
}

// A waiter is a request and its place in the queue.
type waiter = syncutil.Node[request]

type request struct {
	priority Priority
	arrived  time.Duration
	budget   time.Duration // from arrival to the deadline of its context

	// Closing ready publishes the decision.
	ready   chan struct{}
	decided bool
	entry   entry
	err     error // nil: admitted
}

// useful returns how long r can wait and still expect to finish by its deadline.
func (r *request) useful(latency time.Duration) time.Duration {
	if latency < time.Millisecond {
		return math.MaxInt64 // too little to gain over the deadline itself
	}
	return max(r.budget-2*latency, r.budget/4)
}

func (q *queue) push(w *waiter) {
	now := w.Value.arrived
	q.since = now - q.stood(now)
	q.lines[w.Value.priority-Low].PushBack(w)
	q.len++
}

func (q *queue) remove(w *waiter, now time.Duration) {
	q.lines[w.Value.priority-Low].Remove(w)
	q.len--
	q.emptied = now
}

// next returns the waiter to serve first. The queue must not be empty.
func (q *queue) next(newestFirst bool) *waiter {
	i := len(q.lines) - 1
	for q.lines[i].Len() == 0 {
		i--
	}
	if newestFirst {
		return q.lines[i].Back()
	}
	return q.lines[i].Front()
}

// victim returns the waiter that would be served last, if its priority is below p.
func (q *queue) victim(p Priority, newestFirst bool) *waiter {
	for i := range p - Low {
		if line := &q.lines[i]; line.Len() > 0 {
			if newestFirst {
				return line.Front()
			}
			return line.Back()
		}
	}
	return nil
}

// stood returns for how long the queue has not been empty, or only briefly.
func (q *queue) stood(now time.Duration) time.Duration {
	if q.len > 0 {
		return now - q.since
	}
	if q.since == never {
		return 0
	}
	// A short queue empties by chance even in an overload, so an empty one does
	// not forget at once: it forgets four times as fast as it learned.
	return max(0, min(q.emptied-q.since, 2*q.meter.longTime())-4*max(now-q.emptied, 0))
}

// overloaded reports whether the queue is more than a burst.
func (q *queue) overloaded(now time.Duration) bool {
	return q.stood(now) > max(100*time.Millisecond, 4*q.meter.span())
}

// hopeless reports whether w is too near its deadline to finish, in an overload
// in which another request can have its place.
func (q *queue) hopeless(w *waiter, now time.Duration) bool {
	return q.len > 1 && now-w.Value.arrived >= w.Value.useful(q.meter.latency) && q.overloaded(now)
}

// patience returns how long a request that arrives now may wait.
func (q *queue) patience(p Priority, now time.Duration) time.Duration {
	switch {
	case q.maxWait > 0:
		return q.maxWait
	case p <= Normal && q.stood(now) > q.meter.longTime():
		return min(max(shortestWait, q.meter.latency), longestWait)
	}
	return min(q.meter.longTime(), longestWait)
}

// retryAfter returns when a refused caller should try again: after the
// present queue has been served, and later still if the overload has lasted.
func (q *queue) retryAfter(now time.Duration, limit int) time.Duration {
	backlog := float64(q.meter.latency) * (1 + float64(q.len)/float64(limit))
	lasted := float64(min(q.stood(now)/4, 10*time.Second))
	return time.Duration(min(max(backlog+lasted, float64(100*time.Millisecond)), float64(time.Minute)))
}

// oldest returns the age of the oldest waiter, or 0.
func (q *queue) oldest(now time.Duration) (age time.Duration) {
	for i := range q.lines {
		if w := q.lines[i].Front(); w != nil {
			age = max(age, now-w.Value.arrived)
		}
	}
	return age
}
