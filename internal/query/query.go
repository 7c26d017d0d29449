// Package query runs a function whose result is wanted only while its context
// lasts, on a goroutine or on an executor.
package query

import (
	"context"
	"sync/atomic"

	"github.com/asynckit/asynckit/internal/fault"
)

// An Executor calls each task that it accepts exactly once.
type Executor interface {
	Submit(ctx context.Context, task func(context.Context)) error
}

// A Receiver is told how a query ended, by exactly one call of one method.
type Receiver[T any] interface {
	// Returned passes on the function's context, and its result or its panic.
	Returned(context.Context, T, error)
	// Skipped says why the function will never run.
	Skipped(error)
}

// A Query is one call of a function. Start it once, with Run or Submit.
type Query[T any] struct {
	// Context is the function's. Cancelling it before the start skips the function.
	Context Context

	where string
	taken atomic.Bool // whoever sets it owns fn and to, and clears them
	fn    func(context.Context) (T, error)
	to    Receiver[T]
}

// New prepares a call of fn under ctx. Where names it in the log of a panic.
func New[T any](ctx context.Context, where string, fn func(context.Context) (T, error), to Receiver[T]) *Query[T] {
	return &Query[T]{Context: Context{parent: ctx}, where: where, fn: fn, to: to}
}

// Run calls the function on this goroutine.
func (q *Query[T]) Run() {
	ctx := &q.Context
	if ctx.canceled.Load() { // a loser of a race need not make a real context to say so
		q.skip(ctx.cause)
		return
	}
	if ctx.Err() != nil {
		q.skip(fault.ContextErr(ctx))
		return
	}
	if q.taken.Swap(true) {
		return
	}
	// This is fault.Call without its frames: what the receiver does from here
	// then fits in the stack that a new goroutine starts with.
	returned := false
	defer func() {
		if !returned {
			var zero T
			err := fault.Recovered(ctx, q.where, recover())
			q.end().Returned(ctx, zero, err)
		}
	}()
	v, err := q.fn(ctx)
	returned = true
	// A bare ctx.Err() says "canceled" even when the cause is a timeout.
	if err != nil && err == ctx.Err() { //nolint:errorlint // a wrapped error is fn's own
		err = fault.ContextErr(ctx)
	}
	q.end().Returned(ctx, v, err)
}

// Submit hands the function to ex; a panic in ex counts as a refusal. If abandon
// ends while the task is queued, the query is skipped then and there, rather than
// when a worker gets to it.
func (q *Query[T]) Submit(abandon context.Context, ex Executor) {
	unwatch := q.watch(abandon)
	fault.Call(q.Context.parent, q.where, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, ex.Submit(ctx, func(task context.Context) {
			unwatch()
			q.Context.task = task
			q.Run()
		})
	}, func(_ struct{}, err error) {
		if err != nil {
			unwatch()
			q.skip(err)
		}
	})
}

func (q *Query[T]) watch(ctx context.Context) (unwatch func() bool) {
	if ctx.Done() == nil {
		return unwatched
	}
	return context.AfterFunc(ctx, func() { q.skip(fault.ContextErr(ctx)) })
}

func unwatched() bool { return false }

func (q *Query[T]) skip(err error) {
	if !q.taken.Swap(true) {
		q.end().Skipped(err)
	}
}

// end ends the context, which others may keep, and takes the receiver out of q.
func (q *Query[T]) end() Receiver[T] {
	to := q.to
	q.fn, q.to = nil, nil
	q.Context.Cancel(context.Canceled)
	return to
}
