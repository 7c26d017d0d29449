package grpcasync_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/asynckit/asynckit/bulkhead/dependency"
	grpcasync "github.com/asynckit/asynckit/contrib/grpc"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/shutdown"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	unaryMethod = pb.TestService_UnaryCall_FullMethodName
	// patience is how long a test waits for something that must happen.
	patience = 20 * time.Second
)

var (
	bg        = context.Background()
	errSecret = errors.New("password hunter2 rejected")
)

// A service passes its calls, unary or streaming, to one function. A stream
// sends one message if that succeeds, and stays open until the client closes it.
type service struct {
	pb.UnimplementedTestServiceServer
	handle func(ctx context.Context, n int64) (string, error)
	calls  atomic.Int64
}

func replying(text string, err error) *service {
	return &service{handle: func(context.Context, int64) (string, error) { return text, err }}
}

func (s *service) UnaryCall(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	text, err := s.handle(ctx, s.calls.Add(1))
	return &pb.SimpleResponse{Username: text}, err
}

func (s *service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	text, err := s.handle(stream.Context(), s.calls.Add(1))
	if err != nil {
		return err
	}
	if err := stream.Send(&pb.StreamingOutputCallResponse{Payload: &pb.Payload{Body: []byte(text)}}); err != nil {
		return err
	}
	_, _ = stream.Recv()
	return nil
}

func listen(t testing.TB) net.Listener {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return ln
}

func newServer(s *service, opts ...grpc.ServerOption) *grpc.Server {
	srv := grpc.NewServer(opts...)
	pb.RegisterTestServiceServer(srv, s)
	return srv
}

// run serves with grpc-go alone, and returns the address.
func run(t testing.TB, srv *grpc.Server) string {
	ln := listen(t)
	go func() { _ = srv.Serve(ln) }()
	t.Cleanup(srv.Stop)
	return ln.Addr().String()
}

func coordinator(cfg shutdown.Config) *shutdown.Coordinator {
	cfg.NoSignals, cfg.Logger = true, slog.New(slog.DiscardHandler)
	if cfg.Delay == 0 {
		cfg.Delay = -1
	}
	return shutdown.New(cfg)
}

type client struct{ *grpc.ClientConn }

func dial(t testing.TB, addr string, opts ...grpc.DialOption) client {
	cc, err := grpc.NewClient(addr, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = cc.Close() })
	return client{cc}
}

// protected returns a plain client of a server that has ServerOptions.
func protected(t testing.TB, cfg grpcasync.Config, s *service) client {
	return dial(t, run(t, newServer(s, grpcasync.ServerOptions(cfg)...)))
}

// dependent returns a client with DialOptions of a plain server.
func dependent(t testing.TB, cfg dependency.Config, s *service, queries ...string) (client, *dependency.Dependency) {
	if cfg.Retry.Attempts == 0 {
		cfg.Retry = retry.Policy{Attempts: 3, Base: time.Microsecond}
	}
	d := dependency.New(cfg)
	return dial(t, run(t, newServer(s)), grpcasync.DialOptions(d, queries...)...), d
}

func (c client) call(ctx context.Context, opts ...grpc.CallOption) (string, error) {
	reply, err := pb.NewTestServiceClient(c).UnaryCall(ctx, &pb.SimpleRequest{}, opts...)
	return reply.GetUsername(), err
}

// open returns a stream's first message, and leaves the stream open.
func (c client) open(ctx context.Context, opts ...grpc.CallOption) (string, error) {
	stream, err := pb.NewTestServiceClient(c).FullDuplexCall(ctx, opts...)
	if err != nil {
		return "", err
	}
	reply, err := stream.Recv()
	return string(reply.GetPayload().GetBody()), err
}

type callFunc = func(client, context.Context, ...grpc.CallOption) (string, error)

func bothKinds(t *testing.T, test func(*testing.T, callFunc)) {
	t.Run("unary", func(t *testing.T) { test(t, client.call) })
	t.Run("stream", func(t *testing.T) { test(t, client.open) })
}

func background(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return done
}

func (c client) start(ctx context.Context) <-chan error {
	return background(func() error { _, err := c.call(ctx); return err })
}

func receive[T any](t *testing.T, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(patience):
		require.FailNow(t, "timed out")
		panic("unreachable")
	}
}

func eventually(t *testing.T, ok func() bool) {
	t.Helper()
	require.Eventually(t, ok, patience, time.Millisecond)
}

// holding returns a service whose calls ignore their context until release is called.
func holding(t *testing.T) (s *service, entered <-chan context.Context, release func()) {
	held, release := context.WithCancel(t.Context())
	calls := make(chan context.Context, 100)
	return &service{handle: func(ctx context.Context, _ int64) (string, error) {
		calls <- ctx
		<-held.Done()
		return "done", nil
	}}, calls, release
}
