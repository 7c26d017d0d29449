package shutdown

import "context"

// A Drainer is what [Draining] and [Hold] need of a server that [Coordinator.Serve]
// does not run, such as one for gRPC. Its Intake hook closes the channel, and then
// waits until every hold has been released.
type Drainer interface {
	Draining() <-chan struct{}
	// Hold's release is called at most once.
	Hold() (release func())
}

// WithDrainer returns a context for a call that d serves, in which [Draining] and
// [Hold] work as they do in an HTTP request.
func WithDrainer(ctx context.Context, d Drainer) context.Context {
	return context.WithValue(ctx, connKey{}, d)
}
