package admission

import (
	"math"
	"time"
)

const (
	spare       = 32
	firstCohort = 12
	prior       = 3
	hungAfter   = 1024
	paceStep    = 0.025

	tolerable  = 0.35
	noticeable = 0.05
	stand      = 0.45
	calm       = 10
)

type limiter struct {
	fixed, perRoute, inFlight int
	all                       route
	active                    []*route
	nextTick                  float64
	borrowed                  float64

	members         int
	load, limit     float64
	span, proven    float64
	lastWaited, due float64
	trial           trial
}

type trial struct {
	cut, sampled float64
	enough       bool
	closed       float64
}

func (l *limiter) setFixed(n int) {
	if (n == 0) != (l.fixed == 0) {
		for _, r := range l.active {
			r.limited, r.counted = false, 0
		}
		l.trial, l.members, l.span, l.nextTick = trial{}, 0, 0, 0
	}
	l.fixed = n
}

func (l *limiter) groupOf(r *route) *route {
	if l.fixed > 0 {
		l.all.limited = true
		return &l.all
	}
	return r
}

func (l *limiter) sharedRoom() bool {
	if l.fixed > 0 {
		return l.inFlight < l.fixed
	}
	return l.members > 0 && l.load < l.limit
}

func (l *limiter) shares(r *route) bool { return r.limited && r.inFlight < l.perRoute }

func (l *limiter) fits(r *route) bool {
	working := r.working.count()
	switch {
	case l.fixed > 0:
		return l.inFlight < l.fixed
	case r.inFlight >= l.perRoute:
		return false
	case r.limited:
		return l.load < l.limit || l.trial.cut == 0 && r.clear()
	case working == 0:
		return true
	case r.prompt():
		return working < spare+r.allowance || r.overdraft() < 0
	}
	return r.overdraft() < 0 || l.borrowed < spare && r.baseline > 0
}

func (l *limiter) onlyPaced(r *route) bool {
	return l.fixed == 0 && r.inFlight < l.perRoute && !r.limited && r.prompt()
}

func (l *limiter) recheck(r *route, waited time.Duration) time.Duration {
	if l.onlyPaced(r) {
		return duration(paceStep)
	}
	if l.fixed > 0 {
		return max(time.Second, waited)
	}
	return max(duration(max(0.1, r.baseline/2)), waited/4)
}

func (l *limiter) count(r *route) {
	was := r.counted
	switch {
	case l.fixed > 0:
	case r.limited:
		r.counted = r.load()
		l.load += r.counted - was
	default:
		if r.counted = 0; !r.prompt() {
			r.counted = max(0, r.overdraft())
		}
		l.borrowed += r.counted - was
	}
}

func (l *limiter) activate(r *route) {
	if !r.active {
		r.active, l.active = true, append(l.active, r)
	}
}

func (l *limiter) admit(r *route, at time.Duration) entry {
	now := seconds(at)
	l.activate(r)
	r.advance(now)
	l.inFlight++
	e := r.enter(now)
	if t := &l.trial; r.limited && t.cut > 0 && !t.enough {
		t.sampled, t.closed = t.sampled+1, now
		r.enroll(&e)
	}
	l.count(r)
	return e
}

func (l *limiter) setPaused(e *entry, now time.Duration, pause bool) {
	e.route.setPaused(e, seconds(now), pause)
	l.count(e.route)
}

func (l *limiter) endWork(e *entry, at time.Duration, result outcome) {
	if e.state == detached {
		return
	}
	r, now := e.route, seconds(at)
	r.advance(now)
	if took := r.endWork(e, now, result); took > 0 {
		l.all.add(took)
	}
	l.count(r)
}

func (l *limiter) release(e *entry, now time.Duration, result outcome) {
	l.endWork(e, now, result)
	l.inFlight--
	e.route.inFlight--
}

func (l *limiter) waiting(r *route, p Priority, at time.Duration) {
	now := seconds(at)
	l.activate(r)
	if l.fixed > 0 || r.inFlight >= l.perRoute || l.onlyPaced(r) {
		return
	}
	if now-r.lastWaited > max(0.15, r.baseline/2) {
		r.since = now
	}
	wait := stand
	if r.lastWaited = now; p > Normal {
		wait /= 3
	}
	if !r.limited && r.baseline > 0 && now-r.since >= max(wait, r.baseline) {
		l.join(r, now)
		l.try(0.65)
	}
	if r.limited {
		l.lastWaited = now
	}
}

