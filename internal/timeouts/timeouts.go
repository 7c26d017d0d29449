// Package timeouts is what deadline, retry and the circuit breaker tell each
// other about a failure: whose timeout it was (a client's, a sibling call's or
// the call's own), whether it has been retried, and whether it is an answer.
package timeouts

import (
	"errors"
	"net"

	"github.com/asynckit/asynckit/fault"
)

// ErrClientDeadline is matched by the cause of a context whose deadline a
// client's header set. Its end says nothing about the health of a dependency.
var ErrClientDeadline = fault.Timeout("the client's deadline passed")

// TimedOutKey is the key for which a context has a value if asynckit cancelled
// it, or one of its ancestors, because the work under it took too long.
type TimedOutKey struct{}

// TimedOut reports whether err is a context's timeout or a socket's.
func TimedOut(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout() || fault.IsTimeout(err)
}

// answer is implemented by the errors of retry.Permanent.
type answer interface {
	error
	IsAnswer() bool
}

// IsAnswer reports whether the user has marked err as the reply of a dependency
// that works, such as "no such account". A timeout is never such a reply.
func IsAnswer(err error) bool {
	a, ok := errors.AsType[answer](err)
	return ok && a.IsAnswer() && !TimedOut(err)
}
