package admission

import "math"

const (
	// A trial cuts the limit to firstCut of goodput × baseline, which leaves no queue if
	// the baseline is about right. If the latency then falls below fell of the baseline,
	// it was not, and the trial goes on with deeperCut. Smaller steps inflate the baseline.
	firstCut  = 0.65
	fell      = 0.8
	deeperCut = 0.5

	// A trial takes leastSamples, and samplesPerPlace more for each place under its
	// limit, up to usualSamples; times the spread, up to mostSamples. A small service
	// takes fewer, because they cost it more time.
	leastSamples    = 8
	samplesPerPlace = 3
	usualSamples    = 30
	mostSamples     = 400

	// stragglers is so few requests that a sample which waits behind them spoils no baseline.
	stragglers = 4

	// prior is how many samples the lane's result is worth to one of its routes.
	prior = 3

	// Trials recur after this many times their length, so they cost under 1% of goodput.
	trialsApart = 50

	// They come sooner if the useful work has grown or shrunk by these factors.
	grown  = 3
	shrunk = 0.6
)

// A trial measures the baselines of the lane's routes. It brings every delayed route
// into the lane and cuts the limit, which empties the queues in the service. The
// latency of the requests then admitted is the new baseline.
type trial struct {
	cut             float64 // 0: there is no trial
	sampled         float64
	enough          bool
	lastSampled     float64
	began           float64
	drain, newDrain drain   // of the lane's requests, and then of the new routes'
	due             float64 // when the next one is
	proven, wanted  float64 // the useful work after the last one; when a request last waited for the lane
}

func (t *trial) admit(e *entry) {
	if t.cut > 0 && !t.enough {
		t.sampled, t.lastSampled = t.sampled+1, e.at
		e.route.window.add(e)
	}
}

// A drain watches the queue in the service empty at the start of a trial. A long queue
// looks like parked requests, and those admitted behind it would measure the queue. But
// unlike long polls and hung calls, the requests in a queue become fewer quickly.
type drain struct {
	held, at float64 // the lane's requests in flight when it last looked
	over     bool
}

// goesOn reports whether there is still a queue, which would lose limit requests in each period.
func (d *drain) goesOn(now, held, limit, period float64) bool {
	d.over = d.over || held <= 2*(limit+1)
	if !d.over && now-d.at >= period {
		d.over = d.held > 0 && held > d.held-limit
		d.held, d.at = held, now
	}
	return !d.over
}

// dropIdleTrial ends a trial whose overload ended first, and which so has nothing to measure.
func (l *limiter) dropIdleTrial(now float64) {
	if t := &l.trial; t.cut > 0 && now-max(t.wanted, t.lastSampled) > calm*(1+l.slowest) {
		*t = trial{}
	}
}

// mayLift reports whether a trial has just begun that may show r to be slower and not
// congested. Its requests then wait for the result, even in an overload that has lasted.
func (l *limiter) mayLift(r *route) bool {
	return l.trial.cut > 0 && l.now-l.trial.began < maturity && r.latency > delayedAbove*r.baseline
}

// startTrial shuts the lane until the next tick, which sets the trial's limit.
func (l *limiter) startTrial(cut float64) {
	for _, r := range l.active {
		if r.limited {
			r.window.restart()
			if l.trial.cut == 0 && r.limitedAt < l.now {
				r.before = r.goodput
			}
		}
	}
	l.trial, l.limit, l.nextTick = trial{cut: cut, began: l.now, wanted: l.now}, 0, 0
}

// reviewTrial runs the trial, or starts one if the baselines are in doubt.
func (l *limiter) reviewTrial(now float64) {
	t := &l.trial
	if t.cut > 0 {
		l.runTrial(now)
		return
	}
	if t.proven == 0 {
		t.proven = l.useful
	}
	// While the limit still grows there is no queue, and nothing to learn from a cut.
	stale := (now > t.due || l.useful > grown*t.proven) && l.busy > l.useful+fell*l.room
	collapsed := l.useful < shrunk*t.proven && fell*l.busy > l.useful+l.room
	if now-t.wanted < recheckStep && (stale || collapsed) {
		l.startTrial(firstCut)
	}
}

