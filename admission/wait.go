package admission

import (
	"context"
	"math"
	"time"

	"github.com/asynckit/asynckit/fault"
)

// wait is the rest of Admit for a request that found no room.
func (c *Controller) wait(ctx context.Context, name routeName) (entry, error) {
	// The context is the caller's code, so it is asked while nothing is locked.
	r := request{flowKey: flowKey{priority: priorityOf(ctx), tenant: tenantOf(ctx)}, budget: math.MaxInt64}
	if deadline, ok := ctx.Deadline(); ok {
		r.budget = max(time.Until(deadline), 0)
	}

	now := c.lock()
	r.route, r.arrived = c.routes.get(name, now), now
	r.group = c.limiter.groupOf(r.route)
	w, err := c.joinLocked(&r)
	nap := c.napLocked(&r, now)
	c.mu.Unlock()
	if w == nil {
		return r.entry, err
	}

	timer := time.NewTimer(nap)
	defer timer.Stop()
	for {
		select {
		case <-w.Value.ready:
			if ctx.Err() == nil || w.Value.err != nil {
				return w.Value.entry, w.Value.err
			}
		case <-ctx.Done():
		case <-timer.C:
		}
		if err := fault.ContextErr(ctx); err != nil {
			return entry{}, c.abandon(w, err)
		}
		timer.Reset(c.review(w))
	}
}

// joinLocked queues r and returns its place, or else admits or refuses it.
func (c *Controller) joinLocked(r *request) (w *waiter, err error) {
	now := r.arrived
	if c.closed {
		return nil, c.refuseLocked(r.route, ErrClosed, 0)
	}
	if c.limiter.fits(r.route) {
		r.entry = c.limiter.admit(r.route, now)
		return nil, nil
	}
	c.limiter.waiting(r.route, r.priority, now)
	r.brief = r.priority <= Normal && c.queue.lasting(r.group, now) && !c.limiter.mayLift(r.route)
	if c.queue.len >= c.queue.size {
		victim := c.queue.victim(r)
		if victim == nil {
			r.entry, err = c.turnAwayLocked(r.route, now)
			return nil, err
		}
		c.evictLocked(victim, now)
	}
	r.ready = make(chan struct{})
	w = &waiter{Value: *r}
	c.queue.push(w)
	return w, nil
}

// review ends w's wait if its patience has run out, and returns when to look again.
func (c *Controller) review(w *waiter) time.Duration {
	now := c.lock()
	defer c.mu.Unlock()
	r := &w.Value
	if !r.decided {
		c.limiter.waiting(r.route, r.priority, now)
		c.dispatchLocked(r.route, now)
	}
	if !r.decided && (now-r.arrived >= c.queue.patience(r, c.limiter.span()) || c.queue.hopeless(r, now)) {
		c.evictLocked(w, now)
	}
	if r.decided {
		return math.MaxInt64
	}
	return c.napLocked(r, now)
}

// napLocked returns how long r may sleep. Besides its own limits it wakes to let
// the limiter see the time pass, in case no other request comes or goes.
func (c *Controller) napLocked(r *request, now time.Duration) time.Duration {
	patience, waited := c.queue.patience(r, c.limiter.span()), now-r.arrived
	if useful := r.useful(); useful > waited {
		patience = min(patience, useful)
	}
	return min(patience-waited, c.limiter.recheck(r.route, waited))
}

// abandon withdraws w, whose context has ended with err, and returns its error.
// A grant that raced the context loses, and the place goes to the next waiter:
// work for a caller who has left is the first thing to shed. A refusal that
// raced it stands, since it has been counted.
func (c *Controller) abandon(w *waiter, err error) error {
	now := c.lock()
	defer c.mu.Unlock()
	switch r := &w.Value; {
	case !r.decided:
		c.queue.gaveUp = true
		c.decideLocked(w, now, entry{}, err)
	case r.err == nil:
		c.releaseLocked(&r.entry, now, neverRan)
	default:
		return r.err
	}
	return err
}

func (c *Controller) releaseLocked(e *entry, now time.Duration, result outcome) {
	c.limiter.release(e, now, result)
	e.route.used = now
	c.dispatchLocked(e.route, now)
	if c.limiter.inFlight == 0 {
		c.closers.WakeLocked()
	}
}

// dispatchLocked gives every free place to a waiter, after something happened to r.
func (c *Controller) dispatchLocked(r *route, now time.Duration) {
	l := &c.limiter
	ticked := l.tick(now)
	r.advance(seconds(now))
	for c.queue.len > 0 && l.sharedRoom() {
		f := c.queue.next(l.shares)
		if f == nil {
			break
		}
		c.serveLocked(f, now)
	}
	// Other routes' own room changes only with time, so they wait for a tick.
	c.serveRouteLocked(r, now)
	for i := 0; ticked && c.queue.len > 0 && i < len(l.active); i++ {
		c.serveRouteLocked(l.active[i], now)
	}
}

func (c *Controller) serveRouteLocked(r *route, now time.Duration) {
	for r.waiters > 0 && c.limiter.fixed == 0 && c.limiter.fits(r) {
		c.serveLocked(c.queue.nextOf(r), now)
	}
}

func (c *Controller) serveLocked(f *flow, now time.Duration) {
	if w := c.queue.take(f, now); c.queue.hopeless(&w.Value, now) {
		c.evictLocked(w, now)
	} else {
		c.decideLocked(w, now, c.limiter.admit(w.Value.route, now), nil)
	}
}

func (c *Controller) evictLocked(w *waiter, now time.Duration) {
	e, err := c.turnAwayLocked(w.Value.route, now)
	c.decideLocked(w, now, e, err)
}

// turnAwayLocked settles a request that cannot wait, or not any longer. It is
// refused, unless its route was held back only as a precaution.
func (c *Controller) turnAwayLocked(r *route, now time.Duration) (entry, error) {
	if c.limiter.onlyPaced(r) {
		return c.limiter.admit(r, now), nil
	}
	return entry{}, c.refuseLocked(r, ErrOverloaded, c.queue.retryAfter(c.limiter.groupOf(r), now, c.limiter.inFlight))
}

// decideLocked ends w's wait: with the admission e if err is nil.
func (c *Controller) decideLocked(w *waiter, now time.Duration, e entry, err error) {
	c.queue.remove(w, now)
	r := &w.Value
	r.decided, r.entry, r.err = true, e, err
	c.totals.Waits++
	c.totals.WaitTime += now - r.arrived
	close(r.ready)
}
