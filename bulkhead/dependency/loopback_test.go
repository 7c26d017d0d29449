package dependency_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead/dependency"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/mdc"
)

// A remote is a server on loopback, and a client that calls it through a dependency.
type remote struct {
	*dependency.Dependency
	server            *httptest.Server
	client            *http.Client
	requests, conns   atomic.Int32 // as the server counts them
	responses, closed atomic.Int32 // as the transport under the dependency does
}

// A handler is told the number of the request, from 1.
type handler func(n int, w http.ResponseWriter, r *http.Request)

// overLoopback runs test over HTTP/1 and HTTP/2, and then checks that nothing is left open.
func overLoopback(t *testing.T, cfg config, h handler, test func(*testing.T, *remote)) {
	for major, name := range map[int]string{1: "HTTP1", 2: "HTTP2"} {
		t.Run(name, func(t *testing.T) {
			cfg.Retry.Base = -1
			m := &remote{Dependency: dependency.New(cfg)}
			m.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				assert.Equal(t, major, r.ProtoMajor)
				h(int(m.requests.Add(1)), w, r)
			}))
			m.server.Config.ErrorLog = log.New(io.Discard, "", 0)
			m.server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
				if state == http.StateNew {
					m.conns.Add(1)
				}
			}
			m.server.EnableHTTP2 = major == 2
			m.server.StartTLS()
			defer m.server.Close()
			defer m.server.CloseClientConnections()
			m.client = &http.Client{Transport: m.Transport(roundTripper(func(r *http.Request) (*http.Response, error) {
				resp, err := m.server.Client().Transport.RoundTrip(r)
				if err == nil && resp.Body != http.NoBody {
					m.responses.Add(1)
					resp.Body = &watched{ReadCloser: resp.Body, closes: &m.closed}
				}
				return resp, err
			}))}

			test(t, m)
			require.NoError(t, m.Close(timeout(t, time.Minute)))
			assert.Eventually(t, func() bool { return m.responses.Load() == m.closed.Load() }, time.Minute, ms, "a response was left open")
		})
	}
}

// fetch sends r, and returns the status and all of the body.
func fetch(t *testing.T, client *http.Client, r *http.Request) (int, string) {
	t.Helper()
	resp, err := client.Do(r)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp.StatusCode, string(body)
}

func request(ctx context.Context, method, url string, body io.Reader) *http.Request {
	r, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	return r
}

func unavailable(_ int, w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.WriteHeader(http.StatusServiceUnavailable)
	_, _ = io.WriteString(w, "down: "+string(body))
}

func TestAPostIsNotRepeated(t *testing.T) {
	cfg := config{Hedge: true, HedgeAfter: -1}
	overLoopback(t, cfg, unavailable, func(t *testing.T, m *remote) {
		r := request(t.Context(), http.MethodPost, m.server.URL, strings.NewReader("pay"))
		status, body := fetch(t, m.client, r)
		assert.Equal(t, http.StatusServiceUnavailable, status)
		assert.Equal(t, "down: pay", body)
		assert.EqualValues(t, 1, m.requests.Load())

		r = request(t.Context(), http.MethodPost, m.server.URL, strings.NewReader("pay"))
		r.Header.Set("Idempotency-Key", "7")
		_, body = fetch(t, m.client, r)
		assert.Equal(t, "down: pay", body)
		assert.EqualValues(t, 1+3, m.requests.Load(), "unless it has a key")
	})
	overLoopback(t, cfg, func(int, http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, func(t *testing.T, m *remote) {
		_, err := m.client.Post(m.server.URL, "text/plain", strings.NewReader("pay")) //nolint:bodyclose // it fails
		assert.Error(t, err)
		assert.EqualValues(t, 1, m.requests.Load())
	})
}

func TestAPostThatWasNotSentIsRepeated(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
	defer server.Close()
	var dials atomic.Int32
	next := &http.Transport{DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
		var dialer net.Dialer
		if dials.Add(1) == 1 {
			dialer.Deadline = time.Unix(1, 0)
		}
		return dialer.DialContext(ctx, network, addr)
	}}
	client := &http.Client{Transport: dependency.New(config{Retry: retry.Policy{Base: -1}}).Transport(next)}
	defer client.CloseIdleConnections()
	_, body := fetch(t, client, request(t.Context(), http.MethodPost, server.URL, strings.NewReader("pay")))
	assert.Equal(t, "pay", body)
	assert.EqualValues(t, 2, dials.Load())
}

// The upload's second half is written only once the server has read the first.
func TestABodyIsNeverBuffered(t *testing.T) {
	arrived := make(chan struct{}, 1)
	overLoopback(t, config{}, func(n int, w http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadFull(r.Body, make([]byte, len("first")))
		arrived <- struct{}{}
		unavailable(n, w, r)
	}, func(t *testing.T, m *remote) {
		body, w := io.Pipe()
		go func() {
			_, _ = io.WriteString(w, "first")
			<-arrived
			_, _ = io.WriteString(w, "second")
			_ = w.Close()
		}()
		_, got := fetch(t, m.client, request(timeout(t, time.Minute), http.MethodPut, m.server.URL, body))
		assert.Equal(t, "down: second", got)
		assert.EqualValues(t, 1, m.requests.Load())
	})
}

