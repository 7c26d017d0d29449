// Package timeouts records whose timeout ended a context: a client's, a sibling
// call's, or the call's own. Only the last says that a dependency is slow, so the
// circuit breaker has to tell them apart.
package timeouts

import (
	"errors"

	"github.com/asynckit/asynckit/fault"
)

// ErrClientDeadline is matched by the cause of a context whose deadline a
// client's header set. Its end says nothing about the health of a dependency.
var ErrClientDeadline = fault.Timeout("the client's deadline passed")

// TimedOutKey is the key for which a context has a value if asynckit cancelled
// it, or one of its ancestors, for a timeout.
type TimedOutKey struct{}

// callResult is implemented by the timeouts that asynckit's calls return.
type callResult interface {
	error
	CallResult()
}

// IsCallResult reports whether err is what an asynckit call returned. If that is
// the cause of a context that asynckit did not cancel, then someone such as an
// errgroup has passed on a sibling's failure.
func IsCallResult(err error) bool {
	_, ok := errors.AsType[callResult](err)
	return ok
}
