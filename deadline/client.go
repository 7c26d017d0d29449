package deadline

import (
	"context"

	"github.com/asynckit/asynckit/internal/timeouts"
)

// FromClient marks ctx's deadline, if it has one, as chosen by a client, as
// [Middleware] does for the header. A client can ask for any deadline, so a
// circuit breaker does not count its end against a dependency. Use it where
// another protocol, such as gRPC, has put the caller's deadline on ctx.
//
// The mark survives a [Reserve]. A shorter limit of your own is not marked.
func FromClient(ctx context.Context) context.Context {
	at, ok := ctx.Deadline()
	if !ok {
		return ctx
	}
	return timeouts.MarkClientDeadline(ctx, at)
}
