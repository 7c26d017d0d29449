package work

import (
	"context"
	"sync/atomic"
)

// A Holder waits for the work that was started under its context, even if nobody
// wants that work's result any more. It is how a server's drain learns that a
// future is still using the database after its request has timed out.
type Holder interface {
	Hold()
	Release()
}

// HolderKey is the context key of a [Holder].
type HolderKey struct{}

// anyHolder spares a program that has no holder the search for one.
var anyHolder atomic.Bool

// WithHolder returns a context whose calls hold h while they run.
func WithHolder(ctx context.Context, h Holder) context.Context {
	anyHolder.Store(true)
	return context.WithValue(ctx, HolderKey{}, h)
}

// holder returns who waits for the work of c, or nil. An executor waits for its
// own tasks, and work that nothing can cancel may be meant to run for ever.
func (c *Context) holder() Holder {
	if !anyHolder.Load() || c.task != nil {
		return nil
	}
	h, _ := c.parent.Value(HolderKey{}).(Holder)
	if h == nil || c.parent.Done() == nil {
		return nil
	}
	return h
}
