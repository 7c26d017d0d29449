package postgres

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/asynckit/asynckit/fault"
)

// The errors of a [Lease]. ErrHeld and ErrClosed come inside a
// [*RefusedError]: use [errors.Is].
var (
	// ErrHeld means that no slot was free, so the function never ran.
	ErrHeld = errors.New("postgres: the lease is held")
	// ErrClosed means that the Lease was closed, so the function never ran.
	ErrClosed = errors.New("postgres: the lease is closed")
	// ErrLeaseLost means that the slot may be someone else's by now.
	ErrLeaseLost = errors.New("postgres: the lease was lost")
)

const (
	defaultLeaseTTL = 15 * time.Second
	minLeaseTTL     = 10 * time.Millisecond // less is a forgotten unit
	maxLeaseName    = 1024                  // well within what an index entry holds
	maxLeaseWaiters = 1 << 16

	// releaseWait is the longest that a slow database delays the return of Do.
	releaseWait = time.Second
)

// A RefusedError reports that a call was turned away, and its function never ran.
type RefusedError = fault.RefusedError

// LeaseConfig configures a [Lease].
type LeaseConfig struct {
	// Name says which lease this is: those with the same name in one database
	// share their slots. It is required, and has at most 1024 bytes of any value.
	Name string

	// Slots is how many calls may run at once, in all processes together.
	// Zero means 1, which makes a lock or elects a leader.
	Slots int

	// TTL is how long a slot stays taken after its last renewal, and so the
	// longest that a dead process keeps it. It does not limit how long a call
	// runs. Zero means 15 s; the least is 10 ms.
	TTL time.Duration
}

// A Lease limits how many calls run at once across processes. Waiting calls are
// served in order of arrival, whichever process they are in.
//
// A Lease is made by [NewLease], and is safe for concurrent use.
type Lease struct {
	// Callers never talk to the database. They change the state below and ask for
	// a sync. One goroutine then sends the whole state in one statement, and hands
	// out the slots that come back. So any number of callers need one connection,
	// a caller that leaves interrupts no statement, and the remedy for every
	// failure is to sync again.
	cfg   LeaseConfig
	pool  *pgxpool.Pool // the caller's, of which only the settings are used
	key   int64         // a hash of the name
	owner int64         // tells this value's rows from those of others
	wake  chan struct{} // tells the goroutine that nextSync or closed has changed

	mu       sync.Mutex
	waiters  list.List            // of *leaseCall: the calls of Do, oldest first
	tries    list.List            // of *leaseCall: the calls of TryDo
	running  map[int64]*leaseCall // by token number
	stats    LeaseStats           // the totals
	closed   bool
	closers  int           // calls of Close that wait
	drained  chan struct{} // closed, and forgotten, when no call and no goroutine is left
	syncing  bool          // a goroutine watches nextSync
	loops    int           // that goroutine, and earlier ones that are still closing connections
	nextSync time.Time     // zero if there is no need for one
	synced   chan struct{} // closed when the next sync to start has ended
	syncState
}

// A leaseCall is one call of Do or TryDo. Its Lease's mutex guards it.
type leaseCall struct {
	lease   *Lease
	cancel  context.CancelCauseFunc // ends the function's context
	arrived time.Time
	queue   *list.List // nil once the call has left it
	element *list.Element
	ready   chan struct{} // closed when the call has a slot or a refusal
	refusal error

	number  int64       // zero until it has a slot
	renewed time.Time   // when the statement that granted or last renewed the slot was sent
	expiry  *time.Timer // cancels the function if renewals stop
	lost    bool
}

// NewLease returns a lease in pool's database, where [Migrate] must have run by
// the time that it is used.
//
// It takes no connection from pool, so a busy pool cannot hold up a renewal.
// While they are in use, all the leases of a pool share up to 4 other connections
// that are made in the same way, one of them for LISTEN.
//
// It panics if pool is nil or a setting is out of range.
func NewLease(pool *pgxpool.Pool, cfg LeaseConfig) *Lease {
	cfg.Slots, cfg.TTL = cmp.Or(cfg.Slots, 1), cmp.Or(cfg.TTL, defaultLeaseTTL)
	switch {
	case pool == nil:
		panic("postgres: NewLease: pool is nil")
	case cfg.Name == "" || len(cfg.Name) > maxLeaseName:
		panic(fmt.Sprintf("postgres: LeaseConfig.Name must have 1 to %d bytes, got %d", maxLeaseName, len(cfg.Name)))
	case cfg.Slots < 0:
		panic(fmt.Sprintf("postgres: LeaseConfig.Slots must not be negative, got %d", cfg.Slots))
	case cfg.TTL < minLeaseTTL:
		panic(fmt.Sprintf("postgres: LeaseConfig.TTL must be at least %v, got %v", minLeaseTTL, cfg.TTL))
	}
	hash := fnv.New64a()
	hash.Write([]byte(cfg.Name))
	return &Lease{
		cfg: cfg, pool: pool, key: int64(hash.Sum64()), owner: rand.Int64(),
		wake: make(chan struct{}, 1), running: map[int64]*leaseCall{},
	}
}

// Do waits for a slot, calls fn, and releases the slot when fn returns or panics.
// It waits through an outage of the database too. If ctx ends first, fn is not
// called and the error matches ctx.Err(). Beyond 65,536 waiting calls in this
// process, it refuses with [ErrHeld].
//
// The slot is renewed for as long as fn runs, even after ctx has ended. If
// renewals fail, fn's context ends with the cause [ErrLeaseLost] a fifth of TTL
// before anyone else can take the slot. Do's error then matches ErrLeaseLost as
// well as fn's error, if any. Otherwise it is fn's.
//
// A process that is paused may wake up after its successor has started. Use
// [Token.Check] for writes that must not overlap.
//
// A call of Do within fn needs a slot of its own.
func (l *Lease) Do(ctx context.Context, fn func(context.Context, Token) error) error {
	return l.do(ctx, &l.waiters, fn)
}

