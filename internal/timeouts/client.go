package timeouts

import (
	"context"
	"sync/atomic"
	"time"
)

type clientKey struct{}

// A clientDeadline is a context that carries a time which follows from a client's header.
type clientDeadline struct {
	context.Context
	at       time.Time
	first    *clientDeadline           // the header's own
	earliest atomic.Pointer[time.Time] // in first only: of all that follow from the header
}

func (c *clientDeadline) Value(key any) any {
	if key == (clientKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// MarkClientDeadline records that at follows from a client's header. The mark
// applies to a context only while at is its deadline, so a shorter limit or
// [context.WithoutCancel] sheds it.
func MarkClientDeadline(ctx context.Context, at time.Time) context.Context {
	mark := &clientDeadline{Context: ctx, at: at}
	mark.first = mark
	if parent := clientMark(ctx); parent != nil {
		mark.first = parent.first
	}
	for {
		old := mark.first.earliest.Load()
		if old != nil && old.Before(at) || mark.first.earliest.CompareAndSwap(old, &mark.at) {
			return mark
		}
	}
}

// HasClientDeadline reports whether ctx's deadline follows from a client's header.
func HasClientDeadline(ctx context.Context) bool { return clientMark(ctx) != nil }

// ClientTimeSpent reports whether ctx's deadline is a client's, and it or one
// derived from it by a reserve has passed. That explains a timeout which has
// lost its cause: many libraries return ctx.Err() or a socket's timeout.
func ClientTimeSpent(ctx context.Context) bool {
	mark := clientMark(ctx)
	return mark != nil && time.Until(*mark.first.earliest.Load()) <= 0
}

func clientMark(ctx context.Context) *clientDeadline {
	if at, ok := ctx.Deadline(); ok {
		if mark, _ := ctx.Value(clientKey{}).(*clientDeadline); mark != nil && mark.at.Equal(at) {
			return mark
		}
	}
	return nil
}
