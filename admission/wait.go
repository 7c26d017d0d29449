package admission

import (
	"context"
	"math"
	"time"

	"github.com/asynckit/asynckit/internal/fault"
	"github.com/asynckit/asynckit/internal/mono"
)

// wait is the rest of Admit for a request that found no room. It returns the
// time at which the request was admitted.
func (c *Controller) wait(ctx context.Context) (time.Duration, error) {
	r := request{priority: priorityOf(ctx), budget: math.MaxInt64}
	if deadline, ok := ctx.Deadline(); ok {
		r.budget = max(time.Until(deadline), 0)
	}

	c.mu.Lock()
	now := mono.Now()
	r.arrived = now
	patience := c.queue.patience(r.priority, now, c.limiter.latency)
	w, err := c.joinLocked(r)
	nap := min(patience, c.limiter.stallTime())
	c.mu.Unlock()
	if w == nil {
		return now, err
	}

	// Waiters wake now and then to look for a stall, which no release would report.
	timer := time.NewTimer(nap)
	defer timer.Stop()
	for {
		select {
		case <-w.Value.ready:
			if ctx.Err() == nil || w.Value.err != nil {
				return w.Value.at, w.Value.err
			}
		case <-ctx.Done():
		case <-timer.C:
		}
		if err := fault.ContextErr(ctx); err != nil {
			return 0, c.abandon(w, err)
		}
		timer.Reset(c.review(w, patience))
	}
}

// joinLocked queues r and returns its place, or else admits or refuses it.
func (c *Controller) joinLocked(r request) (*waiter, error) {
	now := r.arrived
	if c.closed {
		return nil, c.refuseLocked(ErrClosed, 0)
	}
	c.unstallLocked(now)
	if c.inFlight < c.limiter.limit {
		c.enterLocked(now)
		return nil, nil
	}
	if c.queue.len >= c.queue.size {
		victim := c.queue.victim(r.priority, c.queue.overloaded(now, c.limiter.latency))
		if victim == nil {
			return nil, c.shedLocked(now)
		}
		c.decideLocked(victim, now, c.shedLocked(now))
	}
	r.ready = make(chan struct{})
	w := &waiter{Value: r}
	c.queue.push(w)
	return w, nil
}

// review refuses w if its patience has run out, and returns when to look again.
func (c *Controller) review(w *waiter, patience time.Duration) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := mono.Now()
	c.unstallLocked(now)
	left := patience - (now - w.Value.arrived)
	if left <= 0 && !w.Value.decided {
		c.decideLocked(w, now, c.shedLocked(now))
	}
	if w.Value.decided {
		return math.MaxInt64
	}
	return min(left, c.limiter.stallTime())
}

// abandon withdraws w, whose context has ended with err, and returns its error.
// A grant that raced the context loses, and the place goes to the next waiter:
// work for a caller who has left is the first thing to shed. A refusal that
// raced it stands, since it has been counted.
func (c *Controller) abandon(w *waiter, err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch now := mono.Now(); {
	case !w.Value.decided:
		c.decideLocked(w, now, err)
	case w.Value.err == nil:
		c.leaveLocked(now)
	default:
		return w.Value.err
	}
	return err
}

func (c *Controller) unstallLocked(now time.Duration) {
	c.limiter.blocked(now, c.inFlight)
	c.dispatchLocked(now)
}

// dispatchLocked gives every free place to a waiter. In an overload it refuses
// one that is too near its deadline to finish, if another can have the place.
func (c *Controller) dispatchLocked(now time.Duration) {
	for c.queue.len > 0 && c.inFlight < c.limiter.limit {
		overloaded := c.queue.overloaded(now, c.limiter.latency)
		w := c.queue.next(overloaded)
		left := w.Value.budget - max(now-w.Value.arrived, 0)
		if overloaded && c.queue.len > 1 && left < min(2*c.limiter.latency, w.Value.budget/4*3) {
			c.decideLocked(w, now, c.shedLocked(now))
			continue
		}
		c.enterLocked(now)
		c.decideLocked(w, now, nil)
	}
}

// decideLocked ends w's wait: with a place under the limit if err is nil.
func (c *Controller) decideLocked(w *waiter, now time.Duration, err error) {
	c.queue.remove(w)
	r := &w.Value
	// A release reads the clock before it takes the lock.
	r.decided, r.at, r.err = true, max(now, r.arrived), err
	c.totals.Waits++
	c.totals.WaitTime += r.at - r.arrived
	close(r.ready)
}

func (c *Controller) shedLocked(now time.Duration) error {
	return c.refuseLocked(ErrOverloaded, c.queue.shed(now, c.limiter.latency, c.limiter.limit))
}
