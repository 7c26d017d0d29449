package future

import (
	"context"
	"log/slog"

	"github.com/asynckit/asynckit/fault"
)

// An edge leads from a source to a stage. See [node] for its life.
type edge struct {
	to     target
	index  int32 // which of the stage's inputs this is
	shield bool  // dropping it cancels nothing

	// Guarded by the source's lock, and once due owned by whoever will fire it.
	dropped    bool
	prev, next *edge

	// Owned by whoever settles the stage.
	source  *node
	sibling *edge
}

// A target is a stage as its edges see it. Both methods return what they made due.
type target interface {
	// fire is called once for each edge: its source has settled, or it was dropped.
	fire(*edge) queue
	// fail is called when fire panics.
	fail(error) queue
}

// A queue is a list of edges: the stages of a pending future, or what is due.
// Unlike a list.List it is one word, passed by value and joined to another in
// constant time, so settling never allocates. The head's prev is the tail.
type queue struct{ head *edge }

func only(e *edge) queue {
	e.prev = e
	return queue{e}
}

func (q *queue) append(more queue) {
	switch {
	case more.head == nil:
	case q.head == nil:
		*q = more
	default:
		tail := q.head.prev
		tail.next = more.head
		q.head.prev, more.head.prev = more.head.prev, tail
	}
}

func (q *queue) pushFront(e *edge) {
	rest := *q
	*q = only(e)
	q.append(rest)
}

func (q *queue) remove(e *edge) {
	if e.next != nil {
		e.next.prev = e.prev
	} else if e != q.head {
		q.head.prev = e.prev
	}
	if e == q.head {
		q.head = e.next
	} else {
		e.prev.next = e.next
	}
	e.prev, e.next = nil, nil
}

// run fires the edges of q, and those that become due meanwhile. First in, first
// out is what lets a Race see its inputs in the order in which they settled.
func (q queue) run() {
	for q.head != nil {
		q.runUntilPanic()
	}
}

func (q *queue) runUntilPanic() {
	var firing *edge
	defer func() {
		if firing == nil {
			return
		}
		value := recover()
		q.append(firing.to.fail(fault.Recovered(context.Background(), slog.Default(), "future stage", value)))
		if value == nil { // Goexit: this goroutine is ending
			go queue.run(*q)
			*q = queue{}
		}
	}()
	for q.head != nil {
		firing = q.head
		q.remove(firing)
		q.append(firing.to.fire(firing))
	}
	firing = nil
}
