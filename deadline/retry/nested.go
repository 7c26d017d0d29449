package retry

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
)

// A hedgeContext is the context of one attempt of Hedge. Attempts of a Hedge
// overlap, so it cannot wait for an error to learn what the layers inside it
// have done. They find this context instead.
type hedgeContext struct {
	context.Context                       // ends with that call of Hedge
	extra           bool                  // this is not the first attempt
	declined        atomic.Pointer[error] // the latest failure that a layer inside declined
}

type hedgeKey struct{}

func (c *hedgeContext) Value(key any) any {
	if key == (hedgeKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// String keeps fmt from reading a field that another goroutine may be writing.
func (c *hedgeContext) String() string { return "asynckit hedge context" }

// nearestHedge returns the attempt of Hedge that ctx belongs to, or nil.
func nearestHedge(ctx context.Context) *hedgeContext {
	c, _ := ctx.Value(hedgeKey{}).(*hedgeContext)
	return c
}

// inHedge reports whether ctx belongs to an attempt of Hedge after the first.
// Work that an attempt has detached keeps its values, and must keep its retries too.
func inHedge(ctx context.Context) bool {
	for c := nearestHedge(ctx); c != nil; c = nearestHedge(c.Context) {
		if c.extra {
			return c.Err() == nil && ctx.Done() != nil
		}
	}
	return false
}

// noteDeclined tells each Hedge above ctx that err is not worth another attempt.
func noteDeclined(ctx context.Context, err error) {
	for c := nearestHedge(ctx); c != nil; c = nearestHedge(c.Context) {
		c.declined.Store(new(err))
	}
}

// wasDeclined reports whether err wraps, with %w or %v, what a layer inside declined.
func (c *hedgeContext) wasDeclined(err error) bool {
	declined := c.declined.Load()
	return declined != nil && (errors.Is(err, *declined) || strings.Contains(err.Error(), (*declined).Error()))
}
