// Package grpcasync gives gRPC servers and clients what asynckit gives HTTP ones.
//
// [ServerOptions] adds admission, a time limit, request ids and a safe mapping
// from errors to statuses. [Serve] runs a server under a shutdown coordinator,
// with the health service. [DialOptions] sends a client's calls through a
// [dependency.Dependency].
package grpcasync

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/mdc"
	"github.com/asynckit/asynckit/shutdown"
)

const (
	requestIDKey     = "x-request-id"
	correlationIDKey = "x-correlation-id"
	pushbackKey      = "grpc-retry-pushback-ms" // gRPC's Retry-After
)

// Config sets up [ServerOptions]. The zero value is usable.
type Config struct {
	// Admission, if not nil, admits each call, with its full method name as the
	// route. A stream holds its place only while it starts, and the health
	// service is never refused.
	Admission *admission.Controller
	// Timeout ends the context of a unary call, unless the caller's deadline is
	// sooner. It includes the wait for admission. Zero means 30 seconds, and a
	// negative one no limit. Streams have none.
	Timeout time.Duration
}

// ServerOptions returns the unary and stream interceptors for [grpc.NewServer].
// Interceptors that are chained before these run first, and can set admission's
// tenant and priority.
//
// A handler's context has the caller's x-request-id, or a new one, as the mdc
// field "request_id"; a call that fails returns it in the trailer. The caller's
// deadline is marked as a client's, so that its end opens no circuit breaker.
//
// A status error that the handler made is sent as it is, even if it was wrapped.
// A timeout becomes DeadlineExceeded. A refusal becomes Unavailable, or
// ResourceExhausted for a rate limit, with a retry pushback. A [problem.Problem]
// gets the code that matches its status. Anything else, such as a panic or the
// status of a call made with [DialOptions], is logged and sent as Internal
// without its text.
func ServerOptions(cfg Config) []grpc.ServerOption {
	cfg.Timeout = cmp.Or(cfg.Timeout, 30*time.Second)
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(cfg.unary), grpc.ChainStreamInterceptor(cfg.stream)}
}

var errServerFault = errors.New("grpcasync: the call failed")

func (cfg Config) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	ctx, method := callContext(ctx), info.FullMethod
	if at, ok := ctx.Deadline(); cfg.Timeout > 0 && (!ok || time.Until(at) > cfg.Timeout) {
		var cancel context.CancelFunc
		ctx, cancel = deadline.Within(ctx, method, cfg.Timeout)
		defer cancel()
	}
	ticket, err := cfg.admit(ctx, method)
	if err != nil {
		return nil, publicError(ctx, method, err)
	}
	call := func(ctx context.Context) (any, error) { return handler(ctx, req) }
	runHandler(ctx, method, call, func(v any, public error) {
		reply, err = v, public
		switch {
		case ticket == nil:
		case isServerFault(err) || ctx.Err() != nil:
			ticket.Fail(errServerFault)
		default:
			ticket.Release()
		}
	})
	return overrideHealth(healthOwner(ctx, method), reply, err)
}

func (cfg Config) stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
	ctx, method := callContext(stream.Context()), info.FullMethod
	ticket, err := cfg.admit(ctx, method)
	if err != nil {
		return publicError(ctx, method, err)
	}
	if ticket != nil {
		ticket.Release() // how long a stream stays open says nothing about load
	}
	serve := func(stream grpc.ServerStream) error { return handler(srv, stream) }
	runHandler(ctx, method, func(ctx context.Context) (struct{}, error) {
		if s := healthOwner(ctx, method); s != nil {
			return struct{}{}, s.watchHealth(&serverStream{stream, ctx}, serve)
		}
		return struct{}{}, serve(&serverStream{stream, ctx})
	}, func(_ struct{}, public error) { err = public })
	return err
}

// runHandler calls handler, and then done with the error that the caller may see,
// however handler exits.
func runHandler[T any](ctx context.Context, method string, handler func(context.Context) (T, error), done func(T, error)) {
	var public error
	returned := false
	defer func() {
		// After a Goexit, gRPC never gets to answer the call. The caller would wait for
		// ever, and so would GracefulStop. grpc-go has no documented way to answer from
		// here, but its transport's stream has this method.
		type statusWriter interface{ WriteStatus(*status.Status) error }
		if returned {
			return
		}
		if stream, ok := grpc.ServerTransportStreamFromContext(ctx).(statusWriter); ok {
			_ = stream.WriteStatus(status.Convert(cmp.Or(public, errServerFault))) // fails only if the caller has gone
		}
	}()
	fault.Call(ctx, method, handler, func(v T, err error) {
		public = publicError(ctx, method, err)
		done(v, public)
	})
	returned = true
}

// admit returns a nil ticket for a call that needs none.
func (cfg Config) admit(ctx context.Context, method string) (*admission.Ticket, error) {
	if cfg.Admission == nil || isHealth(method) {
		return nil, nil
	}
	// The route stays out of the handler's context, which may meet another controller.
	return cfg.Admission.Admit(admission.WithRoute(ctx, method))
}

// callContext adds the request id and the server's shutdown to ctx, and marks its
// deadline as the caller's choice.
func callContext(ctx context.Context) context.Context {
	if s := serverOf(ctx); s != nil {
		ctx = shutdown.WithDrainer(ctx, s)
	}
	ids := metadata.ValueFromIncomingContext(ctx, requestIDKey)
	if len(ids) == 0 {
		ids = metadata.ValueFromIncomingContext(ctx, correlationIDKey)
	}
	var id string
	if len(ids) > 0 {
		id = ids[0]
	}
	return deadline.FromClient(mdc.WithRequestID(ctx, id))
}

// A serverStream is a stream with another context.
type serverStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *serverStream) Context() context.Context { return s.ctx }
