package admission

import (
	"math"
	"runtime"
	"time"
)

// A meter follows how long requests take, and tells the working ones from the
// parked: long polls, streams and hung calls, which hold a ticket and do not
// compete for the service.
//
// A request is parked once others, admitted well after it, have finished. A slow
// or congested service parks nothing, because nothing overtakes there. Tickets
// live on their callers' stacks and cannot be listed, so they are counted by
// epoch: an epoch ends when a request admitted three spans into it finishes, and
// what remains of the epoch before it is parked.
type meter struct {
	latency time.Duration // a moving mean; 0 before the first sample
	spread  float64       // the variance of latency over its mean squared
	newest  time.Duration // the latest admission among the requests sampled

	epoch      uint64
	epochStart time.Duration
	young, old int // in flight from this epoch, and from the one before
	parked     int // in flight from earlier ones
}

// An entry records an admission.
type entry struct {
	at     time.Duration
	waited time.Duration // in the queue
	epoch  uint64
	yield  bool
}

// yieldAbove is the latency beside which a pass through the scheduler is cheap.
const yieldAbove = 200 * time.Microsecond

// takeTurn sends a request that was just admitted to the back of the scheduler's
// queue. Work that only burns CPU would otherwise run from Admit to Release without
// a pause: its backlog would stand in the scheduler, unseen, with one request a
// core in flight and a latency that never rises.
func (e entry) takeTurn() {
	if e.yield {
		runtime.Gosched()
	}
}

// never is earlier than any reading of the clock.
const never = time.Duration(math.MinInt64)

// span is the latency of the requests that take up most of the time: near the
// mean if all are alike, and near the slow ones' if a few are much slower. It is
// how long the service needs to show the effect of a change.
func (m *meter) span() time.Duration { return m.spanOf(float64(m.latency)) }

func (m *meter) spanOf(latency float64) time.Duration {
	return time.Duration(min(latency*(1+m.spread), float64(time.Hour)))
}

// longTime is longer than nearly every request of a healthy service takes.
func (m *meter) longTime() time.Duration { return max(time.Second, 8*m.span()) }

func (m *meter) enter(now time.Duration) entry {
	m.young++
	return entry{at: now, epoch: m.epoch}
}

// leave undoes enter, and reports whether the request was parked.
func (m *meter) leave(e entry) bool {
	switch m.epoch - e.epoch {
	case 0:
		m.young--
	case 1:
		m.old--
	default:
		m.parked--
		return true
	}
	return false
}

func (m *meter) nextEpoch(now time.Duration) {
	m.parked, m.old, m.young = m.parked+m.old, m.young, 0
	m.epoch, m.epochStart = m.epoch+1, now
}

func (m *meter) parkAll(now time.Duration) {
	m.nextEpoch(now)
	m.nextEpoch(now)
}

// sample is leave for a request that ran. It reports whether the time that the
// request took says anything about the load on the service.
func (m *meter) sample(e entry, took time.Duration, ok bool) bool {
	if m.leave(e) && (!ok || m.newest > e.at+m.longTime()) {
		return false // it waited for something else
	}
	if !ok && (took < m.latency/2 || m.latency == 0 && took < minStall) {
		return false // it failed before it had done the work
	}
	if !ok && e.waited > took/2 {
		return false // it may have run out of time in our queue, not in the service
	}
	if m.latency == 0 {
		m.latency = took
	}
	m.latency += time.Duration(float64(took-m.latency) / (12 * (1 + m.spread)))
	m.newest = max(m.newest, e.at)
	if e.at > m.epochStart+max(3*m.span(), minStall/2) {
		m.nextEpoch(e.at + took)
	}
	return true
}
