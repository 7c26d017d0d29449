package asynchttp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/guard"
	"github.com/asynckit/asynckit/internal/syncutil"
	"github.com/asynckit/asynckit/internal/work"
)

var errTimeout = fault.Timeout("asynchttp: the request timed out")

// An exchange is one request on its way to its one response.
//
// Only the request's goroutine touches the ResponseWriter, and it runs no work.
// It waits on a guard, which picks the winner among the work's result, the
// timeout and the disconnect. The work has the guard and a revocable body, so
// whatever it does once it has lost reaches nobody. A [stream] is the exception:
// it lends the ResponseWriter to one send at a time.
type exchange[T any] struct {
	*handler[T]
	w     http.ResponseWriter
	r     *http.Request   // as the server gave it
	ctx   context.Context // r's, through the observer
	began time.Duration

	work   *http.Request // as the function gets it
	body   body
	guard  *guard.Guard[T]
	ended  <-chan struct{} // of the guard's context, if the guard does not watch that itself
	scope  *work.Scope     // knows what still runs after the response
	relay  *relay          // nil unless the result may be a reader
	stream *stream         // nil unless this is a Stream that was admitted

	upload    bool            // the work may parse a form into temporary files
	formLeft  context.Context // ends with a late result; see watchUpload
	leaveForm context.CancelFunc

	returned  chan struct{} // closed when the function has
	suspended atomic.Int64  // Event.Suspend plus 1, once it is known

	ticket    *admission.Ticket
	ticketErr error        // written before the response lets go of the ticket
	holders   atomic.Int32 // the response, and the function if it blocks

	event        Event
	answer       reply
	reader       io.Reader // the result's body, which must be closed even if it is not sent
	readerClosed sync.Once
	answered     bool // the work decided the outcome
	aborted      bool // the handler must panic with http.ErrAbortHandler
	broken       bool // event.Err is ours, not the work's, and is not mapped
}

func (h *handler[T]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := &exchange[T]{handler: h, w: w, r: r, ctx: r.Context(), began: syncutil.Now()}
	if r.Body != http.NoBody {
		x.body.src = r.Body
	}
	x.holders.Store(1)
	x.serve()
	if x.aborted {
		panic(http.ErrAbortHandler)
	}
}

func (x *exchange[T]) serve() {
	// The observer and the encoder run on this goroutine, and may call Goexit.
	completed := false
	defer func() { x.finish(completed) }()
	x.run()
	completed = true
}

// run leaves either x.answer or x.event.Err set.
func (x *exchange[T]) run() {
	x.ctx = x.Observer.start(x.r)
	ctx := x.ctx
	if x.Observer.Late != nil {
		ctx = x.Observer.listen(ctx, x.r.Pattern, func() bool { return x.guard.Outcome() != guard.Pending })
	}
	x.scope = work.NewScope(x.watchUpload(ctx), http.ErrAbortHandler)
	x.scope.OnDrop = closeDropped
	if x.formLeft != nil {
		x.body.scope = x.scope
	}
	ctx = x.scope
	// A guard or a stream that keeps the time needs no other timer, once the request is admitted.
	timed, cancel := limit(ctx, x.Timeout, x.Timeout > 0 && (!x.movable && !x.streams || x.Admission != nil))
	defer func() {
		if cancel(); x.relay != nil {
			x.relay.pass()
		}
	}()
	err := x.admit(timed)
	var v T
	if err == nil {
		if x.streams {
			cancel()
		}
		x.launch(ctx, timed)
		v, err = x.await(ctx)
	}
	if x.Observer.End != nil {
		decided := syncutil.Now() - x.began
		x.event.Suspend = decided
		if s := x.suspended.Load(); s > 0 {
			x.event.Suspend = min(decided, time.Duration(s-1))
		}
		x.event.Wait = decided - x.event.Suspend
	}
	if x.movable && x.guard != nil {
		left, limited := x.guard.TimeLeft()
		var cancelMoved context.CancelFunc
		timed, cancelMoved = limit(ctx, left, limited)
		defer cancelMoved()
	}
	if x.returned != nil && x.guard.Outcome() != guard.TimedOut {
		// The result came first. Let the function finish what it was doing, as it
		// would on this goroutine, unless that makes the response late.
		select {
		case <-x.returned:
		case <-timed.Done():
		}
	}
	switch x.event.Err = err; {
	case x.streams && (err == nil || errors.Is(err, errStreamOver)):
		x.event.Err, x.answer.status = nil, http.StatusOK
	case err == nil:
		x.encode(timed, v)
	}
}

func limit(ctx context.Context, d time.Duration, limited bool) (context.Context, context.CancelFunc) {
	if !limited {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, d, errTimeout)
}

func (x *exchange[T]) admit(ctx context.Context) (err error) {
	if x.Admission == nil {
		return fault.ContextErr(ctx)
	}
	x.ticket, err = x.Admission.AdmitRequest(ctx, x.r)
	x.body.ticket = x.ticket
	return err
}

