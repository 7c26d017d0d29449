package parallel

import (
	"context"
	"iter"
	"sync/atomic"
)

// A Source produces the items of a [Stream], for instance from a cursor, a file
// or a channel. It calls yield for each, and returns when there are no more or
// yield has returned false. If it can block, it must also return when ctx ends.
type Source[T any] func(ctx context.Context, yield func(T) bool) error

// Values returns a source that yields the values of seq. It panics if seq is nil.
func Values[T any](seq iter.Seq[T]) Source[T] {
	if seq == nil {
		panic("parallel: Values: seq is nil")
	}
	return func(_ context.Context, yield func(T) bool) error {
		seq(yield)
		return nil
	}
}

// read runs the source. It returns nil only if the source has yielded all that it has.
//
// Many sources return nil when their context ends, or when a producer that saw
// it end closes their channel. So a source that returns after that moment counts
// as interrupted: the alternative is to pass off half of the items as all of them.
func (in Source[T]) read(ctx context.Context, yield func(T) bool) error {
	if ctx.Err() != nil {
		return in.checkEmpty(ctx)
	}
	if err := in(ctx, yield); err != nil {
		return err
	}
	return ctx.Err()
}

// checkEmpty is read for a context that has already ended. It returns nil if the
// source has no item, and did not merely give up on seeing the context.
func (in Source[T]) checkEmpty(ctx context.Context) error {
	watched, empty := &watchedContext{Context: ctx}, true
	err := in(watched, func(T) bool {
		empty = false
		return false
	})
	if err != nil || empty && !watched.asked.Load() {
		return err
	}
	return ctx.Err()
}

// A watchedContext records whether anyone asked if it has ended.
type watchedContext struct {
	context.Context
	asked atomic.Bool
}

func (c *watchedContext) Done() <-chan struct{} {
	c.asked.Store(true)
	return c.Context.Done()
}

func (c *watchedContext) Err() error {
	c.asked.Store(true)
	return c.Context.Err()
}
