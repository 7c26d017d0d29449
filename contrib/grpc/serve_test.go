package grpcasync_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	grpcasync "github.com/asynckit/asynckit/contrib/grpc"
	"github.com/asynckit/asynckit/shutdown"
)

const (
	serving    = healthpb.HealthCheckResponse_SERVING
	notServing = healthpb.HealthCheckResponse_NOT_SERVING
)

func check(t *testing.T, c client, service string) healthpb.HealthCheckResponse_ServingStatus {
	reply, err := healthpb.NewHealthClient(c).Check(bg, &healthpb.HealthCheckRequest{Service: service})
	require.NoError(t, err)
	return reply.GetStatus()
}

func watch(t *testing.T, c client) (healthpb.Health_WatchClient, healthpb.HealthCheckResponse_ServingStatus) {
	stream, err := healthpb.NewHealthClient(c).Watch(t.Context(), &healthpb.HealthCheckRequest{})
	require.NoError(t, err)
	reply, err := stream.Recv()
	require.NoError(t, err)
	return stream, reply.GetStatus()
}

func stop(c *shutdown.Coordinator) <-chan error {
	return background(func() error { return c.Shutdown(bg) })
}

func TestHealthFollowsTheShutdown(t *testing.T) {
	for _, variant := range []string{"ours", "ours without options", "the user's", "the user's on a Unix socket", "the user's in memory"} {
		t.Run(variant, func(t *testing.T) {
			opts := grpcasync.ServerOptions(grpcasync.Config{})
			if variant == "ours without options" {
				opts = nil
			}
			srv, name := newServer(replying("hi", nil), opts...), "grpc.testing.TestService"
			if strings.HasPrefix(variant, "the user's") {
				own := health.NewServer()
				name = "custom"
				own.SetServingStatus(name, serving)
				healthpb.RegisterHealthServer(srv, own)
			}
			ln, cl := connect(t, variant)
			c := coordinator(shutdown.Config{Grace: time.Hour})
			beforeIntake := make(chan struct{})
			c.Add(shutdown.Intake-1, "hold", func(context.Context) error { <-beforeIntake; return nil })
			grpcasync.Serve(c, "grpc", srv, ln)

			assert.Equal(t, serving, check(t, cl, name))
			early, now := watch(t, cl)
			assert.Equal(t, serving, now)

			stopped := stop(c)
			<-c.Stopping()
			list, err := healthpb.NewHealthClient(cl).List(bg, &healthpb.HealthListRequest{})
			require.NoError(t, err)
			assert.Equal(t, notServing, list.GetStatuses()[name].GetStatus())
			assert.Equal(t, notServing, check(t, cl, ""))
			reply, err := early.Recv()
			require.NoError(t, err)
			assert.Equal(t, notServing, reply.GetStatus())
			late, now := watch(t, cl)
			assert.Equal(t, notServing, now)
			ended := background(func() error { _, err := early.Recv(); return err })
			_, err = cl.call(bg)
			assert.NoError(t, err, "it serves until Intake")
			assert.Empty(t, ended)

			close(beforeIntake)
			assert.NoError(t, receive(t, stopped))
			assert.Equal(t, codes.Unavailable, status.Code(receive(t, ended)))
			_, err = late.Recv()
			assert.Equal(t, codes.Unavailable, status.Code(err))
		})
	}
}

func connect(t *testing.T, variant string) (net.Listener, client) {
	switch {
	case strings.HasSuffix(variant, "Unix socket"):
		t.Chdir(t.TempDir()) // a socket's path must be short
		ln, err := net.Listen("unix", filepath.Join(".", "s"))
		require.NoError(t, err)
		return ln, dial(t, "unix:s")
	case strings.HasSuffix(variant, "in memory"):
		ln := bufconn.Listen(1 << 16)
		return ln, dial(t, "passthrough:memory", grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return ln.DialContext(ctx) }))
	}
	ln := listen(t)
	return ln, dial(t, ln.Addr().String())
}

func TestDrainClosesSilentConnectionsAndFinishesCalls(t *testing.T) {
	s, entered, release := holding(t)
	ln, cl := connect(t, "tcp")
	c := coordinator(shutdown.Config{Grace: time.Hour})
	grpcasync.Serve(c, "grpc", newServer(s), ln)
	otherLn, other := listen(t), coordinator(shutdown.Config{})
	grpcasync.Serve(other, "other", newServer(s), otherLn)

	silent := func(ln net.Listener, greeting string) <-chan error {
		raw, err := net.Dial("tcp", ln.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { _ = raw.Close() })
		_, err = raw.Read(make([]byte, 1)) // the server has accepted it, and sent its settings
		require.NoError(t, err)
		_, err = io.WriteString(raw, greeting)
		require.NoError(t, err)
		return background(func() error { _, err := io.Copy(io.Discard, raw); return err })
	}
	mute, halfway, bystander := silent(ln, ""), silent(ln, "PRI * HTTP/2.0"), silent(otherLn, "")
	call := cl.start(bg)
	ctx := receive(t, entered)

	stopped := stop(c)
	_ = receive(t, mute)    // closed, or reset
	_ = receive(t, halfway) // closed, or reset
	assert.NoError(t, ctx.Err())
	assert.Empty(t, stopped)
	release()
	assert.NoError(t, receive(t, call))
	assert.NoError(t, receive(t, stopped))
	assert.Empty(t, bystander)
	assert.NoError(t, receive(t, stop(other)))
}

