package admission

import (
	"time"

	"github.com/asynckit/asynckit/internal/syncutil"
)

// A route is what is known of one kind of work. Its floats are seconds, or per second.
type route struct {
	name     routeName
	uses     int
	used     time.Duration
	rejected uint64

	inFlight int
	working  ages // in flight, neither paused nor detached
	paused   ages
	waiters  int
	flows    [priorities]syncutil.List[*flow] // see limiter.groupOf
	cpu      cpuUse

	meter
	baseline  float64
	goodput   float64
	pause     float64
	memory    float64
	cohort    cohort
	born, at  float64
	newest    float64 // the latest admission among the requests that succeeded
	allowance float64
	pacedAt   float64

	witnessed   bool
	witnessLeft <-chan struct{}

	active, limited              bool
	limitedAt, since, lastWaited float64
	before, counted              float64
	latencyBefore                float64
}

type meter struct{ latency, square float64 }

func (m *meter) add(took float64) {
	weight := 1.0
	if m.latency > 0 {
		weight = m.latency * m.latency / (16 * max(m.square, m.latency*m.latency))
	}
	m.latency += weight * (took - m.latency)
	m.square += weight * (took*took - m.square)
}

func (m *meter) span() float64   { return m.square / max(m.latency, 1e-9) }
func (m *meter) spread() float64 { return max(1, m.square/max(m.latency*m.latency, 1e-18)) }

type ages struct {
	epoch      uint64
	start      float64
	young, old int
}

func (a *ages) count() float64 { return float64(a.young + a.old) }
func (a *ages) enter() uint64  { a.young++; return a.epoch }
func (a *ages) leave(epoch uint64) (parked bool) {
	switch a.epoch - epoch {
	case 0:
		a.young--
	case 1:
		a.old--
	}
	return a.epoch-epoch > 1
}

func (a *ages) advance(now, length float64) {
	if now-a.start > length {
		a.epoch, a.start, a.old, a.young = a.epoch+1, now, a.young, 0
	}
}

type outcome int

const (
	succeeded outcome = iota
	failed
	neverRan
)

type state uint8

const (
	atWork state = iota
	paused
	detached
)

type entry struct {
	route           *route
	at, pausedAt    float64
	pause           float64
	epoch           uint64
	cohort          int
	state           state
	yields, witness bool
}

type cohort struct {
	id           int
	n, open, won float64
	running      float64
	time, at     float64
}

func (c *cohort) run(now, delta float64) {
	c.time += (now - c.at) * c.running
	c.at, c.running = now, c.running+delta
}

func (r *route) newCohort() { r.cohort = cohort{id: r.cohort.id + 1} }
func (r *route) busy() bool { return r.inFlight > 0 || r.waiters > 0 || r.limited }

func (r *route) advance(now float64) {
	dt := now - r.at
	if dt < 0.001 && r.memory > 0 {
		return
	}
	if r.memory == 0 {
		r.born, r.cohort.id = now, 1
	}
	r.at = now
	r.memory = min(max(0.2, 2*min(r.baseline, r.latency)*r.spread()), 2)
	r.goodput /= 1 + dt/r.memory
	if !r.limited {
		lag := 5 + min(now-r.born, 300)/2 + 2*r.baseline
		r.baseline += (min(r.latency, 2*r.baseline) - r.baseline) * dt / (dt + lag)
	}
	r.working.advance(now, max(0.1, 3*r.span()))
	r.paused.advance(now, max(0.1, 3*r.pause))
	if now-r.pacedAt >= paceStep {
		r.pacedAt, r.allowance = now, 2*r.working.count()
	}
}

func (r *route) enter(now float64) entry {
	if r.working.count() == 0 && r.inFlight == 0 {
		r.newest = now
	}
	r.inFlight++
	e := entry{route: r, at: now, epoch: r.working.enter(), yields: r.latency > yieldAbove}
	if r.baseline == 0 && r.inFlight >= hungAfter/2 && !r.witnessed {
		e.witness, r.witnessed = true, true
	}
	if c := &r.cohort; c.id == 1 && !r.limited {
		if c.won+c.open == 0 {
			*c = cohort{id: 1}
		}
		if c.n < firstCohort {
			r.enroll(&e)
		}
	}
	return e
}

func (r *route) enroll(e *entry) {
	c := &r.cohort
	e.cohort, c.n, c.open = c.id, c.n+1, c.open+1
	c.run(e.at, 1)
}

func (r *route) setPaused(e *entry, now float64, pause bool) {
	delta := 1.0
	switch {
	case pause && e.state == atWork:
		r.working.leave(e.epoch)
		e.state, e.epoch, e.pausedAt, delta = paused, r.paused.enter(), now, -1
	case !pause && e.state == paused:
		r.paused.leave(e.epoch)
		if r.working.count() == 0 && float64(r.inFlight) <= r.paused.count()+1 {
			r.newest = max(r.newest, e.at+now-e.pausedAt)
		}
		e.state, e.epoch = atWork, r.working.enter()
		e.at, e.pause = e.at+now-e.pausedAt, e.pause+now-e.pausedAt
	default:
		return
	}
	if e.cohort == r.cohort.id {
		r.cohort.run(now, delta)
	}
}

// endWork returns the latency, or 0 if it says nothing.
func (r *route) endWork(e *entry, now float64, result outcome) float64 {
	r.setPaused(e, now, false)
	e.state = detached
	parked, c := r.working.leave(e.epoch), &r.cohort
	if e.cohort == c.id {
		c.open--
		c.run(now, -1)
	}
	if e.witness {
		r.witnessed, r.witnessLeft = false, nil
	}
	took, ok := max(now-e.at, 1e-9), result == succeeded
	switch {
	case result == neverRan:
		return 0
	case parked && (!ok || r.newest-e.at > max(1, 8*r.span())):
		return 0
	case ok:
		r.goodput, r.newest = r.goodput+1/r.memory, max(r.newest, e.at)
		r.pause += (e.pause - r.pause) / 16
		if e.cohort == c.id {
			c.won++
		}
	case took < r.latency || r.latency == 0:
		return 0
	}
	r.add(took)
	if c.id == 1 && c.won > 0 {
		c.run(now, 0)
		if r.baseline = max(c.time/c.won, 1e-9); c.n >= firstCohort && c.open <= firstCohort/4 {
			r.newCohort()
		}
	}
	return took
}

func (r *route) hung() bool {
	if r.baseline > 0 || r.inFlight < hungAfter {
		return false
	}
	select {
	case <-r.witnessLeft:
		return true
	default:
		return false
	}
}

func (r *route) prompt() bool {
	if r.baseline == 0 {
		return !r.hung()
	}
	return r.latency < 1.5*r.baseline && r.at-r.newest < 2*r.baseline+noticeable+min(4/(r.goodput+1e-3), 0.25)
}

func (r *route) overdraft() float64 {
	return r.working.count() - r.goodput*(2*r.baseline+tolerable/r.spread())
}

func (r *route) delayed() bool {
	over, silent := r.overdraft(), r.at-r.newest > 2*r.baseline+tolerable
	return r.baseline > 0 && (r.latency > 2*r.baseline+noticeable || over > 3 || over > 0 && silent)
}

func (r *route) load() float64 {
	return r.working.count() + max(0, r.paused.count()-1.2*r.goodput*r.pause)
}

func (r *route) clear() bool {
	return r.load()+1 <= 1.1*r.goodput*r.baseline && r.latency < 1.3*r.baseline
}

func (r *route) expectedLatency() float64 { return r.working.count() / (r.goodput + 1e-3) }
