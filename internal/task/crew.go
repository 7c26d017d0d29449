package task

import (
	"runtime"
	"runtime/pprof"
	"sync/atomic"

	"github.com/asynckit/asynckit/internal/spin"
)

const (
	// collectEvery is how many tasks may start before the inbox is looked at.
	collectEvery = 128
	// beatEvery is how many tasks start for each step of crew.pulse.
	beatEvery = 4
)

// A crew is the state of a group's goroutines.
//
// A goroutine that finishes a task takes the next, or ends if there is none.
// While any task is unmanned, exactly one new goroutine, the recruit, is on its
// way, and it hires the next before it calls a task of its own. So no task waits
// for a slow one while a place is free, and yet quick tasks are run by a few
// goroutines, not by one each.
//
// A recruit is dismissed when nothing is left for it. Otherwise it could be given
// a task of a later busy period, which may belong to another synctest bubble.
type crew struct {
	hired   bool
	id      uint64 // of the recruit; a dismissal moves it on
	recruit func() // kept, because a go statement with arguments allocates
	turns   uint

	// A recruit reads these without the lock.
	pulse, pulseAtHire atomic.Uint32
}

// hireOrDismissLocked returns the function to start, if it hired.
func (g *Group) hireOrDismissLocked() func() {
	c := &g.crew
	if c.hired = !c.hired; !c.hired {
		c.id++
		c.recruit = nil
		return nil
	}
	if c.recruit == nil {
		id := c.id
		c.recruit = func() { g.join(id) }
	}
	c.pulseAtHire.Store(c.pulse.Load())
	return c.recruit
}

// join is the start of a recruit.
func (g *Group) join(id uint64) {
	pprof.SetGoroutineLabels(g.labels) // in place of those of the request that hired it
	g.crew.standBy()
	g.mu.Lock()
	if id != g.crew.id {
		g.mu.Unlock()
		return
	}
	g.crew.hired = false
	g.work(g.takeAndUnlock(true))
}

// standBy waits for as long as the goroutines at work start several tasks a
// microsecond. The lock is then what limits them, and one more would slow them.
func (c *crew) standBy() {
	const racing = 2
	if c.pulse.Load()-c.pulseAtHire.Load() < racing {
		return
	}
	for {
		before := c.pulse.Load()
		spin.Pause()
		if c.pulse.Load()-before < racing {
			return
		}
		runtime.Gosched()
	}
}

// work runs t, and then other tasks until none is unmanned.
func (g *Group) work(t *Task, lane any) {
	defer func() {
		if t != nil { // it called runtime.Goexit, so another goroutine goes on
			go func() { g.work(g.next(t, lane)) }()
		}
	}()
	for t != nil {
		t.run()
		t, lane = g.next(t, lane)
	}
}

// next finishes t and takes another task, if one is unmanned.
func (g *Group) next(t *Task, lane any) (*Task, any) {
	pprof.SetGoroutineLabels(g.labels) // t may have left its own
	g.mu.Lock()
	g.running--
	g.finishLocked(t)
	g.cfg.Finish(lane)
	g.placeLocked()
	if g.crew.turns++; g.crew.turns%beatEvery == 0 {
		g.crew.pulse.Add(1)
	}
	return g.takeAndUnlock(g.crew.turns%collectEvery == 0)
}

func (g *Group) takeAndUnlock(collect bool) (t *Task, lane any) {
	if collect {
		g.collectLocked(false)
	}
	if g.unmanned > 0 {
		g.unmanned--
		t, lane = g.cfg.Take()
		t.cohort.queued--
	}
	g.unlock(collect)
	return t, lane
}
