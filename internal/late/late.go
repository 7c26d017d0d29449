// Package late lets a request hear of work that finished after nobody wanted
// its result any more, however deep in futures and guards that work ran.
package late

import "context"

type key struct{}

// With returns a context under which [Report] calls listen.
func With(ctx context.Context, listen func(err error)) context.Context {
	return context.WithValue(ctx, key{}, listen)
}

// Report tells ctx's listener, if it has one, that a result was dropped.
func Report(ctx context.Context, err error) {
	if listen, ok := ctx.Value(key{}).(func(error)); ok {
		listen(err)
	}
}
