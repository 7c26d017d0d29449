package kafka

import (
	"container/list"
	"time"
)

// batchReach is how far in the log a batch follows one key. A key that ran far
// ahead of the others would use up the room in the commit's metadata, and the
// batches that followed would be small.
const batchReach = 8192

// offerLocked puts the partition in line for the workers.
func (p *partition) offerLocked() {
	if !p.inTurn && len(p.ready) > 0 {
		p.inTurn = true
		p.c.turns.PushBack(p)
	}
}

// nextLaneLocked returns the lane whose record should start next, or nil.
func (p *partition) nextLaneLocked() *lane {
	if len(p.ready) == 0 || !p.mayStartLocked(p.ready[0].head) {
		return nil
	}
	return p.ready[0].lane
}

func (p *partition) mayStartLocked(it *item) bool {
	if p.drainingLocked() && (it.offset >= p.limit || it.failure != nil) {
		return false
	}
	return p.mayStart(it)
}

// turnLocked returns the first partition in line that has a record to start, or
// nil. One that it drops is offered again when one of its records ends.
func (c *Consumer) turnLocked() *list.Element {
	for e := c.turns.Front(); e != nil; e = c.turns.Front() {
		p := e.Value.(*partition)
		if p.nextLaneLocked() != nil {
			return e
		}
		p.inTurn = false
		c.turns.Remove(e)
	}
	return nil
}

// dispatchLocked starts workers while there is work for them.
func (c *Consumer) dispatchLocked() {
	for len(c.workers) < c.cfg.Workers && c.turnLocked() != nil {
		w := &worker{c: c}
		if !c.takeLocked(w) {
			return
		}
		c.workers[w] = struct{}{}
		go w.run((*worker).call)
	}
}

// takeLocked gives the worker the records of its next call, if there are any.
// Without batches, that is a batch of one.
func (c *Consumer) takeLocked(w *worker) bool {
	switch {
	case c.turnLocked() == nil:
		return false
	case c.outage.on():
		if l := c.probeLocked(); l != nil {
			w.addLocked(l.pop())
			l.p.queueLocked(c.cfg.PerKey)
		}
	case !c.lingerLocked():
		c.fillLocked(w)
	}
	if len(w.items) == 0 {
		return false
	}
	w.prepareLocked()
	return true
}

// fillLocked takes one lane from each partition in turn, until the batch is full.
func (c *Consumer) fillLocked(w *worker) {
	size, bytes := c.batch.Size, 0
	room := func(it *item) bool {
		n := len(w.items)
		return n == 0 || n < min(size, it.maxBatch()) && bytes+it.size <= c.batch.Bytes
	}
	for len(w.items) < size {
		e := c.turnLocked()
		if e == nil {
			return
		}
		p := e.Value.(*partition)
		if !room(p.ready[0].head) {
			return
		}
		c.turns.MoveToBack(e)
		l := p.claimLocked(0)
		for first := l.head.offset; ; {
			it := l.pop()
			w.addLocked(it)
			size, bytes = min(size, it.maxBatch()), bytes+it.size
			if it = l.head; it == nil || !room(it) || it.offset-first > batchReach || !p.mayStartLocked(it) {
				break
			}
		}
		p.queueLocked(c.cfg.PerKey)
	}
}

// lingerLocked reports whether the next batch should wait for more records.
func (c *Consumer) lingerLocked() bool {
	if c.readyRecords >= c.batch.Size || c.readyBytes >= c.batch.Bytes {
		return false
	}
	if c.filing != nil {
		return true // for the rest of a fetch, which is only microseconds away
	}
	if c.batch.Linger <= 0 {
		return false
	}
	var waited time.Duration
	for e := c.turns.Front(); e != nil; e = e.Next() {
		p := e.Value.(*partition)
		if l := p.nextLaneLocked(); l != nil {
			// No more will come from a partition that is paused or leaving, and
			// the parts of a batch that was split have lingered once.
			if p.paused || p.drainingLocked() || l.head.failure != nil {
				return false
			}
			waited = max(waited, time.Since(l.head.fetched))
		}
	}
	if waited >= c.batch.Linger {
		return false
	}
	c.wakeLocked(c.batch.Linger - waited)
	return true
}

// wakeLocked dispatches after a wait. It replaces the wait before it.
func (c *Consumer) wakeLocked(wait time.Duration) {
	if c.wake != nil {
		c.wake.Reset(wait)
		return
	}
	c.wake = time.AfterFunc(wait, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.dispatchLocked()
	})
}
