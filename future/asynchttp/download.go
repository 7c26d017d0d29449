package asynchttp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/asynckit/asynckit/fault"
)

const (
	// minStall keeps a short Timeout, which is chosen for the work, from cutting
	// off a download over a poor network.
	minStall = 30 * time.Second
	// smallBody fits in the buffers of any connection, so writing it cannot stall.
	smallBody = 4 << 10
	// bodyPiece is how much of a larger body a client must take within the limit.
	bodyPiece = 256 << 10
)

var errClientGone = fault.Canceled("asynchttp: the client has left, or has stopped reading")

// buffers has the size that io.Copy uses.
var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// mayHoldReader reports whether a T can be a result whose body is a reader.
// Handlers of other types do not pay for a [relay].
func mayHoldReader[T any]() bool {
	t := reflect.TypeFor[T]()
	return t.Kind() == reflect.Interface || t.Implements(reflect.TypeFor[io.Reader]()) ||
		t == reflect.TypeFor[Response]() || t == reflect.TypeFor[*Response]()
}

// readerOf returns the body of the result v, if that is a reader.
func readerOf(v any) io.Reader {
	resp, _ := responseOf(v)
	reader, _ := resp.Body.(io.Reader)
	return reader
}

func closeReader(ctx context.Context, reader io.Reader) {
	if closer, ok := reader.(io.Closer); ok {
		fault.Contain(ctx, "asynchttp: closing a Response's Body", func() { _ = closer.Close() })
	}
}

// sendReader sends x.reader as the body, after the headers, and aborts the
// response if it cannot send all of it.
func (x *exchange[T]) sendReader() {
	fault.Call(x.relay.child, "asynchttp: reading a Response's Body", x.copyReader, func(_ int64, err error) {
		e := &x.event
		switch {
		case err == nil:
		case errors.Is(err, errClientGone) || clientLeft(x.r):
			e.Outcome, e.Err = Canceled, context.Canceled
			hangUp(x.w, x.r)
		default:
			e.Outcome, e.Err, x.aborted = outcomeOf(err), fmt.Errorf("asynchttp: sending the body: %w", err), true
			logFailure(x.ctx, x.r, e.Err)
			hangUp(x.w, x.r)
		}
	})
}

// stallLimit returns how long one read or write of a body may block, or zero for
// no limit. A body may take any time as long as it moves.
func (c *Config) stallLimit() time.Duration {
	if c.Timeout < 0 {
		return 0
	}
	return max(c.Timeout, minStall)
}

// sink returns the writer for a body that may be long.
func (x *exchange[T]) sink() sink {
	if srv := serverOf(x.r); x.Timeout < 0 || srv != nil && srv.WriteTimeout > 0 { // the server's limit stands
		return sink{w: x.w}
	}
	return sink{x.w, connection(x.w), x.stallLimit()}
}

// sendBytes writes a body that is in memory. Its errors mean that the client has gone.
func (x *exchange[T]) sendBytes(body []byte) {
	if len(body) <= smallBody {
		_, _ = x.w.Write(body)
		return
	}
	out := x.sink()
	for piece := range slices.Chunk(body, bodyPiece) {
		out.limit() // the last one also covers the server's flush, and the server clears it
		if _, err := x.w.Write(piece); err != nil {
			return
		}
	}
}

func (x *exchange[T]) copyReader(ctx context.Context) (sent int64, err error) {
	defer context.AfterFunc(ctx, x.closeReader)() // which unblocks a read that ignores ctx
	src, out := x.reader, x.sink()
	if limit := x.stallLimit(); limit > 0 {
		stalled := time.AfterFunc(limit, func() { x.relay.cancel(errTimeout) })
		defer stalled.Stop()
		src = timedReader{src, stalled, limit}
	}
	buf := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buf)
	for {
		n, readErr := src.Read(buf[:])
		if err := fault.ContextErr(ctx); err != nil {
			return sent, err // even an EOF may be the doing of closeReader
		}
		if n > 0 {
			// The next read may block, and the client should not wait for that.
			if err := out.write(ctx, buf[:n]); err != nil && !errors.Is(err, http.ErrNotSupported) {
				return sent, err
			}
			sent += int64(n)
		}
		if readErr == io.EOF { // a wrapped EOF is a failure, as for io.Copy
			return sent, nil
		} else if readErr != nil {
			return sent, readErr
		}
	}
}

// A timedReader runs a timer during each read.
type timedReader struct {
	io.Reader
	timer *time.Timer
	limit time.Duration
}

func (r timedReader) Read(p []byte) (int, error) {
	r.timer.Reset(r.limit)
	defer r.timer.Stop()
	return r.Reader.Read(p)
}

// A sink writes a long response piece by piece.
type sink struct {
	w       http.ResponseWriter
	conn    *http.ResponseController // nil if writes have no limit
	timeout time.Duration
}

// limit starts the time of a write, and reports whether it could.
func (s *sink) limit() bool {
	return s.conn != nil && s.conn.SetWriteDeadline(time.Now().Add(s.timeout)) == nil
}

// write writes and flushes p. Its error matches errClientGone, unless the fault is ours.
func (s *sink) write(ctx context.Context, p []byte) error {
	if s.limit() {
		// HTTP/2 resets the stream at the deadline, even if no write is in progress.
		defer s.conn.SetWriteDeadline(time.Time{}) //nolint:errcheck // it worked a moment ago
	}
	// Whoever ends ctx may shorten the deadline next. Checking only now makes
	// sure that we have not undone that.
	if err := fault.ContextErr(ctx); err != nil {
		return err
	}
	_, err := s.w.Write(p)
	if err == nil {
		err = flush(s.w)
	}
	if err == nil || errors.Is(err, http.ErrNotSupported) || errors.Is(err, http.ErrContentLength) {
		return err
	}
	return fmt.Errorf("%w: %w", errClientGone, err)
}