// launch makes the guard and starts the function. timed is ctx with the timeout.
func (x *exchange[T]) launch(ctx, timed context.Context) {
	if x.movable {
		ctx = x.suspendedGuard(ctx)
	} else {
		if x.streams {
			x.stream = newStream(ctx, x.w, x.r, &x.body, x.Timeout, syncutil.Now()-x.began)
			timed = x.stream.ctx
		}
		ctx, x.ended, x.guard = timed, timed.Done(), guard.New[T](unwatched{timed}, nil)
		if x.readers {
			x.relay = newRelay(ctx)
		}
	}
	if x.readers {
		ctx = x.relay.child
		x.guard.OnLate(func(v T, _ error) { closeReader(x.ctx, readerOf(v)) })
	}

	x.work = x.r.WithContext(ctx)
	if x.body.src != nil {
		x.work.Body = &x.body
	}
	if x.blocks {
		x.holders.Add(1)
		x.suspend()
	} else {
		x.returned = make(chan struct{})
	}
	x.scope.Begin()
	go x.call()
}

// suspendedGuard makes the guard of a Suspend, and returns that guard's context.
func (x *exchange[T]) suspendedGuard(ctx context.Context) context.Context {
	if !x.readers {
		x.guard = guard.New[T](ctx, nil)
	} else {
		// Deliver runs just after the guard's context has ended, and before its
		// cleanups. If ctx ends now, it may run before the relay exists.
		var made atomic.Pointer[relay]
		x.guard = guard.New(ctx, func(v T, err error) {
			if r := made.Load(); r != nil && (err != nil || readerOf(v) == nil) {
				r.pass()
			}
		})
		x.relay = newRelay(x.guard.Context())
		if made.Store(x.relay); ctx.Err() != nil {
			x.relay.pass()
		}
	}
	if x.Timeout > 0 {
		x.guard.SetTimeout(x.Timeout - (syncutil.Now() - x.began))
	}
	return x.guard.Context()
}

// await waits for the winner. A reader keeps the work's context until ctx ends.
func (x *exchange[T]) await(ctx context.Context) (T, error) {
	var draining <-chan struct{}
	if x.stream != nil {
		draining = x.stream.draining
		defer x.stream.close()
	}
	select {
	case <-x.guard.Done():
	case <-x.ended:
		if x.relay != nil {
			x.relay.pass()
		}
		go x.guard.Cancel() // its cleanups are the work's code, and may call Goexit
	case <-draining:
		x.stream.stop(errStreamOver)
		x.guard.Cancel()
	}
	v, err := x.guard.Wait()
	outcome := x.guard.Outcome()
	x.answered = outcome == guard.Succeeded || outcome == guard.Failed
	if x.readers && err == nil {
		if x.reader = readerOf(v); x.reader != nil {
			x.relay.extend(ctx)
			err = fault.ContextErr(x.relay.child) // the timeout may have come first after all
		}
	}
	return v, err
}

// unwatched spares a guard the cost of watching a context, which the request's
// goroutine does while it waits anyway. The guard still asks Err who came first.
type unwatched struct{ context.Context }

func (unwatched) Done() <-chan struct{} { return nil }

func (x *exchange[T]) suspend() {
	if x.Observer.End != nil {
		x.suspended.Store(int64(syncutil.Now()-x.began) + 1)
	}
}

// call runs the handler's function.
func (x *exchange[T]) call() {
	ctx, route, completed := x.work.Context(), x.work.Pattern, false
	defer func() {
		if !x.blocks {
			x.suspend()
			defer close(x.returned)
			defer x.scope.End()
		}
		if completed {
			return
		}
		var zero T
		if value := recover(); value == http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
			x.settle(zero, http.ErrAbortHandler)
		} else {
			x.settle(zero, fault.Recovered(ctx, slog.Default(), "asynchttp: "+route, value))
		}
	}()
	x.start(x, x.work)
	completed = true
}

// settle offers the work's result to the guard.
func (x *exchange[T]) settle(v T, err error) {
	if x.blocks {
		x.letGo()           // first, so that a timely response finds the ticket its own to release
		defer x.scope.End() // last, since a late result may have a reader to close
	}
	if err != nil {
		x.guard.Fail(err)
	} else {
		x.guard.Resume(v)
	}
}

// letGo releases the ticket if its other holder already has.
func (x *exchange[T]) letGo() {
	switch {
	case x.holders.Add(-1) > 0:
	case x.ticketErr != nil:
		x.ticket.Fail(x.ticketErr)
	default:
		x.ticket.Release()
	}
}

// encode sets x.answer from v, on the executor if it takes the task.
func (x *exchange[T]) encode(ctx context.Context, v T) {
	encode := func(ctx context.Context) (reply, error) { return x.reply(ctx, x.r, v) }
	done := func(re reply, err error) {
		if x.answer = re; err != nil {
			x.event.Err, x.broken = fmt.Errorf("asynchttp: encoding the result: %w", err), true
		}
	}
	// A fallback comes when the time is already up.
	if x.Executor != nil && ctx.Err() == nil {
		var ran atomic.Bool
		re, err := future.GoOn(ctx, x.Executor, func(ctx context.Context) (reply, error) {
			ran.Store(true)
			return encode(ctx)
		}).Await(ctx)
		if err != nil && ctx.Err() != nil {
			x.event.Err = fault.ContextErr(ctx)
			return
		}
		if ran.Load() {
			done(re, err)
			return
		}
	}
	fault.Call(x.ctx, "asynchttp: Config.Encode", encode, done)
}
