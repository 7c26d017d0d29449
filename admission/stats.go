package admission

import (
	"cmp"
	"slices"
	"time"
)

// Stats is a snapshot of a [Controller].
type Stats struct {
	Name string
	// Limit is how many requests may be in flight now. While a self-tuning
	// controller limits no route, that is Config.MaxPerRoute.
	Limit      int
	InFlight   int           // tickets held; above Limit for a while after Limit falls
	Waiting    int           // requests in the queue
	OldestWait time.Duration // the age of the oldest of them; 0 if none
	Latency    time.Duration // how long tickets have lately been held; 0 until that is known

	Rejected uint64        // refusals, for any reason
	Waits    uint64        // waits in the queue that have ended, in any way
	WaitTime time.Duration // the sum of those waits

	// Routes are those in recent use, in order of name.
	// It is nil if no request has had a route.
	Routes []RouteStats
}

// RouteStats is a snapshot of one route of a [Controller].
type RouteStats struct {
	// Name is empty for the requests that have no route.
	Name string
	// FromPath reports that Name was made from a request's path, which a client
	// chooses. Such a name must not become a metric label. The other names are
	// patterns, or come from [WithRoute].
	FromPath bool

	InFlight int           // tickets held
	Latency  time.Duration // how long they have lately been held; 0 until that is known
	Baseline time.Duration // the latency without congestion; 0 until that is known
	Rejected uint64        // refusals; a route that was idle for minutes starts again at 0
	Limited  bool          // the route is congested, and held to a limit
}

// Stats returns the controller's present state and its totals.
func (c *Controller) Stats() Stats {
	now := c.lock()
	if c.queue.len == 0 {
		c.limiter.tick(now) // an idle controller has not seen the time pass
	}
	c.routes.sweep(now)
	s := c.totals
	s.Name, s.InFlight, s.Latency = c.name, c.limiter.inFlight, duration(c.limiter.all.latency)
	s.Waiting, s.OldestWait = c.queue.len, c.queue.oldest(now)
	s.Limit = c.limiter.total(s.Waiting > 0)
	if n := len(c.routes.byName); n > 0 {
		s.Routes = make([]RouteStats, 0, n+1)
		if r := &c.routes.unnamed; r.uses > 0 && !r.forgettable(now) {
			s.Routes = append(s.Routes, r.stats())
		}
	}
	for _, r := range c.routes.byName {
		s.Routes = append(s.Routes, r.stats())
	}
	c.mu.Unlock()

	slices.SortFunc(s.Routes, func(a, b RouteStats) int { return cmp.Compare(a.Name, b.Name) })
	return s
}

func (r *route) stats() RouteStats {
	return RouteStats{
		Name: r.name.text, FromPath: r.name.fromPath, InFlight: r.inFlight,
		Latency: duration(r.latency), Baseline: duration(r.baseline), Rejected: r.rejected, Limited: r.limited,
	}
}
