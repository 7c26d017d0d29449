package grpcasync_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead/dependency"
	grpcasync "github.com/asynckit/asynckit/contrib/grpc"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/mdc"
)

var (
	errDown = status.Error(codes.Unavailable, "down")
	// touchy is a breaker that opens at the first failure.
	touchy = breaker.Config{Window: 1, OpenFor: time.Hour}
)

// This is what generated code does for a .proto file with idempotency_level options.
func init() {
	const types = `input_type: ".grpc.testing.Empty" output_type: ".grpc.testing.Empty"`
	var file descriptorpb.FileDescriptorProto
	err := prototext.Unmarshal(fmt.Appendf(nil, `name: "shop.proto" package: "shop" dependency: "grpc/testing/empty.proto"
		service { name: "Prices"
			method { name: "Get" %[1]s options { idempotency_level: NO_SIDE_EFFECTS } }
			method { name: "Set" %[1]s options { idempotency_level: IDEMPOTENT } }
			method { name: "Add" %[1]s } }`, types), &file)
	if err != nil {
		panic(err)
	}
	desc, err := protodesc.NewFile(&file, protoregistry.GlobalFiles)
	if err != nil {
		panic(err)
	}
	if err := protoregistry.GlobalFiles.RegisterFile(desc); err != nil {
		panic(err)
	}
}

func TestWhatIsRepeatedAndHedged(t *testing.T) {
	for method, want := range map[string]struct{ repeated, hedged bool }{
		"/shop.Prices/Get": {true, true}, "/shop.Prices/Set": {true, false}, "/shop.Prices/Add": {},
		"/shop.Other/Listed": {true, true}, "/shop.Other/Unlisted": {},
	} {
		var calls, running atomic.Int64
		var overlapped atomic.Bool
		addr := run(t, grpc.NewServer(grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error {
			defer running.Add(-1)
			if running.Add(1) > 1 {
				overlapped.Store(true)
			}
			if calls.Add(1) == 1 {
				time.Sleep(50 * time.Millisecond) // time for a hedge that should not come
				assert.Eventually(t, func() bool { return overlapped.Load() || !want.hedged }, patience, time.Millisecond)
			}
			return errDown
		})))
		d := dependency.New(dependency.Config{Hedge: true, HedgeAfter: time.Millisecond, Retry: retry.Policy{Attempts: 3, Base: time.Microsecond}})
		err := dial(t, addr, grpcasync.DialOptions(d, " shop.Other/Listed")...).Invoke(bg, method, &pb.Empty{}, &pb.Empty{})
		assert.Equal(t, "down", status.Convert(err).Message(), method)
		assert.Equal(t, codes.Unavailable, status.Code(err), method)
		assert.Equal(t, want.repeated, calls.Load() >= 3, method)
		assert.Equal(t, want.repeated, calls.Load() > 1, method)
		assert.Equal(t, want.hedged, overlapped.Load(), method)
	}
}

func TestOnlyServerFaultsCount(t *testing.T) {
	faults := map[codes.Code]bool{
		codes.Unknown: true, codes.DeadlineExceeded: true, codes.ResourceExhausted: true,
		codes.Internal: true, codes.Unavailable: true, codes.DataLoss: true,
	}
	bothKinds(t, func(t *testing.T, call callFunc) {
		for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
			s := replying("", status.Error(code, "no"))
			c, d := dependent(t, dependency.Config{Breaker: touchy}, s, unaryMethod)
			_, err := call(c, bg)
			assert.Equal(t, code, status.Code(err))
			assert.ErrorIs(t, err, status.Error(code, "no"))
			assert.False(t, retry.IsPermanent(err))
			assert.EqualValues(t, 1, s.calls.Load())
			require.Equal(t, faults[code], d.Breaker().State() == breaker.Open, code)
			if faults[code] {
				_, err = call(c, bg)
				assert.Equal(t, codes.Unavailable, status.Code(err))
				assert.ErrorIs(t, err, breaker.ErrOpen)
				assert.EqualValues(t, 1, s.calls.Load())
			}
		}
	})
}

func TestBadRequestIsNoServerFault(t *testing.T) {
	c, d := dependent(t, dependency.Config{Breaker: touchy}, replying("", nil), unaryMethod)
	for code, req := range map[codes.Code]*pb.SimpleRequest{
		codes.ResourceExhausted: {Payload: &pb.Payload{Body: make([]byte, 4<<20)}},
		codes.Internal:          {ResponseStatus: &pb.EchoStatus{Message: "not UTF-8: \xff"}},
	} {
		_, err := pb.NewTestServiceClient(c).UnaryCall(bg, req)
		assert.Equal(t, code, status.Code(err))
		assert.Equal(t, breaker.Closed, d.Breaker().State())
	}
}

