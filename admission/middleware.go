package admission

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
	"github.com/asynckit/asynckit/internal/httpx"
)

var errHandlerFailed = errors.New("admission: the handler failed")

// Middleware admits each request before next sees it, and holds the ticket until
// next returns or panics. A refusal is answered with RFC 9457 problem details and
// Retry-After: 429 if Config.Rate refused, otherwise 503. A status of 500 or
// more, a panic and a client that left count as failures, as in [Ticket.Fail].
//
// The route is found as in [Controller.AdmitRequest], except that if next is a
// [*http.ServeMux], its pattern comes before the request's. The priority and the
// tenant are those in the request's context, so set them in a handler that runs
// before this one. No header is read.
//
// The ticket is paused while the handler waits for a slow upload or download, and
// detached when an event stream is first flushed or the connection is hijacked.
func (c *Controller) Middleware(next http.Handler) http.Handler {
	if next == nil {
		panic("admission: Middleware: next is nil")
	}
	mux, _ := next.(*http.ServeMux)
	return &handler{c, next, mux}
}

// AdmitRequest is [Controller.Admit] for an HTTP request. Unless ctx names the
// route, that is r.Pattern, or else r's method and path with its ids collapsed, as
// in "GET /users/*/posts". The path is also used below a pattern that ends in a slash,
// since such a pattern often stands for a whole router.
func (c *Controller) AdmitRequest(ctx context.Context, r *http.Request) (*Ticket, error) {
	return c.admit(&Ticket{c: c, ctx: ctx}, c.routeOfRequest(ctx, r, nil))
}

func (c *Controller) routeOfRequest(ctx context.Context, r *http.Request, mux *http.ServeMux) routeName {
	if name := routeOf(ctx); name != "" {
		return routeName{text: name}
	}
	pattern := r.Pattern
	if mux != nil {
		if _, pattern = mux.Handler(r); pattern == "" {
			return routeName{} // the mux answers by itself, with 404 or 405
		}
	}
	// For its redirect from /dir to /dir/, ServeMux gives the new path in place of a
	// pattern. That ends in a slash too, so it is not mistaken for a safe label.
	below := strings.HasSuffix(pattern, "/") && !strings.HasSuffix(pattern, r.URL.Path)
	if pattern != "" && !below {
		return routeName{text: pattern}
	}
	return routeName{c.paths.name(r.Method, r.URL.Path), true}
}

type handler struct {
	c    *Controller
	next http.Handler
	mux  *http.ServeMux // next, if it is one
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	x := &exchange{Writer: httpx.Writer{ResponseWriter: w}, ticket: Ticket{c: h.c, ctx: ctx}}
	ticket, err := h.c.admit(&x.ticket, h.c.routeOfRequest(ctx, r, h.mux))
	if err != nil {
		if errors.Is(err, context.Canceled) { // it left the queue, which is no fault of the server's
			err = &fault.RefusedError{Name: h.c.name, Reason: err}
		}
		problem.Write(w, problem.From(err))
		return
	}
	result := errHandlerFailed // unless next returns
	defer func() { ticket.Fail(result) }()
	if r.Body == nil || r.Body == http.NoBody {
		h.next.ServeHTTP(x, r)
	} else {
		httpx.Serve(ctx, h.next, x, r, &upload{r.Body, ticket})
	}
	if x.status < http.StatusInternalServerError && ctx.Err() == nil {
		result = nil
	}
}

// An upload is a request's body that pauses the ticket while it is read.
type upload struct {
	io.ReadCloser
	ticket *Ticket
}

func (u *upload) Read(p []byte) (int, error) {
	u.ticket.Pause()
	defer u.ticket.Resume()
	return u.ReadCloser.Read(p)
}

// buffered is how much of a response fits in the buffers on the way to the client.
// Until then a write does not wait for the client, and is not worth a pause.
const buffered = 16 << 10

// An exchange is the ResponseWriter of an admitted request.
type exchange struct {
	httpx.Writer
	ticket  Ticket // here to save an allocation
	status  int
	written int
	flushed bool
}

func (x *exchange) WriteHeader(status int) {
	if x.status < http.StatusOK { // a 1xx is not the last word
		x.status = status
	}
	x.ResponseWriter.WriteHeader(status)
}

// writing notes a write of n bytes, and reports whether it may wait for the client.
func (x *exchange) writing(n int) bool {
	x.status, x.written = max(x.status, http.StatusOK), min(x.written+n, buffered)
	return x.written == buffered
}

func (x *exchange) Write(p []byte) (int, error) {
	if x.writing(len(p)) {
		x.ticket.Pause()
		defer x.ticket.Resume()
	}
	return x.ResponseWriter.Write(p)
}

func (x *exchange) WriteString(s string) (int, error) {
	if x.writing(len(s)) {
		x.ticket.Pause()
		defer x.ticket.Resume()
	}
	return x.Writer.WriteString(s)
}

// ReadFrom is one long pause, because to time the reads apart would rule out sendfile.
func (x *exchange) ReadFrom(r io.Reader) (int64, error) {
	x.ticket.Pause()
	defer x.ticket.Resume()
	return x.Writer.ReadFrom(r)
}

func (x *exchange) Flush() { _ = x.FlushError() }

func (x *exchange) FlushError() error {
	if !x.flushed {
		x.flushed = true
		mediaType, _, _ := strings.Cut(x.Header().Get("Content-Type"), ";")
		if x.status < http.StatusInternalServerError && strings.EqualFold(strings.TrimSpace(mediaType), "text/event-stream") {
			x.ticket.Detach()
		}
	}
	if x.writing(0) {
		x.ticket.Pause()
		defer x.ticket.Resume()
	}
	return x.Writer.FlushError()
}

func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := x.Writer.Hijack()
	if err == nil {
		x.ticket.Detach()
	}
	return conn, rw, err
}
