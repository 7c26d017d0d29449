package admission

// With manyRoutes at work, each may have too few requests to show congestion by
// itself, so they are also judged together.
const manyRoutes = 16

// severalRoutes are held back together in the first moments of a cold start, until
// their own rules can tell. With that many, the first windows already wait in the queue.
const (
	severalRoutes = 4
	coldStart     = 0.6
)

// An aggregate is all the routes, measured as if they were one.
//
// Hundreds of routes can overload a pool with one request each, and if that happens
// from cold, the baselines that they learn already include the queue. So when many
// routes have requests at work, the limiter also applies a route's rules to all of them
// together. The aggregate is stalled only if no route at all answers promptly.
type aggregate struct {
	route
	successes float64
	stalled   bool
	room      float64 // while it is stalled, how many more may start before the next tick
	probed    bool    // one more has since the last tick
}

// wake notes the first request of a service that was idle. If there has been next to
// no traffic, such as health checks alone, the aggregate learns its baseline afresh.
func (c *aggregate) wake(now float64) {
	if c.newest = now; c.goodput < firstWindow || now-c.at > longestMemory {
		c.successes = 0
	}
}

// holds reports whether the aggregate keeps the free route r waiting. In each tick it lets
// one idle route through, or a quick one could never show that the stall is a mistake.
func (c *aggregate) holds(r *route) bool {
	return c.stalled && c.room <= 0 && !r.provenPrompt() && (c.probed || r.inFlight > 0)
}

func (c *aggregate) admit() {
	c.probed = c.probed || c.room <= 0
	c.room--
}

// join puts r in the lane. What it has learned lately may include the queue, so it
// starts from the aggregate's baseline unless it has an older one.
func (c *aggregate) join(r *route, now float64) {
	if r.window.id == 1 || !r.mature() {
		r.baseline, r.meter = c.baseline, meter{c.baseline, c.baseline * c.baseline}
	}
	r.join(now)
}

func (c *aggregate) sample(e *entry, took float64, result outcome) {
	c.add(took)
	if result != succeeded {
		return
	}
	c.newest, c.goodput = max(c.newest, e.at), c.goodput+1/shortestMemory
	if took < delayedAbove*c.baseline+noticeable {
		c.since = e.at
	}
	if c.successes++; c.successes <= firstWindow {
		c.baseline += (took - c.baseline) / c.successes
		c.born = e.at
	}
}

// reviewAggregate holds back all free routes while the aggregate is stalled. If that stands,
// or if many routes stay delayed, it brings them into the lane together.
func (l *limiter) reviewAggregate(now float64) {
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
	if l.fixed > 0 || len(l.active) < enough || c.successes < firstWindow {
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
	congested := c.stalled && exhausted && atWork >= manyRoutes || delayed >= manyRoutes && l.totalExcess >= spare
	if !congested || c.stood(now, standBreak) < stand {
		return
	}
	for _, r := range l.active {
		if !r.limited && (c.stalled && !r.provenPrompt() || r.delayed()) {
			c.join(r, now)
		}
	}
	c.stalled, c.since = false, now
	l.startTrial(firstCut)
}
