package grpcasync

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A unaryCall is one call by the user, made of one or more attempts.
//
// Hedged attempts overlap, so each writes only to an attempt of its own, and finish
// copies the one that counts to the user's reply, header, trailer and peer. The
// first attempt has the user's reply as its own, so most calls copy nothing.
type unaryCall struct {
	method     string
	req, reply any
	cc         *grpc.ClientConn
	invoke     grpc.UnaryInvoker
	opts       []grpc.CallOption
	protoType  protoreflect.MessageType // of reply, if it is a protocol buffer
	tried      atomic.Bool

	// Attempts hold running for reading. One that lost has been cancelled, but may
	// still read req or write the user's reply, so finish waits for it.
	running  sync.RWMutex
	finished bool
}

// An attempt is what one invocation wrote.
type attempt struct {
	reply           any
	spare           bool // reply is not the user's
	err             *callError
	header, trailer metadata.MD
	peer            peer.Peer
}

func (u *unaryCall) try(ctx context.Context) (*attempt, error) {
	u.running.RLock()
	defer u.running.RUnlock()
	if u.finished {
		return nil, context.Canceled
	}
	a := &attempt{reply: u.reply}
	if u.tried.Swap(true) {
		a.reply, a.spare = u.newReply(), true
	}
	opts := append(make([]grpc.CallOption, 0, len(u.opts)+1), grpc.Trailer(&a.trailer))
	for _, opt := range u.opts {
		switch opt.(type) {
		case grpc.HeaderCallOption:
			opts = append(opts, grpc.Header(&a.header))
		case grpc.PeerCallOption:
			opts = append(opts, grpc.Peer(&a.peer))
		case grpc.TrailerCallOption, grpc.OnFinishCallOption:
		default:
			opts = append(opts, opt)
		}
	}
	if err := u.invoke(ctx, u.method, u.req, a.reply, u.cc, opts...); err != nil {
		a.err = newCallError(ctx, err)
		a.err.attempt = a
		return a, forDependency(a.err, a.trailer)
	}
	return a, nil
}

// finish takes the dependency's result, and returns the error for the user.
func (u *unaryCall) finish(ctx context.Context, a *attempt, err error) error {
	u.running.Lock()
	u.finished = true
	u.running.Unlock()

	switch {
	case err != nil:
		a = new(attempt)
		if last, ok := errors.AsType[*callError](err); ok && last.attempt != nil {
			a = last.attempt
		}
		err = forCaller(ctx, err)
	case a.err != nil:
		err = a.err
	case a.spare:
		copyReply(u.reply, a.reply)
	}
	for _, opt := range u.opts {
		switch opt := opt.(type) {
		case grpc.HeaderCallOption:
			*opt.HeaderAddr = a.header
		case grpc.TrailerCallOption:
			*opt.TrailerAddr = a.trailer
		case grpc.PeerCallOption:
			*opt.PeerAddr = a.peer
		case grpc.OnFinishCallOption:
			opt.OnFinish(err)
		}
	}
	return err
}

// canCopy reports whether an attempt can be given a reply of its own. That fails
// only for a codec that decodes into something other than a pointer.
func canCopy(reply any) bool {
	v := reflect.ValueOf(reply)
	return v.Kind() == reflect.Pointer && !v.IsNil()
}

// newReply makes an empty reply, without touching the one that the first attempt may be writing.
func (u *unaryCall) newReply() any {
	if u.protoType != nil {
		return u.protoType.New().Interface()
	}
	return reflect.New(reflect.TypeOf(u.reply).Elem()).Interface()
}

func copyReply(to, from any) {
	if m, ok := to.(proto.Message); ok { // which must not be copied by assignment
		proto.Reset(m)
		proto.Merge(m, from.(proto.Message))
		return
	}
	reflect.ValueOf(to).Elem().Set(reflect.ValueOf(from).Elem())
}
