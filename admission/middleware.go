package admission

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
)

var errHandlerFailed = errors.New("admission: the handler failed")

// Middleware admits each request before next sees it, and holds the ticket until
// next returns or panics. A refusal is answered with RFC 9457 problem details and
// Retry-After: 429 if Config.Rate refused, otherwise 503. A status of 500 or
// more, a panic and a client that left count as failures, as in [Ticket.Fail].
//
// The priority is the one in the request's context, so set it in a handler that
// runs before this one. No header is read.
func (c *Controller) Middleware(next http.Handler) http.Handler {
	if next == nil {
		panic("admission: Middleware: next is nil")
	}
	return &handler{c, next}
}

type handler struct {
	c    *Controller
	next http.Handler
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ticket, err := h.c.Admit(r.Context())
	if err != nil {
		if errors.Is(err, context.Canceled) { // it left the queue, which is no fault of the server's
			err = &fault.RefusedError{Name: h.c.name, Reason: err}
		}
		problem.Write(w, problem.From(err))
		return
	}
	defer ticket.Fail(errHandlerFailed) // unless released below
	sw := &statusWriter{ResponseWriter: w}
	h.next.ServeHTTP(sw, r)
	if sw.status < http.StatusInternalServerError && r.Context().Err() == nil {
		ticket.Release()
	}
}

// A statusWriter notes the status of a response. It passes on the optional
// methods that handlers look for by type; [http.ResponseController] finds the
// others through Unwrap.
type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *statusWriter) WriteHeader(status int) {
	if w.status < http.StatusOK { // a 1xx is not the last word
		w.status = status
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *statusWriter) WriteString(s string) (int, error) { return io.WriteString(w.ResponseWriter, s) }

func (w *statusWriter) ReadFrom(r io.Reader) (int64, error) { return io.Copy(w.ResponseWriter, r) }

func (w *statusWriter) Flush() { _ = w.FlushError() }

func (w *statusWriter) FlushError() error {
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *statusWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}
