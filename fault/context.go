package fault

import (
	"context"
	"errors"
	"fmt"
)

// A timeoutError is a timeout with a text of its own.
type timeoutError struct{ text string }

func (e *timeoutError) Error() string { return e.text }
func (e *timeoutError) Unwrap() error { return context.DeadlineExceeded }

// Timeout lets os.IsTimeout and url.Error recognise a timeout.
func (e *timeoutError) Timeout() bool { return true }

// A canceledError is a cancellation with a text of its own.
type canceledError struct{ text string }

func (e *canceledError) Error() string { return e.text }
func (e *canceledError) Unwrap() error { return context.Canceled }

// Timeout returns a new error that matches [context.DeadlineExceeded].
func Timeout(text string) error { return &timeoutError{text} }

// Canceled returns a new error that matches [context.Canceled].
func Canceled(text string) error { return &canceledError{text} }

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
