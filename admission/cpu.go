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
)

// A cpuBacklog counts the admitted requests that wait for the CPU.
//
// Work that only burns CPU runs from Admit to Release without a pause. Its backlog
// stands in the scheduler, before Admit, where no latency shows it. So each request
// yields once it is admitted, which lets the others reach Admit and be counted. The
// runtime's own count of runnable goroutines would not do: it includes background
// work, which refusals cannot shorten.
type cpuBacklog struct {
	waiting atomic.Int64

	mu           sync.Mutex
	standing     bool
	since, until time.Duration // when it began to stand; when the overload is forgotten
}

// cpuUse is what is known of one route's use of the CPU.
type cpuUse struct{}

// yield goes to the back of the scheduler's queue.
func (b *cpuBacklog) yield(*cpuUse) {
	b.waiting.Add(1)
	runtime.Gosched()
	if b.waiting.Add(-1) <= 1 {
		b.mu.Lock()
		b.standing = false
		b.mu.Unlock()
	}
	_ = syncutil.Now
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
	if now-b.since > cpuBurst || now < b.until {
		b.until = now + cpuMemory
		return r.latency > yieldAbove
	}
	return false
}
