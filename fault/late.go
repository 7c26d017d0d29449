package fault

import "context"

type lateKey struct{}

// OnLate returns a context under which listen hears of late results: work that
// finished after nobody wanted its result any more, however deep in futures and
// guards it ran. The argument is the work's error, or nil if it succeeded.
//
// Only the nearest listener is called. It may pass the news on with [ReportLate].
func OnLate(ctx context.Context, listen func(err error)) context.Context {
	return context.WithValue(ctx, lateKey{}, listen)
}

// ReportLate tells ctx's listener, if it has one, that a result was dropped.
func ReportLate(ctx context.Context, err error) {
	if listen, ok := ctx.Value(lateKey{}).(func(error)); ok {
		listen(err)
	}
}
