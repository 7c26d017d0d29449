package future

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/asynckit/asynckit/internal/work"
)

// A node is the part of a future that does not depend on its type.
//
// Futures form a graph. An [edge] leads from a source to a stage, and lives in
// the stage's own allocation. While it is in the source's list it is the stage's
// claim. It leaves that list once, under the source's lock: because the source
// settles, or because the stage settles first and drops it. Either way it is
// then due, and fires exactly once. So a stage has one place to run its function
// or clean up, and needs no lock for the fields that only its edge touches.
//
// The obvious design, in which settling calls the stages and cancelling calls the
// sources, overflows the stack on a long chain. Here neither calls anything.
// Settling walks up the graph in a loop, dropping claims, and returns the due
// edges; [queue.run] fires them in another loop. No user code runs during the
// walk, so the work has been told to stop before anyone is woken or called.
//
// A settled node points to no other, and a fired edge's stage forgets its source
// and its function.
type node struct {
	mu      sync.Mutex
	settled atomic.Bool // set under mu, after which err and the value never change
	readers uint32      // of done: the blocked calls of Await, and two flags
	err     error
	done    chan struct{} // made on demand
	stages  queue         // the edges that lead from here
	inputs  *edge         // the edges that lead here, through sibling
	work    *work.Context // of the work that would settle this node
}

// The flags of node.readers, for readers whose leaving cannot be seen.
const (
	consumer = 1 << 30 // Future.Done was called
	producer = 1 << 31 // Promise.Done was: the one reader that is no claim
)

// closed is the Done channel of every settled future.
var closed = make(chan struct{})

func init() { close(closed) }

// lockPending locks n and reports true, unless n has settled.
func (n *node) lockPending() bool {
	if n.settled.Load() {
		return false
	}
	n.mu.Lock()
	if n.settled.Load() {
		n.mu.Unlock()
		return false
	}
	return true
}

// fail settles n with err if it is pending, and returns what that makes due.
func (n *node) fail(err error) queue {
	if !n.lockPending() {
		return queue{}
	}
	return n.settleAndUnlock(err, ErrCanceled)
}

// settleAndUnlock settles n, and returns what that makes due. The sources that
// nobody else wants are cancelled with reason.
func (n *node) settleAndUnlock(err, reason error) queue {
	stages := n.stages
	n.stages = queue{}
	inputs, done := n.publishAndUnlock(err, reason)
	due := drop(inputs, reason)
	wake(done)
	due.append(stages)
	return due
}

// publishAndUnlock makes n's result visible and stops its work. It returns the
// claims that are left to drop and the channel that is left to close.
func (n *node) publishAndUnlock(err, reason error) (*edge, chan struct{}) {
	inputs, done, work := n.inputs, n.done, n.work
	n.inputs, n.done, n.work = nil, nil, nil
	n.err = err
	n.settled.Store(true)
	n.mu.Unlock()
	if work != nil {
		work.Cancel(reason)
	}
	return inputs, done
}

func wake(done chan struct{}) {
	if done != nil {
		close(done)
	}
}

// drop gives up the claims of todo and its siblings. It cancels with reason each
// source left without a claim, whose own claims then join the list. It returns
// the edges that it unlinked, those furthest upstream first.
func drop(todo *edge, reason error) (due queue) {
	for todo != nil {
		e, source := todo, todo.source
		todo, e.source, e.sibling = e.sibling, nil, nil
		if !source.lockPending() {
			continue // whoever settled the source fires e
		}
		source.stages.remove(e)
		e.dropped = true
		due.pushFront(e)
		if e.shield || source.stages.head != nil || source.readers&^producer != 0 {
			source.mu.Unlock()
			continue
		}
		inputs, done := source.publishAndUnlock(reason, reason)
		wake(done)
		if last := inputs; last != nil {
			for last.sibling != nil {
				last = last.sibling
			}
			last.sibling, todo = todo, inputs
		}
	}
	return due
}

// link makes e a claim on n and reports true, unless n has settled.
func (n *node) link(e *edge) bool {
	if !n.lockPending() {
		return false
	}
	n.stages.append(only(e))
	n.mu.Unlock()
	return true
}

// adopt makes inputs, which are linked, the claims that n drops when it settles.
// It reports false if n has settled meanwhile: the caller must drop them.
func (n *node) adopt(inputs *edge) bool {
	if !n.lockPending() {
		return false
	}
	if n.inputs != nil {
		n.inputs.source = nil // the first source of a Compose, which has settled
	}
	n.inputs = inputs
	n.mu.Unlock()
	return true
}

// channel returns a channel that is closed once n has settled.
func (n *node) channel(reader uint32) <-chan struct{} {
	if !n.lockPending() {
		return closed
	}
	defer n.mu.Unlock()
	n.readers |= reader
	return n.doneLocked()
}

func (n *node) doneLocked() chan struct{} {
	if n.done == nil {
		n.done = make(chan struct{})
	}
	return n.done
}

// wait blocks until n settles or ctx ends, and reports whether n has settled.
func (n *node) wait(ctx context.Context) bool {
	if ctx.Err() != nil || !n.lockPending() {
		return n.settled.Load()
	}
	n.readers++
	done := n.doneLocked()
	n.mu.Unlock()

	if ended := ctx.Done(); ended == nil {
		<-done // cheaper than a select
	} else {
		select {
		case <-done:
		case <-ended:
		}
	}
	if !n.lockPending() {
		return true
	}
	if n.readers--; n.readers == 0 {
		n.done = nil // a channel from a synctest bubble must not outlive it
	}
	n.mu.Unlock()
	return false
}