func (l *limiter) runTrial(now float64) {
	t := &l.trial
	var useful, slow, held, newHeld, open, rate, spread, took, tooSlow float64
	for _, r := range l.active {
		if c := &r.window; r.limited {
			if !t.drain.over || !t.newDrain.over {
				c.restart()
			}
			c.run(now, 0)
			slow += r.before * r.baseline * r.baseline
			held += float64(r.inFlight) - r.paused.count()
			useful += r.before * max(r.baseline, c.time/(c.admitted+prior)) // the work may be slower now
			open, rate, spread = open+c.open, rate+r.before, spread+r.before*r.spread()
			took, tooSlow = took+c.time, tooSlow+c.admitted*r.farSlower()
		} else if t.began-r.born < maturity {
			newHeld += r.working.count()
		}
	}
	l.limit = max(1, t.cut*useful)
	// A route that was first seen during the congestion took the queue for its baseline.
	// It looks healthy and stays free, but its requests keep the queue in the service
	// alive. A trial that began to measure too soon would take that queue for slow work.
	period := max(2*shortestEpoch, 2*slow/(useful+instant))
	if t.drain.goesOn(now, held, l.limit, period) || t.newDrain.goesOn(now, newHeld, l.limit, period) {
		t.sampled, t.enough = 0, false
		return
	}
	// The last requests from before the trial may be very slow, and must not keep it from starting.
	if t.sampled == 0 && now-t.began > usualWait.Seconds() && l.load <= stragglers {
		l.limit = max(l.limit, l.load+1)
	}
	samples := min(leastSamples+samplesPerPlace*l.limit, usualSamples) * max(1, spread/(rate+instant))
	t.enough = t.enough || t.sampled >= min(samples, mostSamples)
	// If the work is plainly far slower, the slowest samples could only confirm it.
	plain := took > tooSlow && open <= t.sampled/2
	if t.enough && (open == 0 || plain || now-t.lastSampled > max(shortestEpoch, epochSpans*l.span())) {
		l.concludeTrial(now)
	}
}

// concludeTrial takes the baselines from the windows. A route with few samples
// follows the lane as a whole.
func (l *limiter) concludeTrial(now float64) {
	took, usual, samples := instant, instant, instant
	for _, r := range l.active {
		if c := &r.window; r.limited {
			// Where most failed, their timeouts would pass for the time that a success takes.
			if failed := c.admitted - c.open - c.succeeded; c.succeeded == 0 || failed > c.succeeded {
				c.time, c.open = c.successTime, 0
			}
			took, usual, samples = took+c.time, usual+c.succeeded*r.baseline, samples+c.succeeded
		}
	}
	for _, r := range l.active {
		if c := &r.window; r.limited {
			// A delay that is large for quick routes is not so for slow ones, so it is added, not multiplied.
			expected := min(r.baseline*took/usual, r.baseline+max(0, took-usual)/samples)
			if c.succeeded == 0 {
				// The others' baselines may have held more of a queue than its own. Following them
				// all the way down would make the next cut so deep that workers idle.
				expected = max(expected, min(r.baseline, took/samples))
			}
			baseline := (c.time + prior*expected) / (c.succeeded + prior)
			// If it is still far slower than it was, its delay was never a queue.
			r.limited = baseline < r.farSlower() || c.succeeded < leastSamples
			if !r.limited {
				baseline = c.time / (c.succeeded + c.open/2) // those still open have run for most of their time
				r.ramping, r.pacedAt, r.allowance = true, now, r.peak*baseline
			}
			r.baseline, r.meter = baseline, meter{baseline, baseline * baseline * r.spread()}
			r.delayCheck.pending = false
			c.restart()
		}
	}
	if took < fell*usual {
		l.startTrial(deeperCut)
		return
	}
	l.trial, l.nextTick = trial{due: now + trialsApart*(now-l.trial.lastSampled+epochSpans*l.span())}, 0
}

// A delayCheck tests a route that a trial brought into the lane, although
// none of its requests had waited. Chance can make a healthy route look delayed, so
// it is set free if the requests that it then had at work end in their usual time.
type delayCheck struct {
	pending           bool // in this trial
	want, ended, time float64
}

func newDelayCheck(r *route) delayCheck {
	return delayCheck{pending: true, want: max(prior, r.working.count())}
}

func (s *delayCheck) sample(took float64) {
	if s.ended < s.want {
		s.ended, s.time = s.ended+1, s.time+took
	}
}

func (s *delayCheck) cleared(baseline float64) bool {
	if s.want == 0 || s.ended < s.want {
		return false
	}
	mean, noise := s.time/s.ended, 1/math.Sqrt(s.ended)
	s.want = 0
	return mean < (1+noise)*baseline+noticeable
}
