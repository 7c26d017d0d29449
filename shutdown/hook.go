package shutdown

import (
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

var errOverran = fault.Timeout("did not finish in time")

type hook struct {
	phase   Phase
	name    string
	stop    func(context.Context) error
	abandon func() // optional: what to do when stop runs out of time
}

// Add registers stop to be called once, in phase p. Its context is live when it
// starts, and ends when the phase's time does. If it fails, panics or hangs,
// the shutdown's error names it and the later phases still run.
//
// If p has already begun, stop starts at once on its own goroutine, and a
// shutdown that is still running waits for it.
func (c *Coordinator) Add(p Phase, name string, stop func(context.Context) error) {
	if stop == nil {
		panic("shutdown: Add: stop is nil")
	}
	c.add(&hook{phase: p, name: name, stop: stop})
}

func (c *Coordinator) add(h *hook) {
	c.mu.Lock()
	defer c.mu.Unlock()
	limit, running := time.Until(c.plan.end()), &c.late
	switch {
	case !c.stopping.Load(), limit > 0 && (!c.plan.begun || h.phase > c.plan.phase):
		c.pending[h] = struct{}{}
		c.replanLocked()
		return
	case c.finished, limit <= 0:
		limit, running = c.cfg.Grace, &c.after
	}
	*running++
	go func() {
		ctx, cancel := context.WithTimeout(c.base, limit)
		defer cancel()
		c.supervise(ctx, h)

		c.mu.Lock()
		defer c.mu.Unlock()
		*running--
		c.notifyLocked()
	}()
}

// Go starts run now, on its own goroutine. In phase p it cancels run's context
// and waits for run to return.
//
// If run returns an error or panics, that starts the shutdown and is part of
// its result. Returning nil does not, and neither does returning
// [context.Canceled] after the context was cancelled.
func (c *Coordinator) Go(p Phase, name string, run func(context.Context) error) {
	if run == nil {
		panic("shutdown: Go: run is nil")
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	h := &hook{phase: p, name: name, stop: func(context.Context) error {
		cancel()
		<-done
		return nil
	}}
	c.add(h)
	go c.call(ctx, "shutdown service", name, run, func(err error) {
		defer close(done)
		defer cancel()
		if ctx.Err() == nil || !onlyCanceled(err) {
			c.serviceEnded(h, err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.pending, h)
	})
}

// onlyCanceled reports whether err is a cancellation with no failure joined to it.
func onlyCanceled(err error) bool {
	for e := err; e != nil; e = errors.Unwrap(e) {
		if joined, ok := e.(interface{ Unwrap() []error }); ok {
			for _, member := range joined.Unwrap() {
				if !onlyCanceled(member) {
					return false
				}
			}
		}
	}
	return errors.Is(err, context.Canceled)
}

// serviceEnded starts the shutdown if err is not nil.
func (c *Coordinator) serviceEnded(h *hook, err error) {
	if err != nil {
		c.fail(context.Background(), h, err)
		c.begin(context.Background(), c.cfg.Grace, fmt.Sprintf("service %q failed", h.name))
	}
}

// call runs fn under pprof labels, and passes its outcome to done however it exits.
func (c *Coordinator) call(ctx context.Context, kind, name string, fn func(context.Context) error, done func(error)) {
	pprof.SetGoroutineLabels(syncutil.Labels(kind, name))
	var err error
	returned := false
	defer func() {
		if !returned {
			err = fault.Recovered(ctx, c.log(), kind+" "+name, recover())
		}
		done(err)
	}()
	err = fn(ctx)
	returned = true
}

// supervise runs h, and returns when h has or when ctx ends.
func (c *Coordinator) supervise(ctx context.Context, h *hook) {
	var err error
	var overran bool
	done := make(chan struct{})
	go c.call(ctx, "shutdown hook", h.name, h.stop, func(e error) {
		err, overran = e, ctx.Err() != nil
		close(done)
	})
	returned := func() bool {
		select {
		case <-done:
			return true
		default:
			return false
		}
	}

	select {
	case <-done:
	case <-ctx.Done():
	}
	if returned() && !overran {
		if err != nil {
			c.fail(ctx, h, err)
		}
		return
	}

	c.log().ErrorContext(ctx, "shutdown: out of time", "phase", h.phase.String(), "name", h.name, "stacks", syncutil.DumpNamed(h.name))
	if h.abandon != nil {
		h.abandon()
	}
	// A hook that heeds its context is returning at this moment, perhaps with a
	// count of what it left. The next phase does not wait for that.
	c.record(func() error {
		if returned() && err != nil {
			return h.wrap(fmt.Errorf("%w: %w", errOverran, err))
		}
		return h.wrap(errOverran)
	})
}

func (h *hook) wrap(err error) error {
	return fmt.Errorf("shutdown: %q in %v: %w", h.name, h.phase, err)
}

func (c *Coordinator) fail(ctx context.Context, h *hook, err error) {
	if _, logged := errors.AsType[*PanicError](err); !logged {
		c.log().ErrorContext(ctx, "shutdown: failed", "phase", h.phase.String(), "name", h.name, "error", err)
	}
	c.record(func() error { return h.wrap(err) })
}

func (c *Coordinator) record(failure func() error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.finished {
		c.failures = append(c.failures, failure)
	}
}
