package deadline

import (
	"context"
	"net/http"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/httpx"
	"github.com/asynckit/asynckit/internal/timeouts"
)

// Middleware gives each request a context that ends after limit, or sooner if
// its Grpc-Timeout header says so. With a limit of 0 only the header counts.
// It writes no response: next runs even if the time is already up.
//
// A zero header has expired, a malformed one is ignored, and of several the
// shortest counts. A deadline that the header sets is the client's: its end
// says nothing about a dependency, so a circuit breaker does not count it.
func Middleware(limit time.Duration, next http.Handler) http.Handler {
	if next == nil {
		panic("deadline: Middleware: next is nil")
	}
	own := &limitError{"request", limit}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		var cancel context.CancelFunc
		switch asked, ok := parseTimeouts(r.Header[timeoutHeader]); {
		case ok && (limit == 0 || asked < limit):
			ctx, cancel = untilClient(ctx, time.Now().Add(asked))
		case limit != 0:
			ctx, cancel = until(ctx, time.Now().Add(limit), own)
		default:
			next.ServeHTTP(w, r)
			return
		}
		defer cancel()
		httpx.Serve(ctx, next, w, r, r.Body)
	})
}

// untilClient returns a context that ends at a time which a client asked for.
func untilClient(ctx context.Context, at time.Time) (context.Context, context.CancelFunc) {
	if parent, ok := ctx.Deadline(); ok && !parent.After(at) {
		return context.WithCancel(ctx)
	}
	return context.WithDeadlineCause(timeouts.MarkClientDeadline(ctx, at), at, timeouts.ErrClientDeadline)
}

// Transport sends the time left on each request's context, rounded up, as its
// Grpc-Timeout header, unless the request already asks for less. A request
// whose context has ended is not sent. A nil next means [http.DefaultTransport].
//
// The caller's request is not modified, and no limit is added: the response's
// body can be read for as long as the caller's context lasts.
func Transport(next http.RoundTripper) http.RoundTripper {
	return transport{httpx.Wrap(next)}
}

type transport struct{ httpx.Next }

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := fault.ContextErr(r.Context()); err != nil {
		if r.Body != nil {
			_ = r.Body.Close() // a RoundTripper must, even when it fails
		}
		return nil, err
	}
	at, ok := r.Context().Deadline()
	if !ok {
		return t.Next.RoundTrip(r)
	}
	left := time.Until(at)
	if asked, ok := parseTimeouts(r.Header[timeoutHeader]); ok {
		left = min(left, asked)
	}
	return t.Next.RoundTrip(httpx.WithHeader(r, timeoutHeader, formatTimeout(left)))
}
