package executor

import "github.com/asynckit/asynckit/internal/syncutil"

// maxInbox bounds an inbox, and so the memory that an idle one keeps.
const maxInbox = 512

// An Inbox lets submitters leave tasks without taking the group's lock, which
// the workers take after every task. Without it, a keyed executor is slower than
// hashed channels on very short tasks.
//
// It is open only while a new worker is starting, which will collect what
// was left, and only for as many tasks as are sure to fit. [Group.Lock] empties
// and shuts it, so whoever holds the lock sees exact counts and can ignore it.
type Inbox[E any] struct {
	// Room returns how many tasks would be accepted now, whichever they were:
	// none while a submitter waits. Accept accepts one. Both are called under the
	// group's lock.
	Room   func() int
	Accept func(E)
	spare  []E // guarded by the group's lock

	_     [64]byte // keeps the workers off the submitters' cache line
	mu    syncutil.SpinMutex
	items []E
	limit int // of len(items)
	_     [64]byte
}

// inbox is an Inbox of any type, as its group uses it.
type inbox interface {
	open()
	collect(shut bool)
}

// Put leaves e to be accepted, and reports whether it could.
func (b *Inbox[E]) Put(e E) bool {
	b.mu.Lock()
	ok := len(b.items) < b.limit
	if ok {
		b.items = append(b.items, e)
	}
	b.mu.Unlock()
	return ok
}

func (b *Inbox[E]) open() {
	limit := min(b.Room(), maxInbox)
	b.mu.Lock()
	b.limit = limit
	b.mu.Unlock()
}

func (b *Inbox[E]) collect(shut bool) {
	b.mu.Lock()
	items := b.items
	b.items = b.spare
	if b.limit -= len(items); shut {
		b.limit = 0
	}
	b.mu.Unlock()
	for _, e := range items {
		b.Accept(e)
	}
	clear(items)
	b.spare = items[:0]
}
