package shutdown_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/shutdown"
)

const ms = time.Millisecond

// serveFunc serves h over pipes, with HTTP/1 and HTTP/2.
func serveFunc(r *rig, h http.HandlerFunc) *pipeListener {
	ln, srv := &pipeListener{testkit.NewPipeListener()}, &http.Server{Handler: h, Protocols: new(http.Protocols)}
	srv.Protocols.SetHTTP1(true)
	srv.Protocols.SetUnencryptedHTTP2(true)
	r.Serve("api", srv, ln)
	r.add(shutdown.Release, "db", takes(0))
	return ln
}

func http2Client(ln *pipeListener) *http.Client {
	t := &http.Transport{DialContext: ln.DialContext, Protocols: new(http.Protocols)}
	t.Protocols.SetUnencryptedHTTP2(true)
	return &http.Client{Transport: t}
}

func TestStoppingComesBeforeDelayAndDrainingAfter(t *testing.T) {
	bubble(t, shutdown.Config{Delay: 5 * s}, func(t *testing.T, r *rig) {
		ln := serveFunc(r, func(_ http.ResponseWriter, req *http.Request) {
			<-r.Stopping()
			assert.Equal(t, s, time.Since(r.start))
			<-shutdown.Draining(req.Context())
			assert.Equal(t, 6*s, time.Since(r.start))
		})
		time.AfterFunc(s, func() { _ = r.Shutdown(t.Context()) })
		_, err := get(ln.dial(), "")
		require.NoError(t, err)
		require.NoError(t, r.Run(t.Context()))
	})
	r := newRig(t, shutdown.Config{})
	require.NoError(t, r.Shutdown(t.Context()))
	<-r.Stopping() // also for one who asks late
}

func TestOutsideServe(t *testing.T) {
	assert.Nil(t, shutdown.Draining(t.Context()))
	assert.NotPanics(t, shutdown.Hold(t.Context()))

	bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
		srv, _ := servePipes(r)
		require.NoError(t, r.Shutdown(t.Context()))
		w := httptest.NewRecorder()
		srv.Handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/0s", nil))
		assert.Empty(t, w.Header())
	})
}

func TestHold(t *testing.T) {
	for held, want := range map[time.Duration]time.Duration{7 * s: 7 * s, time.Hour: 23 * s} {
		bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
			ln := serveFunc(r, func(_ http.ResponseWriter, req *http.Request) {
				twice := shutdown.Hold(req.Context())
				twice()
				twice()
				time.AfterFunc(held, shutdown.Hold(context.WithoutCancel(req.Context())))
			})
			_, err := get(ln.dial(), "")
			require.NoError(t, err)
			assert.Equal(t, held != want, r.Shutdown(t.Context()) != nil)
			assert.Equal(t, want, r.starts()["db"])
		})
	}
}

func TestIntakeWaitsForAHandlerWhoseClientLeft(t *testing.T) {
	bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
		client := http2Client(serveFunc(r, func(http.ResponseWriter, *http.Request) { time.Sleep(10 * s) }))
		client.Timeout = s
		_, err := client.Get("http://test/") //nolint:bodyclose // there is no response
		require.Error(t, err)
		client.CloseIdleConnections()
		require.NoError(t, r.Shutdown(t.Context()))
		assert.Equal(t, 10*s, r.starts()["db"])
	})
}

