package task

import (
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/internal/list"
	"github.com/asynckit/asynckit/internal/mono"
)

const (
	// tick is how long a cohort takes in tasks, and so the precision of ages.
	tick = time.Millisecond
	// burst is the size from which a timer costs a cohort less than the clock.
	burst = 32
)

// A cohort counts the tasks that were accepted within one tick.
type cohort struct {
	group *Group // never changes: finished tasks still read it

	node       list.Node[*cohort]
	id         uint64
	since      time.Duration
	size       int // tasks ever added
	queued     int // of those, not yet taken by a goroutine
	unfinished int
}

// A ledger keeps unfinished tasks in order of acceptance, whatever order they
// run in, by counting them in cohorts. The first cohort with a queued task gives
// the oldest wait, and a flush is over when the cohorts before it have gone.
//
// Reading the clock costs as much as the rest of a submit. So once the open
// cohort has a burst of tasks, a timer says when its tick is over.
type ledger struct {
	unfinished int
	cohorts    list.List[*cohort] // each has an unfinished task
	lastID     uint64
	open       *cohort // the last cohort, while it takes in tasks
	spare      *cohort
	timer      *time.Timer // only while open is in a burst
	rang       atomic.Bool
	flushes    list.List[flush]
}

type flush struct {
	lastID uint64
	done   chan struct{}
}

// add counts a new task of g, and returns its cohort.
func (l *ledger) add(g *Group) *cohort {
	if l.timer == nil || l.rang.Load() {
		l.readClock(g)
	}
	c := l.open
	c.size++
	c.queued++
	c.unfinished++
	l.unfinished++
	return c
}

// readClock makes sure that the open cohort is the current tick's.
func (l *ledger) readClock(g *Group) {
	now := mono.Now()
	if c := l.open; c != nil && l.timer == nil && now-c.since < tick {
		if c.size >= burst {
			l.rang.Store(false)
			l.timer = time.AfterFunc(tick-(now-c.since), func() { l.rang.Store(true) })
		}
		return
	}
	l.seal()
	c := l.spare
	if l.spare = nil; c == nil {
		c = &cohort{group: g}
		c.node.Value = c
	}
	l.lastID++
	c.id, c.since, c.size = l.lastID, now, 0
	l.cohorts.PushBack(&c.node)
	l.open = c
}

// seal makes the next task start a new cohort.
func (l *ledger) seal() {
	if l.timer != nil {
		l.timer.Stop()
	}
	l.open, l.timer = nil, nil
}

// finish counts the end of one of c's tasks.
func (l *ledger) finish(c *cohort) {
	l.unfinished--
	if c.unfinished--; c.unfinished > 0 {
		return
	}
	if c == l.open {
		l.seal()
	}
	l.cohorts.Remove(&c.node)
	l.spare = c

	oldest := l.cohorts.Front()
	for f := l.flushes.Front(); f != nil; f = l.flushes.Front() {
		if oldest != nil && oldest.Value.id <= f.Value.lastID {
			break
		}
		l.flushes.Remove(f)
		close(f.Value.done)
	}
}

// oldestWait returns the age of the oldest queued task. It passes over at most
// one cohort for each running task.
func (l *ledger) oldestWait() time.Duration {
	for n := l.cohorts.Front(); n != nil; n = n.Next() {
		if n.Value.queued > 0 {
			return mono.Now() - n.Value.since
		}
	}
	return 0
}