func TestRetriedResponsesAreClosed(t *testing.T) {
	overLoopback(t, config{}, unavailable, func(t *testing.T, m *remote) {
		_, body := fetch(t, m.client, request(t.Context(), http.MethodGet, m.server.URL, nil))
		assert.Equal(t, "down: ", body)
		assert.EqualValues(t, 3, m.closed.Load())
		assert.Less(t, m.conns.Load(), int32(3), "a drained connection is used again")
	})
	for name, rest := range map[string]func(http.ResponseWriter, *http.Request){
		"stalled": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"endless": func(w http.ResponseWriter, _ *http.Request) {
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 4096))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			overLoopback(t, config{Timeout: -1}, func(n int, w http.ResponseWriter, r *http.Request) {
				if n == 1 {
					w.WriteHeader(http.StatusBadGateway)
					w.(http.Flusher).Flush()
					rest(w, r)
				}
			}, func(t *testing.T, m *remote) {
				status, _ := fetch(t, m.client, request(timeout(t, time.Minute), http.MethodGet, m.server.URL, nil))
				assert.Equal(t, http.StatusOK, status)
			})
		})
	}
}

func TestALongRetryAfterIsNotWaitedFor(t *testing.T) {
	overLoopback(t, config{}, func(_ int, w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Retry-After", r.Header.Get("Hint"))
		http.Error(w, "tomorrow", http.StatusTooManyRequests)
	}, func(t *testing.T, m *remote) {
		for i, hint := range []string{"86400", time.Now().Add(24 * time.Hour).UTC().Format(http.TimeFormat)} {
			r := request(t.Context(), http.MethodGet, m.server.URL, nil)
			r.Header.Set("Hint", hint)
			status, body := fetch(t, m.client, r)
			assert.Equal(t, http.StatusTooManyRequests, status)
			assert.Equal(t, "tomorrow\n", body)
			assert.EqualValues(t, i+1, m.requests.Load())
		}
	})
}

// The winner sends its body only after the loser has been cancelled.
func TestTheWinnersBodyOutlivesTheHedge(t *testing.T) {
	lost := make(chan struct{}, 1)
	overLoopback(t, config{Hedge: true, HedgeAfter: ms, Timeout: time.Minute}, func(n int, w http.ResponseWriter, r *http.Request) {
		if n == 1 {
			<-r.Context().Done()
			lost <- struct{}{}
			return
		}
		w.(http.Flusher).Flush()
		<-lost
		_, _ = io.WriteString(w, strings.Repeat("x", 1<<20))
	}, func(t *testing.T, m *remote) {
		_, body := fetch(t, m.client, request(t.Context(), http.MethodGet, m.server.URL, nil))
		assert.Len(t, body, 1<<20)
	})
}

func TestSilenceOverLoopback(t *testing.T) {
	overLoopback(t, config{Timeout: 50 * ms, Retry: retry.Policy{Attempts: 2}}, func(_ int, w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/body" {
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	}, func(t *testing.T, m *remote) {
		for _, path := range []string{"/headers", "/body"} {
			resp, err := m.client.Get(m.server.URL + path)
			if err == nil {
				_, err = io.ReadAll(resp.Body)
				_ = resp.Body.Close()
			}
			assert.True(t, os.IsTimeout(err), "%s: %v", path, err)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.NotErrorIs(t, err, context.Canceled)
		}
		assert.GreaterOrEqual(t, m.Stats().Breaker.Failures, 2)
	})
}

func TestAResponseWithoutABodyHoldsNoPermit(t *testing.T) {
	overLoopback(t, config{}, func(_ int, w http.ResponseWriter, r *http.Request) {
		switch r.Method {
		case http.MethodDelete:
			w.WriteHeader(http.StatusNoContent)
		case http.MethodHead:
			w.Header().Set("Content-Length", "100")
		}
	}, func(t *testing.T, m *remote) {
		for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodDelete} {
			resp, err := m.client.Do(request(t.Context(), method, m.server.URL, nil))
			require.NoError(t, err)
			assert.Zero(t, m.Stats().Bulkhead.InUse, method)
			_, err = io.ReadAll(resp.Body)
			assert.NoError(t, errors.Join(err, resp.Body.Close()))
		}
	})
}

func TestOurOwnMistakesCountAsNothing(t *testing.T) {
	overLoopback(t, config{}, unavailable, func(t *testing.T, m *remote) {
		body, w := io.Pipe()
		_ = w.CloseWithError(errors.New("our client left"))
		badHeader := request(t.Context(), http.MethodGet, m.server.URL, nil)
		badHeader.Header.Set("Tenant", "a\nb")
		broken := request(t.Context(), http.MethodPut, m.server.URL, body)
		broken.ContentLength = 10
		for _, r := range []*http.Request{badHeader, broken} {
			_, err := m.client.Do(r) //nolint:bodyclose // it fails
			assert.Error(t, err)
		}
		assert.Zero(t, counted(m.Dependency))
		assert.Zero(t, m.Stats().Budget.Retries)
	})
}

