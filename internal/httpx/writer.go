package httpx

import (
	"bufio"
	"io"
	"net"
	"net/http"
)

// A Writer is embedded by a wrapper of a ResponseWriter, which then overrides
// the methods that it cares about.
//
// It has every optional method of net/http's writers, because handlers and
// frameworks look for them by type, and gin does so without checking. Where the
// writer below lacks one, it reports [http.ErrNotSupported] or does nothing.
// [http.ResponseController] finds the deadlines through Unwrap.
//
// Embedding does not dispatch: a wrapper that overrides Write or FlushError must
// also override WriteString and ReadFrom, or Flush, to see those calls.
type Writer struct{ http.ResponseWriter }

// Unwrap returns the writer below.
func (w Writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// WriteString implements [io.StringWriter].
func (w Writer) WriteString(s string) (int, error) { return io.WriteString(w.ResponseWriter, s) }

// ReadFrom implements [io.ReaderFrom], which lets net/http use sendfile.
func (w Writer) ReadFrom(r io.Reader) (int64, error) { return io.Copy(w.ResponseWriter, r) }

// Flush implements [http.Flusher].
func (w Writer) Flush() { _ = w.FlushError() }

// FlushError is the Flush that [http.ResponseController] prefers.
func (w Writer) FlushError() error { return http.NewResponseController(w.ResponseWriter).Flush() }

// Hijack implements [http.Hijacker].
func (w Writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

// Push implements [http.Pusher].
func (w Writer) Push(target string, opts *http.PushOptions) error {
	if p, ok := Find[http.Pusher](w.ResponseWriter); ok {
		return p.Push(target, opts)
	}
	return http.ErrNotSupported
}

// CloseNotify implements the deprecated interface that gin's Stream requires.
func (w Writer) CloseNotify() <-chan bool {
	if n, ok := Find[interface{ CloseNotify() <-chan bool }](w.ResponseWriter); ok {
		return n.CloseNotify()
	}
	return nil
}

// Find returns the first writer that is a T, among w and those that it wraps.
func Find[T any](w http.ResponseWriter) (T, bool) {
	for {
		found, ok := w.(T)
		wrapper, wraps := w.(interface{ Unwrap() http.ResponseWriter })
		if ok || !wraps {
			return found, ok
		}
		w = wrapper.Unwrap()
	}
}
