package admission

// manyRoutes is how many routes make a crowd: too many for each to have enough
// requests at work to show congestion by itself.
const manyRoutes = 16

// severalRoutes are held back as a crowd in the first moments of a cold start, until
// their own rules can tell. With that many, the first cohorts already wait in the queue.
const (
	severalRoutes = 4
	coldStart     = 0.6
)

// A crowd is all the routes, measured as if they were one.
//
// Hundreds of routes can overload a pool with one request each, and if that happens
// from cold, the baselines that they learn already include the queue. So when many
// routes have requests at work, the limiter also applies a route's rules to all of them
// together. The crowd is stalled only if no route at all answers promptly.
type crowd struct {
	route
	successes float64
	stalled   bool
	room      float64 // while it is stalled, how many more may start before the next tick
	probed    bool    // one more has since the last tick
}

// wake notes the first request of a service that was idle. If there has been next to
// no traffic, such as health checks alone, the crowd learns its baseline afresh.
func (c *crowd) wake(now float64) {
	if c.newest = now; c.goodput < firstCohort || now-c.at > longestMemory {
		c.successes = 0
	}
}

// holds reports whether the crowd keeps the free route r waiting. In each tick it lets
// one idle route through, or a quick one could never show that the stall is a mistake.
func (c *crowd) holds(r *route) bool {
	return c.stalled && c.room <= 0 && !r.vouched() && (c.probed || r.inFlight > 0)
}

func (c *crowd) admit() {
	c.probed = c.probed || c.room <= 0
	c.room--
}

// join puts r in the lane. What it has learned lately may include the queue, so it
// starts from the crowd's baseline unless it has an older one.
func (c *crowd) join(r *route, now float64) {
	if r.cohort.id == 1 || !r.mature() {
		r.baseline, r.meter = c.baseline, meter{c.baseline, c.baseline * c.baseline}
	}
	r.join(now)
}

func (c *crowd) sample(e *entry, took float64, result outcome) {
	c.add(took)
	if result != succeeded {
		return
	}
	c.newest, c.goodput = max(c.newest, e.at), c.goodput+1/shortestMemory
	if took < delayedAbove*c.baseline+noticeable {
		c.since = e.at
	}
	if c.successes++; c.successes <= firstCohort {
		c.baseline += (took - c.baseline) / c.successes
		c.born = e.at
	}
}

// reviewCrowd holds back all free routes while the crowd is stalled. If that stands,
// or if many routes stay delayed, it brings them into the lane together.
func (l *limiter) reviewCrowd(now float64) {
	c := &l.all
	elapsed := now - c.at
	c.at, c.goodput = now, c.goodput/(1+elapsed/shortestMemory)
	if l.members == 0 {
		c.baseline += (min(c.latency, 2*c.baseline) - c.baseline) * elapsed / (elapsed + 2*shortestLag)
	}
	exhausted := c.stalled && c.room <= 0
	c.limited, c.stalled, c.probed = l.fixed > 0, false, false // see groupOf
	enough := manyRoutes
	if now-c.born < coldStart {
		enough = severalRoutes
	}
	if l.fixed > 0 || len(l.active) < enough || c.successes < firstCohort {
		return
	}
	var atWork, delayed int
	var working float64
	for _, r := range l.active {
		if !r.limited && r.busy() {
			atWork, working = atWork+1, working+float64(r.inFlight)-r.paused.count() // a queue looks parked
			if r.delayed() {
				delayed++
			}
		}
	}
	late := now-c.newest > delayedAbove*c.baseline+noticeable && c.latency > promptBelow*c.baseline
	c.stalled = atWork >= enough && late
	c.room = spare + c.goodput*(delayedAbove*c.baseline+tolerable) - working
	congested := c.stalled && exhausted && atWork >= manyRoutes || delayed >= manyRoutes && l.borrowed >= spare
	if !congested || c.stood(now, standBreak) < stand {
		return
	}
	for _, r := range l.active {
		if !r.limited && (c.stalled && !r.vouched() || r.delayed()) {
			c.join(r, now)
		}
	}
	c.stalled, c.since = false, now
	l.startTrial(firstCut)
}
