package admission

// meterSamples is about how many requests a moving mean rests on, if all take as long.
const meterSamples = 16

// A meter is a moving mean of latency, and of its square.
type meter struct{ latency, square float64 }

func (m *meter) add(took float64) {
	weight := 1.0
	if m.latency > 0 {
		// The wider the spread, the more samples a mean needs.
		weight = m.latency * m.latency / (meterSamples * max(m.square, m.latency*m.latency))
	}
	m.latency += weight * (took - m.latency)
	m.square += weight * (took*took - m.square)
}

// span is the latency of the requests that take up most of the time: near the
// mean if all are alike, and near the slow ones' if a few are much slower.
func (m *meter) span() float64 { return m.square / max(m.latency, instant) }

// spread is 1 if all requests take as long, and about 10 if nine in ten are cache hits.
func (m *meter) spread() float64 { return max(1, m.span()/max(m.latency, instant)) }

const (
	// An epoch lasts for epochSpans of the usual time, and at least shortestEpoch,
	// so that only a request far slower than the others outlasts two.
	epochSpans    = 3
	shortestEpoch = 0.1
)

// An occupancy counts the requests in some state, but for those that have stayed so long
// that they compete for nothing: long polls and hung calls. Those are called parked.
//
// Tickets live on their callers' stacks and cannot be listed, so they are counted by
// the epoch in which they came. Whatever outlasts the next epoch too is parked.
type occupancy struct {
	epoch      uint64
	start      float64
	young, old int
}

func (c *occupancy) count() float64 { return float64(c.young + c.old) }

func (c *occupancy) enter() (epoch uint64) {
	c.young++
	return c.epoch
}

func (c *occupancy) leave(epoch uint64) (parked bool) {
	switch c.epoch - epoch {
	case 0:
		c.young--
	case 1:
		c.old--
	}
	return c.epoch-epoch > 1
}

func (c *occupancy) advance(now, usualStay float64) {
	if now-c.start > max(shortestEpoch, epochSpans*usualStay) {
		c.epoch, c.start, c.old, c.young = c.epoch+1, now, c.young, 0
	}
}

// A window is a run of consecutive admissions whose latency gives a baseline.
// Those that have not ended count with their age, so the quickest do not decide.
type window struct {
	id                        int // 1 for a route's first requests
	admitted, open, succeeded float64
	running                   float64 // open and not paused
	time, at                  float64 // their running time, summed up to at
	successTime               float64 // the part of it that ended in success
}

// run brings the time up to now, and changes the number running by delta.
func (c *window) run(now, delta float64) {
	c.time += (now - c.at) * c.running
	c.at, c.running = now, c.running+delta
}

func (c *window) add(e *entry) {
	e.window, c.admitted, c.open = c.id, c.admitted+1, c.open+1
	c.run(e.at, 1)
}

func (c *window) restart() { *c = window{id: c.id + 1} }
