package grpcasync

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/asynckit/asynckit/bulkhead/dependency"
	"github.com/asynckit/asynckit/mdc"
)

// DialOptions returns the interceptors for [grpc.NewClient] that send unary calls
// through d's limit, timeout and breaker, and streams through its breaker. Both
// carry the request id of their context.
//
// queries are the full names of methods that are safe to repeat and to hedge, such
// as "/shop.Prices/Get". So is a method whose idempotency_level is NO_SIDE_EFFECTS.
// One that is IDEMPOTENT is repeated but never hedged, and any other runs once.
//
// Only a server's faults are repeated or count against the breaker: Unavailable,
// DeadlineExceeded, ResourceExhausted, Internal, Unknown and DataLoss. A server's
// retry pushback is obeyed.
//
// Errors work with [status.Code] as usual, and also with [errors.Is]: a refusal by
// d is Unavailable and matches its reason, and a timeout matches [context.DeadlineExceeded].
//
// DialOptions panics if d is nil, or a query is not a full method name.
func DialOptions(d *dependency.Dependency, queries ...string) []grpc.DialOption {
	if d == nil {
		panic("grpcasync: DialOptions: d is nil")
	}
	c := &client{d: d, queries: make(map[string]bool, len(queries))}
	for _, query := range queries {
		name := strings.TrimPrefix(strings.TrimSpace(query), "/")
		if service, method, _ := strings.Cut(name, "/"); service == "" || method == "" {
			panic(fmt.Sprintf(`grpcasync: DialOptions: %q is not a full method name, such as "/shop.Prices/Get"`, query))
		}
		c.queries[name] = true
	}
	return []grpc.DialOption{grpc.WithChainUnaryInterceptor(c.unary), grpc.WithChainStreamInterceptor(c.stream)}
}

type client struct {
	d       *dependency.Dependency
	queries map[string]bool // without the leading slash
}

func (c *client) unary(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	ctx = withRequestID(ctx)
	run := dependency.Command[*attempt]
	u := &unaryCall{method: method, req: req, reply: reply, cc: cc, invoke: invoke, opts: opts}
	if canCopy(reply) {
		if m, ok := reply.(proto.Message); ok {
			u.protoType = m.ProtoReflect().Type()
		}
		switch c.idempotency(method) {
		case descriptorpb.MethodOptions_NO_SIDE_EFFECTS:
			run = dependency.Query[*attempt]
		case descriptorpb.MethodOptions_IDEMPOTENT:
			run = dependency.Idempotent[*attempt]
		}
	}
	a, err := run(ctx, c.d, u.try)
	return u.finish(ctx, a, err)
}

// idempotency says whether method may be repeated.
func (c *client) idempotency(method string) descriptorpb.MethodOptions_IdempotencyLevel {
	name := strings.TrimPrefix(method, "/")
	if c.queries[name] {
		return descriptorpb.MethodOptions_NO_SIDE_EFFECTS
	}
	service, name, _ := strings.Cut(name, "/")
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service)) // nil if it is not registered
	if desc, ok := found.(protoreflect.ServiceDescriptor); ok {
		if m := desc.Methods().ByName(protoreflect.Name(name)); m != nil {
			options, _ := m.Options().(*descriptorpb.MethodOptions)
			return options.GetIdempotencyLevel()
		}
	}
	return descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN
}

// withRequestID sends ctx's request id, unless the caller has set one to send.
func withRequestID(ctx context.Context) context.Context {
	id := mdc.RequestID(ctx)
	if id == "" {
		return ctx
	}
	if md, _ := metadata.FromOutgoingContext(ctx); len(md[requestIDKey]) > 0 {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, requestIDKey, id)
}
