package admission

import (
	"cmp"
	"math"
	"time"
)

const (
	initialLimit = 32
	minLimit     = 2
	stallCeiling = 1024

	growBelow = 1.3
	aim       = 1.5
	cutAbove  = 1.9
	depth     = 0.6
	slack     = float64(time.Millisecond)
)

// A limiter estimates how many requests the service can run at once.
type limiter struct {
	limit   int
	fixed   bool
	latency time.Duration

	baseline float64
	spread   float64
	window   window
	settle   int
	probe    int
	capacity float64
	credit   float64

	active time.Duration
	newest time.Duration
}

type window struct {
	start          time.Duration
	n, ok, full    float64
	sum, sumSquare float64
	bound          bool
	peak           int
}

func newLimiter(fixed int) limiter {
	return limiter{limit: cmp.Or(fixed, initialLimit), fixed: fixed > 0, spread: 0.25, newest: math.MinInt64}
}

func (l *limiter) admitted(now time.Duration) { l.active = now }

func (l *limiter) stallTime() time.Duration {
	if l.fixed {
		return math.MaxInt64
	}
	return max(100*time.Millisecond, time.Duration(3*(1+l.spread)*float64(l.latency)))
}

func (l *limiter) blocked(now time.Duration, inFlight int) {
	if l.fixed || inFlight < l.limit {
		return
	}
	if !l.window.bound {
		l.window = window{bound: true}
	}
	if now-l.active >= l.stallTime() {
		l.limit = inFlight + max(1, min(cmp.Or(l.probe, l.limit), stallCeiling-inFlight))
		l.active = now
	}
}

func (l *limiter) finished(start, now time.Duration, ok bool, inFlight int) {
	took := max(now-start, 1)
	if l.newest > start+longWait(l.latency) {
		return
	}
	l.active = now
	if !ok && (took < l.latency/2 || l.latency == 0 && took < 100*time.Millisecond) {
		return
	}
	l.newest = max(l.newest, start)
	if l.latency == 0 {
		l.latency = took
	}
	l.latency += (took - l.latency) / 16
	if l.fixed {
		return
	}
	if l.settle > 0 {
		if inFlight <= l.limit {
			l.settle--
		}
		return
	}
	w := &l.window
	if w.n == 0 {
		w.start = now
	}
	w.n++
	w.sum += float64(took)
	w.sumSquare += float64(took) * float64(took)
	w.peak = max(w.peak, inFlight)
	if ok {
		w.ok++
	}
	if inFlight >= l.limit {
		w.full++
	}
	elapsed := float64(now - w.start)
	if w.n < 10 || elapsed < 5*slack {
		return
	}
	mean := w.sum / w.n
	spread := w.sumSquare/w.n/(mean*mean) - 1
	noise := math.Sqrt(max(spread, l.spread) / w.n)
	cost := w.sum / max(w.ok, 0.5)
	target := aim*l.baseline + slack
	clear := l.probe == 0 && math.Abs(math.Log(cost/target)) > 3*noise
	if elapsed < min(mean, cmp.Or(l.baseline, mean)) || !clear && (w.n < 30 || noise > 0.08 && w.n < 1000) {
		return
	}
	l.spread += (spread - l.spread) * w.n / (w.n + 200)
	rate := (w.n - 1) / elapsed
	if l.baseline == 0 {
		l.baseline = mean
	}
	saturated := w.full > 0.8*w.n
	switch {
	case l.probe > 0:
		old := l.baseline
		if w.ok < w.n/2 && l.probe > 1 {
			l.startProbe(rate*min(old, mean)/2, inFlight)
			break
		}
		l.baseline = mean
		if mean < 0.8*old && l.probe > 1 && mean > slack {
			l.startProbe(rate*mean, inFlight)
			break
		}
		l.credit = 100
		if mean > 1.3*old {
			l.credit = 5
		}
		l.limit = max(minLimit, l.limit-l.probe+int(math.Ceil(max(l.capacity, rate)*(aim*mean+slack))))
		l.probe, l.settle = 0, l.limit
	case (saturated || w.ok < w.n/2) && cost > cutAbove*l.baseline+2*slack, saturated && l.credit <= 0 && cost > growBelow*l.baseline+slack:
		l.capacity = rate
		l.startProbe(rate*l.baseline, inFlight)
	case w.bound && cost < growBelow*l.baseline+slack:
		l.limit += int(math.Ceil(rate * (2*l.baseline + slack - cost) * min(1, max(0.3, (1.45-cost/l.baseline)/0.3))))
	case saturated:
		l.credit--
	case w.peak < l.limit/2:
		l.baseline += (mean - l.baseline) / 4
	}
	l.window = window{bound: w.bound && inFlight >= l.limit}
}

func (l *limiter) startProbe(knee float64, _ int) {
	l.probe = max(1, int(depth*knee))
	l.limit, l.settle = l.probe, 2*l.probe
}
