package mdc_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/mdc"
)

// serve returns the id that a request gets, having checked that it is echoed.
func serve(t *testing.T, requestID, correlationID string) string {
	var id string
	h := mdc.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		v, _ := mdc.Get(r.Context(), "request_id")
		id = v.String()
	}))
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("x-request-id", requestID)
	r.Header.Set("x-correlation-id", correlationID)
	h.ServeHTTP(w, r)
	require.Equal(t, []string{id}, w.Header().Values("X-Request-Id"))
	return id
}

func TestMiddleware(t *testing.T) {
	longest := strings.Repeat("x", 128)
	assert.Equal(t, "r", serve(t, "r", "c"))
	assert.Equal(t, "c", serve(t, "", "c"))
	assert.Equal(t, `!"~`, serve(t, ` !"~ `, ""))
	assert.Equal(t, longest, serve(t, longest, ""))
	seen := map[string]bool{}
	for _, bad := range []string{"", longest + "x", "a b", "a\nb", "\x7f", "é", "\xff"} {
		id := serve(t, bad, bad)
		assert.Regexp(t, `^[A-Z2-7]{26}$`, id)
		assert.False(t, seen[id])
		seen[id] = true
	}
}

func FuzzMiddleware(f *testing.F) {
	f.Add("abc", "d\r\nSet-Cookie: x")
	f.Fuzz(func(t *testing.T, requestID, correlationID string) {
		assert.Regexp(t, `^[!-~]{1,128}$`, serve(t, requestID, correlationID))
	})
}

func TestMiddlewareKeepsTheContextsFields(t *testing.T) {
	var got string
	h := mdc.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { got = show(r.Context()) }))
	ctx := mdc.With(t.Context(), "request_id", "outer", "pod", "p")
	h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	assert.Equal(t, "[request_id=outer pod=p]", got)
}

func TestTransport(t *testing.T) {
	headers := make(chan http.Header, 1)
	srv := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { headers <- r.Header }))
	defer srv.Close()
	client := &http.Client{Transport: mdc.Transport(nil)}
	defer client.CloseIdleConnections()
	send := func(ctx context.Context, own http.Header) http.Header {
		r, err := http.NewRequestWithContext(ctx, http.MethodGet, srv.URL, nil)
		require.NoError(t, err)
		r.Header = own.Clone()
		resp, err := client.Do(r)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, own, r.Header, "the caller's request is unchanged")
		got := <-headers
		got.Del("User-Agent")
		got.Del("Accept-Encoding")
		return got
	}

	ctx := mdc.With(t.Context(), "request_id", 42, "tenant", "secret")
	assert.Equal(t, http.Header{"X-Request-Id": {"42"}, "A": {"b"}}, send(ctx, http.Header{"A": {"b"}}))
	assert.Equal(t, http.Header{"X-Request-Id": {"own"}}, send(ctx, http.Header{"X-Request-Id": {"own"}}))
	assert.Empty(t, send(t.Context(), http.Header{}))
	assert.Empty(t, send(mdc.With(ctx, "request_id", "a\r\nb"), http.Header{}))
}

func TestNilPanics(t *testing.T) {
	assert.PanicsWithValue(t, "mdc: Middleware: next is nil", func() { mdc.Middleware(nil) })
	assert.PanicsWithValue(t, "mdc: NewHandler: next is nil", func() { mdc.NewHandler(nil) })
}

func TestWithRequestID(t *testing.T) {
	assert.Empty(t, mdc.RequestID(t.Context()))
	assert.Empty(t, mdc.RequestID(mdc.With(t.Context(), "request_id", "a\r\nb")))
	given := mdc.WithRequestID(t.Context(), " r-1\t")
	assert.Equal(t, "r-1", mdc.RequestID(given))
	assert.Equal(t, "r-2", mdc.RequestID(mdc.WithRequestID(given, "r-2")))
	for _, bad := range []string{"", "a b", "é", strings.Repeat("a", 129)} {
		assert.Equal(t, "r-1", mdc.RequestID(mdc.WithRequestID(given, bad)))
		assert.Regexp(t, "^[A-Z2-7]{26}$", mdc.RequestID(mdc.WithRequestID(t.Context(), bad)))
	}
}

func BenchmarkMiddleware(b *testing.B) {
	h := mdc.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(b.Context(), http.MethodGet, "/", nil)
	for b.Loop() {
		h.ServeHTTP(w, r)
	}
}
