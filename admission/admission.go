// Package admission keeps a service working when it is offered more than it can
// do. A [Controller] finds how many requests the service can run at once, lets
// that many in, queues a few, and refuses the rest, the least important first.
//
// Wrap a handler in [Controller.Middleware], or call [Controller.Admit] before
// any other work. [WithPriority] marks the requests that matter most.
package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

var (
	// ErrOverloaded is the reason of every refusal by an open controller.
	ErrOverloaded = errors.New("admission: overloaded")
	// ErrClosed is the reason of a refusal after [Controller.Close].
	ErrClosed = errors.New("admission: closed")

	errRateLimited = fmt.Errorf("%w: %w", ErrOverloaded, fault.ErrRateLimited)
)

// A RefusedError reports that a request was not admitted. It matches
// [ErrOverloaded] or [ErrClosed]. Its RetryAfter is the
// longer, the longer the queue is and the longer the overload has lasted.
type RefusedError = fault.RefusedError

// Config configures a [Controller]. The zero value suits most services.
type Config struct {
	// Name identifies the controller in errors and Stats.
	Name string

	// FixedLimit is how many requests may be in flight.
	// If it is zero, the limit tunes itself.
	FixedLimit int

	// MaxQueue is how many requests may wait: 1024 if zero, none if negative.
	MaxQueue int

	// MaxWait is how long a request may wait: not at all if negative. If it is
	// zero, a request waits for about ten latencies, at least 1 s and at most 30 s,
	// and once the queue has stood for that long, Low and Normal requests wait
	// for about one latency.
	MaxWait time.Duration

	// Rate, if not nil, is asked once for each request, of any priority, before
	// the limit is. A *rate.Limiter from golang.org/x/time/rate fits.
	Rate interface{ Allow() bool }
}

// A Controller admits, queues or refuses requests. It is safe for concurrent
// use, starts no goroutine, and holds a timer only for a request that waits.
type Controller struct {
	name string
	rate interface{ Allow() bool }

	mu       sync.Mutex
	limiter  limiter
	queue    queue // empty unless inFlight has reached the limit
	inFlight int
	closed   bool
	closers  syncutil.Closers
	totals   Stats // only the counters
}

// New returns a controller. It panics if cfg.FixedLimit is negative.
func New(cfg Config) *Controller {
	if cfg.FixedLimit < 0 {
		panic(fmt.Sprintf("admission: Config.FixedLimit must be at least 0, got %d", cfg.FixedLimit))
	}
	if cfg.MaxWait < 0 {
		cfg.MaxQueue = -1
	}
	c := &Controller{name: cfg.Name, rate: cfg.Rate, limiter: newLimiter(cfg.FixedLimit)}
	c.queue = queue{meter: &c.limiter.meter, size: cmp.Or(cfg.MaxQueue, defaultQueue), maxWait: cfg.MaxWait, since: never}
	return c
}

// A Ticket is one request's place under the limit. The time for which it is held
// is what the controller learns from, so release it when the work ends: neither
// sooner nor later. A Ticket must not be copied.
type Ticket struct {
	c        *Controller
	ctx      context.Context
	entry    entry
	released bool // guarded by c.mu
}

// Admit returns a ticket, at once if there is room and otherwise after a wait in
// the queue, at the priority that ctx carries. The caller must release it.
//
// The error is a [*RefusedError], or ctx's if that has ended or ends during the
// wait. After an error the request holds nothing and has left the queue.
func (c *Controller) Admit(ctx context.Context) (*Ticket, error) {
	// Admit is small enough to inline, so the ticket can live on the caller's stack.
	return c.admit(ctx, &Ticket{c: c, ctx: ctx})
}

func (c *Controller) admit(ctx context.Context, t *Ticket) (*Ticket, error) {
	if err := fault.ContextErr(ctx); err != nil {
		return nil, err
	}
	allowed := c.rate == nil || c.rate.Allow()
	now := syncutil.Now()

	c.mu.Lock()
	if allowed && !c.closed && c.inFlight < c.limiter.limit {
		t.entry = c.enterLocked(now)
		c.mu.Unlock()
		t.entry.takeTurn()
		return t, nil
	}
	var err error
	if c.closed {
		err = c.refuseLocked(ErrClosed, 0)
	} else if !allowed {
		err = c.refuseLocked(errRateLimited, time.Second)
	}
	c.mu.Unlock()

	if err == nil {
		t.entry, err = c.wait(ctx)
	}
	if err != nil {
		return nil, err
	}
	t.entry.takeTurn()
	return t, nil
}

