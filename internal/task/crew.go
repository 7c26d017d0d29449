package task

import (
	"runtime"
	"runtime/pprof"
)

const (
	// collectEvery is how many tasks may end before a worker looks at the inbox.
	collectEvery = 128
	// maxDismissed is how many dismissed recruits may be waiting for a core.
	maxDismissed = 64
)

// A crew is the state of a group's goroutines.
//
// A goroutine that finishes a task takes the next, or ends if there is none.
// While any task is unmanned, exactly one new goroutine, the recruit, is on its
// way, and it hires the next before it calls a task of its own. So no task waits
// for a slow one while a place is free, and yet quick tasks are run by a few
// goroutines, not by one each.
//
// A recruit that has not arrived when the group falls idle is dismissed. It must
// not be given a task of a later busy period, which may be in a synctest bubble.
type crew struct {
	hired     bool
	id        uint64 // of the recruit; a dismissal moves it on
	recruit   func() // kept, because a go statement with arguments allocates
	dismissed int    // recruits that have yet to find that out
	turns     uint   // tasks ended, to pace the looks at the inbox
}

func (g *Group) hireAndUnlock() {
	c := &g.crew
	if c.recruit == nil {
		id := c.id
		c.recruit = func() { g.join(id) }
	}
	c.hired = true
	recruit, crowded := c.recruit, c.dismissed >= maxDismissed
	g.mu.Unlock()
	go recruit()
	if crowded {
		// The scheduler favours the newest goroutine, so a tight loop of submit
		// and wait would otherwise leave thousands of the old ones behind.
		runtime.Gosched()
	}
}

func (c *crew) dismiss() {
	c.hired, c.recruit = false, nil
	c.id++
	c.dismissed++
}

// join is the start of a recruit.
func (g *Group) join(id uint64) {
	pprof.SetGoroutineLabels(g.labels) // in place of those of the request that hired it
	g.mu.Lock()
	if id != g.crew.id {
		g.crew.dismissed--
		g.mu.Unlock()
		return
	}
	g.crew.hired = false
	g.work(g.takeAndUnlock(true))
}

// work runs t, and then other tasks until none is unmanned.
func (g *Group) work(t *Task, lane any) {
	defer func() {
		if t != nil {
			go g.takeOver(t, lane)
		}
	}()
	for t != nil {
		t.run()
		t, lane = g.next(t, lane)
	}
}

// takeOver goes on for a goroutine that t ended with runtime.Goexit.
func (g *Group) takeOver(t *Task, lane any) { g.work(g.next(t, lane)) }

// next finishes t and takes another task, if one is unmanned.
func (g *Group) next(t *Task, lane any) (*Task, any) {
	pprof.SetGoroutineLabels(g.labels) // t may have left its own
	g.mu.Lock()
	g.running--
	g.finishLocked(t)
	g.cfg.Finish(lane)
	g.placeLocked()
	g.crew.turns++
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
