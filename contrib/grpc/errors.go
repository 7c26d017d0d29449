package grpcasync

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/asynckit/asynckit/bulkhead/dependency"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
)

// A callError is the error of a call made with DialOptions. The type is how a
// server tells another service's status from one that its own handler chose.
type callError struct {
	status      *status.Status
	err         error
	interrupted bool     // by the end of its context
	attempt     *attempt // nil unless this is one attempt's error
}

func (e *callError) Error() string              { return e.err.Error() }
func (e *callError) Unwrap() error              { return e.err }
func (e *callError) GRPCStatus() *status.Status { return e.status }

// Is makes a timeout or a cancellation match what it does everywhere else.
func (e *callError) Is(target error) bool {
	code := e.status.Code()
	return code == codes.DeadlineExceeded && target == context.DeadlineExceeded || code == codes.Canceled && target == context.Canceled
}

// As presents a server's own timeout as a 504. A dependency then does not hold it
// against the server if our client had left it too little time.
func (e *callError) As(target any) bool {
	status, ok := target.(**dependency.StatusError)
	if !ok || !e.Timeout() || e.interrupted {
		return false
	}
	*status = &dependency.StatusError{Code: http.StatusGatewayTimeout}
	return true
}

// Timeout lets os.IsTimeout recognise a timeout.
func (e *callError) Timeout() bool { return e.status.Code() == codes.DeadlineExceeded }

// newCallError wraps what gRPC returned for a call under ctx.
func newCallError(ctx context.Context, err error) *callError {
	// gRPC compares the deadline with the clock, and so can report it a moment
	// before ctx does. Only ctx knows whose deadline that was, which decides whether
	// it counts against the breaker.
	if at, ok := ctx.Deadline(); ok && time.Until(at) <= 0 {
		<-ctx.Done()
	}
	st := status.Convert(err)
	if code := st.Code(); code == codes.Canceled || code == codes.DeadlineExceeded {
		if ended := fault.ContextErr(ctx); ended != nil {
			if fault.IsTimeout(ended) { // perhaps passed on through a cancel function
				st = status.FromContextError(ended)
			}
			return &callError{status: st, err: fmt.Errorf("%w (%w)", err, ended), interrupted: true}
		}
	}
	return &callError{status: st, err: err}
}

// forDependency returns the error by which a dependency or a breaker should judge
// a call. That is nil if the server answered, even if its answer was "no".
func forDependency(err *callError, trailer metadata.MD) error {
	if !isServerFault(err) && !err.interrupted {
		return nil
	}
	pushback := trailer[pushbackKey]
	if len(pushback) == 0 {
		return err
	}
	// By gRPC's retry design (gRFC A6), a pushback that is negative or unreadable means "do not retry".
	ms, bad := strconv.ParseInt(pushback[0], 10, 64)
	if bad != nil || ms < 0 || len(pushback) > 1 {
		return fmt.Errorf("%w, as the server asked: %w", retry.ErrExhausted, err)
	}
	return &pushbackError{err, time.Duration(min(ms, math.MaxInt32)) * time.Millisecond}
}

// A pushbackError is a failure with the wait that the server asked for.
type pushbackError struct {
	error
	wait time.Duration
}

func (e *pushbackError) Unwrap() error             { return e.error }
func (e *pushbackError) RetryAfter() time.Duration { return e.wait }

// forCaller gives a status to an error that came out of a dependency or its breaker.
func forCaller(ctx context.Context, err error) error {
	last, ran := errors.AsType[*callError](err)
	_, refused := errors.AsType[*fault.RefusedError](err)
	st := status.FromContextError(err)
	switch {
	case ctx.Err() != nil && errors.Is(err, fault.ContextErr(ctx)): // perhaps between two attempts
	case ran:
		st = last.status
	case refused:
		st = status.New(codes.Unavailable, err.Error())
	}
	return &callError{status: st, err: err}
}
