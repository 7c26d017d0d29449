package grpcasync_test

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/asynckit/asynckit/admission"
	grpcasync "github.com/asynckit/asynckit/contrib/grpc"
)

// An interceptor that is chained first tells admission whom a call is for.
func ExampleServerOptions() {
	gate := admission.New(admission.Config{})
	identify := func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if tenant := metadata.ValueFromIncomingContext(ctx, "x-tenant"); len(tenant) > 0 { // set by your gateway
			ctx = admission.WithTenant(ctx, tenant[0])
		}
		if info.FullMethod == "/shop.Orders/Pay" {
			ctx = admission.WithPriority(ctx, admission.High)
		}
		return next(ctx, req)
	}
	opts := []grpc.ServerOption{grpc.ChainUnaryInterceptor(identify)}
	opts = append(opts, grpcasync.ServerOptions(grpcasync.Config{Admission: gate})...)
	srv := grpc.NewServer(opts...)
	defer srv.Stop()
}
