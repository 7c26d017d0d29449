package syncutil

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/asynckit/asynckit/fault"
)

// Closers are the calls of Close that wait for a primitive's accepted work.
// The primitive's own lock guards them. The zero value is ready, and holds a
// channel only while a call waits.
type Closers struct {
	n    int
	idle chan struct{}
}

// Wait blocks until unfinished, which it calls under mu, gives zero, or until
// ctx ends. The caller must not hold mu, and must already refuse new work.
//
// If ctx ends first, the error names what and counts the unfinished work, and
// last reports that no other call still waits: it is time to cancel that work.
func (w *Closers) Wait(ctx context.Context, mu sync.Locker, what string, unfinished func() int) (last bool, err error) {
	ended := ctx.Done()
	mu.Lock()
	w.n++
	left := unfinished()
	for waiting := true; left > 0 && waiting; left = unfinished() {
		if w.idle == nil {
			w.idle = make(chan struct{})
		}
		idle := w.idle
		mu.Unlock()
		select {
		case <-idle:
		case <-ended:
			waiting = false
		}
		mu.Lock()
	}
	w.n--
	if last = w.n == 0; last {
		w.idle = nil
	}
	mu.Unlock()

	if left == 0 {
		return false, nil
	}
	err = fault.ContextErr(ctx)
	if !errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return last, fmt.Errorf("%s: close gave up with %d unfinished: %w", what, left, err)
}

// WakeLocked makes the waiting calls look again. Call it under the lock when
// the last accepted work has ended.
func (w *Closers) WakeLocked() {
	if w.idle != nil {
		close(w.idle)
		w.idle = nil
	}
}