func TestHijackedHandlers(t *testing.T) {
	type hijacked = func(context.Context, net.Conn)
	reads := func(_ context.Context, nc net.Conn) { _, _ = nc.Read(make([]byte, 1)); time.Sleep(s) }
	for name, tt := range map[string]struct {
		grace, hijackAt time.Duration
		fn              hijacked
		want            time.Duration // from the request; the shutdown starts after 1 s
	}{
		"says goodbye":        {0, 0, func(ctx context.Context, _ net.Conn) { <-shutdown.Draining(ctx); time.Sleep(2 * s) }, 3 * s},
		"watches its context": {0, 0, func(ctx context.Context, _ net.Conn) { <-ctx.Done(); time.Sleep(s) }, 7 * s},
		"only reads":          {0, 0, reads, 7 * s},
		"a short Grace":       {5 * s, 0, reads, s + 2300*ms + s},
		"hijacks too late":    {0, 8 * s, reads, 9 * s},
		"has returned":        {0, 0, func(context.Context, net.Conn) {}, s},
		"has left a hold": {0, 0, func(ctx context.Context, nc net.Conn) {
			release := shutdown.Hold(ctx)
			go func() { defer release(); reads(ctx, nc) }()
		}, 7 * s},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, shutdown.Config{Grace: tt.grace}, func(t *testing.T, r *rig) {
				conn := serveFunc(r, func(w http.ResponseWriter, req *http.Request) {
					time.Sleep(tt.hijackAt)
					nc, _, err := w.(http.Hijacker).Hijack()
					assert.NoError(t, err)
					tt.fn(req.Context(), nc)
				}).dial()
				_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: test\r\n\r\n")
				require.NoError(t, err)
				time.Sleep(s)
				require.NoError(t, r.Shutdown(t.Context()))
				assert.Equal(t, tt.want, r.starts()["db"])
			})
		})
	}
}

func TestAnAnsweredConnectionGetsTheGraceOfANewOne(t *testing.T) {
	for name, first := range map[string]http.HandlerFunc{
		"just before": func(http.ResponseWriter, *http.Request) { time.Sleep(s - ms) },
		"a stream that ends on Draining": func(w http.ResponseWriter, req *http.Request) {
			w.(http.Flusher).Flush()
			<-shutdown.Draining(req.Context())
			time.Sleep(ms)
		},
		"a chunked response that ends later": func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			time.Sleep(2500 * ms)
		},
		"a download that ends later": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "1")
			w.(http.Flusher).Flush()
			time.Sleep(5 * s)
			_, _ = io.WriteString(w, "x")
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
				conn := serveFunc(r, func(w http.ResponseWriter, req *http.Request) {
					if req.URL.Path == "/first" {
						first(w, req)
					}
				}).dial()
				time.AfterFunc(s, func() { _ = r.Shutdown(t.Context()) })
				closes, err := get(conn, "first")
				require.NoError(t, err)
				assert.False(t, closes)
				time.Sleep(200 * ms)
				closes, err = get(conn, "second")
				require.NoError(t, err)
				assert.True(t, closes)
				assert.NoError(t, r.Run(t.Context()))
			})
		})
	}
}

func TestAStreamCanEndThroughRegisterOnShutdown(t *testing.T) {
	for contentType, want := range map[string]time.Duration{"Text/Event-Stream; charset=utf-8": 250 * ms, "application/x-ndjson": 2 * s} {
		bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
			conn := serveFunc(r, func(w http.ResponseWriter, req *http.Request) {
				told := make(chan struct{})
				req.Context().Value(http.ServerContextKey).(*http.Server).RegisterOnShutdown(func() { close(told) })
				w.Header().Set("Content-Type", contentType)
				w.(http.Flusher).Flush()
				<-told
			}).dial()
			time.AfterFunc(s, func() { _ = r.Shutdown(t.Context()) })
			_, err := get(conn, "")
			require.NoError(t, err)
			require.NoError(t, r.Run(t.Context()))
			assert.Equal(t, s+want, r.starts()["db"], contentType)
		})
	}
}

func TestAResponseUnderWayAsksToReconnect(t *testing.T) {
	for name, write := range map[string]func(http.ResponseWriter){
		"nothing":     func(http.ResponseWriter) {},
		"WriteHeader": func(w http.ResponseWriter) { w.Header().Set("Connection", "keep-alive"); w.WriteHeader(http.StatusOK) },
		"Write":       func(w http.ResponseWriter) { _, _ = w.Write([]byte("x")) },
		"WriteString": func(w http.ResponseWriter) { _, _ = io.WriteString(w, "x") },
		"ReadFrom":    func(w http.ResponseWriter) { _, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader("x")) },
		"Flush":       func(w http.ResponseWriter) { w.(http.Flusher).Flush() },
	} {
		bubble(t, shutdown.Config{Delay: 5 * s}, func(t *testing.T, r *rig) {
			conn := serveFunc(r, func(w http.ResponseWriter, _ *http.Request) { <-r.Stopping(); write(w) }).dial()
			time.AfterFunc(s, func() { _ = r.Shutdown(t.Context()) })
			closes, err := get(conn, "")
			require.NoError(t, err)
			assert.True(t, closes, name)
			assert.NoError(t, r.Run(t.Context()))
		})
	}
}

