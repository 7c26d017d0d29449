package shutdown

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"
)

// A Phase is a place in the order of a shutdown. Any int works: a pool that
// another pool feeds belongs in Drain+1.
type Phase int

// The usual phases, in order.
const (
	Intake  Phase = 100 // stop taking work: servers, consumers, schedulers
	Drain   Phase = 200 // finish accepted work: pools, lanes, jobs
	Flush   Phase = 300 // send what is buffered: producers, telemetry
	Release Phase = 400 // close what all of those used: database pools, files
)

// String returns the phase as code would write it, such as "Drain+1".
func (p Phase) String() string {
	if p < Intake || p >= Release+100 {
		return strconv.Itoa(int(p))
	}
	name := [...]string{"Intake", "Drain", "Flush", "Release"}[p/100-1]
	if p%100 == 0 {
		return name
	}
	return fmt.Sprintf("%s+%d", name, p%100)
}

// A plan shares a shutdown's time among its steps: the delay and the phases.
// A step may use all that is left, less a share for each phase after it.
type plan struct {
	start time.Time
	total time.Duration
	share time.Duration

	begun bool  // a phase has begun,
	phase Phase // and this is the latest

	cutoff time.Time               // when the current step must end
	cut    context.CancelCauseFunc // ends it; nil between steps
	early  *time.Timer             // calls cut, if a phase was added during the step
}

func newPlan(total time.Duration) plan {
	return plan{start: time.Now(), total: total, share: total / 100 * 8}
}

func (p *plan) end() time.Time { return p.start.Add(p.total) }

// cutoffFor returns when a step must end if later phases follow it. The share
// never grows: if it did as phases passed, the next one would get no time.
func (p *plan) cutoffFor(later int) time.Time {
	if n := time.Duration(later); n > 0 {
		p.share = max(0, min(p.share, p.total/2/n, time.Until(p.end())/(n+1)))
	}
	return p.end().Add(-p.share * time.Duration(later))
}

// phasesLocked returns the phases that have hooks and have not begun, in order.
func (c *Coordinator) phasesLocked() []Phase {
	seen := map[Phase]bool{}
	for h := range c.pending {
		seen[h.phase] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

// stepLocked begins a step, and returns its context and a function that ends it.
func (c *Coordinator) stepLocked() (context.Context, func()) {
	p := &c.plan
	p.cutoff = p.cutoffFor(len(c.phasesLocked()))
	timed, cancel := context.WithDeadline(c.base, p.cutoff)
	ctx, cut := context.WithCancelCause(timed)
	p.cut = cut
	return ctx, func() {
		cancel()
		c.mu.Lock()
		defer c.mu.Unlock()
		if p.early != nil {
			p.early.Stop()
		}
		p.cut, p.early = nil, nil
	}
}

// replanLocked shortens the current step, so that a phase whose first hook was
// added during it gets its turn as well.
func (c *Coordinator) replanLocked() {
	p := &c.plan
	if p.cut == nil {
		return
	}
	cutoff, cut := p.cutoffFor(len(c.phasesLocked())), p.cut
	if !cutoff.Before(p.cutoff) {
		return
	}
	if p.early != nil {
		p.early.Stop()
	}
	p.cutoff, p.early = cutoff, time.AfterFunc(time.Until(cutoff), func() { cut(context.DeadlineExceeded) })
}

func (c *Coordinator) delay() {
	c.mu.Lock()
	ctx, end := c.stepLocked()
	c.mu.Unlock()
	defer end()
	select {
	case <-time.After(c.cfg.Delay):
	case <-ctx.Done():
	}
}

// runPhase runs the lowest phase that has hooks, and reports whether there was one.
func (c *Coordinator) runPhase() bool {
	c.mu.Lock()
	phases := c.phasesLocked()
	if len(phases) == 0 {
		c.plan.begun, c.plan.phase = true, math.MaxInt
		c.mu.Unlock()
		return false
	}
	c.plan.begun, c.plan.phase = true, phases[0]
	var hooks []*hook
	for h := range c.pending {
		if h.phase == phases[0] {
			hooks = append(hooks, h)
			delete(c.pending, h)
		}
	}
	ctx, end := c.stepLocked()
	c.mu.Unlock()
	defer end()

	var wg sync.WaitGroup
	for _, h := range hooks {
		wg.Go(func() { c.supervise(ctx, h) })
	}
	wg.Wait()
	return true
}