func TestAMalformedRequestCountsAsNothing(t *testing.T) {
	silent := func(_ int, _ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}
	overLoopback(t, config{}, silent, func(t *testing.T, m *remote) {
		for i, spoil := range []func(*http.Request){
			func(r *http.Request) { r.Method = "P UT" }, // first: on an open HTTP/2 connection, net/http sends it
			func(r *http.Request) { r.URL.Scheme = "htp" },
			func(r *http.Request) { r.URL.Host = "" },
			func(r *http.Request) { r.URL.Opaque = "a\nb" },
			func(r *http.Request) { r.Header["a b"] = []string{"c"} },
			func(r *http.Request) { r.Header.Set("A", "b\nc") },
			func(r *http.Request) { r.Trailer = http.Header{"a b": nil} },
			func(r *http.Request) { r.ContentLength = 1 },
		} {
			r := request(t.Context(), http.MethodPut, m.server.URL, strings.NewReader("pay"))
			spoil(r)
			_, err := m.client.Do(r) //nolint:bodyclose // there is none
			require.Error(t, err, i)
			assert.Zero(t, m.Stats().Breaker.Calls, i)
			assert.Zero(t, m.Stats().Budget.Retries, i)
		}
	})
}

func TestAnIdempotencyKeyInAnyLetterCase(t *testing.T) {
	overLoopback(t, config{}, unavailable, func(t *testing.T, m *remote) {
		r := request(t.Context(), http.MethodPost, m.server.URL, strings.NewReader("pay"))
		r.Header["idempotency-key"] = []string{"k"}
		fetch(t, m.client, r)
		assert.EqualValues(t, 3, m.requests.Load())
	})
}

func TestACertificateErrorIsNotRetried(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	d := dependency.New(config{})
	_, err := (&http.Client{Transport: d.Transport(nil)}).Get(server.URL) //nolint:bodyclose // it fails
	assert.ErrorContains(t, err, "certificate")
	assert.Equal(t, [2]int{1, 1}, counted(d))
}

func TestTheDefaultTransportKeepsItsConnections(t *testing.T) {
	const callers = 16
	var all sync.WaitGroup
	var remotes sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		remotes.Store(r.RemoteAddr, true)
		all.Done()
		all.Wait()
		_, _ = io.WriteString(w, r.Header.Get("X-Request-Id"))
	}))
	defer server.Close()
	d := dependency.New(config{Timeout: time.Minute})
	client := &http.Client{Transport: d.Transport(nil)}
	for range 3 {
		all.Add(callers)
		var wg sync.WaitGroup
		for range callers {
			wg.Go(func() {
				_, id := fetch(t, client, request(mdc.WithRequestID(t.Context(), "r-1"), http.MethodGet, server.URL, nil))
				assert.Equal(t, "r-1", id)
			})
		}
		wg.Wait()
	}
	conns := 0
	remotes.Range(func(_, _ any) bool { conns++; return true })
	assert.Less(t, conns, 2*callers)
	assert.NoError(t, d.Close(t.Context()))
}

func TestAServiceThatRestarts(t *testing.T) {
	var down atomic.Bool
	cfg := config{Breaker: breaker.Config{OpenFor: time.Hour}}
	overLoopback(t, cfg, func(_ int, w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, "up")
	}, func(t *testing.T, m *remote) {
		up := func() {
			_, body := fetch(t, m.client, request(t.Context(), http.MethodGet, m.server.URL, nil))
			assert.Equal(t, "up", body)
		}
		up()
		m.server.CloseClientConnections()
		up()

		down.Store(true)
		var err error
		for range 30 {
			_, err = m.client.Get(m.server.URL) //nolint:bodyclose // it fails
		}
		assert.ErrorIs(t, err, breaker.ErrOpen)
		down.Store(false)
		m.Breaker().Reset()
		up()
	})
}

func TestAnUpgradedConnectionIsWritable(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		_, _ = io.Copy(conn, buffered)
	}))
	defer server.Close()
	d := dependency.New(config{Hedge: true, HedgeAfter: -1})
	r := request(t.Context(), http.MethodGet, server.URL, nil)
	r.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
	resp, err := d.Transport(server.Client().Transport).RoundTrip(r)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, 1, d.Stats().Bulkhead.InUse)
	assert.Zero(t, d.Stats().Budget.Retries)

	_, err = io.WriteString(resp.Body.(io.Writer), "ping")
	require.NoError(t, err)
	require.NoError(t, resp.Body.(interface{ CloseWrite() error }).CloseWrite())
	echo, err := io.ReadAll(resp.Body)
	assert.NoError(t, err)
	assert.Equal(t, "ping", string(echo))
	assert.Zero(t, d.Stats().Bulkhead.InUse)
}
