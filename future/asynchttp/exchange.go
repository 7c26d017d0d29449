package asynchttp

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/guard"
	"github.com/asynckit/asynckit/internal/syncutil"
)

var errTimeout = fault.Timeout("asynchttp: the request timed out")

// An exchange is one request on its way to its one response.
//
// Only the request's goroutine touches the ResponseWriter, and it runs no work.
// It waits on a guard, which picks the winner among the work's result, the
// timeout and the disconnect. The work has the guard and a revocable body, so
// whatever it does once it has lost reaches nobody.
type exchange[T any] struct {
	*handler[T]
	w     http.ResponseWriter
	r     *http.Request   // as the server gave it
	ctx   context.Context // r's, through the observer
	began time.Duration

	work  *http.Request // as the function gets it
	body  body
	guard *guard.Guard[T]

	returned  chan struct{} // closed when the function has
	suspended atomic.Int64  // Event.Suspend plus 1, once it is known

	ticket    *admission.Ticket
	ticketErr error        // written before the response lets go of the ticket
	holders   atomic.Int32 // the response, and the function if it blocks

	event  Event
	answer reply
	broken bool // event.Err is ours, not the work's, and is not mapped
}

func (h *handler[T]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := &exchange[T]{handler: h, w: w, r: r, ctx: r.Context(), began: syncutil.Now()}
	x.body.src = r.Body
	x.holders.Store(1)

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
	// A guard that keeps the time needs no other timer, once the request is admitted.
	timed, cancel := limit(ctx, x.Timeout, x.Timeout > 0 && (!x.movable || x.Admission != nil))
	defer cancel()

	v, err := x.await(ctx, timed)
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
		timed, cancel = limit(ctx, left, limited)
		defer cancel()
	}
	if x.returned != nil && x.guard.Outcome() != guard.TimedOut {
		// The result came first. Let the function finish what it was doing, as it
		// would on this goroutine, unless that makes the response late.
		select {
		case <-x.returned:
		case <-timed.Done():
		}
	}
	if x.event.Err = err; err == nil {
		x.encode(timed, v)
	}
}

func limit(ctx context.Context, d time.Duration, limited bool) (context.Context, context.CancelFunc) {
	if !limited {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, d, errTimeout)
}

// await admits the request, starts its function and waits for the winner.
// timed is ctx with the timeout.
func (x *exchange[T]) await(ctx, timed context.Context) (v T, err error) {
	if x.Admission != nil {
		x.ticket, err = x.Admission.Admit(timed)
	} else {
		err = fault.ContextErr(timed)
	}
	if err != nil {
		return v, err
	}

	var ended <-chan struct{}
	if x.movable {
		x.guard = guard.New[T](ctx, nil)
		if x.Timeout > 0 {
			x.guard.SetTimeout(x.Timeout - (syncutil.Now() - x.began))
		}
		x.work = x.r.WithContext(x.guard.Context())
	} else {
		x.guard, ended = guard.New[T](unwatched{timed}, nil), timed.Done()
		x.work = x.r.WithContext(timed)
	}
	if x.hasBody() {
		x.work.Body = &x.body
	}
	if x.blocks {
		x.holders.Add(1)
		x.suspend()
	} else {
		x.returned = make(chan struct{})
	}
	go x.call()
	select {
	case <-x.guard.Done():
	case <-ended:
		go x.guard.Cancel() // its cleanups are the work's code, and may call Goexit
	}
	return x.guard.Wait()
}

// unwatched spares a guard the cost of watching a context, which the request's
// goroutine does while it waits anyway. The guard still asks Err who came first.
type unwatched struct{ context.Context }

func (unwatched) Done() <-chan struct{} { return nil }

func (x *exchange[T]) hasBody() bool { return x.r.Body != nil && x.r.Body != http.NoBody }

func (x *exchange[T]) suspend() {
	if x.Observer.End != nil {
		x.suspended.Store(int64(syncutil.Now()-x.began) + 1)
	}
}

// call runs the handler's function.
func (x *exchange[T]) call() {
	ctx, completed := x.work.Context(), false
	defer func() {
		if !x.blocks {
			x.suspend()
			defer close(x.returned)
		}
		if !completed {
			var zero T
			x.settle(zero, fault.Recovered(ctx, slog.Default(), "asynchttp: "+x.r.Pattern, recover()))
		}
	}()
	x.start(x, x.work)
	completed = true
}

// settle offers the work's result to the guard.
func (x *exchange[T]) settle(v T, err error) {
	if x.blocks {
		x.letGo() // first, so that a timely response finds the ticket its own to release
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
