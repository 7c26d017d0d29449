package kafka

import (
	"container/heap"
	"maps"
	"slices"
	"time"
)

// A lane is one key's records that wait, in order. A record without a key has a
// lane to itself. A lane exists only while it has records or a worker has it.
//
// A lane that a worker has outlives its assignment. So if the partition comes
// back while that handler still runs, the key's records wait for it.
type lane struct {
	p          *partition // the latest assignment that put a record in it
	state      laneState
	keyed      bool
	hash       uint64
	head, tail *item
	n, bytes   int
}

type laneState uint8

const (
	laneReady   laneState = iota // in its partition's heap
	laneRunning                  // a worker has its first records
	laneWaiting                  // for a retry, or for ever after a record failed for good
)

// A laneHeap has the lane with the lowest offset on top. Working from the lowest
// keeps the commit moving and its metadata small.
type laneHeap []readyLane

type readyLane struct {
	offset int64
	*lane
}

func (h laneHeap) Len() int           { return len(h) }
func (h laneHeap) Less(i, j int) bool { return h[i].offset < h[j].offset }
func (h laneHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }

func (h *laneHeap) Push(x any) {
	l := x.(*lane)
	*h = append(*h, readyLane{l.head.offset, l})
}

func (h *laneHeap) Pop() any {
	last := len(*h) - 1
	l := (*h)[last].lane
	(*h)[last], *h = readyLane{}, (*h)[:last]
	return l
}

// queueLocked puts fetched items into their lanes, until it meets a lane that
// has perKey already. Zero is no bound.
func (p *partition) queueLocked(perKey int) {
	for ; p.unqueued != nil; p.unqueued = p.unqueued.next {
		it := p.unqueued
		var l *lane
		if it.key != nil {
			l = p.lanes[it.hash]
		}
		if l == nil {
			it.lane = &lane{p: p, keyed: it.key != nil, hash: it.hash, head: it, tail: it, n: 1, bytes: it.size}
			if it.lane.keyed {
				p.lanes[it.hash] = it.lane
			}
			it.lane.freeLocked()
			continue
		}
		if perKey > 0 && l.n >= perKey {
			return
		}
		if l.head == nil {
			l.head = it
		} else {
			l.tail.behind = it
		}
		it.lane, l.p, l.tail = l, p, it
		l.n++
		l.bytes += it.size
		if l.state == laneReady {
			p.c.readyRecords++
			p.c.readyBytes += it.size
		}
	}
}

func (l *lane) pop() *item {
	it := l.head
	if l.head, it.behind = it.behind, nil; l.head == nil {
		l.tail = nil
	}
	l.n--
	l.bytes -= it.size
	return it
}

// unpop puts a record that has failed back at the front.
func (l *lane) unpop(it *item) {
	if it.behind, l.head = l.head, it; l.tail == nil {
		l.tail = it
	}
	l.n++
	l.bytes += it.size
}

// freeLocked lets the lane's next record start, or forgets the lane if it has none.
func (l *lane) freeLocked() {
	p := l.p
	if l.head == nil {
		if l.keyed {
			delete(p.lanes, l.hash)
		}
		return
	}
	l.state = laneReady
	heap.Push(&p.ready, l)
	p.c.readyRecords += l.n
	p.c.readyBytes += l.bytes
	p.offerLocked()
}

// claimLocked takes the lane at index i of the heap for a worker.
func (p *partition) claimLocked(i int) *lane {
	l := heap.Remove(&p.ready, i).(*lane)
	l.state = laneRunning
	p.c.readyRecords -= l.n
	p.c.readyBytes -= l.bytes
	return l
}

// A backoff is the lanes of a failed call, while they wait for their retry.
type backoff struct {
	lanes []*lane
	timer *time.Timer
}

// retryLocked frees the lanes after a wait, for which they need no worker.
func (c *Consumer) retryLocked(lanes []*lane, wait time.Duration) {
	b := &backoff{lanes: lanes}
	free := func() {
		delete(c.backoffs, b)
		for _, l := range b.lanes {
			l.freeLocked()
		}
	}
	if wait <= 0 || len(lanes) == 0 {
		free()
		return
	}
	c.backoffs[b] = struct{}{}
	b.timer = time.AfterFunc(wait, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		free()
		c.dispatchLocked()
	})
}

// dropLanesLocked forgets every record of the partition that no worker has.
func (p *partition) dropLanesLocked() {
	for len(p.ready) > 0 {
		l := p.claimLocked(len(p.ready) - 1)
		l.state = laneWaiting
	}
	for b := range p.c.backoffs {
		if b.lanes = slices.DeleteFunc(b.lanes, func(l *lane) bool { return l.p == p }); len(b.lanes) == 0 {
			b.timer.Stop()
			delete(p.c.backoffs, b)
		}
	}
	maps.DeleteFunc(p.lanes, func(_ uint64, l *lane) bool {
		l.head, l.tail, l.n, l.bytes = nil, nil, 0, 0
		return l.state != laneRunning
	})
	p.ready, p.unqueued = nil, nil
}
