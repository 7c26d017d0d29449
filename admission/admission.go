// Package admission keeps a service working when it is offered more than it can
// do. A [Controller] watches the latency of each route. When a route is congested,
// it lets in as many of that route's requests as the service can run, queues a few,
// and refuses the rest, the least important first. Other routes are left alone.
//
// Wrap a handler in [Controller.Middleware], or call [Controller.Admit] before
// any other work. [WithPriority] marks the requests that matter most, and
// [WithTenant] keeps one customer from crowding out the others.
package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

	// FixedLimit is how many requests may be in flight, on all routes together.
	// If it is zero, the controller tunes itself.
	FixedLimit int

	// MaxPerRoute is how many requests of one route a self-tuning controller lets
	// be in flight, however healthy the route is: 100,000 if zero. It is what bounds
	// streams and long polls. A route whose handlers hang is stopped at 10,000 or sooner.
	MaxPerRoute int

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

const (
	defaultQueue    = 1024
	defaultPerRoute = 100_000
)

// A Controller admits, queues or refuses requests. It is safe for concurrent
// use, starts no goroutine, and holds a timer only for a request that waits.
type Controller struct {
	name  string
	rate  interface{ Allow() bool }
	paths paths
	cpu   cpuBacklog

	mu       sync.Mutex
	clock    clock
	routes   routeTable
	limiter  limiter
	queue    queue
	refusals map[refusal]*RefusedError
	closed   bool
	closers  syncutil.Closers
	totals   Stats // only the counters
}

// New returns a controller. It panics if cfg.FixedLimit or cfg.MaxPerRoute is negative.
func New(cfg Config) *Controller {
	mustNotBeNegative("Config.FixedLimit", cfg.FixedLimit)
	mustNotBeNegative("Config.MaxPerRoute", cfg.MaxPerRoute)
	if cfg.MaxWait < 0 {
		cfg.MaxQueue = -1
	}
	return &Controller{
		name:     cfg.Name,
		rate:     cfg.Rate,
		clock:    clock{origin: syncutil.Now()},
		routes:   routeTable{byName: map[string]*route{}},
		limiter:  limiter{fixed: cfg.FixedLimit, perRoute: cmp.Or(cfg.MaxPerRoute, defaultPerRoute)},
		queue:    queue{size: cmp.Or(cfg.MaxQueue, defaultQueue), maxWait: cfg.MaxWait},
		refusals: map[refusal]*RefusedError{},
	}
}

func mustNotBeNegative(what string, n int) {
	if n < 0 {
		panic(fmt.Sprintf("admission: %s must be at least 0, got %d", what, n))
	}
}

// Admit returns a ticket, at once if there is room and otherwise after a wait in
// the queue. The route, the priority and the tenant are those that ctx carries.
// The caller must release the ticket.
//
// The error is a [*RefusedError], or ctx's if that has ended or ends during the
// wait. After an error the request holds nothing and has left the queue.
func (c *Controller) Admit(ctx context.Context) (*Ticket, error) {
	// Admit is small enough to inline, so the ticket can live on the caller's stack.
	return c.admitNamed(&Ticket{c: c, ctx: ctx})
}

func (c *Controller) admitNamed(t *Ticket) (*Ticket, error) {
	return c.admit(t, routeName{text: routeOf(t.ctx)})
}

func (c *Controller) admit(t *Ticket, name routeName) (*Ticket, error) {
	ctx := t.ctx
	if err := fault.ContextErr(ctx); err != nil {
		return nil, err
	}
	allowed := c.rate == nil || c.rate.Allow()
	backlogged := c.cpu.long() && c.cpu.excludes(priorityOf(ctx))

	now := c.lock()
	r := c.routes.get(name, now)
	c.dispatchLocked(r, now) // those who already wait come first
	var err error
	switch {
	case c.closed:
		err = c.refuseLocked(r, ErrClosed, 0)
	case !allowed:
		err = c.refuseLocked(r, errRateLimited, time.Second)
	case backlogged && c.limiter.fixed == 0 && c.cpu.sheds(r, now):
		err = c.refuseLocked(r, ErrOverloaded, time.Second)
	case c.limiter.fits(r):
		t.entry = c.limiter.admit(r, now)
	case c.queue.size <= 0:
		c.limiter.waiting(r, Normal, now)
		t.entry, err = c.turnAwayLocked(r, now)
	}
	c.mu.Unlock()

	if err == nil && t.entry.route == nil {
		t.entry, err = c.wait(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	if t.entry.watched {
		t.watchClient()
	}
	if t.entry.yields {
		c.cpu.yield(&t.entry.route.cpu)
	}
	return t, nil
}

// lock locks c.mu and returns the time.
func (c *Controller) lock() time.Duration {
	reading := syncutil.Now()
	c.mu.Lock()
	return c.clock.advance(reading)
}

type refusal struct {
	reason     error
	retryAfter time.Duration
}

// refuseLocked counts a refusal and returns its error. Equal refusals share one, so
// that an overload makes no garbage. There are few, because retryAfter is rounded.
func (c *Controller) refuseLocked(r *route, reason error, retryAfter time.Duration) error {
	c.totals.Rejected++
	r.rejected++
	key := refusal{reason, retryAfter}
	err := c.refusals[key]
	if err == nil {
		err = &RefusedError{Name: c.name, Reason: reason, Delay: retryAfter}
		c.refusals[key] = err
	}
	return err
}

// SetLimit changes Config.FixedLimit, and with 0 lets the controller tune itself
// again. A higher limit admits waiters at once; a lower one takes no ticket back.
// It panics if n is negative.
func (c *Controller) SetLimit(n int) {
	mustNotBeNegative("SetLimit: n", n)
	now := c.lock()
	defer c.mu.Unlock()
	c.limiter.setFixed(n)
	c.queue.regroup(c.limiter.groupOf)
	c.dispatchLocked(&c.routes.unnamed, now)
}

// Close refuses new and waiting requests with [ErrClosed], then waits until every
// ticket is released. If ctx ends first, the error matches ctx.Err() and counts
// the tickets still held. Close may be called again, and concurrently.
func (c *Controller) Close(ctx context.Context) error {
	now := c.lock()
	c.closed = true
	for _, w := range c.queue.waiters() {
		c.decideLocked(w, now, entry{}, c.refuseLocked(w.Value.route, ErrClosed, 0))
	}
	c.mu.Unlock()

	what := "admission"
	if c.name != "" {
		what = fmt.Sprintf("admission %q", c.name)
	}
	_, err := c.closers.Wait(ctx, &c.mu, what, func() int { return c.limiter.inFlight })
	return err
}
