package retry

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/timeouts"
)

// ErrExhausted reports that a call failed and its attempts, or its [Budget], are
// used up, or that the failure asked for a longer wait than the policy allows.
var ErrExhausted = errors.New("retry: exhausted")

var (
	errNoBudget   = fmt.Errorf("%w its budget", ErrExhausted)
	errNoPatience = fmt.Errorf("%w its patience", ErrExhausted)
	errNoTime     = fault.Timeout("retry: out of time")
)

// A PanicError reports that a function panicked or called [runtime.Goexit].
type PanicError = fault.PanicError

// Permanent marks err as an answer that no retry would change, such as "no such
// account". No layer retries it, and by default a circuit breaker counts it as a
// success. The result has err's text and matches it. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

// IsPermanent reports whether err is or wraps a result of [Permanent]. A failure
// on which [Do] or [Hedge] gave up is not permanent: it may pass with time.
func IsPermanent(err error) bool {
	_, ok := errors.AsType[*permanentError](err)
	return ok
}

type permanentError struct{ err error }

func (e *permanentError) Error() string { return e.err.Error() }
func (e *permanentError) Unwrap() error { return e.err }

// IsAnswer serves [timeouts.IsAnswer].
func (e *permanentError) IsAnswer() bool { return !errors.Is(e.err, ErrExhausted) && !isPanic(e.err) }

func isPanic(err error) bool {
	_, ok := errors.AsType[*PanicError](err)
	return ok
}

func isRefusal(err error) bool {
	_, ok := errors.AsType[*fault.RefusedError](err)
	return ok
}

// isFinal reports whether no layer may retry err, whatever its policy.
func isFinal(err error) bool {
	return IsPermanent(err) || isPanic(err) || wasRetried(err)
}

// wasRetried reports whether a layer below has retried err, or has given up on it.
//
// It reads the text as well, because that is all that is left of an error which
// was wrapped with %v. Asking the context instead would not tell such an error
// from one that the code in between has dropped.
func wasRetried(err error) bool {
	text := err.Error()
	for _, mark := range [...]error{ErrExhausted, errNoTime, timeouts.ErrRetried} {
		if errors.Is(err, mark) || strings.Contains(text, mark.Error()) {
			return true
		}
	}
	return false
}

// A stopError says why the attempts stopped, and how they failed.
type stopError struct {
	why error // nil if the failure itself is the reason
	history
}

func (e *stopError) Error() string {
	var text string
	switch {
	case e.why == nil:
		text = e.failure.Error()
	case e.failure == nil:
		text = e.why.Error()
	default:
		text = fmt.Sprintf("%v after attempt %d: %v", e.why, e.attempts, e.failure)
	}
	if e.refusal != nil {
		text += "; another attempt was refused: " + e.refusal.Error()
	}
	if e.attempts > 1 && !errors.Is(e.why, ErrExhausted) && !errors.Is(e.why, errNoTime) {
		text += " (" + timeouts.ErrRetried.Error() + ")"
	}
	return text
}

func (e *stopError) Unwrap() []error {
	switch {
	case e.why == nil:
		return []error{e.failure}
	case e.failure == nil:
		return []error{e.why}
	}
	return []error{e.why, e.failure}
}

// Is matches the very error of a refused attempt, but not what that wraps: ErrOpen
// or ErrFull would tell the caller that nothing ran.
func (e *stopError) Is(target error) bool {
	return e.attempts > 1 && errors.Is(target, timeouts.ErrRetried) || e.refusal != nil && errors.Is(target, e.refusal)
}

// Timeout lets os.IsTimeout and url.Error recognise a timeout.
func (e *stopError) Timeout() bool { return fault.IsTimeout(e.why) || timeouts.TimedOut(e.failure) }

// A postponedError is a stopError whose failure asked for a wait that was too long.
type postponedError struct{ stopError }

// RetryAfter returns the wait that the failure asked for.
func (e *postponedError) RetryAfter() time.Duration { return e.postponed }

// Postponed tells package problem to answer with 503 and that wait.
func (e *postponedError) Postponed() {}

// gaveUp reports whether err comes from a Do or Hedge that stopped trying.
func gaveUp(err error) bool {
	_, stopped := errors.AsType[*stopError](err)
	_, postponed := errors.AsType[*postponedError](err)
	return stopped || postponed
}
