package retry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/fault"
)

// ErrExhausted reports that a call failed and its attempts, or its [Budget], are used up.
var ErrExhausted = errors.New("retry: exhausted")

var (
	errNoBudget = fmt.Errorf("%w its budget", ErrExhausted)
	errNoTime   = fault.Timeout("retry: out of time")
)

// A PanicError reports that a function panicked or called [runtime.Goexit].
type PanicError = fault.PanicError

// Permanent marks err as not worth retrying, by this layer or any above it.
// The result has err's text and matches it. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

type permanentError struct{ err error }

func (e *permanentError) Error() string { return e.err.Error() }
func (e *permanentError) Unwrap() error { return e.err }

// isFinal reports whether err must not be retried, whatever the policy.
func isFinal(err error) bool {
	_, permanent := errors.AsType[*permanentError](err)
	_, panicked := errors.AsType[*PanicError](err)
	return permanent || panicked || errors.Is(err, ErrExhausted)
}

// retryAfter returns the least wait that err asks for.
func retryAfter(err error) time.Duration {
	type hint interface {
		error
		RetryAfter() time.Duration
	}
	if h, ok := errors.AsType[hint](err); ok {
		return max(h.RetryAfter(), 0)
	}
	return 0
}

// A stopError says why the attempts stopped, and how the last one failed.
type stopError struct {
	why, last error
	attempts  int
}

func (e *stopError) Error() string {
	return fmt.Sprintf("%v after attempt %d: %v", e.why, e.attempts, e.last)
}

func (e *stopError) Unwrap() []error { return []error{e.why, e.last} }

// CallResult marks the error for [timeouts.IsCallResult].
func (e *stopError) CallResult() {}

func giveUp(why error, attempts int, last error) error {
	return Permanent(&stopError{why, last, attempts})
}

// interrupted returns the error of attempts that the end of ctx stopped; last
// may be nil. To a layer above, that end may be one attempt's own timeout,
// which it retries unless this layer already has.
func interrupted(ctx context.Context, attempts int, last error) error {
	err := fault.ContextErr(ctx)
	switch {
	case last == nil:
	case errors.Is(last, err):
		err = last
	default:
		err = &stopError{err, last, attempts}
	}
	if attempts > 1 {
		return Permanent(err)
	}
	return err
}

// gaveUp reports whether err comes from a Do or Hedge that stopped trying.
func gaveUp(err error) bool {
	_, ok := errors.AsType[*stopError](err)
	return ok
}
