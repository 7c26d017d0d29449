// Package parallel calls a function for many items, a bounded number at a time.
//
// [Map] and [Each] work through a slice. [Stream] works through a source of any
// length, such as a database cursor, and delivers results as they become ready.
//
// All three stop at the first failure or panic, or when their context ends. They
// then start nothing more, cancel the calls that are running and wait for them,
// so no goroutine outlives them.
package parallel

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/asynckit/asynckit/fault"
)

// A PanicError reports that a function panicked or called [runtime.Goexit].
type PanicError = fault.PanicError

// Map calls fn for every item of in, at most limit at a time, and returns the
// results in the order of in. A limit of 0 means GOMAXPROCS. Items start in order.
//
// The error is the first that fn returned, unchanged; a [*PanicError]; or ctx's,
// if ctx ended first. The slice is then nil. The error describes one item: others
// may have run, even if it is a refusal. If every item succeeded, or there was
// none, the error is nil whether or not ctx has ended.
//
// Every call of fn has returned, and its context has ended, before Map returns.
// Map panics if limit is negative or fn is nil.
func Map[T, U any](ctx context.Context, limit int, in []T, fn func(context.Context, T) (U, error)) ([]U, error) {
	if fn == nil {
		panic("parallel: Map: fn is nil")
	}
	out := make([]U, len(in))
	err := forEach(ctx, workers("Map: limit", limit), len(in), func(ctx context.Context, i int) (err error) {
		out[i], err = fn(ctx, in[i])
		return err
	})
	if err != nil {
		return nil, err
	}
	return out, nil
}

// Each is [Map] for a function that has no result.
func Each[T any](ctx context.Context, limit int, in []T, fn func(context.Context, T) error) error {
	if fn == nil {
		panic("parallel: Each: fn is nil")
	}
	return forEach(ctx, workers("Each: limit", limit), len(in), func(ctx context.Context, i int) error {
		return fn(ctx, in[i])
	})
}

// workers checks a limit and applies its default.
func workers(what string, limit int) int {
	if limit < 0 {
		panic(fmt.Sprintf("parallel: %s must not be negative, got %d", what, limit))
	}
	if limit == 0 {
		return runtime.GOMAXPROCS(0)
	}
	return limit
}

// forEach calls fn for each index below n.
func forEach(ctx context.Context, limit, n int, fn func(context.Context, int) error) error {
	if n == 0 {
		return nil
	}
	l := &loop{n: int64(n), fn: fn}
	l.begin(ctx)
	l.startWorker(limit - 1)
	l.wait()
	return l.err
}

// A loop is one run over a slice.
type loop struct {
	run
	n  int64
	fn func(context.Context, int) error

	// Every worker writes next for every item. The padding keeps that from
	// evicting the fields above, which they all read, from the other cores' caches.
	_    [cacheLine]byte
	next atomic.Int64
	_    [cacheLine]byte
}

const cacheLine = 64

// startWorker starts a worker, which may start as many more as spare. Each one
// starts the next only after it has found an item, so quick items are finished
// by a few goroutines however high the limit is.
func (l *loop) startWorker(spare int) {
	l.goCall("parallel item", func(ctx context.Context) error {
		for i := l.next.Add(1) - 1; i < l.n; i = l.next.Add(1) - 1 {
			if err := ctx.Err(); err != nil {
				return err
			}
			if spare > 0 && i+1 < l.n {
				l.startWorker(spare - 1)
				spare = 0
			}
			if err := l.fn(ctx, int(i)); err != nil {
				return err
			}
		}
		return nil
	}, l.fail)
}

// errStopped is the cause that a run gives to the calls that it cancels. It is
// never the error that stopped the run, which they might take for a timeout or
// a refusal of their own.
var errStopped = fault.Canceled("parallel: the run has stopped")

// A run is a set of goroutines that share a context and stop at the first failure.
type run struct {
	parent, ctx context.Context
	cancel      context.CancelCauseFunc
	goroutines  sync.WaitGroup

	once sync.Once
	err  error // the first failure; read it after wait
}

func (r *run) begin(parent context.Context) {
	r.parent = parent
	r.ctx, r.cancel = context.WithCancelCause(parent)
}

// goCall calls fn on a new goroutine, and then done with its error or its panic.
func (r *run) goCall(where string, fn func(context.Context) error, done func(error)) {
	r.goroutines.Go(func() {
		fault.Call(r.ctx, where,
			func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx) },
			func(_ struct{}, err error) { done(err) })
	})
}

// fail stops the run with err, unless err is nil or the run has already failed.
func (r *run) fail(err error) {
	if err == nil {
		return
	}
	r.once.Do(func() {
		// If the caller's context ended first, err is only a consequence, and
		// may not say so: drivers have their own errors for a cancelled query.
		if ended := fault.ContextErr(r.parent); ended != nil && !errors.Is(err, ended) {
			err = ended
		}
		r.err = err
		r.cancel(errStopped)
	})
}

// wait waits for the run's goroutines, and ends its context.
func (r *run) wait() {
	r.goroutines.Wait()
	r.cancel(errStopped)
}
