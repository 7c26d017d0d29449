package asynchttp

import (
	"context"
	"net/http"
	"runtime"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/guard"
	"github.com/asynckit/asynckit/internal/httpx"
	"github.com/asynckit/asynckit/shutdown"
)

// lateResultWait is how long a shutdown waits for the late result of a goroutine
// that may be using the files of an upload. That result may never come.
const lateResultWait = time.Second

// cleanUp runs after the response. It ends what is left of the work, and has a
// shutdown wait for that to return.
func (x *exchange[T]) cleanUp() {
	if x.work == nil {
		return
	}
	if x.relay != nil {
		x.relay.end()
	}
	if x.reader != nil {
		defer x.closeReader()
	}
	// Work that still runs may be parsing or reading the form, so its files stay
	// until it has returned. A Func that gave the answer has returned already.
	busy := x.scope.Close()
	if x.blocks && x.answered || !busy && !x.formInUse() {
		x.removeUploads()
		if !busy {
			return
		}
	}
	release := shutdown.Hold(x.r.Context())
	x.scope.WhenIdle(func() {
		if !x.formInUse() {
			x.removeUploads()
			release()
			return
		}
		go func() {
			defer release()
			x.awaitForm()
		}()
	})
}

// awaitForm removes the files of an upload once the goroutine that read it has
// given its result.
//
// Without a result, that goroutine may still be writing the request's form, and to
// read it would be a data race. Only the collector can tell when it has let go.
func (x *exchange[T]) awaitForm() {
	select {
	case <-x.formLeft.Done():
		x.removeUploads()
	case <-time.After(lateResultWait):
		// The request points to x, and a finalizer in a cycle never runs.
		work := x.work
		x.work = nil
		runtime.SetFinalizer(work, removeForm)
	}
}

// watchUpload is called before the work starts, and returns the context for it.
// A form that middleware has parsed already is the middleware's.
//
// The function of a Handle or a Suspend may leave the form to a goroutine of its
// own, which the scope does not know. Only that goroutine's result tells that it
// has finished, and makes it safe to look at the request that it has written to.
func (x *exchange[T]) watchUpload(ctx context.Context) context.Context {
	x.upload = x.r.MultipartForm == nil && httpx.IsMultipart(x.r)
	if !x.upload || x.blocks {
		return ctx
	}
	x.formLeft, x.leaveForm = context.WithCancel(context.Background())
	return fault.OnLate(ctx, func(err error) {
		if x.guard.Outcome() != guard.Pending {
			x.leaveForm()
		}
		fault.ReportLate(ctx, err)
	})
}

// formInUse reports whether the response went out without the result of a
// goroutine that read the upload outside the scope.
func (x *exchange[T]) formInUse() bool {
	if !x.body.readUnseen.Load() {
		return false
	}
	left, limited := x.guard.TimeLeft()
	return !x.answered || limited && left <= 0 // an answer from OnTimeout is not the work's
}

// removeUploads removes the files of a form that the work parsed. The server
// does that only for its own copy of the request.
func (x *exchange[T]) removeUploads() {
	if x.upload {
		removeForm(x.work)
	}
}

func removeForm(r *http.Request) {
	if r.MultipartForm != nil {
		_ = r.MultipartForm.RemoveAll() // a file that the work has moved is no error
	}
}

func (x *exchange[T]) closeReader() {
	x.readerClosed.Do(func() { closeReader(x.ctx, x.reader) })
}

// closeDropped closes the body of a Response that a future's function returned too
// late. Other values are left alone, since they may be shared.
func closeDropped(ctx context.Context, v any) {
	switch v.(type) {
	case Response, *Response:
		closeReader(ctx, readerOf(v))
	}
}
