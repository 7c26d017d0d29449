package retry

import (
	"context"
	"errors"
	"time"

	"github.com/asynckit/asynckit/fault"
)

// A history is what the attempts of one call have come to so far.
type history struct {
	attempts int
	// failure is the error to report. A refusal means that nothing ran, so it
	// never takes the place of the error of an attempt that did run.
	failure   error
	refusal   error         // a refusal that was kept out of failure
	postponed time.Duration // the longest RetryAfter that was too long to wait for
}

func (h *history) add(err error) {
	if h.failure != nil && isRefusal(err) && !isRefusal(h.failure) {
		h.refusal = err
	} else {
		h.failure, h.refusal = err, nil
	}
}

// stop returns the error of a call that ends for the reason why, or for its
// failure alone if why is nil.
func (h *history) stop(why error) error {
	switch {
	case why == nil && h.refusal == nil && (h.attempts == 1 || isFinal(h.failure)):
		return h.failure
	case IsPermanent(h.refusal):
		return Permanent(&stopError{why, *h})
	case h.postponed > 0:
		return &postponedError{stopError{why, *h}}
	}
	return &stopError{why, *h}
}

// interrupted returns the error of a call that the end of ctx stopped. To a
// layer above, that end may be one attempt's own timeout, which it retries
// unless this layer already has.
func (h *history) interrupted(ctx context.Context) error {
	why := fault.ContextErr(ctx)
	if h.failure == nil && h.attempts == 1 {
		return why
	}
	if errors.Is(h.failure, why) {
		why = nil
	}
	return h.stop(why)
}
