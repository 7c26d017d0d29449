// Package query runs a function whose result is wanted only while its context
// lasts, on a goroutine or on an executor.
package query

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/internal/fault"
)

// An Executor calls each task that it accepts exactly once.
type Executor interface {
	Submit(ctx context.Context, task func(context.Context)) error
}

// A Receiver is told how a query ended, by exactly one call of one method.
type Receiver[T any] interface {
	// Returned passes on the function's result, or its panic.
	Returned(T, error)
	// Skipped says why the function will never run.
	Skipped(error)
}

// A Query is one call of a function. Start it once, with Run or Submit.
type Query[T any] struct {
	// Cancel ends the function's context, or skips it if it has not started.
	Cancel context.CancelCauseFunc

	ctx   context.Context
	where string
	fn    func(context.Context) (T, error)
	to    Receiver[T]
	taken atomic.Bool // by whoever will tell the receiver
}

// New prepares a call of fn under ctx. Where names it in the log of a panic.
func New[T any](ctx context.Context, where string, fn func(context.Context) (T, error), to Receiver[T]) *Query[T] {
	q := &Query[T]{where: where, fn: fn, to: to}
	q.ctx, q.Cancel = context.WithCancelCause(ctx)
	return q
}

// Run calls the function on this goroutine.
func (q *Query[T]) Run() { q.call(q.ctx) }

// Submit hands the function to ex. If abandon ends while the task is queued,
// the query is skipped then and there, rather than when a worker gets to it.
func (q *Query[T]) Submit(abandon context.Context, ex Executor) {
	unwatch := func() bool { return false }
	if abandon.Done() != nil {
		unwatch = context.AfterFunc(abandon, func() { q.skip(fault.ContextErr(abandon)) })
	}
	fault.Call(q.ctx, q.where, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, ex.Submit(ctx, func(task context.Context) {
			unwatch()
			q.runAs(task)
		})
	}, func(_ struct{}, err error) {
		if err != nil {
			unwatch()
			q.skip(err)
		}
	})
}

// runAs calls the function as an executor's task.
func (q *Query[T]) runAs(task context.Context) {
	if task.Err() != nil {
		q.Cancel(fault.ContextErr(task))
	} else if task.Done() != nil {
		defer context.AfterFunc(task, func() { q.Cancel(fault.ContextErr(task)) })()
	}
	q.call(&joined{Context: q.ctx, task: task, values: context.WithoutCancel(task)})
}

func (q *Query[T]) call(ctx context.Context) {
	if err := fault.ContextErr(ctx); err != nil {
		q.skip(err)
		return
	}
	if q.taken.Swap(true) {
		return
	}
	fault.Call(ctx, q.where, q.fn, func(v T, err error) {
		// A bare ctx.Err() says "canceled" even when the cause is a timeout.
		if err != nil && err == ctx.Err() { //nolint:errorlint // a wrapped error is fn's own
			err = fault.ContextErr(ctx)
		}
		q.Cancel(nil)
		q.to.Returned(v, err)
	})
}

func (q *Query[T]) skip(err error) {
	if !q.taken.Swap(true) {
		q.Cancel(nil)
		q.to.Skipped(err)
	}
}

// joined is a query's context with the values and deadline of a task's.
type joined struct {
	context.Context
	task context.Context
	// Package context finds a cause through Value. Looking at the task through
	// WithoutCancel leaves that question to the query's context.
	values context.Context
}

func (c *joined) Value(key any) any {
	if v := c.values.Value(key); v != nil {
		return v
	}
	return c.Context.Value(key)
}

func (c *joined) Deadline() (time.Time, bool) {
	deadline, ok := c.Context.Deadline()
	if other, has := c.task.Deadline(); has && (!ok || other.Before(deadline)) {
		return other, true
	}
	return deadline, ok
}