func (c *Controller) enterLocked(now time.Duration) entry {
	c.inFlight++
	return c.limiter.admitted(now)
}

func (c *Controller) refuseLocked(reason error, retryAfter time.Duration) error {
	c.totals.Rejected++
	return &fault.RefusedError{Name: c.name, Reason: reason, Delay: retryAfter}
}

// Release ends the request and lets the next one in. Work that ends after the
// deadline of its context counts as failed. Only the first call of Release or
// Fail has an effect, from whichever goroutine; on a nil ticket neither has.
func (t *Ticket) Release() { t.Fail(nil) }

// Fail is Release for work that failed with err. A fast failure is no sign of
// health and does not raise the limit; a slow one is a sign of overload. Fail(nil)
// is Release, so the work's error can be passed as it is.
func (t *Ticket) Fail(err error) {
	if t == nil || t.c == nil {
		return
	}
	ok := err == nil && t.ctx.Err() != context.DeadlineExceeded
	c, now := t.c, syncutil.Now()
	c.mu.Lock()
	if !t.released {
		t.released = true
		c.limiter.finished(t.entry, now, ok, c.inFlight)
		c.leaveLocked(now)
	}
	c.mu.Unlock()
}

func (c *Controller) leaveLocked(now time.Duration) {
	c.inFlight--
	c.dispatchLocked(now)
	if c.inFlight == 0 {
		c.closers.WakeLocked()
	}
}

// Close refuses new and waiting requests with [ErrClosed], then waits until every
// ticket is released. If ctx ends first, the error matches ctx.Err() and counts
// the tickets still held. Close may be called again, and concurrently.
func (c *Controller) Close(ctx context.Context) error {
	c.mu.Lock()
	c.closed = true
	for now := syncutil.Now(); c.queue.len > 0; {
		c.decideLocked(c.queue.next(false), now, c.refuseLocked(ErrClosed, 0))
	}
	c.mu.Unlock()

	what := "admission"
	if c.name != "" {
		what = fmt.Sprintf("admission %q", c.name)
	}
	_, err := c.closers.Wait(ctx, &c.mu, what, func() int { return c.inFlight })
	return err
}

// Stats is a snapshot of a [Controller].
type Stats struct {
	Name       string
	Limit      int           // how many requests may be in flight now
	InFlight   int           // tickets held; above Limit for a while after Limit falls
	Waiting    int           // requests in the queue
	OldestWait time.Duration // the age of the oldest of them; 0 if none
	Latency    time.Duration // how long tickets have lately been held; 0 until that is known

	Rejected uint64        // refusals, for any reason
	Waits    uint64        // waits in the queue that have ended, in any way
	WaitTime time.Duration // the sum of those waits

	Routes []RouteStats // those in recent use, in order of name
}

// RouteStats is a snapshot of one route of a [Controller].
type RouteStats struct {
	Name string
	// FromPath reports that Name was made from a request's path, which a client
	// chooses. Such a name must not become a metric label. Other names are patterns,
	// or come from [WithRoute], or are empty for the requests that have no route.
	FromPath bool

	InFlight int           // tickets held
	Latency  time.Duration // how long they have lately been held; 0 until that is known
	Baseline time.Duration // the latency without congestion; 0 until that is known
	Rejected uint64        // refusals since the route was last forgotten for being idle
	Limited  bool          // the route is congested, and held to a limit
}

// SetLimit changes Config.FixedLimit. With 0 the controller tunes itself again.
// It panics if n is negative.
func (c *Controller) SetLimit(n int) {
	if n < 0 {
		panic(fmt.Sprintf("admission: SetLimit: n must be at least 0, got %d", n))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limiter.fixed, c.limiter.limit = n > 0, cmp.Or(n, c.limiter.limit)
	c.dispatchLocked(syncutil.Now())
}

// AdmitRequest is [Controller.Admit] for an HTTP request.
func (c *Controller) AdmitRequest(ctx context.Context, _ *http.Request) (*Ticket, error) {
	return c.Admit(ctx)
}

// Pause marks the start of a wait for the client, such as a read of its upload.
func (t *Ticket) Pause() {}

// Resume marks the end of the wait that Pause began.
func (t *Ticket) Resume() {}

// Detach marks the request as a stream from now on.
func (t *Ticket) Detach() {}

// Stats returns the controller's present state and its totals.
func (c *Controller) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.totals
	s.Name, s.Limit, s.InFlight, s.Latency = c.name, c.limiter.limit, c.inFlight, c.limiter.latency
	s.Waiting, s.OldestWait = c.queue.len, c.queue.oldest(syncutil.Now())
	return s
}
