package grpcasync

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
	"github.com/asynckit/asynckit/mdc"
)

// A statusError is an error that carries a status.
type statusError interface {
	error
	GRPCStatus() *status.Status
}

// publicError returns the error that a call's caller may see, and sets its trailer.
//
// The request id lets the caller find what was logged. It goes in the trailer and
// not the header, because gRPC clients do not retry a call that has sent a header.
func publicError(ctx context.Context, method string, err error) error {
	if err == nil {
		return nil
	}
	st, pushback := publicStatus(ctx, method, err)
	trailer := metadata.Pairs(requestIDKey, mdc.RequestID(ctx))
	if pushback > 0 {
		trailer.Set(pushbackKey, strconv.FormatInt(int64((pushback-1)/time.Millisecond+1), 10))
	}
	_ = grpc.SetTrailer(ctx, trailer) // fails only if the caller has gone
	return st.Err()
}

// publicStatus returns the status to send for err, and how long the caller should stay away.
func publicStatus(ctx context.Context, method string, err error) (*status.Status, time.Duration) {
	// status.FromError would replace the message with the text of the wrappers.
	if own, ok := errors.AsType[statusError](err); ok && own.GRPCStatus().Code() != codes.OK {
		if _, downstream := own.(*callError); !downstream {
			return own.GRPCStatus(), 0
		}
	}

	p := problem.From(err)
	_, chosen := errors.AsType[*problem.Problem](err)
	_, panicked := errors.AsType[*fault.PanicError](err) // and so is logged already
	if p.Status == http.StatusInternalServerError && !chosen && !panicked {
		// Drivers have their own errors for work whose context ended.
		switch ended := fault.ContextErr(ctx); {
		case fault.IsTimeout(ended):
			p = problem.From(ended)
		case ended != nil:
			return status.New(codes.Canceled, "Canceled"), 0
		default:
			slog.ErrorContext(ctx, "grpcasync: call failed", "method", method, "error", err)
		}
	}

	st := status.New(codeFor(p.Status), strings.ToValidUTF8(cmp.Or(p.Detail, p.Title), "\uFFFD"))
	if p.Code != "" {
		if detailed, err := st.WithDetails(&errdetails.ErrorInfo{Reason: p.Code}); err == nil {
			st = detailed
		}
	}
	return st, p.RetryAfter
}

// statusClientClosedRequest is nginx's name for a cancellation, which gRPC's own table uses too.
const statusClientClosedRequest = 499

// codeFor returns the code for an HTTP status from 400 to 599.
func codeFor(httpStatus int) codes.Code {
	switch httpStatus {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong,
		http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity:
		return codes.InvalidArgument
	case http.StatusUnauthorized:
		return codes.Unauthenticated
	case http.StatusForbidden:
		return codes.PermissionDenied
	case http.StatusNotFound, http.StatusGone:
		return codes.NotFound
	case http.StatusMethodNotAllowed, http.StatusNotImplemented:
		return codes.Unimplemented
	case http.StatusRequestTimeout, http.StatusGatewayTimeout:
		return codes.DeadlineExceeded
	case http.StatusConflict:
		return codes.Aborted
	case http.StatusRequestedRangeNotSatisfiable:
		return codes.OutOfRange
	case http.StatusTooManyRequests:
		return codes.ResourceExhausted
	case statusClientClosedRequest:
		return codes.Canceled
	case http.StatusBadGateway, http.StatusServiceUnavailable:
		return codes.Unavailable
	}
	if httpStatus < http.StatusInternalServerError {
		return codes.FailedPrecondition
	}
	return codes.Internal
}

// invalidCall has the starts of the messages with which grpc-go refuses to send a call.
var invalidCall = []string{
	"grpc: error while marshaling", "header key ", "there is an empty key in the header", "header list size to send",
}

// isServerFault reports whether err's status says that the server is in trouble,
// and not that the request was wrong.
//
// grpc-go reports a message or metadata that is too large, or that it cannot encode,
// with the codes of a server's faults, and only the text tells them apart. If they
// counted, one user's bad input could open the breaker for everyone.
func isServerFault(err error) bool {
	switch st := status.Convert(err); st.Code() {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Unknown, codes.DataLoss:
		return true
	case codes.Internal:
		return !slices.ContainsFunc(invalidCall, func(start string) bool { return strings.HasPrefix(st.Message(), start) })
	case codes.ResourceExhausted:
		return !strings.Contains(st.Message(), "larger than max")
	default:
		return false
	}
}
