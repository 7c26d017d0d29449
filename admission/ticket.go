package admission

import "context"

// A Ticket is one request's place in the service. The time for which it is held
// is what the controller learns from, so release it when the work ends: neither
// sooner nor later. Its methods may be called from any goroutine, and do nothing
// on a nil ticket or after the release. A Ticket must not be copied.
type Ticket struct {
	c   *Controller
	ctx context.Context

	// These are guarded by c.mu.
	entry    entry
	pauses   int // calls of Pause that no Resume has matched
	released bool
}

// Release ends the request and lets the next one in. Work that ends after the
// deadline of its context counts as failed. Only the first call of Release or
// Fail has an effect.
func (t *Ticket) Release() { t.Fail(nil) }

// Fail is Release for work that failed with err. A fast failure is no sign of
// health and does not raise the limit; a slow one is a sign of overload. Fail(nil)
// is Release, so the work's error can be passed as it is.
func (t *Ticket) Fail(err error) {
	if t == nil || t.c == nil {
		return
	}
	result := succeeded
	if err != nil || t.ctx.Err() == context.DeadlineExceeded {
		result = failed
	}
	c := t.c
	now := c.lock()
	if !t.released {
		t.released = true
		c.releaseLocked(&t.entry, now, result)
	}
	c.mu.Unlock()
}

// Pause says that the work now waits for its client, as in a read of an upload.
// The time until [Ticket.Resume] is no part of the route's latency. Pauses may
// overlap. [Controller.Middleware] pauses by itself.
func (t *Ticket) Pause() { t.addPauses(1) }

// Resume ends a pause.
func (t *Ticket) Resume() { t.addPauses(-1) }

func (t *Ticket) addPauses(n int) {
	if t == nil || t.c == nil {
		return
	}
	c := t.c
	now := c.lock()
	defer c.mu.Unlock()
	t.pauses = max(0, t.pauses+n)
	if !t.released {
		c.limiter.setPaused(&t.entry, now, t.pauses > 0)
	}
}

// Detach says that the request has become a stream, which may stay open for as
// long as it likes. Its start counts as a success, and the rest of its time as
// nothing. It must still be released: until then it is in flight for FixedLimit,
// MaxPerRoute, Stats and Close. [Controller.Middleware] detaches event streams and
// hijacked connections by itself.
func (t *Ticket) Detach() {
	if t == nil || t.c == nil {
		return
	}
	c := t.c
	now := c.lock()
	defer c.mu.Unlock()
	if !t.released {
		c.limiter.detach(&t.entry, now)
		c.dispatchLocked(t.entry.route, now)
	}
}

// watchClient lets the route see whether this request's client leaves: see [route.hangsWith].
func (t *Ticket) watchClient() {
	left := t.ctx.Done()
	t.c.mu.Lock()
	defer t.c.mu.Unlock()
	t.entry.route.clientLeft = left
}
