package admission_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/internal/testkit"
)

func serve(ctx context.Context, c *admission.Controller, h http.HandlerFunc) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	r.Header.Set("Priority", "u=0") // the most urgent, in RFC 9218
	c.Middleware(h).ServeHTTP(w, r)
	return w
}

func TestMiddlewareRefusals(t *testing.T) {
	full := admission.New(admission.Config{Name: "secret", FixedLimit: 1, MaxWait: -1})
	admit(t, full)
	limited := admission.New(admission.Config{Rate: allow(func() bool { return false })})
	closed := admission.New(admission.Config{})
	require.NoError(t, closed.Close(background))
	never := func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") }

	for c, status := range map[*admission.Controller]int{full: 503, limited: 429, closed: 503} {
		w := serve(background, c, never)
		assert.Equal(t, status, w.Code)
		assert.Equal(t, "1", w.Header().Get("Retry-After"))
		assert.Equal(t, "application/problem+json", w.Header().Get("Content-Type"))
		assert.NotContains(t, w.Body.String(), "secret")
	}

	expired, cancel := context.WithTimeout(background, 0)
	defer cancel()
	assert.Equal(t, http.StatusGatewayTimeout, serve(expired, full, never).Code)
}

func TestMiddlewareTakesPriorityFromTheContextAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, held := occupied(t, admission.Config{MaxQueue: 1}, 0)
		waiter := start(background, c)
		ok := func(http.ResponseWriter, *http.Request) {}
		assert.Equal(t, http.StatusServiceUnavailable, serve(background, c, ok).Code)
		assert.True(t, waiter.waiting())

		time.AfterFunc(ms, held.Release)
		assert.Equal(t, http.StatusOK, serve(at(admission.High), c, ok).Code)
		refusal(t, waiter.wait(), admission.ErrOverloaded)
	})
}

func TestMiddlewareJudgesTheHandler(t *testing.T) {
	status := func(codes ...int) func(http.ResponseWriter, func()) {
		return func(w http.ResponseWriter, _ func()) {
			for _, code := range codes {
				w.WriteHeader(code)
			}
		}
	}
	for name, tc := range map[string]struct {
		end     func(w http.ResponseWriter, leave func())
		healthy bool
		panic   any
	}{
		"nothing written": {end: status(), healthy: true},
		"404":             {end: status(404), healthy: true},
		"200, then 500":   {end: status(200, 500), healthy: true},
		"500":             {end: status(500)},
		"103, then 503":   {end: status(103, 503)},
		"client left":     {end: func(_ http.ResponseWriter, leave func()) { leave() }},
		"panic":           {end: func(http.ResponseWriter, func()) { panic(errWork) }, panic: errWork},
		"Goexit":          {end: func(http.ResponseWriter, func()) { runtime.Goexit() }},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := admission.New(admission.Config{})
			ctx, cancel := context.WithCancel(background)
			defer cancel()
			recovered := make(chan any)
			go func() {
				defer func() { recovered <- recover() }()
				serve(ctx, c, func(w http.ResponseWriter, _ *http.Request) {
					time.Sleep(ms)
					tc.end(w, cancel)
					assert.Equal(t, 1, c.Stats().InFlight, name)
				})
			}()
			assert.Equal(t, tc.panic, <-recovered, name)
			assert.Zero(t, c.Stats().InFlight, name)
			assert.Equal(t, tc.healthy, c.Stats().Latency > 0, name)
		})
	}
}

func TestMiddlewareKeepsTheWritersAbilities(t *testing.T) {
	gotHeader := make(chan struct{})
	mux := http.NewServeMux()
	mux.HandleFunc("/stream", func(w http.ResponseWriter, _ *http.Request) {
		assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute)))
		_, _ = io.WriteString(w, "str")
		w.(http.Flusher).Flush()
		<-gotHeader
		_, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader("eam"))
		assert.NoError(t, http.NewResponseController(w).Flush())
	})
	mux.HandleFunc("/hijack", func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := w.(http.Hijacker).Hijack()
		if assert.NoError(t, err) {
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\nhijack")
		}
		<-gotHeader
	})
	c := admission.New(admission.Config{})
	server := httptest.NewServer(c.Middleware(mux))
	defer server.Close()

	for _, name := range []string{"stream", "hijack"} {
		resp, err := server.Client().Get(server.URL + "/" + name)
		require.NoError(t, err)
		gotHeader <- struct{}{}
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, errors.Join(err, resp.Body.Close()))
		assert.Equal(t, name, string(body))
	}
	assert.NoError(t, c.Close(background))
}

func TestMiddlewareAllocations(t *testing.T) {
	h := admission.New(admission.Config{}).Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	testkit.Allocs(t, 1, func() { h.ServeHTTP(w, r) })
}

func TestAClientThatLeavesIsNoInternalError(t *testing.T) {
	ctx, leave := context.WithCancel(background)
	leave()
	w := httptest.NewRecorder()
	admission.New(admission.Config{}).Middleware(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	assert.Equal(t, http.StatusServiceUnavailable, w.Code)
}
