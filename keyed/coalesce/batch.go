package coalesce

import (
	"context"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// A batch is the keys of one fetch. It lingers, then is ready, then is sent, and
// its call can end in any of those states. Its timer measures the present state.
//
// New keys go to the newest batch in the queue, and a batch that has once been
// full is ready. So only the newest can be lingering, and it holds up no other.
//
// The loader's lock guards a batch. Its call counts a caller once for each key.
type batch[K comparable, V any] struct {
	call[map[K]V]
	state state
	keys  []K
	wants []int // how many callers want each of keys
	node  syncutil.Node[*batch[K, V]]
}

type state uint8

const (
	lingering state = iota
	ready
	sent
)

// A place says where a waiting key is.
type place[K comparable, V any] struct {
	batch *batch[K, V]
	index int
}

// addLocked adds a caller of key, and returns the key's batch. The caller has
// remaining keys to add, this one included.
func (l *Loader[K, V]) addLocked(key K, remaining int) *batch[K, V] {
	if p, ok := l.waiting.m[key]; ok {
		p.batch.wants[p.index]++
		p.batch.callers++
		l.stats.Shared++
		return p.batch
	}
	newest := l.queue.Back()
	if newest == nil || len(newest.Value.keys) == l.cfg.MaxBatch {
		newest = &l.newBatchLocked(min(remaining, l.cfg.MaxBatch)).node
	}
	b := newest.Value
	l.waiting.put(key, place[K, V]{b, len(b.keys)})
	b.keys, b.wants = append(b.keys, key), append(b.wants, 1)
	b.callers++
	if len(b.keys) == l.cfg.MaxBatch {
		l.readyLocked(b)
	}
	return b
}

func (l *Loader[K, V]) newBatchLocked(size int) *batch[K, V] {
	b := &batch[K, V]{keys: make([]K, 0, size), wants: make([]int, 0, size)}
	b.values, b.done, b.node.Value = l.labels, make(chan struct{}), b
	l.queue.PushBack(&b.node)
	switch {
	case l.cfg.Linger > 0:
		l.setTimerLocked(b, l.cfg.Linger)
	case l.unfinishedLocked() <= l.cfg.InFlight:
		b.state = ready // it has a place, so there is no wait to limit
	default:
		l.readyLocked(b)
	}
	return b
}

// readyLocked ends b's lingering, and begins its wait for a place.
func (l *Loader[K, V]) readyLocked(b *batch[K, V]) {
	if b.state == lingering {
		b.state = ready
		l.setTimerLocked(b, l.cfg.Timeout)
	}
}

// setTimerLocked replaces b's deadline with one after d, or with none if d is negative.
func (l *Loader[K, V]) setTimerLocked(b *batch[K, V], d time.Duration) {
	if d < 0 {
		b.deadline = time.Time{}
		return
	}
	b.deadline = time.Now().Add(d)
	if b.timer == nil {
		b.timer = time.AfterFunc(d, func() { l.expire(b) })
	} else {
		b.timer.Reset(d)
	}
}

func (l *Loader[K, V]) expire(b *batch[K, V]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case b.endedLocked() || b.deadline.IsZero() || time.Now().Before(b.deadline):
		// The timer fired for a state that b has since left.
	case b.state == lingering:
		l.readyLocked(b)
		l.dispatchLocked()
	case b.state == ready:
		l.stats.TimedOut++
		l.abortLocked(b, l.errWait, context.DeadlineExceeded)
	default:
		l.stats.TimedOut++
		l.abortLocked(b, l.errTimeout, context.DeadlineExceeded)
	}
}

// leaveLocked takes one caller of each of keys out of b.
func (l *Loader[K, V]) leaveLocked(b *batch[K, V], keys []K) {
	if b.endedLocked() {
		return
	}
	if b.callers -= len(keys); b.callers == 0 {
		if b.state == sent {
			l.stats.Abandoned++
		}
		l.abortLocked(b, context.Canceled, context.Canceled)
		return
	}
	if b.state == sent {
		return
	}
	for _, key := range keys {
		i := l.waiting.m[key].index
		if b.wants[i]--; b.wants[i] > 0 {
			continue
		}
		// The batch's last key moves into the place of the one that is dropped.
		last := len(b.keys) - 1
		b.keys[i], b.wants[i] = b.keys[last], b.wants[last]
		l.waiting.put(b.keys[i], place[K, V]{b, i})
		l.waiting.remove(key)
		clear(b.keys[last:])
		b.keys, b.wants = b.keys[:last], b.wants[:last]
	}
}

// abortLocked ends b without a result. If it was sent, it keeps its place in
// running until the fetch returns.
func (l *Loader[K, V]) abortLocked(b *batch[K, V], err, ctxErr error) {
	b.endLocked(err, ctxErr)
	close(b.done)
	if l.queue.Remove(&b.node) {
		l.waiting.remove(b.keys...)
		l.wakeClosersLocked()
	}
}

func (l *Loader[K, V]) wakeClosersLocked() {
	if l.unfinishedLocked() == 0 {
		l.closers.WakeLocked()
	}
}

// nextLocked returns the batch that can be sent now, or nil.
func (l *Loader[K, V]) nextLocked() *batch[K, V] {
	oldest := l.queue.Front()
	if oldest == nil || oldest.Value.state != ready || l.running.Len() == l.cfg.InFlight {
		return nil
	}
	return oldest.Value
}

// dispatchLocked starts a goroutine if a batch can be sent. That goroutine calls
// it again, so one at a time is enough.
func (l *Loader[K, V]) dispatchLocked() {
	if !l.starting && l.nextLocked() != nil {
		go l.send(l.crowded)
		l.starting, l.crowded = true, false
	}
}

// send fetches the oldest batch, which takes keys until this goroutine gets to it.
func (l *Loader[K, V]) send(crowded bool) {
	pprof.SetGoroutineLabels(l.labels)
	if crowded {
		// A new goroutine runs ahead of those that were already runnable. Letting
		// them go first gets a whole burst into this batch, and waits for no clock.
		runtime.Gosched()
	}

	l.mu.Lock()
	l.starting = false
	b := l.nextLocked()
	if b == nil { // its callers have left
		l.mu.Unlock()
		return
	}
	keys := b.keys
	b.state, b.keys, b.wants = sent, nil, nil
	l.setTimerLocked(b, l.cfg.Timeout)
	l.waiting.remove(keys...)
	l.queue.Remove(&b.node)
	l.running.PushBack(&b.node)
	l.stats.Batches++
	l.stats.Keys += uint64(len(keys))
	l.dispatchLocked()
	l.mu.Unlock()

	fault.Call(&b.call, l.what,
		func(ctx context.Context) (map[K]V, error) { return l.fetch(ctx, keys) },
		func(values map[K]V, err error) { l.returned(b, values, err) })
}

func (l *Loader[K, V]) returned(b *batch[K, V], values map[K]V, err error) {
	l.mu.Lock()
	wanted := !b.endedLocked()
	if wanted {
		if err != nil {
			l.stats.Failed++
		}
		b.result = values
		b.endLocked(err, context.Canceled)
	}
	l.running.Remove(&b.node)
	l.dispatchLocked()
	l.wakeClosersLocked()
	l.mu.Unlock()
	if wanted {
		close(b.done) // outside the lock, which the callers may want again at once
	}
}
