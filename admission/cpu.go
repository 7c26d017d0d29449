package admission

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/internal/syncutil"
)

const (
	// yieldAbove is the latency, in seconds, beside which a pass through the scheduler is cheap.
	yieldAbove = 200e-6

	// A backlog is a burst until it has stood for cpuBurst. It then stays an overload
	// for cpuMemory after the last refusal, since the refusals themselves drain it.
	cpuBurst  = 200 * time.Millisecond
	cpuMemory = 2 * time.Second

	// lightShare is the share of the heaviest route's cost below which a route is light.
	lightShare = 1.0 / 3
)

// A cpuBacklog counts the admitted requests that wait for the CPU.
//
// Work that only burns CPU runs from Admit to Release without a pause. Its backlog
// stands in the scheduler, before Admit, where no latency shows it. So each request
// yields once it is admitted, which lets the others reach Admit and be counted. The
// runtime's own count of runnable goroutines would not do: it includes background
// work, which refusals cannot shorten.
//
// Refusing a route that hardly computes would not shorten it either. While there is
// a backlog, the time from one request's turn to the next one's is about what the first
// spent on the CPU. Routes for which that is short are light, and are left alone.
type cpuBacklog struct {
	waiting atomic.Int64 // of routes that are not light
	all     atomic.Int64 // of any route, so that a light one is still measured when it is alone

	mu           sync.Mutex
	standing     bool
	since, until time.Duration // when it began to stand; when the overload is forgotten
	last         *cpuUse       // whose turn began last, if others waited behind it
	lastTurn     time.Duration
	heaviest     float64 // the highest cost of late
}

// A cpuUse is what one route's requests cost.
type cpuUse struct {
	cost  float64 // a moving mean, guarded by cpuBacklog.mu
	light atomic.Bool
}

// yield goes to the back of the scheduler's queue.
func (b *cpuBacklog) yield(use *cpuUse) {
	counts := int64(1)
	if use.light.Load() {
		counts = 0
	}
	b.all.Add(1)
	b.waiting.Add(counts)
	runtime.Gosched()
	heavy, behind := b.waiting.Add(-counts), b.all.Add(-1)

	b.mu.Lock()
	defer b.mu.Unlock()
	b.standing = b.standing && heavy > 1
	if b.last == nil && behind == 0 {
		return
	}
	now := syncutil.Now()
	if last := b.last; last != nil {
		last.cost += (seconds(now-b.lastTurn) - last.cost) / meterSamples
		b.heaviest = max(last.cost, b.heaviest*(1-1.0/(meterSamples*meterSamples)))
		last.light.Store(last.cost < lightShare*b.heaviest)
	}
	if b.last, b.lastTurn = use, now; behind == 0 {
		b.last = nil
	}
}

// long is a quick test that the backlog may exclude some priority.
func (b *cpuBacklog) long() bool { return b.waiting.Load() > 2 }

// excludes reports whether the backlog is too long for priority p. Low requests
// may wait two to a core, and each higher priority twice as many.
func (b *cpuBacklog) excludes(p Priority) bool {
	return b.waiting.Load() > int64(runtime.GOMAXPROCS(0))<<(p-Low+1)
}

// sheds reports whether to refuse a request of r that the backlog excludes.
func (b *cpuBacklog) sheds(r *route, now time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.standing {
		b.standing, b.since = true, now
	}
	if now-b.since <= cpuBurst && now >= b.until {
		return false
	}
	b.until = now + cpuMemory
	return r.latency > yieldAbove && !r.cpu.light.Load()
}
