package admission

import (
	"time"

	"github.com/asynckit/asynckit/internal/list"
)

const defaultQueue = 1024

// A queue decides who is served next and how long each request may wait.
//
// Higher priorities always go first. Within one, the order depends on whether
// the queue is a burst or an overload. A burst drains, so it is served in order
// of arrival and waited out. In an overload that order would serve only requests
// whose callers are about to give up. So once the queue has stood for a few
// latencies it serves the newest first, and once it has stood for as long as
// anyone may wait, ordinary requests are refused after a short wait.
type queue struct {
	size    int
	maxWait time.Duration // 0: follows the latency

	lines [Critical - Low + 1]list.List[request] // each in order of arrival
	len   int
	since time.Duration // when it was last empty

	hasShed bool
	shedAt  time.Duration // when a request was last refused for load
}

// A waiter is a request and its place in the queue.
type waiter = list.Node[request]

type request struct {
	priority Priority
	arrived  time.Duration
	budget   time.Duration // from arrival to the deadline of its context

	// Closing ready publishes the decision.
	ready   chan struct{}
	decided bool
	at      time.Duration
	err     error // nil: admitted
}

func (q *queue) push(w *waiter) {
	if q.len == 0 {
		q.since = w.Value.arrived
	}
	q.lines[w.Value.priority-Low].PushBack(w)
	q.len++
}

func (q *queue) remove(w *waiter) {
	q.lines[w.Value.priority-Low].Remove(w)
	q.len--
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

// stood returns for how long the queue has not been empty.
func (q *queue) stood(now time.Duration) time.Duration {
	if q.len == 0 {
		return 0
	}
	return now - q.since
}

// overloaded reports whether the queue is more than a burst. A short queue
// empties by chance even in an overload, so a recent refusal counts too.
func (q *queue) overloaded(now, latency time.Duration) bool {
	return q.stood(now) > max(100*time.Millisecond, 5*latency) || q.hasShed && now-q.shedAt < longWait(latency)
}

// patience returns how long a request that arrives now may wait.
func (q *queue) patience(p Priority, now, latency time.Duration) time.Duration {
	switch {
	case q.maxWait > 0:
		return q.maxWait
	case p <= Normal && q.stood(now) > longWait(latency):
		return max(10*time.Millisecond, latency)
	}
	return longWait(latency)
}

func longWait(latency time.Duration) time.Duration { return max(time.Second, 10*latency) }

// shed notes a refusal, and returns when its caller should try again: after the
// present queue has been served, and later still if the overload has lasted.
func (q *queue) shed(now, latency time.Duration, limit int) time.Duration {
	q.hasShed, q.shedAt = true, now
	backlog := float64(latency) * (1 + float64(q.len)/float64(limit))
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
