// Package breaker stops calling a dependency that keeps failing, so that
// callers fail fast and the dependency can recover.
//
// Keep one [Breaker] for each dependency, and make every call through [Do].
// Neither an impatient client nor a failing sibling call opens it.
package breaker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// ErrOpen is matched by the error of a call that the breaker refused.
var ErrOpen = errors.New("breaker: open")

// A RefusedError reports that a call was turned away: its function never ran.
// It matches [ErrOpen]. Its RetryAfter is the
// time until a probe, or 0 if that is unknown.
type RefusedError = fault.RefusedError

// A Breaker is a circuit breaker, safe for concurrent use. Make one with [New].
//
// Each change of state begins a new period, and a call's outcome counts only in
// the period in which it began. So a straggler neither reopens a breaker that
// has recovered nor frees a newer probe's slot. There is no timer: the
// breaker catches up with the clock when it is next used or asked.
//
// While the window holds nothing but good calls, one more would change nothing.
// So unless SlowCall is set, calls to a healthy dependency take no lock and write
// no shared memory.
type Breaker struct {
	cfg Config

	// Written under mu, and read without it.
	closedPeriod atomic.Uint64 // period while closed, else 0
	spotless     atomic.Bool   // closed, and the window is full of good calls

	mu               sync.Mutex
	state            State
	period           uint64
	window           window
	openedAt         time.Duration
	forced           bool                         // open until Reset
	probes           syncutil.List[time.Duration] // when each probe that holds a slot began
	goodProbes       int
	running          syncutil.List[timing] // with SlowCall: this period's calls that are not slow yet, oldest first
	refusal          *RefusedError         // the latest
	opened, rejected uint64
	changes          []change // not yet given to OnStateChange
	notifying        bool     // a goroutine is working through changes
}

type change struct{ from, to State }

// A call is one admitted run of a function.
type call struct {
	period uint64
	probe  *syncutil.Node[time.Duration] // nil while closed
	timed  *syncutil.Node[timing]        // nil without SlowCall
	// changed says that OnStateChange is due. The caller sees to that once it is
	// ready to give back its slot, since the hook may call Goexit.
	changed bool
}

// Stats is a snapshot of a [Breaker].
type Stats struct {
	Name  string
	State State
	// The calls in the window, and how many of them failed or were slow. The
	// window stands still from when the breaker opens, and empties when it closes.
	Calls, Failures, Slow int
	Opened                uint64 // times that it has opened
	Rejected              uint64 // calls refused so far
}

// New returns a closed Breaker. It panics on an impossible setting.
func New(cfg Config) *Breaker {
	b := &Breaker{cfg: cfg.filled()}
	b.window.size = b.cfg.Window
	b.enterLocked(Closed)
	return b
}

// State returns the current state.
func (b *Breaker) State() State {
	if b.closedPeriod.Load() != 0 && b.cfg.SlowCall == 0 {
		return Closed
	}
	return b.Stats().State
}

// Stats returns a snapshot.
func (b *Breaker) Stats() Stats {
	b.mu.Lock()
	defer b.unlockAndNotify()
	now := syncutil.Now()
	b.countSlowLocked(now)
	b.advanceLocked(now)
	return Stats{
		Name: b.cfg.Name, State: b.state,
		Calls: len(b.window.ring), Failures: b.window.failures, Slow: b.window.slow,
		Opened: b.opened, Rejected: b.rejected,
	}
}

// ForceOpen opens the breaker and keeps it open, with no probes, until
// [Breaker.Reset]. Calls that are running go on, and count as nothing.
func (b *Breaker) ForceOpen() {
	b.mu.Lock()
	defer b.unlockAndNotify()
	b.countSlowLocked(syncutil.Now())
	b.enterLocked(Open)
	b.forced = true
}

// Reset closes the breaker and empties its window. Calls that are running go
// on, and count as nothing.
func (b *Breaker) Reset() {
	b.mu.Lock()
	defer b.unlockAndNotify()
	b.countSlowLocked(syncutil.Now())
	b.enterLocked(Closed)
}

// admit decides on a call that is to be timed, or did not find the breaker closed.
func (b *Breaker) admit() (call, error) {
	b.mu.Lock()
	now := syncutil.Now()
	b.countSlowLocked(now)
	wait := b.advanceLocked(now)
	c := call{period: b.period}
	if b.state == HalfOpen {
		c.probe = b.takeProbeLocked(now)
	}
	if b.state != Closed && c.probe == nil {
		err := b.refuseLocked(wait)
		b.unlockAndNotify()
		return call{}, err
	}
	if b.cfg.SlowCall > 0 {
		c.timed = b.timeLocked(now)
	}
	c.changed = len(b.changes) > 0
	b.mu.Unlock()
	return c, nil
}

