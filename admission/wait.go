package admission

import (
	"context"
	"math"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// wait is the rest of Admit for a request that found no room.
func (c *Controller) wait(ctx context.Context) (entry, error) {
	r := request{priority: priorityOf(ctx), budget: math.MaxInt64}
	if deadline, ok := ctx.Deadline(); ok {
		r.budget = max(time.Until(deadline), 0)
	}

	c.mu.Lock()
	now := syncutil.Now()
	r.arrived = now
	patience := c.queue.patience(r.priority, now)
	w, err := c.joinLocked(&r)
	nap := c.napLocked(&r, now, patience)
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
		timer.Reset(c.review(w, patience))
	}
}

// joinLocked queues r and returns its place, or else admits or refuses it.
func (c *Controller) joinLocked(r *request) (*waiter, error) {
	now := r.arrived
	if c.closed {
		return nil, c.refuseLocked(ErrClosed, 0)
	}
	c.unstallLocked(now)
	if c.inFlight < c.limiter.limit {
		r.entry = c.enterLocked(now)
		return nil, nil
	}
	if c.queue.len >= c.queue.size {
		victim := c.queue.victim(r.priority, c.queue.overloaded(now))
		if victim == nil {
			return nil, c.shedLocked(now)
		}
		c.decideLocked(victim, now, c.shedLocked(now))
	}
	r.ready = make(chan struct{})
	w := &waiter{Value: *r}
	c.queue.push(w)
	return w, nil
}

// review refuses w if its patience has run out, and returns when to look again.
func (c *Controller) review(w *waiter, patience time.Duration) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := syncutil.Now()
	c.unstallLocked(now)
	if !w.Value.decided && (now-w.Value.arrived >= patience || c.queue.hopeless(w, now)) {
		c.decideLocked(w, now, c.shedLocked(now))
	}
	if w.Value.decided {
		return math.MaxInt64
	}
	return c.napLocked(&w.Value, now, patience)
}

// napLocked returns how long r may sleep. Besides its own limits it wakes to look
// for a stall, which no release would report.
func (c *Controller) napLocked(r *request, now, patience time.Duration) time.Duration {
	waited := now - r.arrived
	if useful := r.useful(c.limiter.latency); useful > waited {
		patience = min(patience, useful)
	}
	return min(patience-waited, c.limiter.stallTime())
}

// abandon withdraws w, whose context has ended with err, and returns its error.
// A grant that raced the context loses, and the place goes to the next waiter:
// work for a caller who has left is the first thing to shed. A refusal that
// raced it stands, since it has been counted.
func (c *Controller) abandon(w *waiter, err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch now := syncutil.Now(); {
	case !w.Value.decided:
		c.decideLocked(w, now, err)
	case w.Value.err == nil:
		c.limiter.leave(w.Value.entry)
		c.leaveLocked(now)
	default:
		return w.Value.err
	}
	return err
}

func (c *Controller) unstallLocked(now time.Duration) {
	if c.limiter.blocked(now, c.inFlight) {
		c.queue.since = now // the queue waited for a measurement, not for capacity, so its age starts again
	}
	c.dispatchLocked(now)
}

// dispatchLocked gives every free place to a waiter.
func (c *Controller) dispatchLocked(now time.Duration) {
	for c.queue.len > 0 && c.inFlight < c.limiter.limit {
		w := c.queue.next(c.queue.overloaded(now))
		if c.queue.hopeless(w, now) {
			c.decideLocked(w, now, c.shedLocked(now))
			continue
		}
		w.Value.entry = c.enterLocked(now)
		c.decideLocked(w, now, nil)
	}
}

// decideLocked ends w's wait: with a place under the limit if err is nil.
func (c *Controller) decideLocked(w *waiter, now time.Duration, err error) {
	c.queue.remove(w, now)
	r := &w.Value
	r.decided, r.err = true, err
	r.entry.waited = max(now-r.arrived, 0) // a release reads the clock before it locks
	c.totals.Waits++
	c.totals.WaitTime += r.entry.waited
	close(r.ready)
}

func (c *Controller) shedLocked(now time.Duration) error {
	return c.refuseLocked(ErrOverloaded, c.queue.retryAfter(now, c.limiter.limit))
}
