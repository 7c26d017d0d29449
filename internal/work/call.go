// Package work runs a function whose result is wanted only while its context
// lasts, on a goroutine or on an executor.
package work

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// An Executor calls each task that it accepts exactly once.
type Executor interface {
	Submit(ctx context.Context, task func(context.Context)) error
}

// A Receiver is told how a call ended, by exactly one call of one method.
type Receiver[T any] interface {
	// Returned passes on the function's context, and its result or its panic.
	Returned(context.Context, T, error)
	// Skipped says why the function will never run.
	Skipped(error)
}

// A Call is one call of a function. Start it once, with Run or Submit.
type Call[T any] struct {
	// Context is the function's. Cancelling it before the start skips the function.
	Context Context

	where string
	taken atomic.Bool // whoever sets it owns fn and to, and clears them
	fn    func(context.Context) (T, error)
	to    Receiver[T]
}

// NewCall prepares a call of fn under ctx. Where names it in the log of a panic.
func NewCall[T any](ctx context.Context, where string, fn func(context.Context) (T, error), to Receiver[T]) *Call[T] {
	return &Call[T]{Context: Context{parent: ctx}, where: where, fn: fn, to: to}
}

// Run calls the function on this goroutine.
func (c *Call[T]) Run() {
	ctx := &c.Context
	if ctx.canceled.Load() { // a loser of a race need not make a real context to say so
		c.skip(ctx.cause)
		return
	}
	// Enter first: if the scope has closed by then, the function is skipped or detached.
	scope := scopeOf(ctx.parent)
	if scope != nil {
		n := &syncutil.Node[*Context]{Value: ctx}
		scope.enter(n)
		defer scope.leave(n)
	}
	if ctx.Err() != nil {
		c.skip(fault.ContextErr(ctx))
		return
	}
	if c.taken.Swap(true) {
		return
	}
	// This is fault.Call without its frames: what the receiver does from here
	// then fits in the stack that a new goroutine starts with.
	returned := false
	defer func() {
		if !returned {
			var zero T
			log, value := slog.Default(), recover()
			if scope != nil && value != nil && value == scope.expected {
				log = slog.New(slog.DiscardHandler)
			}
			err := fault.Recovered(ctx, log, c.where, value)
			c.end().Returned(ctx, zero, err)
		}
	}()
	v, err := c.fn(ctx)
	returned = true
	// A bare ctx.Err() says "canceled" even when the cause is a timeout.
	if err != nil && err == ctx.Err() { //nolint:errorlint // a wrapped error is fn's own
		err = fault.ContextErr(ctx)
	}
	c.end().Returned(ctx, v, err)
}

// Submit hands the function to ex; a panic in ex counts as a refusal. If abandon
// ends while the task is queued, the call is skipped then and there, rather than
// when a worker gets to it.
func (c *Call[T]) Submit(abandon context.Context, ex Executor) {
	unwatch := c.watch(abandon)
	fault.Call((*submitted)(&c.Context), c.where, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, ex.Submit(ctx, func(task context.Context) {
			unwatch()
			c.Context.setTask(task)
			c.Run()
		})
	}, func(_ struct{}, err error) {
		if err != nil {
			unwatch()
			c.skip(err)
		}
	})
}

func (c *Call[T]) watch(ctx context.Context) (unwatch func() bool) {
	if ctx.Done() == nil {
		return unwatched
	}
	return context.AfterFunc(ctx, func() { c.skip(fault.ContextErr(ctx)) })
}

func unwatched() bool { return false }

func (c *Call[T]) skip(err error) {
	if !c.taken.Swap(true) {
		c.end().Skipped(err)
	}
}

// end ends the context, which others may keep, and takes the receiver out of c.
func (c *Call[T]) end() Receiver[T] {
	to := c.to
	c.fn, c.to = nil, nil
	c.Context.Cancel(context.Canceled)
	return to
}
