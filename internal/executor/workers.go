package executor

import (
	"runtime"
	"runtime/pprof"
)

const (
	// collectEvery is how many tasks may end before a worker empties the inbox.
	// Doing that after every task would contend for the inbox's lock.
	collectEvery = 128
	// maxStale is how many workers that are no longer needed may be waiting for
	// a core before a submitter yields to them.
	maxStale = 64
	// yieldAfter is how many tasks a worker runs between waking a blocked submitter
	// and yielding to it. The submitter then finds room for that many at once.
	yieldAfter = 128
)

// A starter starts a group's workers, one at a time.
//
// A worker that finishes a task takes the next, or ends if there is none. While
// any running task has not been taken, exactly one new worker is starting, and
// it starts the next one before it calls a task of its own. So no task waits for
// a slow one while there is room for it, and yet quick tasks are run by a few
// goroutines, not by one each. A worker that yields counts as starting again.
//
// A worker that has not begun by the time the group falls idle is stale, and
// ends without a task. A later task may belong to a synctest bubble, and must
// not run on a goroutine that was started outside it.
type starter struct {
	starting   bool   // a new worker has not begun yet
	generation uint64 // rises each time that worker becomes stale
	entry      func() // its function; kept because a go statement with arguments allocates
	stale      int    // stale workers that have not begun yet
}

func (g *Group) startWorkerAndUnlock() {
	s := &g.starter
	if s.entry == nil {
		generation := s.generation
		s.entry = func() { g.begin(generation) }
	}
	s.starting = true
	entry, tooManyStale := s.entry, s.stale >= maxStale
	g.mu.Unlock()
	go entry()
	if tooManyStale {
		// The scheduler favours the newest goroutine, so a tight loop of submit
		// and wait would otherwise leave thousands of the old ones behind.
		runtime.Gosched()
	}
}

// abandon makes the worker that is starting stale.
func (s *starter) abandon() {
	s.starting, s.entry = false, nil
	s.generation++
	s.stale++
}

// begin is the first thing that a new worker does.
func (g *Group) begin(generation uint64) {
	pprof.SetGoroutineLabels(g.labels) // in place of those of the request that started it
	g.work(g.first(generation))
}

// first takes a task for the worker that was starting, unless it has become stale.
func (g *Group) first(generation uint64) (*Task, any) {
	g.mu.Lock()
	if generation != g.starter.generation {
		g.starter.stale--
		g.mu.Unlock()
		return nil, nil
	}
	g.starter.starting = false
	return g.takeAndUnlock(true)
}

// work runs t, and then other tasks until none is left to take.
func (g *Group) work(t *Task, lane any) {
	defer func() {
		if t != nil {
			go g.takeOver(t, lane)
		}
	}()
	var sinceWake int
	for t != nil {
		t.run()
		t, lane = g.next(t, lane, &sinceWake)
	}
}

// takeOver replaces a worker whose task t called runtime.Goexit.
func (g *Group) takeOver(t *Task, lane any) { g.work(g.next(t, lane, new(int))) }

// next finishes t and takes another task, if there is one to take. SinceWake
// counts this worker's tasks since it woke a submitter that it has not yielded to.
func (g *Group) next(t *Task, lane any, sinceWake *int) (*Task, any) {
	pprof.SetGoroutineLabels(g.labels) // t may have left its own
	g.mu.Lock()
	g.running--
	g.finishLocked(t)
	waiting := g.waiters.Len()
	g.cfg.Finish(lane)
	g.placeLocked()
	if *sinceWake > 0 || g.waiters.Len() < waiting {
		*sinceWake++
	}
	if *sinceWake > yieldAfter && g.untaken > 0 {
		*sinceWake = 0
		return g.first(g.unlockAndYield())
	}
	g.finished++
	return g.takeAndUnlock(g.finished%collectEvery == 0)
}

// unlockAndYield lets a submitter run that this worker has woken. The scheduler
// queues it on this worker's core, so if tasks never block it would wait until
// none was left, and the other cores would then idle until it had submitted more.
//
// The worker holds no task meanwhile, since that would hold up the task's key.
// It takes the place of the starting worker, so that yielding adds no goroutine,
// and returns its generation.
func (g *Group) unlockAndYield() uint64 {
	s := &g.starter
	if s.starting {
		s.abandon()
	}
	s.starting = true
	generation := s.generation
	g.mu.Unlock()
	runtime.Gosched()
	return generation
}

func (g *Group) takeAndUnlock(collect bool) (t *Task, lane any) {
	if collect {
		g.collectLocked(false)
	}
	if g.untaken > 0 {
		g.untaken--
		t, lane = g.cfg.Take()
		t.batch.queued--
	}
	g.unlock(collect)
	return t, lane
}
