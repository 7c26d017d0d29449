package bulkhead

import (
	"context"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// A waiter is a caller in the queue for permits. A grant, its timeout, its
// context, SetLimit and Close can each end its wait: the first to hold the lock does.
type waiter struct {
	n       int
	timeout time.Duration
	woken   chan struct{}

	// Guarded by the bulkhead's lock, until the wait has ended.
	queued, untimed syncutil.Node[*waiter]
	since           time.Duration
	timer           *time.Timer
	err             error // nil if it was granted its permits
	nextToWake      *waiter
}

func (b *Bulkhead) acquireSlow(ctx context.Context, n int, timeout time.Duration) (waited bool, err error) {
	var w *waiter
	if timeout > 0 && b.maxWaiting > 0 {
		w = &waiter{n: n, timeout: timeout, woken: make(chan struct{})}
	} else if n == 1 && b.free.Load() == 0 {
		return false, b.refuse(b.errFull)
	}
	if queued, err := b.takeOrQueue(n, w); !queued {
		return false, err
	}

	if done := ctx.Done(); done == nil {
		<-w.woken
	} else {
		select {
		case <-w.woken:
		case <-done:
			if b.leave(w) {
				return true, fault.ContextErr(ctx)
			}
		}
	}
	if w.err == nil && ctx.Err() != nil {
		// The grant and the end of ctx landed together. A dead context takes nothing.
		b.release(n)
		return true, fault.ContextErr(ctx)
	}
	return true, w.err
}

// takeOrQueue takes n permits, refuses them, or queues w if that is not nil.
func (b *Bulkhead) takeOrQueue(n int, w *waiter) (queued bool, err error) {
	b.lock()
	defer b.unlock()
	switch {
	case b.closed:
		return false, b.refuse(b.errClosed)
	case n > b.limit:
		return false, b.refuse(b.tooManyLocked(n))
	case b.waiters.Len() == 0 && n <= b.limit-b.inUse:
		b.inUse += n
		return false, nil
	case w == nil || b.waiters.Len() >= b.maxWaiting:
		return false, b.refuse(b.errFull)
	}
	w.since, w.queued.Value, w.untimed.Value = syncutil.Now(), w, w
	b.waiters.PushBack(&w.queued)
	if w.timeout != forever {
		b.timeLocked(w)
	}
	return true, nil
}

// leave ends w's wait for its context, and reports whether it was still waiting.
func (b *Bulkhead) leave(w *waiter) bool {
	b.lock()
	defer b.unlock()
	return b.endWaitLocked(w)
}

// endWaitLocked takes w out of the queue, and reports whether it was there.
// The caller sets w.err, or counts w's permits. Unlocking wakes w.
func (b *Bulkhead) endWaitLocked(w *waiter) bool {
	if !b.waiters.Remove(&w.queued) {
		return false
	}
	b.waits++
	b.waitTime += min(syncutil.Now()-w.since, forever-b.waitTime)
	w.nextToWake, b.toWake = b.toWake, w

	if w.timer != nil {
		w.timer.Stop()
	} else if b.untimed.Remove(&w.untimed) && b.untimed.Len() == 0 {
		b.alarm.Stop()
		b.alarm = nil
	}
	return true
}

// timeLocked sees to it that w's wait ends at its timeout.
//
// A timer is the dearest part of a wait, and most waits end long before theirs
// would fire. So waiters share one alarm, which rings no later than any of them
// is due. Only those that are still there when it does get timers of their own.
func (b *Bulkhead) timeLocked(w *waiter) {
	if b.alarm == nil {
		b.alarm, b.alarmAfter = time.AfterFunc(w.timeout, b.ring), w.timeout
	}
	if w.timeout >= b.alarmAfter {
		b.untimed.PushBack(&w.untimed)
	} else {
		b.startTimerLocked(w)
	}
}

// ring does no harm if it comes from an alarm that was stopped too late.
func (b *Bulkhead) ring() {
	b.lock()
	defer b.unlock()
	for n := b.untimed.Front(); n != nil; n = b.untimed.Front() {
		b.untimed.Remove(n)
		b.startTimerLocked(n.Value)
	}
	if b.alarm != nil {
		b.alarm.Stop()
		b.alarm = nil
	}
}

func (b *Bulkhead) startTimerLocked(w *waiter) {
	w.timer = time.AfterFunc(w.timeout-(syncutil.Now()-w.since), func() {
		b.lock()
		defer b.unlock()
		b.failLocked(w, b.errFull)
	})
}

// failLocked refuses w, unless its wait has ended already.
func (b *Bulkhead) failLocked(w *waiter, err error) {
	if b.endWaitLocked(w) {
		w.err = b.refuse(err)
	}
}

// refuse counts a refusal.
func (b *Bulkhead) refuse(err error) error {
	b.rejected.Add(1)
	return err
}

func (b *Bulkhead) tooManyLocked(n int) error {
	return &fault.RefusedError{Name: b.name, Reason: fmt.Errorf("%w: %d permits are more than the limit of %d", ErrFull, n, b.limit)}
}
