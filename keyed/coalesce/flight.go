package coalesce

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// FlightConfig sets up a [Flight]. The zero value is usable.
type FlightConfig struct {
	// Name appears in errors, logs and Stats.
	Name string
	// Timeout limits each call. Zero means 30 seconds, and a negative one no limit.
	Timeout time.Duration
}

// FlightStats is a snapshot of a [Flight].
type FlightStats struct {
	Name     string
	InFlight int // calls that have not returned, even those that nobody waits for
	Waiting  int // callers

	// The rest are totals since NewFlight.
	Calls     uint64 // calls started
	Shared    uint64 // callers that joined a call, and so saved one
	Failed    uint64 // calls that gave their callers an error or a panic
	TimedOut  uint64 // calls that reached Timeout
	Abandoned uint64 // calls cancelled because all their callers left
	Rejected  uint64 // callers refused with ErrClosed
}

// A Flight makes one call for all who ask for the same key while it runs.
// It is made by [NewFlight], and is safe for concurrent use.
type Flight[K comparable, V any] struct {
	what                  string
	timeout               time.Duration
	errTimeout, errClosed error

	mu       syncutil.SpinMutex
	joinable table[K, *flightCall[K, V]]
	running  syncutil.List[*flightCall[K, V]] // also those forgotten, abandoned or timed out
	closed   bool
	closers  syncutil.Closers
	stats    FlightStats
}

type flightCall[K comparable, V any] struct {
	call[V]
	key      K
	joinable bool
	node     syncutil.Node[*flightCall[K, V]]
}

// NewFlight returns a flight with no call running.
func NewFlight[K comparable, V any](cfg FlightConfig) *Flight[K, V] {
	what, timeout := describe("flight", cfg.Name), cmp.Or(cfg.Timeout, defaultTimeout)
	return &Flight[K, V]{
		what:       what,
		timeout:    timeout,
		errTimeout: fault.Timeout(fmt.Sprintf("%s: no result after %v", what, timeout)),
		errClosed:  &RefusedError{Name: cfg.Name, Reason: ErrClosed},
		stats:      FlightStats{Name: cfg.Name},
	}
}

// Do returns the result of the call that is running for key. If there is none,
// it starts fn on a new goroutine. That call may have begun before Do did: use
// [Flight.Forget] after a write.
//
// fn's context has ctx's values, and Timeout as its deadline. When ctx ends, Do
// returns its error at once, and fn is cancelled only if nobody else waits for
// it. At Timeout every caller gets a timeout, whether or not fn returns. In both
// cases the next Do starts a new call, which may overlap the old one.
//
// A panic in fn reaches every caller as a [*PanicError]. Do panics if fn is nil.
func (f *Flight[K, V]) Do(ctx context.Context, key K, fn func(context.Context) (V, error)) (v V, err error) {
	if fn == nil {
		panic("coalesce: Do: fn is nil")
	}
	if ctx.Err() != nil {
		return v, fault.ContextErr(ctx)
	}
	c, first := f.join(ctx, key)
	if c == nil {
		return v, f.errClosed
	}
	if first {
		go func() { fault.Call(&c.call, f.what, fn, func(v V, err error) { f.returned(c, v, err) }) }()
	}
	if err := c.wait(ctx); err != nil {
		f.leave(c)
		return v, err
	}
	return c.result, c.err
}

// join adds a caller to key's call, and reports whether it had to make that call.
// It returns nil if f is closed.
func (f *Flight[K, V]) join(ctx context.Context, key K) (c *flightCall[K, V], first bool) {
	joinable := !isNaN(key)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		f.stats.Rejected++
		return nil, false
	}
	f.stats.Waiting++
	if running := f.joinable.m[key]; running != nil {
		running.callers++
		f.stats.Shared++
		return running, false
	}

	started := &flightCall[K, V]{key: key, joinable: joinable}
	started.values, started.done, started.callers = context.WithoutCancel(ctx), make(chan struct{}), 1
	if f.timeout > 0 {
		started.deadline = time.Now().Add(f.timeout)
		started.timer = time.AfterFunc(f.timeout, func() { f.expire(started) })
	}
	if joinable {
		f.joinable.put(key, started)
	}
	started.node.Value = started
	f.running.PushBack(&started.node)
	f.stats.Calls++
	return started, true
}

func (f *Flight[K, V]) returned(c *flightCall[K, V], v V, err error) {
	f.mu.Lock()
	wanted := !c.endedLocked()
	if wanted {
		if err != nil {
			f.stats.Failed++
		}
		c.result = v
		f.endLocked(c, err, context.Canceled)
	}
	if f.running.Remove(&c.node); f.running.Len() == 0 {
		f.closers.WakeLocked()
	}
	f.mu.Unlock()
	if wanted {
		close(c.done) // outside the lock, which the callers may want again at once
	}
}

func (f *Flight[K, V]) leave(c *flightCall[K, V]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if c.endedLocked() {
		return
	}
	f.stats.Waiting--
	if c.callers--; c.callers == 0 {
		f.stats.Abandoned++
		f.endLocked(c, context.Canceled, context.Canceled)
		close(c.done)
	}
}

func (f *Flight[K, V]) expire(c *flightCall[K, V]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !c.endedLocked() {
		f.stats.TimedOut++
		f.endLocked(c, f.errTimeout, context.DeadlineExceeded)
		close(c.done)
	}
}

// endLocked frees the key in the same step as it ends the call, so that nobody
// can join a call that has finished or was cancelled.
func (f *Flight[K, V]) endLocked(c *flightCall[K, V], err, ctxErr error) {
	f.forgetLocked(c)
	f.stats.Waiting -= c.callers
	c.endLocked(err, ctxErr)
}

func (f *Flight[K, V]) forgetLocked(c *flightCall[K, V]) {
	if c.joinable {
		c.joinable = false
		f.joinable.remove(c.key)
	}
}

// Forget makes the next Do for key start a new call. Those who are waiting keep
// the call that they have.
func (f *Flight[K, V]) Forget(key K) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if c := f.joinable.m[key]; c != nil {
		f.forgetLocked(c)
	}
}

// Stats returns a snapshot of f.
func (f *Flight[K, V]) Stats() FlightStats {
	f.mu.Lock()
	defer f.mu.Unlock()
	stats := f.stats
	stats.InFlight = f.running.Len()
	return stats
}

// Close refuses new callers with [ErrClosed], and waits until every call has
// returned, even one that nobody waits for. If ctx ends first, the error matches
// ctx's. When the last waiting Close gives up, the calls are cancelled, and their
// callers get a cancellation.
func (f *Flight[K, V]) Close(ctx context.Context) error {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	last, err := f.closers.Wait(ctx, &f.mu, f.what, f.running.Len)
	if last {
		f.mu.Lock()
		defer f.mu.Unlock()
		for n := f.running.Front(); n != nil; n = n.Next() {
			if c := n.Value; !c.endedLocked() {
				f.endLocked(c, errCloseGaveUp, context.Canceled)
				close(c.done)
			}
		}
	}
	return err
}
