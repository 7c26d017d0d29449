package bulkhead

import (
	"context"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/internal/fault"
	"github.com/asynckit/asynckit/internal/list"
	"github.com/asynckit/asynckit/internal/mono"
)

// A waiter is a caller in the queue for permits.
type waiter struct {
	n       int
	since   time.Duration
	settled chan struct{}
	err     error // set before settled is closed; nil means that it holds its permits
}

func (b *Bulkhead) acquireSlow(ctx context.Context, n int, timeout time.Duration) error {
	w, err := b.enqueue(n, timeout > 0)
	if w == nil {
		return err
	}
	var expired <-chan time.Time
	if timeout != forever {
		timer := time.NewTimer(timeout)
		defer timer.Stop()
		expired = timer.C
	}
	select {
	case <-w.Value.settled:
	case <-expired:
		b.giveUp(w, b.errFull)
	case <-ctx.Done():
		b.giveUp(w, context.Canceled)
	}
	// A grant can land together with the timeout or the end of ctx. It beats
	// the timeout, since the caller still wants it, but a dead context takes nothing.
	if w.Value.err == nil && ctx.Err() != nil {
		b.release(n)
		return fault.ContextErr(ctx)
	}
	if w.Value.err == context.Canceled {
		return fault.ContextErr(ctx)
	}
	return w.Value.err
}

func (b *Bulkhead) enqueue(n int, mayWait bool) (*list.Node[waiter], error) {
	b.lock()
	defer b.unlock()
	switch {
	case b.closed:
		return nil, b.refuseLocked(b.errClosed)
	case n > b.limit:
		return nil, b.refuseLocked(b.tooMany(n))
	case b.waiters.Len() == 0 && n <= b.limit-b.inUse:
		b.inUse += n
		return nil, nil
	case !mayWait || b.waiters.Len() >= b.maxWaiting:
		return nil, b.refuseLocked(b.errFull)
	}
	w := &list.Node[waiter]{Value: waiter{n: n, since: mono.Now(), settled: make(chan struct{})}}
	b.waiters.PushBack(w)
	return w, nil
}

func (b *Bulkhead) giveUp(w *list.Node[waiter], err error) {
	b.lock()
	defer b.unlock()
	if b.settleLocked(w, err) && err == b.errFull {
		b.rejected++
	}
}

// settleLocked ends w's wait with err, unless it has ended already.
func (b *Bulkhead) settleLocked(w *list.Node[waiter], err error) bool {
	if !b.waiters.Remove(w) {
		return false
	}
	b.waits++
	b.waitTime += min(mono.Now()-w.Value.since, forever-b.waitTime)
	w.Value.err = err
	close(w.Value.settled)
	return true
}

func (b *Bulkhead) refuseLocked(err error) error {
	b.rejected++
	return err
}

func (b *Bulkhead) tooMany(n int) error {
	return fault.Refuse(b.name, fmt.Errorf("%w: %d permits are more than the limit of %d", ErrFull, n, b.limit), 0)
}