func (l *limiter) join(r *route, now float64) {
	r.limited, r.limitedAt, r.lastWaited, r.before = true, now, now, r.goodput
	r.newCohort()
}

func (l *limiter) tick(at time.Duration) bool {
	now := seconds(at)
	if now < l.nextTick {
		return false
	}
	t := &l.trial
	l.nextTick = now + max(0.005, 50e-6*float64(len(l.active)))
	l.load, l.borrowed, l.members = 0, 0, 0
	var useful, room, busy, square, open, tried, rate, spread float64
	kept := l.active[:0]
	for _, r := range l.active {
		r.advance(now)
		if t.cut > 0 && !r.limited && r.delayed() {
			l.join(r, now)
		} else if t.cut == 0 && now-r.lastWaited > calm+10*r.baseline {
			r.limited = false
		}
		r.counted = 0
		if r.active = r.busy(); !r.active {
			continue
		}
		kept = append(kept, r)
		if l.count(r); r.limited {
			l.members++
			r.cohort.run(now, 0)
			useful += r.goodput * r.baseline
			room += r.goodput * (0.35*r.baseline*math.Sqrt(r.spread()) + 0.001)
			busy, square = busy+r.goodput*r.latency, square+r.goodput*r.square
			tried += r.before * max(r.baseline, r.cohort.time/(r.cohort.n+prior))
			open, rate, spread = open+r.cohort.open, rate+r.before, spread+r.before*r.spread()
		}
	}
	clear(l.active[len(kept):])
	l.active = kept
	l.span = square / max(busy, 1e-9)
	if t.cut > 0 {
		l.limit = max(1, t.cut*tried)
		t.enough = t.enough || t.sampled >= min(max(1, spread/max(rate, 1e-9))*min(30, 8+3*l.limit), 400)
		if t.enough && (open == 0 || now-t.closed > max(0.1, 3*l.span)) {
			l.conclude(now)
		}
		return true
	}
	if l.limit = useful + room + 1.5; l.proven == 0 {
		l.proven = useful
	}
	stale := (now > l.due || useful > 3*l.proven) && busy > useful+0.8*room
	collapsed := useful < 0.6*l.proven && busy > 1.2*(useful+room)
	if now-l.lastWaited < 0.1 && (stale || collapsed) {
		l.try(0.65)
	}
	return true
}

func (l *limiter) try(cut float64) {
	for _, r := range l.active {
		if r.limited {
			if r.newCohort(); l.trial.cut == 0 {
				r.before = r.goodput
			}
		}
	}
	l.trial, l.limit, l.nextTick = trial{cut: cut}, 0, 0
}

func (l *limiter) conclude(now float64) {
	took, usual := 1e-9, 1e-9
	for _, r := range l.active {
		if r.cohort.won == 0 && r.limited {
			r.cohort.time = 0
		} else if r.limited {
			took, usual = took+r.cohort.time, usual+r.cohort.won*r.baseline
		}
	}
	for _, r := range l.active {
		if c := r.cohort; r.limited {
			base := (c.time + prior*r.baseline*took/usual) / (c.won + prior)
			r.limited = base < 2*r.baseline+tolerable/2 || c.won < 8
			r.baseline, r.latency, r.square = base, base, base*base*r.spread()
			r.newCohort()
		}
	}
	l.nextTick = 0
	if took < 0.8*usual {
		l.try(0.5)
		return
	}
	l.trial, l.proven, l.due = trial{}, 0, now+50*(now-l.trial.closed+3*l.span)
}

func (l *limiter) total(waiting bool) int {
	switch {
	case l.fixed > 0:
		return l.fixed
	case l.members > 0:
		return max(1, l.inFlight+int(math.Ceil(l.limit-l.load)))
	case waiting:
		return l.inFlight
	}
	return max(l.perRoute, l.inFlight)
}
