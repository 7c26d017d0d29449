package admission

import (
	"cmp"
	"math"
	"time"
)

const (
	initialLimit = 32
	minLimit     = 2 // one to work on, and one to follow it without a gap

	// Latencies, as multiples of the baseline.
	cutTo    = 1.2  // what a cut aims at
	brakeAt  = 1.35 // growth slows to a creep as it nears this
	cutAbove = 1.6

	excusable    = 500 * time.Millisecond // a span that may double without harm
	creep        = 0.01                   // the slowest growth in a window; more in the long ones of a heavy tail
	trustWindows = 200                    // for how many windows a baseline counts as proven
)

// A limiter estimates how many requests the service can work on at once.
//
// Up to that number latency stays at a baseline. Past it, latency rises in
// proportion while throughput stays flat. So while requests have to wait the limit
// grows: ever faster if latency is near the baseline, and at a creep if it is
// somewhat above. When latency is well above, the limit is cut.
//
// Latency also rises when the work itself gets slower, and then a cut is the
// wrong answer. So every cut is a trial. If latency falls with it, the service
// was congested. If not, that latency is the new baseline and the cut is undone.
// A baseline that is old, or was learned under load, is proven the same way: by
// cutting until latency stops falling.
type limiter struct {
	meter
	stall stall
	limit int // size, plus the parked requests and a stall's surge
	fixed bool

	size     float64 // how many requests may be at work
	baseline float64 // a window's cost without congestion; 0 before the first
	gain     float64 // of the last growth: 1 about doubles the size
	trust    int     // windows until the baseline must be proven again
	doubt    float64 // the last window's cost, if that was the first high one
	excused  bool    // a high cost has been taken on trust since there was last room to spare
	trial    point   // before the cut whose effect is being measured; else zero

	window   window
	settling bool // the window opens once a change has taken effect
}

func newLimiter(fixed int) limiter {
	return limiter{
		meter:    meter{spread: 0.25, newest: never, epochStart: never},
		stall:    stall{last: never},
		limit:    cmp.Or(fixed, initialLimit),
		fixed:    fixed > 0,
		size:     initialLimit,
		gain:     1,
		window:   window{start: never},
		settling: true,
	}
}

func (l *limiter) wholeSize() int { return int(l.size + 0.5) }

func (l *limiter) update() { l.limit = l.parked + l.wholeSize() + l.stall.surge }

func (l *limiter) admitted(now time.Duration) entry {
	l.stall.active = now
	if l.window.start == never {
		l.window.start = now
	}
	e := l.enter(now)
	e.yield = l.latency > yieldAbove
	return e
}

// blocked notes that a request may have to wait. It reports a stall, as unstall does.
func (l *limiter) blocked(now time.Duration, inFlight int) bool {
	if l.fixed || inFlight < l.limit {
		return false
	}
	if w := &l.window; !w.bound && w.full == 0 && !l.settling && l.trial.busy == 0 {
		*w = window{start: now} // the quiet time before would hide the present
	}
	l.window.bound = true
	return l.unstall(now, inFlight)
}

// finished learns from a request that ends now, one of inFlight.
func (l *limiter) finished(e entry, now time.Duration, ok bool, inFlight int) {
	took, working, full := max(now-e.at, 1), inFlight-l.parked, inFlight >= l.limit
	sampled := l.sample(e, took, ok)
	if l.fixed {
		return
	}
	if sampled {
		l.stall.active, l.stall.surge = now, max(0, l.stall.surge-1)
	}
	if w := &l.window; sampled && l.settled(now, inFlight) {
		w.add(took, ok, working, full)
		if l.enough(now) {
			l.adjust(now)
			*w = window{start: now, bound: w.bound && full}
		}
	}
	l.update()
}

// settled reports whether requests that end now ran under the present limit.
func (l *limiter) settled(now time.Duration, inFlight int) bool {
	if l.settling {
		if inFlight > l.limit {
			l.window.start = now
		} else if now-l.window.start >= l.span() {
			l.settling, l.window = false, window{start: now, bound: inFlight == l.limit}
		}
	}
	return !l.settling
}

// enough reports whether the window can be judged: it is long enough to hold the
// slow requests too, and its cost is either precise or far from any threshold.
func (l *limiter) enough(now time.Duration) bool {
	w := &l.window
	age := now - w.start
	if w.n < 10 || age < minWindow || age < l.spanOf(0.8*max(l.baseline, l.doubt)) {
		return false
	}
	cost, noise := w.cost(), w.noise(l.spread)
	margin := 1 + 3*noise
	switch {
	case w.n >= 30 && noise <= 0.08, w.n >= 600, w.failing():
		return true
	case l.trial.busy > 0:
		return noise < 0.17 && cost > l.trial.cost*l.trial.fall(w.busy())*margin
	case l.baseline == 0, l.doubt > 0:
		return false
	}
	return cost > cutAbove*l.baseline*margin || cost*margin < brakeAt*l.baseline
}

