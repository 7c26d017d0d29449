package shutdown

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/asynckit/asynckit/internal/httpx"
)

const (
	// lull is how long clients must have been silent before we believe that they
	// are all waiting for us. It is many round trips within a data centre.
	lull = 25 * time.Millisecond
	// maxLullWait bounds how long responses are held back for a lull, which never
	// comes if clients send requests without waiting for answers.
	maxLullWait = 150 * time.Millisecond
)

// A responseWriter asks the client to reconnect if the shutdown has started by
// the time the headers are written. Closing an idle connection races with the
// client's next request. Announcing it in a response does not.
type responseWriter struct {
	httpx.Writer
	conn    *conn
	http1   bool
	started bool
}

// start is called before anything that may fix the headers.
func (w *responseWriter) start(status int) {
	if w.started || status < http.StatusOK {
		return
	}
	w.started = true
	h := w.Header()
	// MaxBytesReader ends the connection through a private method of net/http's
	// writer, which no wrapper can pass on.
	tooLarge := w.http1 && status == http.StatusRequestEntityTooLarge
	if w.conn.answering(w.http1, h["Content-Length"] != nil) || tooLarge {
		h["Connection"] = []string{"close"} // HTTP/2 turns this into GOAWAY
	}
}

// answering notes that a response begins, and reports whether it must ask the
// client to reconnect. It waits for the moment at which that loses no request.
func (c *conn) answering(http1, sized bool) (reconnect bool) {
	s := c.server
	s.mu.Lock()
	c.touchLocked()
	if !s.stopping.Load() {
		c.busy, c.reusable, c.sized = c.used+lull, http1, sized
		s.mu.Unlock()
		return false
	}
	if c.lullBy == 0 {
		c.lullBy = c.used + maxLullWait
	}
	lullBy := c.lullBy
	s.mu.Unlock()

	if !http1 {
		// GOAWAY refuses the requests that cross it on the wire, and a client
		// cannot repeat one whose body it has streamed.
		s.awaitLull(&c.busy, lullBy)
	}

	s.mu.Lock()
	closing := s.closing.Load()
	if !closing {
		s.redialled = s.now() + lull
	}
	s.mu.Unlock()
	if closing {
		<-s.draining // see stopAccepting
	}
	return true
}

// awaitLull sleeps until *until has passed, which others move under s.mu, or until limit.
func (s *server) awaitLull(until *time.Duration, limit time.Duration) {
	for {
		s.mu.Lock()
		wait := min(*until, limit) - s.now()
		s.mu.Unlock()
		if wait <= 0 {
			return
		}
		time.Sleep(wait)
	}
}

func (w *responseWriter) WriteHeader(status int) {
	w.start(status)
	w.started = w.started || status == http.StatusSwitchingProtocols
	w.ResponseWriter.WriteHeader(status)
}

func (w *responseWriter) Write(p []byte) (int, error) {
	w.start(http.StatusOK)
	return w.ResponseWriter.Write(p)
}

func (w *responseWriter) WriteString(s string) (int, error) {
	w.start(http.StatusOK)
	return w.Writer.WriteString(s)
}

func (w *responseWriter) ReadFrom(r io.Reader) (int64, error) {
	w.start(http.StatusOK)
	return w.Writer.ReadFrom(r)
}

func (w *responseWriter) Flush() { _ = w.FlushError() }

func (w *responseWriter) FlushError() error {
	w.start(http.StatusOK)
	return w.Writer.FlushError()
}

func (w *responseWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	nc, buf, err := w.Writer.Hijack()
	w.started = w.started || err == nil
	return nc, buf, err
}
