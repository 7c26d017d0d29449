package cases

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/asynckit/asynckit/deadline"
)

func init() {
	add(Case{
		Name: "deadline/middleware", What: "Turn a request's Grpc-Timeout header into its context's deadline.",
		Ours:  deadlineServe(func(next http.Handler) http.Handler { return deadline.Middleware(time.Hour, next) }),
		Peers: []Peer{{"by hand", deadlineServe(deadlineMiddlewareByHand)}},
	}, Case{
		Name: "deadline/transport", What: "Add the time left to a copy of a request with three headers.",
		Ours:  deadlineSend(deadline.Transport),
		Peers: []Peer{{"by hand", deadlineSend(deadlineTransportByHand)}},
	})
}

// deadlineMiddlewareByHand reads milliseconds only, and does not mark the deadline as the client's.
func deadlineMiddlewareByHand(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		limit := time.Hour
		if ms, err := strconv.Atoi(strings.TrimSuffix(r.Header.Get("Grpc-Timeout"), "m")); err == nil {
			limit = min(limit, time.Duration(ms)*time.Millisecond)
		}
		ctx, cancel := context.WithTimeout(r.Context(), limit)
		defer cancel()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

func deadlineTransportByHand(next http.RoundTripper) http.RoundTripper {
	return deadlineTripper(func(r *http.Request) (*http.Response, error) {
		if at, ok := r.Context().Deadline(); ok {
			r = r.Clone(r.Context())
			r.Header.Set("Grpc-Timeout", strconv.FormatInt(time.Until(at).Milliseconds(), 10)+"m")
		}
		return next.RoundTrip(r)
	})
}

type deadlineTripper func(*http.Request) (*http.Response, error)

func (f deadlineTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func deadlineServe(wrap func(http.Handler) http.Handler) func(*testing.B) {
	return func(b *testing.B) {
		handler := wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { check(r.Context().Err()) }))
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(cancellable(b), http.MethodGet, "/", nil)
		r.Header.Set("Grpc-Timeout", "60000m")
		for range b.N {
			handler.ServeHTTP(w, r)
		}
	}
}

func deadlineSend(wrap func(http.RoundTripper) http.RoundTripper) func(*testing.B) {
	return func(b *testing.B) {
		ok := &http.Response{Body: http.NoBody}
		transport := wrap(deadlineTripper(func(*http.Request) (*http.Response, error) { return ok, nil }))
		r := httptest.NewRequestWithContext(deadlineBounded(b), http.MethodGet, "/", nil)
		r.Header = http.Header{"Accept": {"application/json"}, "User-Agent": {"bench"}, "X-Request-Id": {"1"}}
		for range b.N {
			resp, err := transport.RoundTrip(r)
			check(err)
			check(resp.Body.Close())
		}
	}
}
