package shutdown_test

import (
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/shutdown"
)

func listen(t *testing.T) net.Listener {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return ln
}

// certificate returns a server's TLS settings, and those of a client that trusts it.
func certificate() (server, client *tls.Config) {
	donor := httptest.NewTLSServer(nil)
	defer donor.Close()
	return &tls.Config{Certificates: donor.TLS.Certificates}, &tls.Config{RootCAs: donor.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
}

func TestACertificateMeansTLS(t *testing.T) {
	serverTLS, clientTLS := certificate()
	serverTLS.ClientAuth = tls.RequireAnyClientCert
	var onlyHTTP1 http.Protocols
	onlyHTTP1.SetHTTP1(true)
	for name, tt := range map[string]struct {
		srv   *http.Server
		wrap  bool
		proto string
	}{
		"a plain listener":   {&http.Server{}, false, "HTTP/2.0"},
		"a TLS listener":     {&http.Server{}, true, "HTTP/1.1"},
		"Protocols":          {&http.Server{Protocols: &onlyHTTP1}, false, "HTTP/1.1"},
		"empty TLSNextProto": {&http.Server{TLSNextProto: map[string]func(*http.Server, *tls.Conn, http.Handler){}}, false, "HTTP/1.1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, ln := newRig(t, shutdown.Config{}), listen(t)
			if tt.wrap {
				ln = tls.NewListener(ln, serverTLS)
			}
			tt.srv.TLSConfig, tt.srv.ErrorLog = serverTLS, log.New(io.Discard, "", 0)
			tt.srv.Handler = http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { assert.Len(t, req.TLS.PeerCertificates, 1) })
			r.Serve("api", tt.srv, ln)
			fetch := func(scheme string, certs []tls.Certificate) string {
				transport := &http.Transport{TLSClientConfig: clientTLS.Clone(), ForceAttemptHTTP2: true}
				transport.TLSClientConfig.Certificates = certs
				defer transport.CloseIdleConnections()
				resp, err := (&http.Client{Transport: transport}).Get(scheme + "://" + ln.Addr().String())
				if err != nil || resp.Body.Close() != nil || resp.StatusCode != http.StatusOK {
					return "refused"
				}
				return resp.Proto
			}
			assert.Equal(t, "refused", fetch("http", nil))
			assert.Equal(t, "refused", fetch("https", nil))
			assert.Equal(t, tt.proto, fetch("https", serverTLS.Certificates))
			assert.Empty(t, serverTLS.NextProtos, "the caller's settings are not changed")
			assert.NoError(t, r.Shutdown(t.Context()))
		})
	}
}

// Each client posts until it cannot connect. Any other error is a lost request.
func TestNoRequestOfAKeepAliveClientIsLost(t *testing.T) {
	serverTLS, clientTLS := certificate()
	for _, proto := range []string{"HTTP1", "TLS", "HTTP2"} {
		for _, delay := range []time.Duration{-1, 100 * ms} {
			t.Run(proto+"/"+delay.String(), func(t *testing.T) {
				r, ln := newRig(t, shutdown.Config{Delay: delay}), listen(t)
				var handled, answered atomic.Int64
				srv := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					handled.Add(1)
					_, _ = io.Copy(w, req.Body)
				})}
				url := "http://" + ln.Addr().String()
				if proto != "HTTP1" {
					srv.TLSConfig, url = serverTLS, "https://"+ln.Addr().String()
				}
				r.Serve("api", srv, ln)

				var warm, clients sync.WaitGroup
				for range 32 {
					warm.Add(1)
					clients.Go(func() {
						ready := sync.OnceFunc(warm.Done)
						defer ready()
						transport := &http.Transport{TLSClientConfig: clientTLS.Clone(), ForceAttemptHTTP2: proto == "HTTP2"}
						defer transport.CloseIdleConnections()
						for {
							// A request is lost if it fails once it has a connection. One whose dial
							// or handshake fails was never sent, and finds the server gone.
							var connected atomic.Bool
							ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
								GetConn: func(string) { connected.Store(false) },
								GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
							})
							req, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader("payment"))
							resp, err := transport.RoundTrip(req)
							if err != nil {
								assert.False(t, connected.Load(), "%v", err)
								return
							}
							_, err = io.Copy(io.Discard, resp.Body)
							assert.NoError(t, errors.Join(err, resp.Body.Close()))
							answered.Add(1)
							ready()
						}
					})
				}
				warm.Wait()
				assert.NoError(t, r.Shutdown(t.Context()))
				clients.Wait()
				assert.Equal(t, handled.Load(), answered.Load())
			})
		}
	}
}

func TestANewTLSConnectionHasTimeForItsHandshake(t *testing.T) {
	serverTLS, _ := certificate()
	bubble(t, shutdown.Config{}, func(t *testing.T, r *rig) {
		ln := &pipeListener{testkit.NewPipeListener()}
		r.Serve("api", &http.Server{TLSConfig: serverTLS, ErrorLog: log.New(io.Discard, "", 0)}, ln)
		ln.dial()
		require.NoError(t, r.Shutdown(t.Context()))
		assert.Equal(t, 750*ms, time.Since(r.start))
	})
}
