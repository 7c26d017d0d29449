package asynchttp

import (
	"time"

	"github.com/asynckit/asynckit/internal/httpx"
	"github.com/asynckit/asynckit/shutdown"
)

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
	busy := x.scope.Close()
	// Work that still runs may be parsing or reading the form, so its files stay
	// until it has returned. A Func that gave the answer has returned already.
	if !busy || x.blocks && x.answered {
		x.removeUploads()
	}
	// A goroutine of the user's own is unknown to the scope. It can no longer read
	// the body, but may be just about to store a form that it has read.
	unknown := x.upload && !x.answered && !x.blocks
	if !busy && !unknown {
		return
	}
	release := shutdown.Hold(x.r.Context())
	x.scope.WhenIdle(func() {
		x.removeUploads()
		if !unknown {
			release()
			return
		}
		time.AfterFunc(linger, func() {
			x.removeUploads()
			release()
		})
	})
}

// noteUpload is called before the work starts. A form that middleware has parsed
// already is the middleware's.
func (x *exchange[T]) noteUpload() {
	x.upload = x.r.MultipartForm == nil && httpx.IsMultipart(x.r)
}

// removeUploads removes the files of a form that the work parsed. The server
// does that only for its own copy of the request.
func (x *exchange[T]) removeUploads() {
	if x.upload && x.work.MultipartForm != nil {
		_ = x.work.MultipartForm.RemoveAll() // a file that the work has moved is no error
	}
}

func (x *exchange[T]) closeReader() {
	x.readerClosed.Do(func() { closeReader(x.ctx, x.reader) })
}
