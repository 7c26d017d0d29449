package timeouts

import (
	"context"
	"errors"
	"sync"

	"github.com/asynckit/asynckit/internal/syncutil"
)

// ErrRetried is matched by a failure that a retry layer has already spent
// attempts on. No layer above retries it again. Such a failure also quotes this
// text, which is all that a layer can see of an error that was wrapped with %v.
var ErrRetried = errors.New("retry: tried more than once")

// A Scope is a context that knows which retry layers are at work under it.
//
// A retry layer normally says in its error that it has retried. When a timeout
// abandons the layer, nobody receives that error, so whoever reports the timeout
// asks the Scope instead.
type Scope struct {
	context.Context

	mu       sync.Mutex
	retrying syncutil.List[context.Context] // the contexts of the layers that are retrying
	cause    error                          // of the latest such layer that its context stopped
}

type scopeKey struct{}

// Value lets [Retrying] find s.
func (s *Scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// String keeps fmt from reading fields that another goroutine may be writing.
func (s *Scope) String() string { return "asynckit step context" }

// Retrying tells every Scope above ctx that the layer which runs under ctx has
// begun to retry. The layer calls done when it returns.
func Retrying(ctx context.Context) (done func()) {
	return enter(ctx, ctx)
}

// enter adds layer to the nearest Scope of ctx, and to those above that.
func enter(ctx, layer context.Context) (leave func()) {
	s, _ := ctx.Value(scopeKey{}).(*Scope)
	if s == nil {
		return func() {}
	}
	leaveOuter := enter(s.Context, layer)
	node := &syncutil.Node[context.Context]{Value: layer}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retrying.PushBack(node)
	return func() {
		leaveOuter()
		cause := context.Cause(layer)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.retrying.Remove(node)
		if cause != nil {
			s.cause = cause
		}
	}
}

// Interrupted reports whether err is the timeout that stopped a layer under s
// while it was retrying.
func (s *Scope) Interrupted(err error) bool {
	var layers []context.Context
	s.mu.Lock()
	cause := s.cause
	for n := s.retrying.Front(); n != nil; n = n.Next() {
		layers = append(layers, n.Value)
	}
	s.mu.Unlock()

	for _, layer := range layers {
		if s.causedBy(err, context.Cause(layer)) {
			return true
		}
	}
	return s.causedBy(err, cause)
}

// causedBy reports whether err reports the timeout that is cause.
func (s *Scope) causedBy(err, cause error) bool {
	// Every timeout matches the bare error, so that one tells nothing unless it
	// is what ended s as well.
	if cause == context.DeadlineExceeded && context.Cause(s) != cause { //nolint:errorlint // the bare error only
		return false
	}
	return errors.Is(cause, context.DeadlineExceeded) && errors.Is(err, cause)
}
