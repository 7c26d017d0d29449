// This program starts a gRPC server, calls it through a protected client, and shuts down.
package main

import (
	"context"
	"fmt"
	"log"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing" // stands for your generated package

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/bulkhead/dependency"
	grpcasync "github.com/asynckit/asynckit/contrib/grpc"
	"github.com/asynckit/asynckit/mdc"
	"github.com/asynckit/asynckit/shutdown"
)

type users struct {
	pb.UnimplementedTestServiceServer
}

func (users) UnaryCall(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Username: "Ann, for request " + mdc.RequestID(ctx)}, nil
}

func main() {
	ctx := context.Background()
	stop := shutdown.New(shutdown.Config{})

	// The server.
	gate := admission.New(admission.Config{Name: "api"})
	srv := grpc.NewServer(grpcasync.ServerOptions(grpcasync.Config{Admission: gate})...)
	pb.RegisterTestServiceServer(srv, users{})
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	grpcasync.Serve(stop, "grpc", srv, ln)

	// A client, which would be in another service. The listed method is safe to repeat.
	backend := dependency.New(dependency.Config{Name: "users"})
	opts := grpcasync.DialOptions(backend, pb.TestService_UnaryCall_FullMethodName)
	conn, err := grpc.NewClient(ln.Addr().String(), append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		log.Fatal(err)
	}
	stop.Add(shutdown.Release, "users", func(context.Context) error { return conn.Close() })

	reply, err := pb.NewTestServiceClient(conn).UnaryCall(mdc.WithRequestID(ctx, "r-1"), &pb.SimpleRequest{})
	fmt.Println(reply.GetUsername(), err)

	// A real service calls stop.Run(ctx), which waits for SIGTERM first.
	if err := stop.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
}
