package future

import (
	"context"
	"errors"

	"github.com/asynckit/asynckit/fault"
)

var (
	// ErrTimeout is the error of a stage that timed out, and of the futures that
	// were cancelled as a result. It matches [context.DeadlineExceeded].
	ErrTimeout = fault.Timeout("future: timed out")

	// ErrCanceled is the error of a future that was cancelled for any other
	// reason. It matches [context.Canceled].
	ErrCanceled = fault.Canceled("future: canceled")

	// ErrPending is what [Future.Result] returns until the future settles.
	ErrPending = errors.New("future: pending")
)

// A PanicError reports that a function panicked or called [runtime.Goexit].
type PanicError = fault.PanicError

// A Future is a value or an error that may not be there yet. It settles once;
// if it fails, its value is the zero value. Its methods may be called from any
// goroutine. It must not be copied.
type Future[T any] struct {
	node
	value T
}

// A Stage is a [*Future] of any type.
type Stage interface{ core() *node }

func (f *Future[T]) core() *node {
	if f == nil {
		return nil
	}
	return &f.node
}

// Completed returns a future that has succeeded with v.
func Completed[T any](v T) *Future[T] {
	f := &Future[T]{value: v}
	f.settled.Store(true)
	return f
}

// Failed returns a future that has failed with err, which must not be nil.
func Failed[T any](err error) *Future[T] {
	need(err != nil, "Failed", "err")
	f := &Future[T]{node: node{err: err}}
	f.settled.Store(true)
	return f
}

// Await waits for f to settle and returns its result, even if ctx has ended too.
//
// If ctx ends first, Await returns an error that matches ctx's cause. That ends
// the wait, not the future. While it is blocked, Await holds a claim on f.
func (f *Future[T]) Await(ctx context.Context) (T, error) {
	if !f.settled.Load() && !f.wait(ctx) {
		var zero T
		return zero, fault.ContextErr(ctx)
	}
	return f.value, f.err
}

// Result returns f's result without blocking, or [ErrPending]. It is no claim.
func (f *Future[T]) Result() (T, error) {
	if !f.settled.Load() {
		var zero T
		return zero, ErrPending
	}
	return f.value, f.err
}

// Done returns a channel that is closed when f has settled. The call is a claim
// on f that is never dropped, since nobody can tell when the receiver leaves.
func (f *Future[T]) Done() <-chan struct{} { return f.channel(consumer) }

// Cancel fails f with [ErrCanceled], whatever the claims on it, and reports
// whether f was still pending. It drops f's own claims, which may cancel its
// sources, and runs f's stages. It does not wait for a running function, whose
// result is dropped.
func (f *Future[T]) Cancel() bool {
	var zero T
	return f.finish(zero, ErrCanceled)
}

// finish settles f, runs what that makes due, and reports whether f was pending.
func (f *Future[T]) finish(v T, err error) bool {
	if !f.lockPending() {
		return false
	}
	f.storeAndUnlock(v, err, ErrCanceled).run()
	return true
}

// settle settles f if it is pending, and returns what that makes due.
func (f *Future[T]) settle(v T, err error) queue {
	if !f.lockPending() {
		return queue{}
	}
	return f.storeAndUnlock(v, err, ErrCanceled)
}

func (f *Future[T]) storeAndUnlock(v T, err, reason error) queue {
	if err == nil {
		f.value = v
	}
	return f.settleAndUnlock(err, reason)
}

// A Promise is the producer's side of a future. Its methods may be called from
// any goroutine.
type Promise[T any] struct{ future Future[T] }

// NewPromise returns a promise whose future is pending.
func NewPromise[T any]() *Promise[T] { return new(Promise[T]) }

// Future returns the future that p settles: the same one on every call.
func (p *Promise[T]) Future() *Future[T] { return &p.future }

// Complete makes the future succeed with v, and runs its stages before it
// returns. If it reports false, the future had already settled or been
// cancelled, and v is still the caller's to close.
func (p *Promise[T]) Complete(v T) bool { return p.future.finish(v, nil) }

// Fail is [Promise.Complete] for an error, which must not be nil.
func (p *Promise[T]) Fail(err error) bool {
	need(err != nil, "Promise.Fail", "err")
	var zero T
	return p.future.finish(zero, err)
}

// Done returns a channel that is closed when the future has settled, which lets
// the producer see a cancellation. Unlike [Future.Done], it is no claim.
func (p *Promise[T]) Done() <-chan struct{} { return p.future.channel(producer) }

// need panics unless the argument of op was given.
func need(given bool, op, arg string) {
	if !given {
		panic("future: " + op + ": " + arg + " is nil")
	}
}
