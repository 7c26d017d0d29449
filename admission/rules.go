package admission

// This file holds the questions that the limiter asks about one route. Times are in seconds.

const (
	// tolerable is the delay that a free route may have. It is long enough for a
	// dependency that turns slower, and short enough to drain within a client's timeout.
	// A new route earns it over its first maturity, so a cold start builds less of a queue.
	tolerable = 0.35
	maturity  = 2

	// noticeable is a delay that neither the scheduler nor the collector explains.
	noticeable = 0.05

	// Latencies, as multiples of the baseline.
	promptBelow  = 1.5 // within the noise of a moving mean
	delayedAbove = 2

	// Where successes are few, chance leaves gaps between them. A route may be silent
	// for this many of its usual gaps, up to longestGap, and still be prompt.
	chanceGaps = 4
	longestGap = 0.25

	// A prompt route may about double its requests at work in each step. That delays a
	// large burst a little, and stops an overload before it has flooded the service. A new
	// route takes longer steps, since it has yet to learn its baseline.
	maturePace = 0.02
	newPace    = 0.05

	// hungAfter is how many requests a route that has never answered is given
	// before it is asked whether it hangs.
	hungAfter = 1024

	// mostHung bounds the handlers that pile up on a route that answers some requests
	// promptly and hangs on the others, which its latency does not show.
	mostHung = 10_000

	// A limited route that meets no delay may grow by clearGrowth in each latency.
	clearGrowth = 1.25

	// A route is squeezed below this share of its recent best goodput, which chance seldom explains.
	squeezedBelow = 0.7

	// pausedMargin is how many more may be paused than usual before they count as load.
	pausedMargin = 1.2

	// excessNoise is an excess that chance alone often gives a small route.
	excessNoise = 3
)

// prompt reports whether the route's requests end, and about as soon as usual.
func (r *route) prompt() bool {
	if r.baseline == 0 {
		return !r.hangsWith(hungAfter)
	}
	overdue := r.at - r.newest - delayedAbove*r.baseline - noticeable
	return r.latency < promptBelow*r.baseline && overdue < longestGap && overdue*r.goodput < chanceGaps
}

// hangsWith reports whether the route has n requests that have not answered, and
// shows that its handlers hang. Long polls have not answered either, but a long poll
// returns when its client leaves. So one request at a time is watched, to see
// whether it stays after its client has left.
func (r *route) hangsWith(n int) bool {
	if r.inFlight-r.streams < n {
		return false
	}
	select {
	case <-r.clientLeft:
		return true
	default:
		return false
	}
}

func (r *route) mature() bool { return r.at-r.born > maturity }

func (r *route) paceStep() float64 {
	if r.ramping {
		return delayedAbove * r.baseline // long enough for a queue to show
	}
	if r.mature() {
		return maturePace
	}
	return newPace
}

// withinPace reports whether a prompt route, which may always have least at work, may start one more.
func (r *route) withinPace(least float64) bool { return r.working.count() < least+r.allowance }

// excess is how many more it has at work than a tolerable delay explains. Where
// most requests are cache hits, the few others would have all of that delay, so it is less.
func (r *route) excess() float64 {
	delay := tolerable * min(1, (r.at-r.born)/maturity) / r.spread()
	return r.working.count() - r.goodput*(delayedAbove*r.baseline+delay)
}

// delayed reports whether it may be behind a bottleneck that another route has met.
func (r *route) delayed() bool {
	if r.baseline == 0 {
		return false
	}
	over, silent := r.excess(), r.at-r.newest > delayedAbove*r.baseline+tolerable
	return r.latency > delayedAbove*r.baseline+noticeable || over > 0 && silent ||
		over > excessNoise && r.mature()
}

// farSlower is the latency under a trial's cut that shows slower work, and no queue.
func (r *route) farSlower() float64 { return delayedAbove*r.baseline + tolerable/2 }

// load is what a limited route counts against the limit. Paused requests will come to
// work, so those beyond the usual number count, or slow uploads would escape the limit.
func (r *route) load() float64 {
	return r.working.count() + max(0, r.paused.count()-pausedMargin*r.goodput*r.pause)
}

// clear reports whether, with extra more at work, it would meet no queue inside the service.
func (r *route) clear(extra float64) bool {
	return r.load()+extra <= clearGrowth*r.goodput*r.baseline && r.latency < promptBelow*r.baseline
}

// squeezed reports whether its requests wait although it has lately done much more.
// A route at the capacity of its own pool is not; one that others keep out of a pool is.
func (r *route) squeezed() bool { return r.waiters > 0 && r.goodput < squeezedBelow*r.peak }

// provenPrompt reports whether the route is prompt, and has the history and the traffic to prove it.
func (r *route) provenPrompt() bool {
	return r.mature() && r.goodput*r.memory > chanceGaps && r.prompt()
}

// expectedLatency is how long a request that starts now would take. Little's law says
// so at once, but is far too high for a route that has lately had few turns.
func (r *route) expectedLatency() float64 {
	return min(r.working.count()/(r.goodput+instant), r.latency)
}
