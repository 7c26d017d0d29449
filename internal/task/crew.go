package task

import "runtime/pprof"

// collectEvery is how many tasks may end before a worker looks at the inbox.
const collectEvery = 128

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
	turns   uint   // tasks ended, to pace the looks at the inbox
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
	return c.recruit
}

// join is the start of a recruit.
func (g *Group) join(id uint64) {
	pprof.SetGoroutineLabels(g.labels) // in place of those of the request that hired it
	g.mu.Lock()
	if id != g.crew.id {
		g.mu.Unlock()
		return
	}
	g.crew.hired = false
	g.work(g.takeAndUnlock(true))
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
