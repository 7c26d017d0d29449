package executor

import (
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/internal/syncutil"
)

const (
	// tick is how long a batch takes in tasks, and so the precision of ages.
	tick = time.Millisecond
	// burst is the size from which a timer costs a batch less than the clock.
	burst = 32
)

// A batch counts the tasks that were accepted within one tick.
type batch struct {
	group *Group // never changes: finished tasks still read it

	node       syncutil.Node[*batch]
	id         uint64
	since      time.Duration
	size       int // tasks ever added
	queued     int // of those, not yet taken by a goroutine
	unfinished int
}

// A tracker keeps unfinished tasks in order of acceptance, whatever order they
// run in, by counting them in batches. The first batch with a queued task gives
// the oldest wait, and a flush is over when the batches before it have gone.
//
// Reading the clock costs as much as the rest of a submit. So once the open
// batch has a burst of tasks, a timer says when its tick is over.
type tracker struct {
	unfinished int
	batches    syncutil.List[*batch] // each has an unfinished task
	lastID     uint64
	open       *batch // the last batch, while it takes in tasks
	spare      *batch
	timer      *time.Timer // only while open is in a burst
	expired    atomic.Bool
	flushes    syncutil.List[flush]
}

type flush struct {
	lastID uint64
	done   chan struct{}
}

// add counts a new task of g, and returns its batch.
func (t *tracker) add(g *Group) *batch {
	if t.timer == nil || t.expired.Load() {
		t.readClock(g)
	}
	b := t.open
	b.size++
	b.queued++
	b.unfinished++
	t.unfinished++
	return b
}

// readClock makes sure that the open batch is the current tick's.
func (t *tracker) readClock(g *Group) {
	now := syncutil.Now()
	if b := t.open; b != nil && t.timer == nil && now-b.since < tick {
		if b.size >= burst {
			t.expired.Store(false)
			t.timer = time.AfterFunc(tick-(now-b.since), func() { t.expired.Store(true) })
		}
		return
	}
	t.closeBatch()
	b := t.spare
	if t.spare = nil; b == nil {
		b = &batch{group: g}
		b.node.Value = b
	}
	t.lastID++
	b.id, b.since, b.size = t.lastID, now, 0
	t.batches.PushBack(&b.node)
	t.open = b
}

// closeBatch makes the next task start a new batch.
func (t *tracker) closeBatch() {
	if t.timer != nil {
		t.timer.Stop()
	}
	t.open, t.timer = nil, nil
}

// finish counts the end of one of b's tasks.
func (t *tracker) finish(b *batch) {
	t.unfinished--
	if b.unfinished--; b.unfinished > 0 {
		return
	}
	if b == t.open {
		t.closeBatch()
	}
	t.batches.Remove(&b.node)
	t.spare = b

	oldest := t.batches.Front()
	for f := t.flushes.Front(); f != nil; f = t.flushes.Front() {
		if oldest != nil && oldest.Value.id <= f.Value.lastID {
			break
		}
		t.flushes.Remove(f)
		close(f.Value.done)
	}
}

// oldestWait returns the age of the oldest queued task. It passes over at most
// one batch for each running task.
func (t *tracker) oldestWait() time.Duration {
	for n := t.batches.Front(); n != nil; n = n.Next() {
		if n.Value.queued > 0 {
			return syncutil.Now() - n.Value.since
		}
	}
	return 0
}