func TestServerThatIsDownOpensTheBreaker(t *testing.T) {
	bothKinds(t, func(t *testing.T, call callFunc) {
		d := dependency.New(dependency.Config{Breaker: touchy})
		ln := listen(t)
		defer ln.Close()
		go func() { // keeps the port, and hangs up on everyone
			for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
				_ = c.Close()
			}
		}()
		_, err := call(dial(t, ln.Addr().String(), grpcasync.DialOptions(d)...), bg)
		assert.Equal(t, codes.Unavailable, status.Code(err))
		assert.Equal(t, breaker.Open, d.Breaker().State())
	})
}

func TestPushbackIsObeyed(t *testing.T) {
	for pushback, calls := range map[string]int64{"100": 2, "-1": 1, "soon": 1, "9223372036854775807": 1} {
		s := &service{handle: func(ctx context.Context, n int64) (string, error) {
			if n > 1 {
				return "", nil
			}
			assert.NoError(t, grpc.SetTrailer(ctx, metadata.Pairs(pushbackKey, pushback)))
			return "", errDown
		}}
		c, d := dependent(t, dependency.Config{}, s, unaryMethod)
		start := time.Now()
		var trailer metadata.MD
		_, err := c.call(bg, grpc.Trailer(&trailer))
		assert.Equal(t, calls, s.calls.Load(), pushback)
		assert.EqualValues(t, 1, d.Breaker().Stats().Failures, pushback)
		if calls == 1 {
			assert.Equal(t, codes.Unavailable, status.Code(err))
			assert.Equal(t, []string{pushback}, trailer[pushbackKey])
		} else {
			assert.NoError(t, err)
			assert.GreaterOrEqual(t, time.Since(start), 100*time.Millisecond)
		}
	}
}

// jsonCodec stands for a codec whose messages are not protocol buffers.
type jsonCodec struct{}

func (jsonCodec) Name() string                       { return "json" }
func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

func TestReplyOfAnotherCodec(t *testing.T) {
	flaky := &service{handle: func(_ context.Context, n int64) (string, error) {
		if n == 1 {
			return "", errDown
		}
		return "ann", nil
	}}
	addr := run(t, newServer(flaky, grpc.ForceServerCodec(jsonCodec{})))
	var reply struct{ Username string }
	c := dial(t, addr, grpcasync.DialOptions(dependency.New(dependency.Config{}), unaryMethod)...)
	require.NoError(t, c.Invoke(bg, unaryMethod, struct{}{}, &reply, grpc.ForceCodec(jsonCodec{})))
	assert.Equal(t, "ann", reply.Username)
}

func TestHedgeThatLosesWritesNothingAndHasEnded(t *testing.T) {
	s := &service{handle: func(ctx context.Context, _ int64) (string, error) {
		assert.NoError(t, grpc.SetHeader(ctx, metadata.Pairs("from", "winner")))
		return "winner", grpc.SetTrailer(ctx, metadata.Pairs("from", "winner"))
	}}
	var attempts, running atomic.Int64
	stall := grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		running.Add(1)
		defer running.Add(-1)
		if attempts.Add(1) == 1 {
			<-ctx.Done()
			time.Sleep(20 * time.Millisecond)
			reply.(*pb.SimpleResponse).Hostname = "loser"
		}
		return next(ctx, method, req, reply, cc, opts...)
	})
	d := dependency.New(dependency.Config{Hedge: true, HedgeAfter: time.Millisecond, Breaker: touchy})
	addr := run(t, newServer(s))
	c := dial(t, addr, append(grpcasync.DialOptions(d, unaryMethod), stall)...)

	var header, trailer metadata.MD
	var server peer.Peer
	var finished []error
	reply := &pb.SimpleResponse{ServerId: "stale"}
	require.NoError(t, c.Invoke(bg, unaryMethod, &pb.SimpleRequest{}, reply,
		grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(&server), grpc.OnFinish(func(err error) { finished = append(finished, err) })))
	assert.Zero(t, running.Load())
	assert.Equal(t, "winner", reply.GetUsername()+reply.GetHostname()+reply.GetServerId())
	assert.Equal(t, []string{"winner", "winner"}, append(header["from"], trailer["from"]...))
	assert.Equal(t, addr, server.Addr.String())
	assert.Equal(t, []error{nil}, finished)
	assert.Equal(t, breaker.Closed, d.Breaker().State())
}

func TestTimeoutsAndCancellations(t *testing.T) {
	s, entered, _ := holding(t)
	c, d := dependent(t, dependency.Config{Breaker: touchy}, s, unaryMethod)
	for cause, code := range map[error]codes.Code{errSecret: codes.Canceled, fault.Timeout("a sibling's"): codes.DeadlineExceeded} {
		ctx, cancel := context.WithCancelCause(bg)
		done := c.start(ctx)
		receive(t, entered)
		cancel(cause)
		for _, err := range []error{receive(t, done), receive(t, c.start(ctx))} {
			assert.Equal(t, code, status.Code(err))
			assert.ErrorIs(t, err, cause)
		}
		assert.Zero(t, d.Breaker().Stats().Calls)
	}

	c, d = dependent(t, dependency.Config{Timeout: 10 * time.Millisecond, Breaker: touchy}, s)
	_, err := c.call(bg)
	assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.True(t, os.IsTimeout(err))
	assert.Equal(t, breaker.Open, d.Breaker().State())
}

