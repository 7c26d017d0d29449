package fault

import (
	"errors"
	"fmt"
	"time"
)

// ErrRateLimited is matched by a refusal that a rate limit caused. HTTP answers
// such a refusal with 429, and any other with 503.
var ErrRateLimited = errors.New("rate limit reached")

// A RefusedError reports that a call was turned away: its function never ran.
// It matches the refusing package's sentinel, and is never a timeout.
type RefusedError struct {
	Name   string        // the refuser's configured name
	Reason error         // such as ErrFull; may be nil
	Delay  time.Duration // what RetryAfter returns
}

// Error gives the reason and the refuser's name.
func (e *RefusedError) Error() string {
	reason := "refused"
	if e.Reason != nil {
		reason = e.Reason.Error()
	}
	if e.Name == "" {
		return reason
	}
	return fmt.Sprintf("%s (%q)", reason, e.Name)
}

// Unwrap returns the reason, such as ErrFull or ErrClosed.
func (e *RefusedError) Unwrap() error { return e.Reason }

// RetryAfter is how long the refuser expects to keep refusing: 0 if it cannot tell.
func (e *RefusedError) RetryAfter() time.Duration { return e.Delay }
