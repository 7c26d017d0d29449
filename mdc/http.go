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
		id := requestID(r)
		w.Header()[idHeader] = []string{id}
		s := extend(r.Context(), 1)
		s.set(slog.String(idField, id))
		next.ServeHTTP(w, r.WithContext(s))
	})
}

func requestID(r *http.Request) string {
	for _, name := range [...]string{idHeader, "X-Correlation-Id"} {
		if values := r.Header[name]; len(values) > 0 {
			if id := strings.Trim(values[0], " \t"); validID(id) {
				return id
			}
		}
	}
	if id, ok := contextID(r.Context()); ok {
		return id
	}
	return rand.Text()
}

func contextID(ctx context.Context) (string, bool) {
	v, ok := Get(ctx, idField)
	if !ok {
		return "", false
	}
	id := v.Resolve().String()
	return id, validID(id)
}

func validID(id string) bool {
	return id != "" && len(id) <= maxIDLen && !strings.ContainsFunc(id, func(r rune) bool { return r <= ' ' || r > '~' })
}

// Transport sends the "request_id" field of a request's context as X-Request-Id,
// unless the request has that header. No other field leaves the process.
// A nil next means [http.DefaultTransport].
func Transport(next http.RoundTripper) http.RoundTripper {
	return transport{httpx.Wrap(next)}
}

type transport struct{ httpx.Next }

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if id, ok := contextID(r.Context()); ok && len(r.Header[idHeader]) == 0 {
		r = httpx.WithHeader(r, idHeader, id)
	}
	return t.Next.RoundTrip(r)
}
