package bulkhead

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// Config sets up a [Bulkhead].
type Config struct {
	// Name appears in errors and Stats.
	Name string
	// Limit is the number of permits. It is required.
	Limit int
	// MaxWaiting is how many callers may wait for permits. The next is refused
	// with ErrFull. Zero means 1024, and a negative value that nobody waits.
	MaxWaiting int
}

// A Bulkhead hands out a limited number of permits. Waiters are served first
// come, first served, and a newcomer never overtakes one, even if it asks for less.
//
// Releasing a permit happens before the acquisition that it makes room for.
// A Bulkhead is made by [New], and is safe for concurrent use.
type Bulkhead struct {
	// The count of permits lives in one of two places. Normally it is in free,
	// and acquiring or releasing is one atomic operation. While anyone holds the
	// lock or waits, the bulkhead is closed or more than the limit are in use,
	// the count is in inUse and free is negative: locked, plus any permits
	// released since. That sends every caller through the lock, so none
	// overtakes a waiter or misses waking one.
	free     atomic.Int64
	rejected atomic.Uint64

	name               string
	maxWaiting         int
	errFull, errClosed error

	mu         syncutil.SpinMutex // taken through lock and unlock, which move the count
	limit      int
	inUse      int
	closed     bool
	waiters    syncutil.List[*waiter]
	untimed    syncutil.List[*waiter] // the waiters that rely on alarm
	alarm      *time.Timer            // nil if there are none
	alarmAfter time.Duration
	toWake     *waiter
	closers    syncutil.Closers
	waits      uint64
	waitTime   time.Duration
}

const (
	locked  = math.MinInt64
	forever = time.Duration(math.MaxInt64)
)

// New returns a bulkhead with all its permits free. It panics if cfg.Limit is below 1.
func New(cfg Config) *Bulkhead {
	mustBePositive("Config.Limit", cfg.Limit)
	b := &Bulkhead{
		name:       cfg.Name,
		maxWaiting: queueSize(cfg.MaxWaiting),
		errFull:    &fault.RefusedError{Name: cfg.Name, Reason: ErrFull},
		errClosed:  &fault.RefusedError{Name: cfg.Name, Reason: ErrClosed},
		limit:      cfg.Limit,
	}
	b.free.Store(int64(cfg.Limit))
	return b
}

// Acquire takes one permit, and waits for it until ctx ends.
//
// After an error the caller holds nothing. The error is [ErrFull] if MaxWaiting
// callers already wait, [ErrClosed] after Close, or the context's error. A
// context that has ended gets no permit, even if one is free.
func (b *Bulkhead) Acquire(ctx context.Context) (*Permit, error) {
	// These wrappers are small enough to inline, which keeps the permit on the
	// caller's stack.
	return b.acquire(ctx, new(Permit), 1, forever)
}

// AcquireN is like [Bulkhead.Acquire] for n permits, all or none. More than the
// limit is [ErrFull] at once. It panics if n is below 1.
func (b *Bulkhead) AcquireN(ctx context.Context, n int) (*Permit, error) {
	return b.acquire(ctx, new(Permit), n, forever)
}

// TryAcquire is like [Bulkhead.Acquire], but gives up with [ErrFull] after
// timeout. With a timeout of zero or less it does not wait.
func (b *Bulkhead) TryAcquire(ctx context.Context, timeout time.Duration) (*Permit, error) {
	return b.acquire(ctx, new(Permit), 1, timeout)
}

// Do calls fn while holding a permit of b, for which it waits as
// [Bulkhead.TryAcquire] does. Without a permit, fn does not run. The permit is
// released however fn ends, and a panic goes on to the caller.
func Do[T any](ctx context.Context, b *Bulkhead, wait time.Duration, fn func(context.Context) (T, error)) (T, error) {
	if fn == nil {
		panic("bulkhead: Do: fn is nil")
	}
	// No Permit is made, since its guard against a second release costs as much as the release.
	if ctx.Err() != nil || !b.takeFree(1) {
		if _, err := b.take(ctx, 1, wait); err != nil {
			var zero T
			return zero, err
		}
	}
	defer b.release(1)
	return fn(ctx)
}

func (b *Bulkhead) acquire(ctx context.Context, p *Permit, n int, timeout time.Duration) (*Permit, error) {
	if n < 1 {
		mustBePositive("AcquireN: n", n)
	}
	if ctx.Err() != nil || !b.takeFree(n) {
		var err error
		if p.waited, err = b.take(ctx, n, timeout); err != nil {
			return nil, err
		}
	}
	p.from, p.n = b, n
	return p, nil
}

// takeFree makes one try at taking n permits without the lock.
func (b *Bulkhead) takeFree(n int) bool {
	free := b.free.Load()
	return free >= int64(n) && b.free.CompareAndSwap(free, free-int64(n))
}

