package breaker

import (
	"sync"
	"time"

	"github.com/asynckit/asynckit/internal/syncutil"
)

// A timing is what the breaker knows of a running call when SlowCall is set.
type timing struct {
	began time.Duration
	place uint64 // in the window, once the call has been counted as slow; else 0
}

// timings holds the nodes that no call and no list refers to.
var timings = sync.Pool{New: func() any { return new(syncutil.Node[timing]) }}

// timeLocked begins to time a call.
func (b *Breaker) timeLocked(now time.Duration) *syncutil.Node[timing] {
	n := timings.Get().(*syncutil.Node[timing])
	n.Value = timing{began: now}
	b.running.PushBack(n)
	return n
}

// stopTimingLocked takes back the node of a call that has ended, and returns its place.
func (b *Breaker) stopTimingLocked(n *syncutil.Node[timing]) (place uint64) {
	defer timings.Put(n)
	b.running.Remove(n)
	return n.Value.place
}

// countSlowLocked counts the running calls that have become slow by now. All
// that reads or changes the state calls it first, so the result is the same as
// if a timer had counted each of them on time.
func (b *Breaker) countSlowLocked(now time.Duration) {
	for n := b.running.Front(); n != nil && now-n.Value.began >= b.cfg.SlowCall; n = b.running.Front() {
		b.running.Remove(n)
		if b.state == Closed {
			n.Value.place = b.window.add(slow)
			b.reviewLocked()
		} else {
			b.enterLocked(Open)
		}
		if b.state == Open {
			b.openedAt = n.Value.began + b.cfg.SlowCall
		}
	}
}
