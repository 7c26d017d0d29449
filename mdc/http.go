package mdc

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net/http"
	"strings"

	"github.com/asynckit/asynckit/internal/httpx"
)

const (
	idField  = "request_id"
	idHeader = "X-Request-Id"
	maxIDLen = 128
)

// Middleware gives each request the field "request_id", and sends its value
// back in the response's X-Request-Id header.
//
// The id is the request's X-Request-Id, else its X-Correlation-Id, else the one
// that its context already has, else a new random one. An id that is longer
// than 128 bytes or is not all visible ASCII counts as absent.
func Middleware(next http.Handler) http.Handler {
	if next == nil {
		panic("mdc: Middleware: next is nil")
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		id := chooseID(ctx, headerID(r.Header))
		w.Header()[idHeader] = []string{id}
		httpx.Serve(withID(ctx, id), next, w, r, r.Body)
	})
}

// WithRequestID does for other protocols what [Middleware] does for HTTP. It
// sets the field "request_id" to id, which may come straight from a client. If
// id is empty or not valid, it keeps the one that ctx has, or makes a random one.
func WithRequestID(ctx context.Context, id string) context.Context {
	return withID(ctx, chooseID(ctx, cleanID(id)))
}

// RequestID returns ctx's field "request_id", which is safe to send as a header.
// It returns "" if there is none, or if it is not a valid id.
func RequestID(ctx context.Context) string {
	if v, ok := Get(ctx, idField); ok {
		return cleanID(v.Resolve().String())
	}
	return ""
}

func withID(ctx context.Context, id string) context.Context {
	s := extend(ctx, 1)
	s.put(slog.String(idField, id))
	return s
}

func headerID(h http.Header) string {
	for _, name := range [...]string{idHeader, "X-Correlation-Id"} {
		if values := h[name]; len(values) > 0 {
			if id := cleanID(values[0]); id != "" {
				return id
			}
		}
	}
	return ""
}

// chooseID returns the incoming id, else the one in ctx, else a new one.
func chooseID(ctx context.Context, incoming string) string {
	if incoming != "" {
		return incoming
	}
	if id := RequestID(ctx); id != "" {
		return id
	}
	return rand.Text()
}

// cleanID returns id without the blanks around it, or "" if it is not valid.
func cleanID(id string) string {
	id = strings.Trim(id, " \t")
	if len(id) > maxIDLen || strings.ContainsFunc(id, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return ""
	}
	return id
}

// Transport sends the "request_id" field of a request's context as X-Request-Id,
// unless the request has that header. No other field leaves the process.
// A nil next means [http.DefaultTransport].
func Transport(next http.RoundTripper) http.RoundTripper {
	return transport{httpx.Wrap(next)}
}

type transport struct{ httpx.Next }

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if id := RequestID(r.Context()); id != "" && len(r.Header[idHeader]) == 0 {
		r = httpx.WithHeader(r, idHeader, id)
	}
	return t.Next.RoundTrip(r)
}
