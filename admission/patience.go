package admission

import (
	"math"
	"time"
)

// This file decides how long a request waits. A burst is waited out. A queue that has
// stood for a few latencies is an overload, and is served newest first. Once it has
// stood for as long as anyone may wait, ordinary requests are refused after a short
// wait, since a longer one would only delay their refusal.

const (
	// The bounds of a wait that follows the latency.
	shortestWait = 10 * time.Millisecond
	usualWait    = time.Second
	longestWait  = 30 * time.Second

	waitSpans = 10 // how many of its route's spans a request waits for, if that is longer

	// A queue is a burst until it has stood for both of these.
	burstTime      = 100 * time.Millisecond
	burstLatencies = 5

	// A short queue empties by chance even in an overload, so an empty one does not
	// forget at once that it stood: it forgets this many times as fast as it learned.
	forgetSpeed = 4

	retryStep = 100 * time.Millisecond // what RetryAfter is rounded to
)

// longWait is longer than nearly every request of the route takes when it is healthy.
func (r *route) longWait() time.Duration { return max(usualWait, duration(waitSpans*r.span())) }

// useful returns how long r can wait and still expect to finish by its deadline.
func (r *request) useful() time.Duration {
	latency := duration(r.group.latency)
	if latency < time.Millisecond {
		return math.MaxInt64 // too little to gain over the deadline itself
	}
	return max(r.budget-2*latency, r.budget/4)
}

// stood returns for how long the queue has not been empty, or only briefly.
func (q *queue) stood(now time.Duration) time.Duration {
	if q.len > 0 {
		return now - q.since
	}
	return max(0, min(q.emptied-q.since, 2*usualWait)-forgetSpeed*min(now-q.emptied, usualWait))
}

// overloaded reports whether the queue is more than a burst to the group.
func (q *queue) overloaded(group *route, now time.Duration) bool {
	stood := q.stood(now)
	return stood > burstTime && (q.gaveUp || stood > duration(burstLatencies*group.latency))
}

// hopeless reports whether r is too near its deadline to finish, in an overload
// in which another request can have its place.
func (q *queue) hopeless(r *request, now time.Duration) bool {
	return q.len > 1 && now-r.arrived >= r.useful() && q.overloaded(r.group, now)
}

// lasting reports whether a request that arrives now meets an overload that has lasted.
func (q *queue) lasting(group *route, now time.Duration) bool {
	long := group.longWait()
	return group.limited && q.stood(now) > long && seconds(now-long) > group.limitedAt
}

// patience returns how long r may wait, if places come free about once in turnover.
func (q *queue) patience(r *request, turnover float64) time.Duration {
	switch {
	case q.maxWait > 0:
		return q.maxWait
	case r.brief:
		return min(max(shortestWait, duration(max(r.group.latency, turnover))), longestWait)
	}
	return min(r.group.longWait(), longestWait)
}

// retryAfter returns when a refused caller should try again: after the
// present queue has been served, and later still if the overload has lasted.
func (q *queue) retryAfter(group *route, now time.Duration, inFlight int) time.Duration {
	backlog := duration(group.latency * (1 + float64(q.len)/float64(max(inFlight, 1))))
	lasted := min(q.stood(now)/4, 10*time.Second)
	return min(max(backlog+lasted, retryStep), time.Minute).Round(retryStep)
}
