package dependency

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/internal/httpx"
	"github.com/asynckit/asynckit/mdc"
)

// Transport returns a RoundTripper that sends each request to next under d's
// protection, with the request id and the time left on its context as headers.
// A nil next means a copy of [http.DefaultTransport] that keeps Config.Limit
// idle connections.
//
// A transport error, and a status of 408, 429 or 5xx other than 501 and 505, is a
// failure. A request is repeated only if its method is idempotent, it has an
// Idempotency-Key header or it was not sent, and only if it has no body or has
// GetBody. Only GET and HEAD are hedged. The caller gets the last attempt's
// response or error, so a 503 is still a response.
//
// Config.Timeout limits each silence of the other side: in the upload, before the
// headers, and in one read of the body. The body of an event stream or of a 101
// response has no limit. A response holds its permit until its body ends or is
// closed, or the request's context ends.
func (d *Dependency) Transport(next http.RoundTripper) http.RoundTripper {
	if next == nil {
		next = d.defaultTransport()
	}
	return &transport{httpx.Wrap(mdc.Transport(deadline.Transport(next))), d}
}

func (d *Dependency) defaultTransport() http.RoundTripper {
	standard, ok := http.DefaultTransport.(*http.Transport)
	if !ok {
		return http.DefaultTransport // the program has replaced it with its own
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.transport == nil {
		// The standard two idle connections would have most calls dial anew.
		d.transport = standard.Clone()
		d.transport.MaxIdleConns, d.transport.MaxIdleConnsPerHost = d.cfg.Limit, d.cfg.Limit
	}
	return d.transport
}

type transport struct {
	httpx.Next
	d *Dependency
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx := r.Context()
	op := &request{transport: t, template: r, hedge: t.d.cfg.Hedge && mayHedge(r)}
	if op.hedge {
		// A loser may still be reading the request when the caller is free to change it.
		op.template = r.Clone(ctx)
	}
	defer op.dropRetried()
	x, last, err := repeat(ctx, t.d, op, op.hedge)
	if hasBody(r) && !op.bodyTaken.Swap(true) {
		_ = r.Body.Close() // a RoundTripper must, even when it sends nothing
	}
	if err != nil {
		if last != nil {
			op.retried.CompareAndSwap(last.exchange, nil) // it is closed or returned below
		}
		if last == nil || last.exchange == nil || ctx.Err() != nil || is[*PanicError](err) {
			last.release()
			return nil, err
		}
		x = last.exchange
	}
	x.response.Request = r
	return x.response, nil
}

// A request is the operation of sending one HTTP request.
type request struct {
	*transport
	template  *http.Request
	hedge     bool
	bodyTaken atomic.Bool              // someone has the template's own body, and will close it
	retried   atomic.Pointer[exchange] // set aside for a retry that has not started
}

// dropRetried closes the response that was set aside, if there is one.
func (op *request) dropRetried() {
	if x := op.retried.Load(); x != nil && op.retried.CompareAndSwap(x, nil) {
		x.drain()
	}
}

func (op *request) attempt(ctx context.Context, permit *bulkhead.Permit, waited bool) (x *exchange, f *failure) {
	defer func() {
		if x == nil { // otherwise the exchange has the permit
			permit.Release()
		}
	}()
	f = op.d.protect(ctx, waited, func() (f *failure, timedOut bool) {
		body, err := op.body()
		if err != nil {
			return notStarted(fmt.Errorf("dependency: GetBody: %w", err)), false
		}
		op.dropRetried() // first, since this attempt may need its connection
		x = newExchange(op, permit)
		if op.hedge {
			// The exchange does not run under ctx, which ends for the winner too.
			defer x.stopWith(ctx)()
		}
		timedOut, err = x.send(op.RoundTripper, op.template, body)
		return op.judge(x, err), timedOut
	})
	return x, f
}

// body returns the body for the next attempt.
func (op *request) body() (io.ReadCloser, error) {
	if r := op.template; hasBody(r) && op.bodyTaken.Swap(true) {
		return r.GetBody() // without it, a request is neither repeated nor hedged
	}
	return op.template.Body, nil
}

// judge returns the failure of an exchange whose send returned err, or nil.
func (op *request) judge(x *exchange, err error) *failure {
	r := op.template
	if err == nil {
		if !isFailureStatus(x.response.StatusCode) {
			return nil
		}
		return &failure{
			err:       statusError(x.response),
			exchange:  x,
			final:     !canResend(r) || !isIdempotent(r),
			blameless: clientRanOut(r.Context(), x.response.StatusCode),
		}
	}
	if x.uploadFailed() || isInvalidRequest(err) {
		return &failure{err: err, final: true, blameless: true}
	}
	return &failure{err: err, final: !canResend(r) || !isIdempotent(r) && !notSent(err) || isCertificateError(err)}
}

func (op *request) discard(x *exchange) { x.drain() }
