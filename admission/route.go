package admission

import (
	"time"

	"github.com/asynckit/asynckit/internal/syncutil"
)

// Times are in seconds.
const (
	// firstWindow is how many requests give a route its first baseline. More would
	// reach into the queue that an overload from cold builds.
	firstWindow = 12

	// So few may well lack the slow ones. If a spread above tailSpread shows within a
	// route's first tailTime, it comes from those and not from a queue, which delays all alike.
	tailTime   = 0.6
	tailSpread = 2

	// Goodput is averaged over two spans, within these bounds: less is mostly noise,
	// and more is too late to show a change.
	shortestMemory = 0.2
	longestMemory  = 2

	// A free route's baseline follows its latency with a lag that grows with the
	// route's age, between these bounds. Any faster, and it would follow a growing queue.
	shortestLag = 5
	longestLag  = 150

	// A parked request is no sample if others overtook it by this many spans and by
	// a second: it waited for something other than the service.
	overtakenSpans = 8

	// advanceStep is the least time for which the averages are brought up to date.
	advanceStep = 0.001
)

// A route is what is known of one kind of work. This file measures it, rules.go
// judges it, and the limiter acts on that. Its floats are seconds, or per second.
type route struct {
	name     routeName
	uses     int
	used     time.Duration
	rejected uint64

	inFlight        int       // tickets held
	streams         int       // those of them that are detached
	working, paused occupancy // the others
	waiters         int
	flows           [priorities]syncutil.List[*flow] // see limiter.groupOf
	cpu             cpuUse

	meter
	baseline float64 // the latency without congestion; 0 until that is known
	goodput  float64 // successes a second, averaged over memory
	memory   float64
	peak     float64 // the highest goodput of late
	pause    float64 // how long a request waits for its client, on average
	newest   float64 // the latest admission among the requests that succeeded
	window   window
	born, at float64 // when it was first advanced, and last

	allowance, pacedAt float64 // see withinPace

	// A route that a trial has found slower starts with the room that its former traffic
	// needs, and grows slowly until no request waits. Its pool may be too small for the
	// slower work, and all that waited during the trial would fill it for many seconds.
	ramping bool

	watching   bool // see hangsWith
	clientLeft <-chan struct{}

	membership
}

// An entry records an admission.
type entry struct {
	route                   *route
	at                      float64 // moved later by each pause
	pausedAt, pause         float64
	epoch                   uint64 // in the occupancy of its state
	window                  int    // 0: none
	state                   state
	yields, watched, stream bool
}

type state uint8

const (
	working state = iota
	paused
	detached // or released
)

type outcome uint8

const (
	succeeded outcome = iota
	failed
	neverRan
)

func (r *route) busy() bool { return r.inFlight > 0 || r.waiters > 0 || r.limited }

// advance brings what depends on time up to now.
func (r *route) advance(now float64) {
	if now-r.at >= advanceStep || r.memory == 0 {
		r.age(now)
	}
}

func (r *route) age(now float64) {
	if r.memory == 0 {
		r.born, r.window.id = now, 1
	}
	elapsed := now - r.at
	r.at = now
	r.memory = min(max(shortestMemory, 2*(min(r.baseline, r.latency)*r.spread()+r.pause)), longestMemory)
	r.goodput /= 1 + elapsed/r.memory
	r.peak = max(r.goodput, r.peak/(1+elapsed/calm))
	if !r.limited || r.latency < r.baseline { // under a limit, a higher latency is the limit's own doing
		lag := shortestLag + 2*min(r.baseline, r.latency)
		if !r.limited && r.latency > r.baseline/delayedAbove {
			lag += min((now-r.born)/2, longestLag)
		}
		r.baseline += (min(r.latency, 2*r.baseline) - r.baseline) * elapsed / (elapsed + lag)
	}
	if now-r.born < tailTime && r.spread() > tailSpread && r.baseline > 0 && !r.limited {
		r.baseline = max(r.baseline, r.latency)
	}
	r.working.advance(now, r.span())
	r.paused.advance(now, r.pause)
	if now-r.pacedAt >= r.paceStep() {
		r.pacedAt, r.allowance = now, 2*r.working.count()
		r.ramping = r.ramping && r.waiters > 0 && !r.limited
	}
}

func (r *route) enter(now float64) entry {
	if r.inFlight == 0 {
		r.newest = now // an idle route owes no answer
	}
	r.inFlight++
	e := entry{route: r, at: now, epoch: r.working.enter(), yields: r.latency > yieldAbove}
	// The watch begins well before its result is needed, since a client takes time to leave.
	if n := r.inFlight - r.streams; !r.watching && (n >= mostHung/4 || r.baseline == 0 && n >= hungAfter/4) {
		e.watched, r.watching = true, true
	}
	if c := &r.window; c.id == 1 {
		if c.succeeded+c.open == 0 {
			*c = window{id: 1} // all have failed so far
		}
		if c.admitted < firstWindow {
			c.add(&e)
		}
	}
	return e
}

func (r *route) setPaused(e *entry, now float64, pause bool) {
	running := 1.0
	switch {
	case pause && e.state == working:
		r.working.leave(e.epoch)
		e.state, e.epoch, e.pausedAt, running = paused, r.paused.enter(), now, -1
	case !pause && e.state == paused:
		r.paused.leave(e.epoch)
		e.at, e.pause = e.at+now-e.pausedAt, e.pause+now-e.pausedAt
		if r.working.count() == 0 && !r.limited {
			r.newest = max(r.newest, e.at) // it owed no answer while all were paused
		}
		e.state, e.epoch = working, r.working.enter()
	default:
		return
	}
	if e.window == r.window.id {
		r.window.run(now, running)
	}
}

// endWork learns from a request whose work ends now, and reports whether its
// latency says anything about the load on the service.
func (r *route) endWork(e *entry, now float64, result outcome) (took float64, sampled bool) {
	if e.state == paused {
		r.setPaused(e, now, false)
	}
	e.state = detached
	parked, c := r.working.leave(e.epoch), &r.window
	if e.window == c.id {
		c.open--
		c.run(now, -1)
	}
	if e.watched {
		r.watching, r.clientLeft = false, nil
	}
	took = max(now-e.at, instant)
	switch {
	case result == neverRan, parked && (result == failed || r.newest-e.at > max(1, overtakenSpans*r.span())):
		return took, false
	case result == succeeded:
		r.goodput, r.newest = r.goodput+1/r.memory, max(r.newest, e.at)
		r.pause += (e.pause - r.pause) / meterSamples
		if e.window == c.id {
			c.succeeded, c.successTime = c.succeeded+1, c.successTime+took
		}
	case took < r.latency || r.latency == 0:
		return took, false // it failed before it had done the work
	}
	r.add(took)
	if c.id == 1 && c.succeeded > 0 {
		c.run(now, 0)
		r.baseline = max(c.time/c.succeeded, instant)
		if c.admitted >= firstWindow && c.open <= firstWindow/4 { // the rest may be long polls
			c.restart()
		}
	}
	return took, true
}
