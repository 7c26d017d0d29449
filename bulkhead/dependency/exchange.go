package dependency

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// An exchange is one HTTP attempt, from its permit to the end of its response's
// body. It is that body, as the caller sees it.
//
// The other side is silent while we wait for it, for the headers or in a read of the
// body, unless the transport is waiting for the request's own body. Moving a timer for
// each read would cost more than the read. So reads only note when the silence began,
// and the timer, when it fires, sets itself again for what is left of Config.Timeout.
type exchange struct {
	d      *Dependency
	op     *request
	permit *bulkhead.Permit
	parent context.Context // the request's
	ctx    context.Context
	cancel context.CancelCauseFunc

	// Set by send.
	request  http.Request
	response *http.Response
	body     io.ReadCloser // the transport's; nil if there is none
	stream   bool          // silence in the body is normal

	mu           sync.Mutex
	timer        *time.Timer
	armed        bool          // the timer will fire
	since        time.Duration // when the silence began
	waiting      bool          // for the other side
	uploading    bool          // in a read of the request's body
	uploadErr    bool          // such a read has failed
	uploadClosed bool
	ended        bool
	unwatch      func() bool // stops watching parent
}

func newExchange(op *request, permit *bulkhead.Permit) *exchange {
	x := &exchange{d: op.d, op: op, permit: permit, parent: op.template.Context()}
	x.ctx, x.cancel = context.WithCancelCause(x.parent)
	return x
}

// send sends a copy of r with that body, and waits for the response's headers.
// Unless there is a body to read, the exchange has ended when send returns.
func (x *exchange) send(next http.RoundTripper, r *http.Request, body io.ReadCloser) (timedOut bool, err error) {
	defer func() {
		if x.body == nil {
			x.end()
		}
	}()
	x.request = *r.WithContext(x.ctx)
	out := &x.request
	if out.Body = body; hasBody(out) {
		x.watchUpload(out)
	}
	x.set(&x.waiting, true)
	resp, err := next.RoundTrip(out)
	x.set(&x.waiting, false)

	if x.d.timedOut(x.ctx) {
		if err == nil && resp.Body != nil {
			_ = resp.Body.Close() // the timeout is the error to report
		}
		return true, x.timeout(err)
	}
	if err != nil {
		return false, err
	}
	x.response = resp
	if hasEnded(r.Method, resp) {
		if resp.Body != nil {
			_ = resp.Body.Close() // nothing is left to fail
		}
		resp.Body = http.NoBody
		return false, nil
	}

	x.body, x.stream, resp.Body = resp.Body, isStream(resp), x
	if conn, ok := x.body.(io.Writer); ok && resp.StatusCode == http.StatusSwitchingProtocols {
		resp.Body = upgraded{x, conn}
	}
	if x.parent.Done() != nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		if !x.ended {
			x.unwatch = context.AfterFunc(x.parent, x.end)
		}
	}
	return false, nil
}

// set changes x.waiting or x.uploading. That is progress, so a silence starts anew.
func (x *exchange) set(state *bool, to bool) {
	limit := x.d.cfg.Timeout
	if limit < 0 {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if *state = to; !x.silentLocked() {
		return
	}
	x.since = syncutil.Now()
	if x.timer == nil {
		x.timer = time.AfterFunc(limit, x.checkSilence)
	} else if !x.armed {
		x.timer.Reset(limit)
	}
	x.armed = true
}

func (x *exchange) silentLocked() bool { return x.waiting && !x.uploading && !x.ended }

// checkSilence is called by the timer.
func (x *exchange) checkSilence() {
	x.mu.Lock()
	silent, left := x.silentLocked(), x.d.cfg.Timeout-(syncutil.Now()-x.since)
	if x.armed = silent && left > 0; x.armed {
		x.timer.Reset(left)
	}
	x.mu.Unlock()
	if silent && left <= 0 {
		x.cancel(x.d.errTimeout)
	}
}

// stopWith cancels x when ctx ends, until the result is called.
func (x *exchange) stopWith(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { x.cancel(context.Cause(ctx)) })
}

// timeout returns the error of an exchange that timed out and then got err.
//
// That may be nil or io.EOF. A server that sees us hang up often ends its response
// in good order, and the transport can still receive that. It must not pass for a
// whole response.
func (x *exchange) timeout(err error) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, io.EOF) {
		err = nil
	}
	return x.d.afterTimeout(err)
}

// end frees the context and the permit. It may be called many times.
func (x *exchange) end() {
	// Every caller releases, so that none returns while the permit is still held.
	defer x.permit.Release()
	x.mu.Lock()
	if x.ended {
		x.mu.Unlock()
		return
	}
	x.ended = true
	if x.timer != nil {
		x.timer.Stop()
	}
	if x.unwatch != nil {
		x.unwatch()
	}
	x.mu.Unlock()
	// If the parent has ended, its cause may not have reached x.ctx yet.
	x.cancel(context.Cause(x.parent))
}

func (x *exchange) Read(p []byte) (int, error) {
	x.set(&x.waiting, !x.stream)
	n, err := x.body.Read(p)
	if err == nil {
		x.set(&x.waiting, false)
		return n, nil
	}
	if x.d.timedOut(x.ctx) {
		err = x.timeout(err)
	}
	x.end()
	return n, err
}

func (x *exchange) Close() error {
	defer x.end()
	return x.body.Close()
}

// upgraded is the body of a 101 response, which is a connection.
type upgraded struct {
	*exchange
	io.Writer
}

// CloseWrite lets a reverse proxy pass on a half close.
func (u upgraded) CloseWrite() error {
	if conn, ok := u.Writer.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return http.ErrNotSupported
}
