package admission

import (
	"math"
	"time"
)

// Times are in seconds.
const (
	// The lane aims at a delay of this share of the baseline, plus leastDelay: enough
	// of a queue that no worker idles. It has laneSlack places more, so it can grow from nothing.
	targetDelay = 0.35
	leastDelay  = 0.001
	laneSlack   = 1.5

	// A tick looks at every active route, so ticks are the rarer the more there are.
	shortestTick = 0.005
	tickPerRoute = 50e-6
)

// A lane is the sums over the limited routes, as of the last tick.
type lane struct {
	members           int
	load, limit       float64 // load is always up to date
	useful, room      float64 // goodput × baseline, and goodput × the target delay
	busy, square      float64 // goodput × latency, and goodput × its square
	quickest, slowest float64 // baselines
	squeezed          float64 // the least baseline of a squeezed route
}

// span is a meter's span, for the whole lane.
func (l *lane) span() float64 { return l.square / max(l.busy, instant) }

// join puts r in the lane, which counts it from the next tick.
func (r *route) join(now float64) {
	r.limited, r.limitedAt, r.lastWaited, r.delayCheck = true, now, now, delayCheck{}
	r.failures, r.onlyFailing = 0, false
	// A new route's average began at zero, and has not caught up.
	r.before = r.goodput / -math.Expm1(-max(now-r.born, r.memory/2)/r.memory)
	r.window.restart()
}

// tick sets the lane's members and limit, if it is time to, and reports whether it was.
func (l *limiter) tick(at time.Duration) bool {
	if l.now = seconds(at); l.now < l.nextTick {
		return false
	}
	l.review(l.now)
	return true
}

func (l *limiter) review(now float64) {
	l.nextTick = now + max(shortestTick, tickPerRoute*float64(len(l.active)))
	l.dropIdleTrial(now)
	l.reviewAggregate(now)
	many := l.members >= manyRoutes
	l.lane, l.totalExcess = lane{quickest: math.Inf(1), squeezed: math.Inf(1)}, 0
	kept := l.active[:0]
	for _, r := range l.active {
		r.advance(now)
		switch {
		case r.limited:
			r.limited = !r.onlyFailing && !r.delayCheck.cleared(r.baseline) &&
				(l.trial.cut > 0 || now-r.lastWaited < calm*(1+r.baseline))
		case many && (r.delayed() || l.trial.cut > 0 && !r.provenPrompt()):
			l.all.join(r, now)
		case l.trial.cut > 0 && r.delayed():
			r.join(now)
			r.delayCheck, l.trial.drain = newDelayCheck(r), drain{}
		}
		r.counted = 0
		if r.active = r.busy(); r.active {
			kept = append(kept, r)
			l.recount(r)
		}
		if r.limited {
			l.add(r)
		}
	}
	clear(l.active[len(kept):])
	l.active = kept
	l.limit = l.useful + l.room + laneSlack
	l.reviewTrial(now)
}

func (l *lane) add(r *route) {
	l.members++
	l.useful += r.goodput * r.baseline
	// Slow uploads come to work in bunches, so they need a longer queue.
	l.room += r.goodput * (targetDelay*r.baseline*math.Sqrt(r.spread()) + leastDelay + min(targetDelay*r.pause, tolerable/2))
	l.busy, l.square = l.busy+r.goodput*r.latency, l.square+r.goodput*r.square
	l.quickest, l.slowest = min(l.quickest, r.baseline), max(l.slowest, r.baseline)
	if r.squeezed() {
		l.squeezed = min(l.squeezed, r.baseline)
	}
}
