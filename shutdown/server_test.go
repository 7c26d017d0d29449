package shutdown_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/shutdown"
)

type pipeListener struct{ *testkit.PipeListener }

func (l *pipeListener) dial() net.Conn {
	client, err := l.DialContext(context.Background(), "", "")
	if err != nil {
		panic(err)
	}
	synctest.Wait()
	return client
}

// servePipes serves a handler that takes as long as its path says.
func servePipes(r *rig) (*http.Server, *pipeListener) {
	ln := &pipeListener{testkit.NewPipeListener()}
	srv := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		d, err := time.ParseDuration(req.URL.Path[1:])
		assert.NoError(r.t, err)
		select {
		case <-time.After(d):
		case <-req.Context().Done():
		}
	})}
	r.Serve("api", srv, ln)
	return srv, ln
}

// get makes a request, and reports whether the response closes the connection.
func get(c net.Conn, path string) (closes bool, err error) {
	if _, err := io.WriteString(c, "GET /"+path+" HTTP/1.1\r\nHost: test\r\n\r\n"); err != nil {
		return false, err
	}
	resp, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		return false, err
	}
	return resp.Close, resp.Body.Close()
}

func TestServeEndsWithTheLastRequest(t *testing.T) {
	const ms = time.Millisecond
	for name, tt := range map[string]struct {
		before, after time.Duration // from accept to shutdown, and on to the request
		path          string
		want          time.Duration
	}{
		"in flight":              {s, -s, "4321ms", 4321 * ms},
		"idle":                   {s, -s, "0s", s},
		"accepted, not yet sent": {0, 100 * ms, "1ms", 101 * ms},
		"silent and old":         {s, 0, "", s},
		"silent and new":         {0, 0, "", 250 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
				_, ln := servePipes(r)
				conn := ln.dial()
				var wg sync.WaitGroup
				wg.Go(func() {
					if tt.path != "" {
						time.Sleep(tt.before + tt.after)
						_, err := get(conn, tt.path)
						assert.NoError(t, err)
					}
					_, err := conn.Read(make([]byte, 1))
					assert.ErrorIs(t, err, io.EOF)
				})
				time.Sleep(tt.before)
				require.NoError(t, r.Shutdown(t.Context()))
				assert.Equal(t, tt.want, time.Since(r.start))
				wg.Wait()
			})
		})
	}
}

func TestSilentConnectionFitsAShortGrace(t *testing.T) {
	bubble(t, shutdown.Config{Grace: 100 * time.Millisecond}, func(t *testing.T, r *rig) {
		_, ln := servePipes(r)
		ln.dial()
		assert.NoError(t, r.Shutdown(t.Context()))
	})
}

func TestServeMovesClientsOnDuringDelay(t *testing.T) {
	bubble(t, shutdown.Config{Delay: 5 * s}, func(t *testing.T, r *rig) {
		srv, ln := servePipes(r)
		told := make(chan struct{})
		srv.RegisterOnShutdown(func() { close(told) })
		conn := ln.dial()
		closes, err := get(conn, "0s")
		require.NoError(t, err)
		assert.False(t, closes)

		go func() { _ = r.Shutdown(t.Context()) }()
		time.Sleep(s)
		for _, conn := range []net.Conn{conn, ln.dial()} {
			closes, err = get(conn, "0s")
			require.NoError(t, err)
			assert.True(t, closes)
		}
		assert.NoError(t, r.Run(t.Context()))
		<-told
	})
}

// The server drops a request if its Shutdown falls between reading it and
// calling the handler, and no connection state tells when that has passed.
func TestServerIsNotToldBeforeAFirstRequestIsAnswered(t *testing.T) {
	bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
		srv, ln := servePipes(r)
		told := make(chan time.Duration)
		srv.RegisterOnShutdown(func() { told <- time.Since(r.start) })
		conn := ln.dial()
		go func() { _, _ = get(conn, "100ms") }()
		synctest.Wait()
		require.NoError(t, r.Shutdown(t.Context()))
		assert.Equal(t, 100*time.Millisecond, <-told)
	})
}

func TestServeClosesWhatIsLeft(t *testing.T) {
	bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
		_, ln := servePipes(r)
		r.add(shutdown.Drain, "pool", takes(s))
		conn := ln.dial()
		time.AfterFunc(s, func() { _ = r.Shutdown(t.Context()) })
		_, err := get(conn, "1h")
		assert.Error(t, err)
		assert.Equal(t, 24*s, time.Since(r.start))

		err = r.Run(t.Context())
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, `"api" in Intake`)
	})
}

func TestServerThatStopsByItself(t *testing.T) {
	bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
		srv, _ := servePipes(r)
		require.NoError(t, srv.Close())
		synctest.Wait()
		assert.Equal(t, http.StatusOK, r.ready())

		_, ln := servePipes(r)
		require.NoError(t, ln.Close())
		assert.ErrorIs(t, r.Run(t.Context()), net.ErrClosed)
	})
}

func TestAddressInUse(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	r := newRig(t, shutdown.Config{})
	r.Serve("api", &http.Server{Addr: ln.Addr().String()}, nil)
	assert.ErrorContains(t, r.Run(t.Context()), `"api" in Intake: listen tcp`)
}

func TestServeOnLoopback(t *testing.T) {
	donor := httptest.NewUnstartedServer(nil) // lends its certificate, and a client that trusts it
	donor.EnableHTTP2 = true
	donor.StartTLS()
	defer donor.Close()

	for proto, scheme := range map[string]string{"HTTP/1.1": "http", "HTTP/2.0": "https"} {
		t.Run(proto, func(t *testing.T) {
			r := newRig(t, shutdown.Config{})
			addr, draining, states := make(chan net.Addr, 1), make(chan struct{}), make(chan http.ConnState, 16)
			srv := &http.Server{
				Addr:        "127.0.0.1:0",
				BaseContext: func(ln net.Listener) context.Context { addr <- ln.Addr(); return context.Background() },
				ConnState:   func(_ net.Conn, state http.ConnState) { states <- state },
				Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					go func() { _ = r.Shutdown(t.Context()) }()
					<-draining
					_, _ = io.WriteString(w, req.Proto)
				}),
			}
			if scheme == "https" {
				srv.TLSConfig = donor.TLS.Clone()
			}
			srv.RegisterOnShutdown(func() { close(draining) })
			r.Serve("api", srv, nil)

			resp, err := donor.Client().Get(scheme + "://" + (<-addr).String())
			require.NoError(t, err)
			body, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
			assert.Equal(t, proto, string(body))
			assert.NoError(t, r.Run(t.Context()))
			assert.Equal(t, http.StateNew, <-states)
		})
	}
}
