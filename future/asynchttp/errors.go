package asynchttp

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
)

// WriteError answers r with the problem details for err, as this package's
// handlers do, for a plain handler that has not written anything yet.
//
// It logs an error that becomes a 500, and writes nothing if the client has left.
// For [http.ErrAbortHandler] it panics with that value, which aborts the response.
func WriteError(w http.ResponseWriter, r *http.Request, err error) {
	switch {
	case clientLeft(r):
		hangUp(w, r)
	case isAbort(err):
		hangUp(w, r)
		panic(http.ErrAbortHandler)
	default:
		problem.Write(w, problemOf(r.Context(), r, err, 0))
	}
}

// problemOf is the package's own mapping. A timeoutStatus of zero means 504.
func problemOf(ctx context.Context, r *http.Request, err error, timeoutStatus int) *Problem {
	own, _ := errors.AsType[*Problem](err)
	outcome := outcomeOf(err)
	if own == nil && outcome == Failed {
		if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
			return problem.TooLarge(large.Limit)
		}
		logFailure(ctx, r, err)
	}
	p := problem.From(err)
	if own == nil && outcome == TimedOut && timeoutStatus != 0 {
		p.Status, p.Title = timeoutStatus, ""
	}
	return p
}

func outcomeOf(err error) Outcome {
	// A retry that was told to wait past the deadline matches a timeout, but
	// nothing has timed out: the dependency has refused.
	if _, ok := errors.AsType[interface {
		error
		Postponed()
	}](err); ok {
		return Refused
	}
	if fault.IsTimeout(err) {
		return TimedOut
	}
	if _, ok := errors.AsType[*fault.RefusedError](err); ok {
		return Refused
	}
	return Failed
}

// isAbort reports whether the work returned [http.ErrAbortHandler] or panicked with it.
func isAbort(err error) bool {
	if p, ok := errors.AsType[*fault.PanicError](err); ok {
		err, _ = p.Value.(error)
	}
	return errors.Is(err, http.ErrAbortHandler)
}

// logFailure logs an error that the client will not see.
func logFailure(ctx context.Context, r *http.Request, err error) {
	if _, logged := errors.AsType[*fault.PanicError](err); !logged && !isAbort(err) {
		slog.ErrorContext(ctx, "asynchttp: request failed", "route", r.Pattern, "error", err)
	}
}