func TestHungHandlerBlocksNoLaterPhase(t *testing.T) {
	s, entered, _ := holding(t)
	ln, cl := connect(t, "tcp")
	c := coordinator(shutdown.Config{Grace: 2 * time.Second})
	grpcasync.Serve(c, "api", newServer(s, grpc.WaitForHandlers(true)), ln)
	later := make(chan error, 1)
	c.Add(shutdown.Intake+1, "later", func(ctx context.Context) error { later <- nil; return nil })
	call := cl.start(bg)
	ctx := receive(t, entered)

	err := receive(t, stop(c))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Equal(t, 1, strings.Count(err.Error(), `"api"`))
	assert.NoError(t, receive(t, later))
	assert.Equal(t, codes.Unavailable, status.Code(receive(t, call)))
	receive(t, ctx.Done())
}

func TestFailedServerStartsTheShutdown(t *testing.T) {
	ln, c := listen(t), coordinator(shutdown.Config{})
	require.NoError(t, ln.Close())
	grpcasync.Serve(c, "api", grpc.NewServer(), ln)
	assert.ErrorIs(t, receive(t, background(func() error { return c.Run(bg) })), net.ErrClosed)
}

func TestShutdownRightAfterServe(t *testing.T) {
	for range 50 {
		c := coordinator(shutdown.Config{})
		grpcasync.Serve(c, "api", grpc.NewServer(), listen(t))
		require.NoError(t, c.Shutdown(bg))
	}
}

func TestServeRejectsNil(t *testing.T) {
	c, srv := coordinator(shutdown.Config{}), grpc.NewServer()
	assert.PanicsWithValue(t, "grpcasync: Serve: c is nil", func() { grpcasync.Serve(nil, "", srv, nil) })
	assert.PanicsWithValue(t, "grpcasync: Serve: srv is nil", func() { grpcasync.Serve(c, "", nil, nil) })
	assert.PanicsWithValue(t, "grpcasync: Serve: ln is nil", func() { grpcasync.Serve(c, "", srv, nil) })
}

func TestAHandlerSeesDraining(t *testing.T) {
	bothKinds(t, func(t *testing.T, call callFunc) {
		entered := make(chan struct{})
		s := &service{handle: func(ctx context.Context, _ int64) (string, error) {
			close(entered)
			<-shutdown.Draining(ctx)
			return "", status.Error(codes.Unavailable, "draining")
		}}
		c, ln := coordinator(shutdown.Config{}), listen(t)
		grpcasync.Serve(c, "grpc", newServer(s, grpcasync.ServerOptions(grpcasync.Config{})...), ln)
		client := dial(t, ln.Addr().String())
		called := background(func() error { _, err := call(client, bg); return err })
		receive(t, entered)
		require.NoError(t, receive(t, stop(c)))
		assert.Equal(t, "draining", status.Convert(receive(t, called)).Message())
	})
}

func TestIntakeWaitsForAHold(t *testing.T) {
	for name, grace := range map[string]time.Duration{"released": time.Minute, "never released": 300 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			releases := make(chan func(), 2)
			s := &service{handle: func(ctx context.Context, _ int64) (string, error) {
				releases <- shutdown.Hold(ctx)
				releases <- shutdown.Hold(ctx)
				return "", nil
			}}
			c, ln := coordinator(shutdown.Config{Grace: grace}), listen(t)
			grpcasync.Serve(c, "grpc", newServer(s, grpcasync.ServerOptions(grpcasync.Config{})...), ln)
			_, err := dial(t, ln.Addr().String()).call(bg)
			require.NoError(t, err)
			first, second := receive(t, releases), receive(t, releases)
			first()
			first() // must not count as the second
			stopped := stop(c)
			if name == "never released" {
				require.ErrorContains(t, receive(t, stopped), "grpc")
				return
			}
			assert.Never(t, func() bool { return len(stopped) > 0 }, 100*time.Millisecond, time.Millisecond)
			second()
			require.NoError(t, receive(t, stopped))
		})
	}
}

func TestServeOverTLS(t *testing.T) {
	https := httptest.NewTLSServer(nil) // for its certificate
	https.Close()
	trusting := https.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	trusting.NextProtos = []string{"h2"}

	s, entered, release := holding(t)
	c, ln := coordinator(shutdown.Config{}), listen(t)
	creds := grpc.Creds(credentials.NewServerTLSFromCert(&https.TLS.Certificates[0]))
	grpcasync.Serve(c, "grpc", newServer(s, append(grpcasync.ServerOptions(grpcasync.Config{}), creds)...), ln)
	cc, err := grpc.NewClient(ln.Addr().String(), grpc.WithTransportCredentials(credentials.NewTLS(trusting)), grpc.WithNoProxy())
	require.NoError(t, err)
	defer cc.Close()
	called := client{cc}.start(bg)
	ctx := receive(t, entered)
	caller, _ := peer.FromContext(ctx)
	assert.Equal(t, "tls", caller.AuthInfo.AuthType())

	silent, err := tls.Dial("tcp", ln.Addr().String(), trusting) // it never starts HTTP/2
	require.NoError(t, err)
	defer silent.Close()
	stopped := stop(c)
	receive(t, shutdown.Draining(ctx))
	_ = receive(t, background(func() error { _, err := io.ReadAll(silent); return err }))
	release()
	require.NoError(t, receive(t, called))
	require.NoError(t, receive(t, stopped))
}