// takeProbeLocked returns a slot for a probe, or nil if all are taken.
func (b *Breaker) takeProbeLocked(now time.Duration) *syncutil.Node[time.Duration] {
	if oldest := b.probes.Front(); oldest != nil && now-oldest.Value >= b.cfg.ProbeTimeout {
		b.probes.Remove(oldest)
	}
	if b.probes.Len() >= b.cfg.Probes {
		return nil
	}
	probe := &syncutil.Node[time.Duration]{Value: now}
	b.probes.PushBack(probe)
	return probe
}

// hintPrecision is how much too long a refusal's RetryAfter may be. Refusals within
// that time share one error, so a flood of them leaves the collector nothing to do.
const hintPrecision = time.Millisecond

// refuseLocked counts a refusal, and returns its error.
func (b *Breaker) refuseLocked(wait time.Duration) error {
	b.rejected++
	if b.refusal == nil || b.refusal.Delay < wait || b.refusal.Delay-wait >= hintPrecision {
		b.refusal = &RefusedError{Name: b.cfg.Name, Reason: ErrOpen, Delay: wait}
	}
	return b.refusal
}

// record counts the outcome of a call.
func (b *Breaker) record(c call, o outcome) {
	b.mu.Lock()
	defer b.unlockAndNotify()
	var place uint64
	if c.timed != nil {
		b.countSlowLocked(syncutil.Now())
		place = b.stopTimingLocked(c.timed)
	}
	if c.period != b.period {
		return
	}
	if c.probe != nil {
		b.probes.Remove(c.probe)
	}
	switch {
	case o == ignored || o == good && place != 0: // a slow call has been counted
	case b.state == Closed:
		if !b.window.markFailed(place) {
			b.window.add(o)
		}
		b.reviewLocked()
	case o != good:
		b.enterLocked(Open)
	default:
		if b.goodProbes++; b.goodProbes == b.cfg.Probes {
			b.enterLocked(Closed)
		}
	}
}

// reviewLocked opens a closed breaker if its window now calls for that.
func (b *Breaker) reviewLocked() {
	w := &b.window
	if len(w.ring) >= b.cfg.MinCalls && (w.reaches(w.failures, b.cfg.FailureRate) || w.reaches(w.slow, b.cfg.SlowRate)) {
		b.enterLocked(Open)
	} else if spotless := w.spotless(); spotless != b.spotless.Load() {
		b.spotless.Store(spotless)
	}
}

// advanceLocked turns an open breaker half open if that is due, and otherwise
// returns how long until it is.
func (b *Breaker) advanceLocked(now time.Duration) time.Duration {
	if b.state != Open || b.forced {
		return 0
	}
	if wait := b.cfg.OpenFor - (now - b.openedAt); wait > 0 {
		return wait
	}
	b.enterLocked(HalfOpen)
	return 0
}

// enterLocked begins a new period.
func (b *Breaker) enterLocked(to State) {
	from := b.state
	b.state, b.forced, b.goodProbes = to, false, 0
	b.period++
	b.probes = syncutil.List[time.Duration]{}
	for b.running.Len() > 0 {
		b.running.Remove(b.running.Front())
	}
	b.spotless.Store(false)
	if to == Closed {
		b.window.clear()
		b.closedPeriod.Store(b.period)
	} else {
		b.closedPeriod.Store(0)
	}
	if from == to {
		return
	}
	if to == Open {
		b.openedAt = syncutil.Now()
		b.opened++
	}
	if b.cfg.OnStateChange != nil {
		b.changes = append(b.changes, change{from, to})
	}
}

func (b *Breaker) notify() {
	if b.cfg.OnStateChange != nil {
		b.mu.Lock()
		b.unlockAndNotify()
	}
}

// unlockAndNotify releases b.mu and gives the queued changes to OnStateChange.
// If a goroutine is doing that already, perhaps further up this very stack,
// they are left to it, which keeps them in order.
func (b *Breaker) unlockAndNotify() {
	for !b.notifying && len(b.changes) > 0 {
		next := b.changes[0]
		b.changes, b.notifying = b.changes[1:], true
		b.mu.Unlock()
		b.tell(next)
		b.mu.Lock()
		b.notifying = false
	}
	b.mu.Unlock()
}

func (b *Breaker) tell(c change) {
	returned := false
	defer func() {
		if !returned { // Goexit: the changes behind this one are still due
			b.mu.Lock()
			b.notifying = false
			b.unlockAndNotify()
		}
	}()
	fault.Contain(context.Background(), "breaker OnStateChange", func() { b.cfg.OnStateChange(c.from, c.to) })
	returned = true
}
