package asynchttp

import (
	"context"
	"errors"
	"net/http"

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
	defer x.cleanUp()
	switch {
	case clientLeft(x.r) || x.stream != nil && errors.Is(e.Err, errClientGone):
		e.Outcome, e.Err = Canceled, context.Canceled
		x.send(nil, false)
	case e.Err == nil:
		e.Outcome, e.Status = Succeeded, x.answer.status
		x.send(nil, false)
	case isAbort(e.Err):
		e.Outcome, x.aborted = Failed, true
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
	if x.MapError != nil {
		if p := x.MapError(x.r.WithContext(ctx), x.event.Err); p != nil {
			return problem.From(p)
		}
	}
	return problemOf(ctx, x.r, x.event.Err, x.TimeoutStatus)
}

// internal returns the 500, and logs the error that the client will not see.
func (x *exchange[T]) internal() *Problem {
	logFailure(x.ctx, x.r, x.event.Err)
	return problem.From(nil)
}

// send releases what the request holds, then writes p, or if p is nil the answer.
func (x *exchange[T]) send(p *Problem, unwinding bool) {
	e := &x.event
	if p != nil {
		e.Status = p.Status
	}
	stopped := e.Outcome == Canceled || e.Outcome == TimedOut || x.aborted
	switch {
	case stopped || e.Outcome == Refused || e.Status >= 500 && e.Err != nil:
		x.ticketErr = e.Err
	case e.Status >= 500:
		x.ticketErr = &Problem{Status: e.Status}
	}
	reads := e.Err == nil && x.answer.reader && x.r.Method != http.MethodHead
	if reads && x.ticketErr == nil { // the work goes on for as long as the client reads
		x.ticket.Detach()
		defer x.letGo()
	} else {
		x.letGo()
	}
	x.body.revoke(x.w, x.r, stopped)

	streaming := x.stream != nil && x.stream.started
	if streaming {
		e.Status = http.StatusOK
	}
	switch {
	case e.Outcome == Canceled || x.aborted:
		// Middleware that cancels the context looks like a disconnect, and
		// middleware that recovers from panics would swallow an abort.
		hangUp(x.w, x.r)
	case streaming, x.stream != nil && p == nil:
		x.stream.finish(p)
	case p != nil:
		problem.Write(x.w, p)
	default:
		x.answer.writeHeader(x.w)
		if reads {
			x.sendReader()
		} else if len(x.answer.body) > 0 {
			x.sendBytes(x.answer.body)
		}
	}
	if unwinding {
		_ = flush(x.w)
	}
}

func (x *exchange[T]) observe() {
	e := x.event
	e.Method, e.Route, e.Total = x.r.Method, x.r.Pattern, syncutil.Now()-x.began
	fault.Contain(x.ctx, "asynchttp: Observer.End", func() { x.Observer.End(x.ctx, e) })
}
