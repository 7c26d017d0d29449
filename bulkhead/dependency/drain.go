package dependency

import (
	"bytes"
	"context"
	"io"
	"time"

	"github.com/asynckit/asynckit/fault"
)

// A response that is not returned is read up to drainLimit bytes and for up to
// drainTime, so that its connection can be used again. Error pages are short.
// Beyond that, a new connection is cheaper than reading on.
const (
	drainLimit = 32 << 10
	drainTime  = 100 * time.Millisecond
)

// drain ends an exchange whose response the caller will not get.
func (x *exchange) drain() {
	x.setAside()
	_ = x.response.Body.Close() // nobody wants the rest
}

// setAside frees the permit of an exchange that is to be retried, and its connection
// too if the body is short. A long or slow body stays open, because the caller gets
// this response after all if the retry is refused. It may be called many times.
func (x *exchange) setAside() {
	if _, already := x.response.Body.(*bodyAside); already || x.body == nil {
		return
	}
	x.permit.Release()
	b := &bodyAside{x: x, ready: make(chan struct{})}
	x.response.Body = b
	// A read can be interrupted only by ending the exchange, so it gets a goroutine.
	go fault.Call(x.ctx, "dependency response body", b.readHead, b.keep)

	timer := time.NewTimer(drainTime)
	defer timer.Stop()
	select {
	case <-b.ready:
	case <-timer.C:
	}
}

// A bodyAside is a response's body of which the first drainLimit bytes are read ahead.
type bodyAside struct {
	x     *exchange
	ready chan struct{} // closed when the reading ahead is over, and the fields below are set

	head bytes.Reader
	err  error // what follows head, such as io.EOF; nil if there is more to read from x
}

func (b *bodyAside) readHead(context.Context) ([]byte, error) {
	return io.ReadAll(io.LimitReader(b.x, drainLimit+1))
}

func (b *bodyAside) keep(head []byte, err error) {
	defer close(b.ready)
	if err == nil && len(head) <= drainLimit {
		err = io.EOF
	}
	b.head.Reset(head)
	if b.err = err; err != nil {
		_ = b.x.Close() // err is the one to report
	}
}

func (b *bodyAside) Read(p []byte) (int, error) {
	switch <-b.ready; {
	case b.head.Len() > 0:
		return b.head.Read(p)
	case b.err != nil:
		return 0, b.err
	}
	return b.x.Read(p)
}

func (b *bodyAside) Close() error {
	// Not every body may be closed during a read, so the read is interrupted first.
	b.x.end()
	if <-b.ready; b.err != nil {
		return nil // keep has closed it
	}
	return b.x.Close()
}
