package dependency

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// hedgePercentile leaves one query in twenty to be hedged, which is half of what
	// the default budget earns.
	hedgePercentile = 95
	// latencyWindow is how many of the latest queries are remembered. With 25 of them
	// above the percentile it is steady, and still follows a change within seconds.
	latencyWindow = 500
	// latencyStep is how many queries pass between two computations, and before the
	// first. Sorting the window for each query would cost more than the rest of the call.
	latencyStep = 50
)

// A latency follows how long queries take. The zero value has seen none.
type latency struct {
	current atomic.Int64

	mu      sync.Mutex
	count   uint64
	samples []time.Duration // a ring, once it has grown to latencyWindow
	sorted  []time.Duration // reused between computations
}

// percentile returns the time after which a query is slow, or 0 if that is not known yet.
func (l *latency) percentile() time.Duration { return time.Duration(l.current.Load()) }

func (l *latency) add(took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.samples) < latencyWindow {
		l.samples = append(l.samples, took)
	} else {
		l.samples[l.count%latencyWindow] = took
	}
	if l.count++; l.count%latencyStep == 0 {
		l.sorted = append(l.sorted[:0], l.samples...)
		slices.Sort(l.sorted)
		// A query is slow only if it takes longer, even when all take the same time.
		l.current.Store(int64(l.sorted[(len(l.sorted)-1)*hedgePercentile/100] + time.Nanosecond))
	}
}
