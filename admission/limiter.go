package admission

import (
	"math"
	"time"
)

// Times are in seconds.
const (
	// spare is how much excess the free routes may have together, since chance causes some.
	// It is also how many they may start at once when nothing is known, but at least leastPace each.
	spare     = 32
	leastPace = 4

	// A free route is limited once its requests have waited for stand, with no break
	// longer than standBreak; for urgentStand if they are High or Critical. It is free
	// again once none has waited for calm, and for as many baselines.
	stand       = 0.45
	urgentStand = 0.15
	standBreak  = 0.15
	calm        = 10

	// recheckStep is how often a waiter wakes to report that it still waits.
	recheckStep = 0.1

	// unlike is the ratio of baselines at which a slow route can keep a quick one out of a shared pool.
	unlike = 8
)

// A limiter decides which requests may start. It leaves a route alone until it is
// delayed, and has one formula, Little's law: at work = goodput × latency.
//
// A route starts free, and its first requests give its baseline. It is admitted
// while its requests end promptly, or while it has no more at work than
// goodput × (2 × baseline + a tolerable delay). A dependency that is merely slower
// grows into that room. A congested one cannot, since its goodput is flat, so its
// requests wait. If they go on waiting, the route is limited: it enters the lane.
//
// The lane (lane.go) is one limit for all the routes in it, because nothing tells which of them
// share a bottleneck. The limit is the sum of goodput × (baseline + a target delay).
// Below capacity that grows with goodput; at capacity it stands. A route in the lane
// that meets no delay is behind something else, and may pass the limit.
//
// Baselines cannot be seen under congestion, so a trial (trial.go) cuts the limit to
// measure them. Congestion that is spread over many routes is seen in aggregate.go.
type limiter struct {
	fixed, perRoute int
	inFlight        int
	now, nextTick   float64

	active      []*route // the busy ones, and perhaps some that no longer are
	totalExcess float64  // the sum of the free routes' excess
	all         aggregate

	lane
	trial trial
}

// membership is the limiter's state in each route.
type membership struct {
	active, limited   bool
	counted           float64 // its part of the lane's load if limited, else of what is totalExcess
	limitedAt         float64
	since, lastWaited float64 // when its requests began to wait, and when one last did
	nextStart         float64 // see limiter.space
	before            float64 // its goodput when the trial began
	delayCheck        delayCheck
	failures          int // see countFailures
	onlyFailing       bool
}

// countFailures learns from a request that was admitted under the limit. A prompt
// success after a run of slow failures shows that those are no queue: part of the work
// is broken, or was. A limit would only refuse the part that works, so the route is set free.
func (r *route) countFailures(took float64, result outcome) {
	slow := took > delayedAbove*r.baseline
	switch {
	case result == succeeded:
		r.onlyFailing = r.onlyFailing || !slow && r.failures >= leastSamples
		r.failures = 0
	case slow:
		r.failures++
	}
}

// stood notes that a request waits, and returns for how long some have.
func (m *membership) stood(now, longestBreak float64) float64 {
	if now-m.lastWaited > longestBreak {
		m.since = now
	}
	m.lastWaited = now
	return now - m.since
}

func (l *limiter) setFixed(n int) {
	if (n == 0) != (l.fixed == 0) {
		for _, r := range l.active {
			r.limited, r.counted = false, 0
		}
		l.lane, l.trial, l.nextTick = lane{}, trial{}, 0
	}
	l.fixed = n
}

// groupOf returns the route by which the queue orders and times r's requests.
// A fixed limit makes no difference between routes.
func (l *limiter) groupOf(r *route) *route {
	if l.fixed > 0 {
		return &l.all.route
	}
	return r
}

// sharedRoom reports whether the fixed limit, or else the lane, has a free place.
func (l *limiter) sharedRoom() bool {
	if l.fixed > 0 {
		return l.inFlight < l.fixed
	}
	return l.members > 0 && l.load < l.limit
}

// full reports whether r has as many in flight as it may, whatever its latency.
func (l *limiter) full(r *route) bool {
	return r.inFlight >= l.perRoute || r.hangsWith(mostHung)
}

// shares reports whether the group may take such a place.
func (l *limiter) shares(group *route) bool {
	return group.limited && !l.full(group) && group.nextStart <= l.now
}

// fits reports whether a request of r may start.
func (l *limiter) fits(r *route) bool {
	switch {
	case l.fixed > 0:
		return l.inFlight < l.fixed
	case r.limited:
		return l.shares(r) && (l.load < l.limit || l.mayPass(r))
	case l.full(r), l.all.holds(r):
		return false
	case r.working.count() == 0:
		return true // or it could never show that it has recovered
	case r.prompt():
		return r.withinPace(leastPace) || r.withinPace(spare/float64(len(l.active))) || r.excess() < 0
	}
	return r.excess() < 0 || l.totalExcess < spare && r.baseline > 0
}

