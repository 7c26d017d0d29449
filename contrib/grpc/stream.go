package grpcasync

import (
	"context"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/asynckit/asynckit/admission/breaker"
)

// stream asks the breaker before a stream opens, and tells it of the first response.
//
// Opening a stream succeeds before the server has seen it, so that alone must not
// count as a success: a server that refuses every stream would look healthy. And
// the response may take hours, for which the stream must not hold a probe's place.
// So these are two calls of the breaker, and only one of them counts.
func (c *client) stream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	ctx = withRequestID(ctx)
	var stream grpc.ClientStream
	var failure *callError
	_, err := breaker.Do(ctx, c.d.Breaker(), func(ctx context.Context) (_ struct{}, err error) {
		if stream, err = open(ctx, desc, cc, method, opts...); err != nil {
			failure = newCallError(ctx, err)
			return struct{}{}, forDependency(failure, nil)
		}
		return struct{}{}, context.Canceled // which counts as nothing
	})
	switch {
	case failure != nil:
		return nil, failure
	case stream == nil:
		return nil, forCaller(ctx, err)
	}
	return &clientStream{ClientStream: stream, ctx: ctx, breaker: c.d.Breaker()}, nil
}

type clientStream struct {
	grpc.ClientStream
	ctx      context.Context
	breaker  *breaker.Breaker
	answered bool // only RecvMsg uses it, and gRPC allows one of those at a time
}

func (s *clientStream) RecvMsg(m any) error {
	err := s.wrap(s.ClientStream.RecvMsg(m))
	if !s.answered {
		s.answered = true
		s.report(err)
	}
	return err
}

func (s *clientStream) report(err error) {
	if s.breaker.State() == breaker.Open {
		return // Do would count a refusal that nobody got
	}
	_, _ = breaker.Do(s.ctx, s.breaker, func(context.Context) (struct{}, error) {
		if failure, ok := err.(*callError); ok { //nolint:errorlint // straight from wrap
			return struct{}{}, forDependency(failure, nil)
		}
		return struct{}{}, nil
	})
}

func (s *clientStream) SendMsg(m any) error { return s.wrap(s.ClientStream.SendMsg(m)) }

func (s *clientStream) Header() (metadata.MD, error) {
	md, err := s.ClientStream.Header()
	return md, s.wrap(err)
}

func (s *clientStream) wrap(err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // callers compare it too
		return err
	}
	return newCallError(s.ctx, err)
}