// adjust judges the window.
func (l *limiter) adjust(now time.Duration) {
	w := &l.window
	here := w.point(now)
	if l.baseline == 0 && !w.failing() {
		l.baseline = w.mean()
		if l.size > initialLimit && !w.hurting() || w.spread() > 0.4 && w.ok == w.n {
			// After a slow start, or with a heavy tail, only the quickest have ended.
			l.baseline = min(max(l.baseline, here.held), 2*l.baseline)
		}
	}
	cost := here.cost
	noise := w.noise(l.spread)
	tolerance := cutAbove
	if l.trust == 0 {
		tolerance = brakeAt // a baseline that is too low would hold growth to a creep
	}
	high := cost > tolerance*l.baseline*(1+noise)
	before, doubted := l.trial, l.doubt > 0

	l.spread += (w.spread() - l.spread) * w.n / (w.n + 200)
	l.trial, l.doubt, l.trust = point{}, 0, max(0, l.trust-1)
	if l.trust >= trustWindows-4 && !high {
		// One window proved the baseline, and may have been lucky. The next few ran
		// at a size that was shown not to congest, so they count too.
		l.baseline += (cost - l.baseline) / 3
	}
	if cost*(1+3*noise) < 0.6*l.baseline {
		l.trust = 0 // the work got faster
	}

	switch {
	case w.failing() && w.mean() < brakeAt*l.baseline:
		// Errors at the usual speed do not come from load, and are no reason to grow.
	case w.failing() && l.wholeSize() <= minLimit:
		l.gain = 1 // an outage, from which to recover quickly
	case w.failing():
		l.cut(here)
		l.trial.cost = math.Inf(1) // timeouts cap the latency, so no cut would seem to lower it
	case before.busy > 0:
		l.conclude(before, here, high)
	case high && w.saturated() && !doubted && !w.hurting():
		l.doubt = cost // a change in mid-window proves little: look again
	case high && w.saturated() && l.spread > 1 && !l.excused && l.span() < excusable && !w.hurting():
		// With a heavy tail a trial is long, and the baseline may only have missed the
		// slow requests. Try more room first: at worst the latency rises again.
		l.baseline, l.gain, l.trust, l.excused = cost, 0.5, 0, true
	case high && w.saturated():
		l.cut(here)
	case w.bound && !high:
		if l.spread > 1 {
			// Quick requests, such as cache hits, go on ending while slow ones pile up.
			cost = max(cost, here.held/(1+noise))
		}
		l.gain = min(max(l.gain, 0.25), max(l.gain, 2*creep)*min(1.5, (brakeAt-cost/l.baseline)/0.15))
		// Rate times baseline stops rising at the service's capacity, which bounds the overshoot.
		l.size += max(l.gain, creep*min(1+l.spread, 8)) * max(5, min(l.size, w.rate(now)*l.baseline))
	case !w.bound && here.busy < 0.7*l.size:
		// There is room to spare. Follow the latency, and give up room that would
		// only let the next overload in.
		l.baseline += (cost - l.baseline) * w.n / (w.n + 50*(1+l.spread))
		l.size += (max(initialLimit, min(l.size, initialLimit+1.5*here.busy)) - l.size) / 16
		l.gain, l.excused = 1, false
	}
}

// conclude judges the cut from before to here.
func (l *limiter) conclude(before, here point, high bool) {
	cost, fall := here.cost, before.fall(here.busy)
	switch {
	case cost > fall*before.cost && here.held > fall*before.held: // latency did not fall
		if cost > brakeAt*l.baseline {
			l.gain, l.trust = 1, 0 // the work got slower, and needs more room than before
		} else {
			l.settling, l.trust = true, trustWindows
			cost = min(cost, (cost+before.cost)/2) // the window may have ended on a high streak
		}
		l.size, l.baseline = max(l.size, before.busy), cost
	case !l.window.saturated(): // the overload is over
		l.gain = 1
	case high:
		l.cut(here)
	case l.trust == 0 || cost < 0.8*l.baseline:
		l.baseline = min(l.baseline, cost)
		l.cut(here)
	}
}

// cut lowers the size, far enough for the effect to show. A cut that proves wrong
// costs throughput, so it goes below half only if requests are failing anyway.
func (l *limiter) cut(from point) {
	if l.wholeSize() <= minLimit {
		l.baseline = from.cost
		return
	}
	w := &l.window
	least, most := 0.5, 0.63
	if w.hurting() {
		least = 0.125
		if l.trust == 0 {
			most = 0.33 // the baseline may itself be a congested latency
		}
	}
	latency := max(from.cost, from.held) * max(w.ok, 1) / w.n // of failures too
	share := min(max(cutTo*l.baseline/latency, least), most)
	l.size = max(minLimit, share*min(l.size, from.busy))
	l.trial, l.settling, l.gain, l.excused = from, true, 0, true
}