// mayPass reports whether r may start although the lane is full.
func (l *limiter) mayPass(r *route) bool {
	// Each route's share is rounded up, unless so many would add up to a queue.
	few := l.members < manyRoutes
	switch {
	case l.trial.cut > 0:
		// The slow requests take long to drain, and the quick ones hardly hold that up.
		// Nor does a route that the trial brought in, if it is not delayed after all.
		harmless := unlike*r.baseline < l.slowest ||
			r.delayCheck.pending && r.baseline < unlike*l.quickest && r.latency < delayedAbove*r.baseline
		return few && harmless && r.load() < r.before*r.baseline
	case r.baseline > unlike*l.squeezed:
		return false // it may be what fills the quick route's pool
	case few:
		return r.clear(0)
	}
	return r.clear(1)
}

// onlyPaced reports whether r is held back as a precaution, with no sign that it is congested.
func (l *limiter) onlyPaced(r *route) bool {
	return l.fixed == 0 && !l.full(r) && !r.limited && r.prompt() && !l.all.holds(r)
}

// recheck returns how soon a waiter should look again, in case nothing else happens.
func (l *limiter) recheck(r *route, waited time.Duration) time.Duration {
	switch {
	case l.fixed > 0:
		return max(time.Second, waited) // only SetLimit can change anything
	case l.onlyPaced(r):
		return duration(min(r.paceStep(), recheckStep))
	}
	return max(duration(max(recheckStep, r.baseline/2)), waited/4)
}

// recount brings r's part of the totals up to date.
func (l *limiter) recount(r *route) {
	was := r.counted
	switch {
	case l.fixed > 0:
	case r.limited:
		r.counted = r.load()
		l.load += r.counted - was
	default:
		if r.counted = 0; r.working.count() > 0 && !r.prompt() {
			r.counted = max(0, r.excess())
		}
		l.totalExcess += r.counted - was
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
	if l.inFlight++; l.inFlight == 1 {
		l.all.wake(now)
	}
	l.all.admit()
	e := r.enter(now)
	if r.limited {
		// One that passes the limit may meet a queue. If it plainly meets none it must
		// count, or such requests could keep the lane full and the trial from ending.
		if l.load < l.limit || r.latency < promptBelow*r.baseline {
			l.trial.admit(&e)
		}
		l.space(r, now)
	}
	l.recount(r)
	return e
}

// space spreads out the starts of a limited route whose effect shows only much later.
// Slow requests that took all free places at once would keep a quick route out of a
// shared pool for their whole latency. Slow uploads would all come to work together.
func (l *limiter) space(r *route, now float64) {
	rate := max(r.goodput, r.before) + 1/r.baseline
	switch {
	case r.pause > r.baseline:
		rate *= pausedMargin
	case r.baseline > unlike*l.quickest && l.members > 1:
		rate *= 1 + targetDelay
	default:
		return
	}
	r.nextStart = max(r.nextStart, now-2*shortestTick) + 1/rate
}

func (l *limiter) setPaused(e *entry, now time.Duration, pause bool) {
	e.route.setPaused(e, seconds(now), pause)
	l.recount(e.route)
}

func (l *limiter) endWork(e *entry, at time.Duration, result outcome) {
	if e.state == detached {
		return
	}
	r, now := e.route, seconds(at)
	r.advance(now)
	took, sampled := r.endWork(e, now, result)
	if sampled {
		l.all.sample(e, took, result)
	}
	if r.limited && result != neverRan {
		r.delayCheck.sample(took)
		if e.at > r.limitedAt && e.pause == 0 { // an upload may come to work long after its admission
			r.countFailures(took, result)
		}
	}
	l.recount(r)
}

func (l *limiter) release(e *entry, now time.Duration, result outcome) {
	l.endWork(e, now, result)
	l.inFlight--
	e.route.inFlight--
	if e.stream {
		e.route.streams--
	}
}

// detach ends the work of a request that stays in flight as a stream.
func (l *limiter) detach(e *entry, now time.Duration) {
	if !e.stream {
		l.endWork(e, now, succeeded)
		e.stream = true
		e.route.streams++
	}
}

// waiting notes that a request of r has to wait.
func (l *limiter) waiting(r *route, p Priority, at time.Duration) {
	l.activate(r)
	if l.fixed > 0 || l.full(r) || !r.limited && r.prompt() {
		return
	}
	now, bearable := seconds(at), stand
	if p > Normal {
		bearable = urgentStand
		if r.mature() {
			bearable += shortestEpoch // time for a burst of long polls to be parked
		}
	}
	stood := r.stood(now, max(standBreak, r.baseline/2))
	if !r.limited && r.baseline > 0 && stood >= max(bearable, r.baseline) {
		r.join(now)
		l.startTrial(firstCut)
	}
	if r.limited {
		l.trial.wanted = now
	}
}

// total returns Stats.Limit.
func (l *limiter) total(waiting bool) int {
	switch {
	case l.fixed > 0:
		return l.fixed
	case waiting:
		return max(1, min(l.inFlight, l.total(false)))
	case l.members > 0:
		return max(1, l.inFlight+int(math.Ceil(l.limit-l.load)))
	}
	return max(l.perRoute, l.inFlight)
}