// TryDo is [Lease.Do] without the wait. It refuses with [ErrHeld] if every slot
// is taken or is due to a waiting call. If the database does not answer, the
// error is a [*RefusedError] with that reason.
func (l *Lease) TryDo(ctx context.Context, fn func(context.Context, Token) error) error {
	return l.do(ctx, &l.tries, fn)
}

func (l *Lease) do(ctx context.Context, queue *list.List, fn func(context.Context, Token) error) (err error) {
	if fn == nil {
		panic("postgres: Lease: fn is nil")
	}
	if err := fault.ContextErr(ctx); err != nil {
		return err
	}
	work, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c := &leaseCall{lease: l, cancel: cancel, ready: make(chan struct{})}
	if err := l.enqueue(c, queue); err != nil {
		return err
	}
	select {
	case <-c.ready:
	case <-ctx.Done():
	}
	// A slot may have come just as ctx ended. The end of ctx wins, so that a
	// function never starts for a caller that has left.
	if ctx.Err() != nil {
		return l.abandon(ctx, c)
	}
	if c.refusal != nil {
		return c.refusal
	}
	defer func() {
		switch lost := l.release(c); {
		case !lost || errors.Is(err, ErrLeaseLost):
		case err == nil:
			err = ErrLeaseLost
		default:
			err = fmt.Errorf("%w: %w", ErrLeaseLost, err)
		}
	}()
	return fn(work, Token{Number: c.number, call: c})
}

func (l *Lease) enqueue(c *leaseCall, queue *list.List) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.closed:
		return l.refusalLocked(ErrClosed)
	case queue.Len() >= maxLeaseWaiters, queue == &l.tries && l.waiters.Len() >= l.roomLocked():
		return l.refusalLocked(ErrHeld)
	}
	c.arrived, c.queue, c.element = time.Now(), queue, queue.PushBack(c)
	if queue == &l.tries || queue.Len() <= l.roomLocked() {
		l.syncByLocked(c.arrived)
	}
	return nil
}

// roomLocked returns how many more calls this process could run. Only so many
// of its waiters need a place in the database's queue.
func (l *Lease) roomLocked() int { return l.cfg.Slots - len(l.running) }

func (l *Lease) refusalLocked(reason error) error {
	l.stats.Rejected++
	return &fault.RefusedError{Name: l.cfg.Name, Reason: reason}
}

// answerLocked takes a call out of its queue, and wakes its caller.
func (c *leaseCall) answerLocked(refusal error) {
	c.queue.Remove(c.element)
	c.queue, c.refusal = nil, refusal
	close(c.ready)
}

// oldest returns the call at the front of a queue that is not empty.
func oldest(queue *list.List) *leaseCall { return queue.Front().Value.(*leaseCall) }

// abandon undoes a call whose context ended before its function could start, and
// returns its error.
func (l *Lease) abandon(ctx context.Context, c *leaseCall) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.queue != nil {
		c.answerLocked(nil)
		if l.queued && l.waiters.Len() < l.roomLocked() {
			l.syncByLocked(time.Now())
		}
	} else if c.number != 0 {
		l.vacateLocked(c)
	}
	if l.failure != nil {
		return fmt.Errorf("%w (lease %q: %s)", fault.ContextErr(ctx), l.cfg.Name, l.failure.Error())
	}
	return fault.ContextErr(ctx)
}

// release gives up a call's slot, and reports whether it had been lost. It waits
// until the database knows, so that the process may exit as soon as Do returns.
func (l *Lease) release(c *leaseCall) (lost bool) {
	l.mu.Lock()
	lost = !c.holdsLocked()
	l.vacateLocked(c)
	if l.synced == nil {
		l.synced = make(chan struct{})
	}
	synced := l.synced
	l.mu.Unlock()

	if !lost {
		select {
		case <-synced:
		case <-time.After(releaseWait):
		}
	}
	return lost
}

func (l *Lease) vacateLocked(c *leaseCall) {
	c.expiry.Stop()
	delete(l.running, c.number)
	l.lastUse = time.Now()
	l.syncByLocked(l.lastUse)
}

// Close refuses new and waiting calls with [ErrClosed], waits for the running
// ones, and closes the connections unless another lease uses them. The pool
// stays open.
//
// If ctx ends first, the error matches ctx.Err() and counts the running calls.
// When the last waiting Close gives up, their contexts end. Each keeps its slot
// until it returns.
func (l *Lease) Close(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for _, queue := range []*list.List{&l.waiters, &l.tries} {
		for queue.Len() > 0 {
			oldest(queue).answerLocked(l.refusalLocked(ErrClosed))
		}
	}
	if l.queued {
		l.syncByLocked(time.Now())
	}
	l.wakeLoop()

	if len(l.running) > 0 || l.loops > 0 {
		if l.drained == nil {
			l.drained = make(chan struct{})
		}
		drained := l.drained
		l.closers++
		l.mu.Unlock()
		select {
		case <-drained:
		case <-ctx.Done():
		}
		l.mu.Lock()
		l.closers--
	}
	if len(l.running) == 0 {
		return nil
	}
	if l.closers == 0 {
		for _, c := range l.running {
			c.cancel(fault.Canceled("postgres: the lease was closed"))
		}
	}
	err := fault.ContextErr(ctx)
	if !errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return fmt.Errorf("postgres: lease %q: close gave up with %d unfinished: %w", l.cfg.Name, len(l.running), err)
}
