package asynchttp

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A relay passes the end of one context on to another, when its owner says so.
//
// The work's context ends with its timeout or its result. But the result may be
// a reader, such as a downstream response's body, that needs the context until
// it has been sent. Package context cannot take a deadline back, so the work gets
// a child of a relay, which sees the same values, deadline, error and cause.
type relay struct {
	context.Context // the source

	child  context.Context // for the work
	cancel context.CancelCauseFunc
	outer  atomic.Pointer[context.Context] // what child follows after extend

	decided sync.Once // by pass or extend
	done    chan struct{}
	notify  func()      // child's, given to AfterFunc
	unwatch func() bool // of outer; used only by the request's goroutine
}

func newRelay(source context.Context) *relay {
	r := &relay{Context: source, done: make(chan struct{})}
	r.child, r.cancel = context.WithCancelCause(r)
	return r
}

// pass ends the child as the source has ended, unless extend came first.
func (r *relay) pass() {
	r.decided.Do(func() {
		close(r.done)
		if r.notify != nil {
			r.notify()
		}
	})
}

// extend makes the child follow outer in place of the source.
func (r *relay) extend(outer context.Context) {
	r.decided.Do(func() {
		r.outer.Store(&outer)
		r.unwatch = context.AfterFunc(outer, func() { r.cancel(context.Cause(outer)) })
	})
}

// end ends the child, if nothing else has.
func (r *relay) end() {
	if r.unwatch != nil {
		r.unwatch()
	}
	r.cancel(nil)
}

func (r *relay) Done() <-chan struct{} { return r.done }

func (r *relay) Err() error {
	select {
	case <-r.done:
		return r.Context.Err()
	default:
		return nil
	}
}

func (r *relay) Deadline() (time.Time, bool) {
	if outer := r.outer.Load(); outer != nil {
		return (*outer).Deadline()
	}
	return r.Context.Deadline()
}

// AfterFunc lets package context attach the child without a goroutine. Nothing
// else can reach r, so there is only that one call.
func (r *relay) AfterFunc(notify func()) (stop func() bool) {
	r.notify = notify
	return func() bool { return false }
}

// String keeps fmt from reading fields that another goroutine may be writing.
func (r *relay) String() string { return "asynchttp request context" }
