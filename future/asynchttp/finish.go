package asynchttp

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
	"github.com/asynckit/asynckit/internal/syncutil"
)

var errInterrupted = errors.New("asynchttp: the request's goroutine was interrupted")

// finish chooses the response, sends it and tells the observer. Unless completed
// is set, the goroutine is unwinding, and the server will not flush for it.
func (x *exchange[T]) finish(completed bool) {
	e := &x.event
	if !completed && e.Err == nil {
		e.Err, x.broken = errInterrupted, true
	}
	if x.Observer.End != nil {
		defer x.observe()
	}
	switch {
	case x.clientLeft():
		e.Outcome, e.Err = Canceled, context.Canceled
		x.send(nil, false)
	case e.Err == nil:
		e.Outcome, e.Status = Succeeded, x.answer.status
		x.send(nil, false)
	case x.broken:
		e.Outcome = Failed
		x.send(x.internal(), !completed)
	default:
		e.Outcome = outcomeOf(e.Err)
		mapped := false
		fault.Call(x.ctx, "asynchttp: Config.MapError", func(ctx context.Context) (*Problem, error) {
			p := x.problem(ctx)
			mapped = true
			return p, nil
		}, func(p *Problem, _ error) {
			if !mapped {
				p = x.internal()
			}
			x.send(p, !mapped)
		})
	}
}

// problem maps the request's error.
func (x *exchange[T]) problem(ctx context.Context) *Problem {
	err := x.event.Err
	if x.MapError != nil {
		if p := x.MapError(x.r.WithContext(ctx), err); p != nil {
			return problem.From(p)
		}
	}
	if own, _ := errors.AsType[*Problem](err); own != nil {
		return problem.From(own)
	}
	if x.event.Outcome == Failed {
		if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
			return problem.TooLarge(large.Limit)
		}
		return x.internal()
	}
	p := problem.From(err)
	if x.event.Outcome == TimedOut && x.TimeoutStatus != 0 {
		p.Status, p.Title = x.TimeoutStatus, ""
	}
	return p
}

// internal returns the 500, and logs the error that the client will not see.
func (x *exchange[T]) internal() *Problem {
	if _, logged := errors.AsType[*fault.PanicError](x.event.Err); !logged {
		slog.ErrorContext(x.ctx, "asynchttp: request failed", "route", x.r.Pattern, "error", x.event.Err)
	}
	return problem.From(nil)
}

// send releases what the request holds, then writes p, or if p is nil the answer.
func (x *exchange[T]) send(p *Problem, flush bool) {
	e := &x.event
	if p != nil {
		e.Status = p.Status
	}
	stopped := e.Outcome == Canceled || e.Outcome == TimedOut
	switch {
	case stopped || e.Outcome == Refused || e.Status >= 500 && e.Err != nil:
		x.ticketErr = e.Err
	case e.Status >= 500:
		x.ticketErr = &Problem{Status: e.Status}
	}
	x.letGo()
	if x.hasBody() {
		x.body.revoke(x.w, x.r, stopped)
	}

	switch {
	case e.Outcome == Canceled:
		// Middleware that cancels the context looks like a disconnect. Its client
		// must not get the empty 200 that the server sends for a silent handler.
		err := http.NewResponseController(x.w).SetWriteDeadline(time.Unix(1, 0))
		if err != nil && x.r.Context().Value(http.ServerContextKey) != nil {
			// A wrapper hides the connection. The server breaks it if a body falls short.
			x.w.Header().Set("Content-Length", "1")
		}
	case p != nil:
		problem.Write(x.w, p)
	default:
		x.answer.write(x.w)
	}
	if flush {
		_ = http.NewResponseController(x.w).Flush()
	}
}

// clientLeft reports whether the request's own context was cancelled in the way
// that net/http does it on a disconnect: with no cause.
func (x *exchange[T]) clientLeft() bool {
	return context.Cause(x.r.Context()) == context.Canceled //nolint:errorlint // a wrapped one is somebody's own cause
}

func (x *exchange[T]) observe() {
	e := x.event
	e.Method, e.Route, e.Total = x.r.Method, x.r.Pattern, syncutil.Now()-x.began
	fault.Contain(x.ctx, "asynchttp: Observer.End", func() { x.Observer.End(x.ctx, e) })
}
