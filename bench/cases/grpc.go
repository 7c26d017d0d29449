package cases

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/bulkhead/dependency"
	grpcasync "github.com/asynckit/asynckit/contrib/grpc"
	"github.com/asynckit/asynckit/mdc"
)

type grpcEcho struct {
	pb.UnimplementedTestServiceServer
}

func (grpcEcho) UnaryCall(_ context.Context, req *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: req.GetPayload()}, nil
}

// A grpcJob is callers that echo a payload over one loopback connection.
type grpcJob struct {
	callers, bytes int
	deadline       bool // each call has one
}

func (j grpcJob) run(protected bool) func(*testing.B) {
	return func(b *testing.B) {
		var serverOptions []grpc.ServerOption
		dialOptions := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()}
		if protected {
			serverOptions = grpcasync.ServerOptions(grpcasync.Config{Admission: admission.New(admission.Config{})})
			dialOptions = append(dialOptions, grpcasync.DialOptions(dependency.New(dependency.Config{}), pb.TestService_UnaryCall_FullMethodName)...)
		}
		srv := grpc.NewServer(serverOptions...)
		defer srv.Stop()
		pb.RegisterTestServiceServer(srv, grpcEcho{})
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		check(err)
		go func() { _ = srv.Serve(ln) }()
		conn, err := grpc.NewClient(ln.Addr().String(), dialOptions...)
		check(err)
		defer conn.Close()

		client, req := pb.NewTestServiceClient(conn), &pb.SimpleRequest{Payload: &pb.Payload{Body: make([]byte, j.bytes)}}
		request := mdc.WithRequestID(context.Background(), "")
		call := func() {
			ctx := request
			if j.deadline {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, 5*time.Second)
				defer cancel()
			}
			_, err := client.UnaryCall(ctx, req)
			check(err)
		}
		call() // connects
		b.ResetTimer()
		spread(b, j.callers, func(_, ops int) {
			for range ops {
				call()
			}
		})
		b.StopTimer()
	}
}

func init() {
	for name, v := range map[string]struct {
		grpcJob
		target float64
	}{
		"grpc/call":             {grpcJob{1, 100, true}, 0.9},
		"grpc/call/no-deadline": {grpcJob{1, 100, false}, 0},
		"grpc/call/callers=64":  {grpcJob{64, 100, true}, 0},
		"grpc/call/64KiB":       {grpcJob{1, 64 << 10, true}, 0},
	} {
		add(Case{
			Name: name, Target: v.target, Varied: v.target == 0,
			What: fmt.Sprintf("Echo %d bytes over loopback, with both sets of options and admission (callers: %d; with a deadline: %t).", v.bytes, v.callers, v.deadline),
			Ours: v.run(true), Peers: []Peer{{"bare grpc-go", v.run(false)}},
		})
	}
}