func TestAnUpgradeIsNotAskedToClose(t *testing.T) {
	bubble(t, shutdown.Config{Delay: s}, func(t *testing.T, r *rig) {
		conn := serveFunc(r, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Connection", "Upgrade")
			w.Header().Set("Upgrade", "websocket")
			w.WriteHeader(http.StatusSwitchingProtocols)
			w.(http.Flusher).Flush()
		}).dial()
		go func() { _ = r.Shutdown(t.Context()) }()
		synctest.Wait()
		_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: test\r\n\r\n")
		require.NoError(t, err)
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // the connection is the body
		require.NoError(t, err)
		assert.Equal(t, "Upgrade", resp.Header.Get("Connection"))
		assert.NoError(t, r.Run(t.Context()))
	})
}

func TestAnOversizedBodyStillEndsItsConnection(t *testing.T) {
	bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
		conn := serveFunc(r, func(w http.ResponseWriter, req *http.Request) {
			_, err := io.ReadAll(http.MaxBytesReader(w, req.Body, 1))
			http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
		}).dial()
		_, err := io.WriteString(conn, "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 100\r\n\r\nand then it stalls")
		require.NoError(t, err)
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.True(t, resp.Close)
		require.NoError(t, conn.Close())
		assert.NoError(t, r.Shutdown(t.Context()))
	})
}

func TestTheListenerClosesWhenNobodyIsRedialling(t *testing.T) {
	bubble(t, shutdown.Config{Delay: s}, func(t *testing.T, r *rig) {
		ln := serveFunc(r, func(http.ResponseWriter, *http.Request) {})
		go func() { _ = r.Shutdown(t.Context()) }()
		time.Sleep(s - 5*ms)
		_, err := get(ln.dial(), "")
		require.NoError(t, err)

		time.Sleep(10 * ms) // Intake has begun, and this client is on its way
		_, err = get(ln.dial(), "")
		require.NoError(t, err)
		_, err = ln.DialContext(t.Context(), "", "")
		assert.ErrorIs(t, err, net.ErrClosed, "the answer waited for the listener to close")
		assert.NoError(t, r.Run(t.Context()))
	})
}

func TestGoawayWaitsForRequestsOnTheirWay(t *testing.T) {
	bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
		client := http2Client(serveFunc(r, func(_ http.ResponseWriter, req *http.Request) {
			if req.URL.Path == "/slow" {
				<-r.Stopping()
			}
		}))
		post := func(path string) {
			resp, err := client.Post("http://test/"+path, "", io.NopCloser(strings.NewReader("cannot be sent twice")))
			if assert.NoError(t, err, path) {
				assert.NoError(t, resp.Body.Close())
			}
		}
		go post("slow")
		time.Sleep(s)
		post("quick")
		go func() { _ = r.Shutdown(t.Context()) }()
		time.Sleep(10 * ms)
		post("next")
		assert.NoError(t, r.Run(t.Context()))
	})
}

func TestConnContextIsKept(t *testing.T) {
	type key struct{}
	bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
		ln, got := &pipeListener{testkit.NewPipeListener()}, make(chan string, 1)
		r.Serve("api", &http.Server{
			ConnContext: func(ctx context.Context, _ net.Conn) context.Context { return context.WithValue(ctx, key{}, "own") },
			Handler:     http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { got <- fmt.Sprint(req.Context().Value(key{})) }),
		}, ln)
		_, err := get(ln.dial(), "")
		require.NoError(t, err)
		assert.Equal(t, "own", <-got)
		assert.NoError(t, r.Shutdown(t.Context()))
	})
}
