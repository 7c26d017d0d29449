//go:build unix

package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/examples/overview/service"
	"github.com/asynckit/asynckit/examples/overview/standin"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/guard"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/mdc"
	"github.com/asynckit/asynckit/shutdown"
)

// TestSoakDeploys starts an instance again and again, and stops it with SIGTERM
// while clients upload, download and stream over HTTP/1, TLS and HTTP/2. Every
// request that reached it must be answered in full, no work may see the database
// closed, and no temporary file may be left.
func TestSoakDeploys(t *testing.T) {
	files, rng := testkit.TempFiles(t), testkit.Rand(t)
	// The second SIGTERM of a deploy must not end the test, however late it comes.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	defer signal.Stop(signals)
	donor := httptest.NewTLSServer(nil) // lends its certificate
	donor.Close()

	var deploys int
	var answered int64
	for began := time.Now(); !t.Failed() && (deploys < 2 || time.Since(began) < *soak); deploys++ {
		delay := []time.Duration{-1, 100 * time.Millisecond}[deploys%2]
		answered += deploy(t, donor, delay, time.Duration(rng.IntN(300))*time.Millisecond)
		assert.Zero(t, files(), "temporary files after deploy %d", deploys)
	}
	t.Logf("%d deploys, %d requests answered", deploys, answered)
}

// A store stands in for a database that the last phase closes.
type store struct {
	t      *testing.T
	closed atomic.Bool
}

// save parses an upload and then takes a while, whatever its context says.
func (s *store) save(r *http.Request) (int64, error) {
	if err := r.ParseMultipartForm(1); err != nil {
		return 0, err
	}
	size := r.MultipartForm.File["file"][0].Size
	if rand.N(10) == 0 {
		time.Sleep(rand.N(400 * time.Millisecond))
	}
	assert.False(s.t, s.closed.Load(), "the database closed under running work")
	return size, nil
}

func (s *store) routes(gate *admission.Controller) http.Handler {
	cfg := asynchttp.Config{Admission: gate}
	hasty := cfg
	hasty.Timeout = 200 * time.Millisecond // so that some work outlives its response
	mux := http.NewServeMux()
	mux.Handle("POST /upload/func", http.MaxBytesHandler(asynchttp.Func(hasty, s.save), 1<<10))
	mux.Handle("POST /upload/handle", asynchttp.Handle(hasty, func(r *http.Request) *future.Future[int64] {
		return future.Go(r.Context(), func(context.Context) (int64, error) { return s.save(r) })
	}))
	mux.Handle("POST /upload/suspend", asynchttp.Suspend(hasty, func(r *http.Request, g *guard.Guard[int64]) {
		g.Go(nil, func(context.Context) (int64, error) { return s.save(r) })
	}))
	mux.Handle("POST /upload/plain", gate.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := s.save(r); err != nil {
			asynchttp.WriteError(w, r, err)
		}
	})))
	mux.Handle("POST /download", asynchttp.Func(cfg, func(*http.Request) (asynchttp.Response, error) {
		return asynchttp.Response{Body: strings.NewReader(strings.Repeat("x", 100<<10))}, nil
	}))
	mux.Handle("POST /events/{count}", asynchttp.Stream(cfg, func(r *http.Request, send func(int) error) error {
		for i := 0; fmt.Sprint(i) != r.PathValue("count"); i++ {
			if err := send(i); err != nil {
				return err
			}
			time.Sleep(5 * time.Millisecond)
			assert.False(s.t, s.closed.Load(), "the database closed under a stream")
		}
		return nil
	}))
	return mdc.Middleware(deadline.Middleware(0, mux))
}

// deploy runs one instance for a while after all its clients have had an answer.
func deploy(t *testing.T, donor *httptest.Server, delay, life time.Duration) (answered int64) {
	listen := func() net.Listener {
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		return ln
	}
	c, db, gate := shutdown.New(shutdown.Config{Delay: delay}), &store{t: t}, admission.New(admission.Config{})
	c.Add(shutdown.Drain, "admission", gate.Close)
	c.Add(shutdown.Release, "db", func(context.Context) error { db.closed.Store(true); return nil })
	bank, plain, secure := listen(), listen(), listen()
	service.New(standin.New()).Start(c, bank)
	c.Serve("plain", &http.Server{Handler: db.routes(gate)}, plain)
	c.Serve("secure", &http.Server{Handler: db.routes(gate), TLSConfig: &tls.Config{Certificates: donor.TLS.Certificates}}, secure)

	var warm, clients sync.WaitGroup
	var count atomic.Int64
	start := func(http2 bool, url string) {
		transport := &http.Transport{ForceAttemptHTTP2: http2, TLSClientConfig: donor.Client().Transport.(*http.Transport).TLSClientConfig.Clone()}
		warm.Add(1)
		clients.Go(func() {
			ready := sync.OnceFunc(warm.Done)
			defer ready()
			defer transport.CloseIdleConnections()
			for post(t, transport, url, ready) {
				count.Add(1)
				time.Sleep(rand.N(10 * time.Millisecond))
			}
		})
	}
	for _, path := range []string{"/upload/func", "/upload/handle", "/upload/suspend", "/upload/plain", "/download", "/events/3", "/events/all"} {
		start(false, "http://"+plain.Addr().String()+path)
		start(false, "https://"+secure.Addr().String()+path)
		start(true, "https://"+secure.Addr().String()+path)
	}
	for account := range 4 {
		start(false, fmt.Sprintf("http://%v/accounts/%d/deposits", bank.Addr(), account+1))
	}
	warm.Wait()
	time.Sleep(life)

	// A wrapper script sends two, and here they come before Run.
	require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGTERM))
	time.Sleep(time.Millisecond)
	require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGTERM))
	assert.NoError(t, c.Run(t.Context()))
	clients.Wait()
	return count.Load()
}

// post makes one request, and reports whether the instance was still there.
// It calls ready when the headers have come.
func post(t *testing.T, transport *http.Transport, url string, ready func()) bool {
	r := testkit.Upload(t, url)
	if !strings.Contains(url, "/upload/") {
		r, _ = http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(`{"cents":1}`))
	}
	var connected atomic.Bool
	resp, err := transport.RoundTrip(r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { connected.Store(false) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})))
	if err != nil && !connected.Load() {
		return false // nothing was sent, so a load balancer would go elsewhere
	}
	if !assert.NoError(t, err, "%s was dropped", url) {
		return false
	}
	defer resp.Body.Close()
	ready()
	assert.Equal(t, transport.ForceAttemptHTTP2, resp.ProtoMajor == 2)
	assert.Contains(t, []int{200, 201, 503, 504}, resp.StatusCode, url)
	text, err := io.ReadAll(resp.Body)
	if resp.Header.Get("Content-Type") == "text/event-stream" {
		lines := bufio.NewScanner(strings.NewReader(strings.ReplaceAll(string(text), "\n\n", "\n")))
		for i := 0; lines.Scan(); i++ {
			assert.Equal(t, fmt.Sprint("data: ", i), lines.Text(), url)
		}
	}
	return assert.NoError(t, err, "%s was cut short", url)
}
