// Package fault holds the errors that every package shares: panics, refusals,
// timeouts and cancellations.
package fault

import (
	"context"
	"errors"
	"fmt"
)

// ErrClientDeadline is matched by the cause of a context whose deadline a
// client's header set. Its end says nothing about the health of a dependency.
var ErrClientDeadline = Timeout("the client's deadline passed")

// ErrOutcome is matched by every timeout of ours. As the cause of a context that
// was cancelled, and not by us, it means that someone such as an errgroup passed
// on a sibling's failure.
var ErrOutcome = errors.New("the outcome of a call")

// TimedOutKey is the key for which a context has a value if we cancelled it, or
// one of its ancestors, for a timeout.
type TimedOutKey struct{}

// stopError gives one of the two context errors a text of its own.
type stopError struct {
	text string
	kind error
}

func (e *stopError) Error() string { return e.text }
func (e *stopError) Unwrap() error { return e.kind }

func (e *stopError) Is(target error) bool { return target == ErrOutcome && e.Timeout() }

// Timeout lets os.IsTimeout and url.Error recognise a timeout.
func (e *stopError) Timeout() bool { return IsTimeout(e.kind) }

// Timeout returns a new error that matches [context.DeadlineExceeded].
func Timeout(text string) error { return &stopError{text, context.DeadlineExceeded} }

// Canceled returns a new error that matches [context.Canceled].
func Canceled(text string) error { return &stopError{text, context.Canceled} }

// IsTimeout reports whether err matches [context.DeadlineExceeded].
func IsTimeout(err error) bool { return errors.Is(err, context.DeadlineExceeded) }

// ContextErr returns nil while ctx is live, and then the error to report for
// it. That error matches ctx's cause, and also ctx.Err() unless the cause is a
// timeout: a timeout passed on through a cancel function stays a timeout.
func ContextErr(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	cause := context.Cause(ctx)
	if IsTimeout(cause) || errors.Is(cause, err) {
		return cause
	}
	if _, refused := errors.AsType[*RefusedError](cause); refused {
		// An errgroup cancels with a sibling's error. Matching that refusal
		// would claim that this call's function never ran.
		return fmt.Errorf("%w: %s", err, cause.Error())
	}
	return fmt.Errorf("%w: %w", err, cause)
}
