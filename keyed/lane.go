package keyed

import (
	"github.com/asynckit/asynckit/internal/executor"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// A lane is the state of one key. It exists while the key has an unfinished
// task or a blocked submitter.
//
// A lane with tasks is either in the ready queue or has one task running, never
// both, which is all that keeps a key in order. A running task counts in
// unfinished, so its lane cannot be dropped and made again beside it.
type lane[K comparable] struct {
	key   K
	hash  uint64
	chain *lane[K] // in the table

	queue      executor.FIFO
	unfinished int
	nextReady  *lane[K]
	blocked    *blocked[K] // nil unless a submitter waits
}

// blocked holds the submitters that wait on one lane.
type blocked[K comparable] struct {
	waiters syncutil.List[executor.Waiter]
	starved syncutil.Node[*lane[K]] // in Executor.starved exactly while the lane is below PerKey
}

// A submission is a task on its way to a lane.
type submission[K comparable] struct {
	key  K
	hash uint64
	task *executor.Task
}

// fullLocked reports whether s has no room. New room goes to waiters at once,
// so it is true whenever s's lane has any.
func (e *Executor[K]) fullLocked(s submission[K]) bool {
	l := e.lanes.find(s.key, s.hash)
	return e.group.LenLocked() >= e.capacity || l != nil && l.unfinished >= e.perKey
}

// roomLocked returns a number of tasks that fit whatever their keys.
func (e *Executor[K]) roomLocked() int {
	return min(e.capacity-e.group.LenLocked(), e.perKey-e.longest)
}

func (e *Executor[K]) acceptLocked(s submission[K]) {
	l := e.lanes.findOrAdd(s.key, s.hash)
	e.group.AcceptLocked(s.task)
	l.queue.Push(s.task)
	e.longest = max(e.longest, l.unfinished+1)
	if l.unfinished++; l.unfinished == 1 {
		e.keys++
		e.readyLocked(l)
	}
}

func (e *Executor[K]) readyLocked(l *lane[K]) {
	e.ready.push(l)
	e.group.ReadyLocked()
}

func (e *Executor[K]) takeLocked() (*executor.Task, any) {
	l := e.ready.pop()
	return l.queue.Pop(), l
}

// finishLocked ends a lane's turn, and hands on the room that its task took.
func (e *Executor[K]) finishLocked(taken any) {
	l := taken.(*lane[K])
	e.longest = min(e.longest, e.group.LenLocked())
	if l.unfinished--; l.unfinished > 0 {
		e.readyLocked(l)
	} else {
		e.keys--
	}
	if l.blocked != nil && l.unfinished == e.perKey-1 {
		e.starved.PushBack(&l.blocked.starved)
	}
	e.dropIfUnusedLocked(l)

	for e.starved.Len() > 0 && e.group.LenLocked() < e.capacity {
		e.admitLocked(e.starved.Front().Value)
	}
}

func (e *Executor[K]) dropIfUnusedLocked(l *lane[K]) {
	if l.unfinished == 0 && l.blocked == nil {
		e.lanes.remove(l)
	}
}

// blockLocked makes s's submitter the last of its lane's waiters.
func (e *Executor[K]) blockLocked(s submission[K]) *executor.Waiter {
	l := e.lanes.findOrAdd(s.key, s.hash)
	if l.blocked == nil {
		l.blocked = &blocked[K]{starved: syncutil.Node[*lane[K]]{Value: l}}
		if l.unfinished < e.perKey {
			e.starved.PushBack(&l.blocked.starved)
		}
	}
	n := new(syncutil.Node[executor.Waiter])
	l.blocked.waiters.PushBack(n)
	n.Value.Task = s.task
	n.Value.Leave = func() {
		if l.blocked.waiters.Remove(n); l.blocked.waiters.Len() == 0 {
			e.starved.Remove(&l.blocked.starved)
			l.blocked = nil
			e.dropIfUnusedLocked(l)
		}
	}
	return &n.Value
}

// admitLocked gives room to the first waiter of the first starved lane.
func (e *Executor[K]) admitLocked(l *lane[K]) {
	w := &l.blocked.waiters.Front().Value
	if !w.Gone() {
		e.acceptLocked(submission[K]{l.key, l.hash, w.Task})
		e.starved.Remove(&l.blocked.starved)
		if l.unfinished < e.perKey {
			e.starved.PushBack(&l.blocked.starved)
		}
	}
	e.group.WakeLocked(w)
}

// laneQueue is a queue of lanes.
type laneQueue[K comparable] struct{ head, tail *lane[K] }

func (q *laneQueue[K]) push(l *lane[K]) {
	if q.head == nil {
		q.head = l
	} else {
		q.tail.nextReady = l
	}
	q.tail = l
}

func (q *laneQueue[K]) pop() *lane[K] {
	l := q.head
	q.head, l.nextReady = l.nextReady, nil
	if q.head == nil {
		q.tail = nil
	}
	return l
}
