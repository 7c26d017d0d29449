// Package asynchttp serves asynchronous work over net/http, under any router.
//
// [Handle] takes a function that returns a future, [Func] one that blocks, and
// [Suspend] one that resumes a guard from any callback. With all three, a request
// gets exactly one response, on time, and the work never sees the connection.
// [Stream] sends server-sent events, and [WriteError] serves plain handlers.
//
//   - A value is JSON with status 200. A [Response] chooses status and headers.
//   - An error is RFC 9457 problem details. A [*Problem] gives its own status, a
//     timeout is 504, and a refusal is 503 (429 for a rate limit) with Retry-After.
//     An [*http.MaxBytesError] is 413. Anything else, a panic included, is logged
//     and is a 500 with no inner text.
//   - A disconnect cancels the work and writes nothing.
//   - [http.ErrAbortHandler], returned or as a panic, aborts the response.
//
// The function runs on a goroutine of its own, with a copy of the request whose
// context ends with the response. From then on, reading its body is an error.
// The temporary files of its form are removed when the work is over. Under
// [shutdown.Coordinator.Serve], Intake waits for work that outlives its response.
package asynchttp

import (
	"fmt"
	"net/http"
	"time"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/guard"
)

// A Problem is an error that is safe to show to a client. Return one, or wrap
// one, to choose the response:
//
//	var errNoAccount = &asynchttp.Problem{Status: 404, Code: "no_account", Detail: "There is no such account."}
type Problem = problem.Problem

// A RefusedError is any refusal, and is answered with 503.
type RefusedError = fault.RefusedError

// A PanicError reports that the work panicked or called [runtime.Goexit].
type PanicError = fault.PanicError

// Config configures a handler. The zero value is ready to use. A route that
// needs other settings uses a changed copy.
type Config struct {
	// Timeout bounds every wait before the response: for admission, for the
	// body, for the work and for Executor. Zero means 30 s, and negative none.
	// A response's body may then take any time, but not stall for longer than
	// Timeout or 30 s, whichever is more. [Stream] has rules of its own.
	Timeout time.Duration
	// TimeoutStatus is the status of a timeout, from 400 to 599. Zero means 504.
	TimeoutStatus int
	// Admission, if set, admits each request before its function runs.
	Admission *admission.Controller
	// Executor is where a value is encoded. If it is nil or refuses, that
	// happens on the request's goroutine.
	Executor future.Executor
	// Encode turns a value, or a Response's Body, into a response body.
	// Nil means JSON. If it fails or panics, the response is a 500.
	Encode func(r *http.Request, v any) (contentType string, body []byte, err error)
	// MapError sees each error of admission or of the work, timeouts included.
	// If it is nil or returns nil, the package's own mapping applies.
	MapError func(r *http.Request, err error) *Problem
	// Observer is told how each request went.
	Observer Observer
}

// Handle returns a handler that answers with the result of the future that fn
// returns. The request's context has the timeout as its deadline.
//
// On a timeout or a disconnect, the handler drops its claim on the future. That
// stops the work, as a timeout or a cancellation, unless someone else still
// waits for it. The admission ticket is released with the response.
func Handle[T any](cfg Config, fn func(*http.Request) *future.Future[T]) http.Handler {
	h := newHandler[T]("Handle", cfg, fn == nil)
	h.start = func(x *exchange[T], r *http.Request) {
		f := fn(r)
		if f == nil {
			panic("asynchttp: Handle: fn returned a nil future")
		}
		claim := f.WhenComplete(x.settle)
		x.guard.Defer(func() {
			if x.guard.Outcome() == guard.TimedOut {
				claim.OrTimeout(0)
			} else {
				claim.Cancel()
			}
		})
	}
	return h
}

// Func returns a handler that answers with fn's result, and answers on time
// even if fn ignores the request's context, which has the timeout as its deadline.
//
// The admission ticket is held until fn returns, even after a timeout, since fn
// still uses the capacity that the ticket stands for.
func Func[T any](cfg Config, fn func(*http.Request) (T, error)) http.Handler {
	h := newHandler[T]("Func", cfg, fn == nil)
	h.blocks = true
	h.start = func(x *exchange[T], r *http.Request) {
		x.settle(fn(r))
	}
	return h
}

// Suspend returns a handler that answers with whatever finishes the guard that
// it gives to fn. fn should hand the guard to a callback and return.
//
// The timeout is the guard's, so fn may move it or answer it with OnTimeout, and
// the request's context is the guard's. The guard's cleanups run before the
// response. The admission ticket is released with the response.
func Suspend[T any](cfg Config, fn func(*http.Request, *guard.Guard[T])) http.Handler {
	h := newHandler[T]("Suspend", cfg, fn == nil)
	h.movable = true
	h.start = func(x *exchange[T], r *http.Request) { fn(r, x.guard) }
	return h
}

type handler[T any] struct {
	Config
	start   func(*exchange[T], *http.Request)
	blocks  bool // start is the work itself
	movable bool // the timeout belongs to the guard, not to the context
	streams bool // the work writes the response
	readers bool // the result may be a reader
}

func newHandler[T any](name string, cfg Config, fnIsNil bool) *handler[T] {
	if fnIsNil {
		panic("asynchttp: " + name + ": fn is nil")
	}
	if s := cfg.TimeoutStatus; s != 0 && (s < 400 || s > 599) {
		panic(fmt.Sprintf("asynchttp: Config.TimeoutStatus must be from 400 to 599, got %d", s))
	}
	if cfg.Timeout == 0 {
		cfg.Timeout = 30 * time.Second
	}
	return &handler[T]{Config: cfg, readers: mayHoldReader[T]()}
}
