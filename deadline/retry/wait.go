package retry

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/asynckit/asynckit/fault/problem"
)

const (
	defaultBase = 100 * time.Millisecond
	defaultMax  = 10 * time.Second

	// patience is the longest RetryAfter that is waited for, unless Max is longer.
	// It covers a rate limit that resets each minute, but not a daily quota.
	patience = time.Minute

	// A RetryAfter is lengthened by up to one part in hintJitter. Otherwise all the
	// callers that got the same hint would come back in the same instant.
	hintJitter = 5

	forever = time.Duration(math.MaxInt64)
)

// backoff returns the wait after an attempt, with full jitter.
func (p *Policy) backoff(attempt int) time.Duration {
	base, ceiling := cmp.Or(p.Base, defaultBase), cmp.Or(p.Max, defaultMax)
	if base < 0 || ceiling < 0 {
		return 0
	}
	// Shifting the ceiling down cannot overflow, as shifting the base up can.
	if doublings := attempt - 1; base <= ceiling>>doublings {
		ceiling = base << doublings
	}
	return rand.N(ceiling)
}

// retryAfter returns the least wait that err asks for.
func retryAfter(err error) (wait time.Duration) {
	type hint interface {
		error
		RetryAfter() time.Duration
	}
	if h, ok := errors.AsType[hint](err); ok {
		wait = max(wait, h.RetryAfter())
	}
	if p, _ := errors.AsType[*problem.Problem](err); p != nil {
		wait = max(wait, p.RetryAfter)
	}
	return wait
}

// spread adds jitter to a hint. Of the time that is left beyond the hint, it
// leaves at least half for the attempt.
func spread(hint, left time.Duration) time.Duration {
	if most := min(hint/hintJitter, (left-hint)/2); most > 0 {
		return hint + rand.N(most)
	}
	return hint
}

// obey returns the wait that err asks for, with jitter. If that is more than
// longest or than the time left, it returns the reason to stop instead.
func (h *history) obey(err error, longest, left time.Duration) (wait time.Duration, why error) {
	hint := retryAfter(err)
	switch {
	case hint >= left && left != forever:
		why = errNoTime
	case hint > longest:
		why = errNoPatience
	default:
		return spread(hint, left), nil
	}
	h.postponed = max(h.postponed, hint)
	return 0, why
}

// timeLeft returns the time until ctx's deadline.
func timeLeft(ctx context.Context) time.Duration {
	if at, ok := ctx.Deadline(); ok {
		return time.Until(at)
	}
	return forever
}