// A laggingContext has a deadline that has passed, and has not yet ended.
type laggingContext struct{ context.Context }

func (laggingContext) Deadline() (time.Time, bool) { return time.Unix(0, 0), true }

func TestDeadlineThatGRPCNoticesFirstKeepsItsCause(t *testing.T) {
	c, d := dependent(t, dependency.Config{Breaker: touchy}, replying("", nil))
	_, err := c.call(bg) // connects
	require.NoError(t, err)
	cause := fault.Timeout("the caller's")
	ctx, cancel := context.WithTimeoutCause(bg, 100*time.Millisecond, cause)
	defer cancel()
	_, err = c.open(deadline.FromClient(laggingContext{ctx}))
	assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
	assert.ErrorIs(t, err, cause)
	assert.Equal(t, breaker.Closed, d.Breaker().State())
}

func TestCancellationDuringBackoff(t *testing.T) {
	c, d := dependent(t, dependency.Config{}, &service{handle: func(ctx context.Context, _ int64) (string, error) {
		assert.NoError(t, grpc.SetTrailer(ctx, metadata.Pairs(pushbackKey, "50000")))
		return "", errDown
	}}, unaryMethod)
	ctx, cancel := context.WithCancel(bg)
	done := c.start(ctx)
	eventually(t, func() bool { return d.Breaker().Stats().Failures == 1 })
	cancel()
	assert.Equal(t, codes.Canceled, status.Code(receive(t, done)))
}

func TestRequestIDIsForwarded(t *testing.T) {
	c, _ := dependent(t, dependency.Config{}, &service{handle: func(ctx context.Context, _ int64) (string, error) {
		return strings.Join(metadata.ValueFromIncomingContext(ctx, "x-request-id"), ","), nil
	}})
	bothKinds(t, func(t *testing.T, call callFunc) {
		withID := mdc.WithRequestID(t.Context(), "abc")
		for want, ctx := range map[string]context.Context{
			"": t.Context(), "abc": withID, "own": metadata.AppendToOutgoingContext(withID, "X-Request-Id", "own"),
		} {
			got, err := call(c, ctx)
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
	})
}

func TestStreamCountsOnceAndHasNoLimit(t *testing.T) {
	c, d := dependent(t, dependency.Config{Limit: 1, Timeout: time.Nanosecond}, replying("hi", nil))
	_, err := c.open(t.Context())
	require.NoError(t, err)
	stream, err := pb.NewTestServiceClient(c).FullDuplexCall(bg)
	require.NoError(t, err)
	_, err = stream.Header()
	require.NoError(t, err)
	require.NoError(t, stream.Send(&pb.StreamingOutputCallRequest{}))
	_, err = stream.Recv()
	require.NoError(t, err)
	_, err = stream.Recv()
	assert.Equal(t, io.EOF, err)
	assert.EqualValues(t, 2, d.Breaker().Stats().Calls)
}

func TestDialOptionsRejectsMistakes(t *testing.T) {
	assert.PanicsWithValue(t, "grpcasync: DialOptions: d is nil", func() { grpcasync.DialOptions(nil) })
	assert.PanicsWithValue(t, `grpcasync: DialOptions: "Get" is not a full method name, such as "/shop.Prices/Get"`,
		func() { grpcasync.DialOptions(dependency.New(dependency.Config{}), "Get") })
}

func BenchmarkCall(b *testing.B) {
	addr := run(b, newServer(replying("hi", nil), grpcasync.ServerOptions(grpcasync.Config{})...))
	c := dial(b, addr, grpcasync.DialOptions(dependency.New(dependency.Config{}), unaryMethod)...)
	for b.Loop() {
		if _, err := c.call(bg); err != nil {
			b.Fatal(err)
		}
	}
}

func TestBadMetadataIsNotTheServersFault(t *testing.T) {
	bothKinds(t, func(t *testing.T, call callFunc) {
		d := dependency.New(dependency.Config{})
		c := dial(t, run(t, newServer(replying("hi", nil), grpc.MaxHeaderListSize(1000))), grpcasync.DialOptions(d, unaryMethod)...)
		_, err := call(c, t.Context()) // so that the client knows the server's limit
		require.NoError(t, err)
		for key, value := range map[string]string{"user": "Zoë", "the user": "Ann", "": "Ann", "token": strings.Repeat("x", 2000)} {
			_, err := call(c, metadata.AppendToOutgoingContext(t.Context(), key, value))
			assert.Equal(t, codes.Internal, status.Code(err), key)
			assert.Zero(t, d.Stats().Breaker.Failures, key)
			assert.Zero(t, d.Stats().Budget.Retries, key)
		}
	})
}