// take goes on where the first try has failed, and reports whether it had to queue.
func (b *Bulkhead) take(ctx context.Context, n int, timeout time.Duration) (waited bool, err error) {
	if ctx.Err() != nil {
		return false, fault.ContextErr(ctx)
	}
	for b.free.Load() >= int64(n) {
		syncutil.Pause()
		if b.takeFree(n) {
			return false, nil
		}
	}
	return b.acquireSlow(ctx, n, timeout)
}

func (b *Bulkhead) release(n int) {
	if b.free.Add(int64(n)) < 0 {
		b.passOn()
	}
}

// passOn hands released permits to whoever waits for them.
func (b *Bulkhead) passOn() {
	b.lock()   // counts the release
	b.unlock() // serves the waiters
}

// A Permit is the right to do one piece of work. It must not be copied.
type Permit struct {
	from     *Bulkhead
	n        int
	released atomic.Bool
	waited   bool
}

// Release gives back all that the permit stands for. It may be called from any
// goroutine. It does nothing the second time, or on a nil permit.
func (p *Permit) Release() {
	if p == nil || p.from == nil {
		return
	}
	if b, n := p.from, p.n; !p.released.Swap(true) {
		b.release(n)
	}
}

// Waited reports whether the caller had to queue for the permit. If so, a deadline
// that passes during the work may have been used up by the wait.
func (p *Permit) Waited() bool { return p != nil && p.waited }

func (b *Bulkhead) lock() {
	b.mu.Lock()
	if free := b.free.Swap(locked); free >= 0 {
		b.inUse = b.limit - int(free)
	} else {
		b.inUse -= int(free - locked)
	}
}

// unlock first serves whoever can now be served, so that no change can forget to.
func (b *Bulkhead) unlock() {
	for n := b.waiters.Front(); n != nil && n.Value.n <= b.limit-b.inUse; n = b.waiters.Front() {
		b.inUse += n.Value.n
		b.endWaitLocked(n.Value)
	}
	if b.inUse == 0 {
		b.closers.WakeLocked()
	}
	if b.waiters.Len() == 0 && !b.closed && b.inUse <= b.limit {
		// The sum wraps around, and keeps what was released under the lock.
		b.free.Add(int64(b.limit-b.inUse) - locked)
	}
	w := b.toWake
	b.toWake = nil
	b.mu.Unlock()
	for ; w != nil; w = w.nextToWake {
		close(w.woken)
	}
}

// SetLimit changes the number of permits. Those that are held stay valid, even
// above the new limit. Waiters that ask for more than it fail with [ErrFull].
// It panics if n is below 1.
func (b *Bulkhead) SetLimit(n int) {
	mustBePositive("SetLimit: n", n)
	b.lock()
	defer b.unlock()
	b.limit = n
	for node := b.waiters.Front(); node != nil; {
		w := node.Value
		if node = node.Next(); w.n > n {
			b.failLocked(w, b.tooManyLocked(w.n))
		}
	}
}

// Close refuses waiters and later callers with [ErrClosed], then waits until
// every permit is released. If ctx ends first, it returns an error that matches
// ctx.Err() and counts the permits still held. It may be called many times.
func (b *Bulkhead) Close(ctx context.Context) error {
	b.lock()
	b.closed = true
	for b.waiters.Len() > 0 {
		b.failLocked(b.waiters.Front().Value, b.errClosed)
	}
	b.unlock()

	what := "bulkhead"
	if b.name != "" {
		what = fmt.Sprintf("bulkhead %q", b.name)
	}
	// From here on the count stays in inUse, so the bare mutex will do.
	_, err := b.closers.Wait(ctx, &b.mu, what, func() int { return b.inUse })
	return err
}

// Stats is a snapshot of a [Bulkhead].
type Stats struct {
	Name       string
	Limit      int
	InUse      int           // permits held; above Limit only after it was lowered
	Waiting    int           // callers that wait for permits
	OldestWait time.Duration // how long the first of them has waited; 0 if none
	Rejected   uint64        // calls refused with ErrFull or ErrClosed so far
	Waits      uint64        // waits that have ended so far, in whatever way
	WaitTime   time.Duration // the total length of those waits
}

// Stats returns the bulkhead's figures, all from one instant.
func (b *Bulkhead) Stats() Stats {
	b.lock()
	defer b.unlock()
	s := Stats{
		Name:     b.name,
		Limit:    b.limit,
		InUse:    b.inUse,
		Waiting:  b.waiters.Len(),
		Rejected: b.rejected.Load(),
		Waits:    b.waits,
		WaitTime: b.waitTime,
	}
	if w := b.waiters.Front(); w != nil {
		s.OldestWait = syncutil.Now() - w.Value.since
	}
	return s
}
