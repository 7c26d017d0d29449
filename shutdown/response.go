package shutdown

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/asynckit/asynckit/internal/httpx"
)

const (
	// A lull is a number of sleeps of lullStep in which no client did anything: many
	// round trips within a data centre. One long sleep would also end in silence if
	// this process had been too busy to notice its clients. A busy client needs longer
	// to make a new connection than to send its next request.
	lullStep                   = 5 * time.Millisecond
	goawaySteps, listenerSteps = 5, 20
	// A lull never comes if clients send requests without waiting for answers. These
	// bound how long responses are held back for one: once before the listener
	// closes, and once for each HTTP/2 connection.
	maxListenerWait, maxGoawayWait = 500 * time.Millisecond, 100 * time.Millisecond

	// chunkedGrace is for a response without a length, which may or may not end by
	// itself. It is short enough for RegisterOnShutdown to come within hijackGrace.
	chunkedGrace = 2 * time.Second
	// untilItEnds is longer than any drain.
	untilItEnds = 24 * time.Hour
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
	if w.conn.answering(w.http1, expectedEnd(h)) || tooLarge {
		h["Connection"] = []string{"close"} // HTTP/2 turns this into GOAWAY
	}
}

// expectedEnd returns how long a drain waits for the end of a response with the
// headers h before it calls the server's Shutdown. After that call, net/http
// closes a connection when its response ends, under the client's next request.
// But a stream may be waiting for that call, through RegisterOnShutdown.
func expectedEnd(h http.Header) time.Duration {
	const events = "text/event-stream"
	if h["Content-Length"] != nil {
		return untilItEnds
	}
	if t := h["Content-Type"]; len(t) > 0 && len(t[0]) >= len(events) && strings.EqualFold(t[0][:len(events)], events) {
		return 0
	}
	return chunkedGrace
}

// answering notes that a response begins, and reports whether it must ask the
// client to reconnect. It waits for the moment at which that loses no request.
func (c *conn) answering(http1 bool, endsIn time.Duration) (reconnect bool) {
	s := c.server
	s.mu.Lock()
	c.touchLocked()
	if !s.stopping.Load() {
		c.busy, c.reusable, c.endsIn = c.used+requestGrace, http1, endsIn
		s.mu.Unlock()
		return false
	}
	if c.lullBy == 0 {
		c.lullBy = c.used + maxGoawayWait
	}
	lullBy := c.lullBy
	s.mu.Unlock()

	if !http1 {
		// GOAWAY refuses the requests that cross it on the wire, and a client
		// cannot repeat one whose body it has streamed.
		s.awaitLull(&c.busy, goawaySteps, lullBy)
	}

	s.mu.Lock()
	closing := s.closing.Load()
	if !closing {
		s.redialled = s.now() + requestGrace
	}
	s.mu.Unlock()
	if closing {
		<-s.draining // see stopAccepting
	}
	return true
}

// awaitLull waits, at most until limit, for clients to stop moving *expected,
// which is the time until which they may still act. It is guarded by s.mu.
func (s *server) awaitLull(expected *time.Duration, steps int, limit time.Duration) {
	var seen time.Duration
	for quiet := 0; quiet < steps; quiet++ {
		s.mu.Lock()
		until := *expected
		s.mu.Unlock()
		if now := s.now(); now >= limit || seen == 0 && now >= until {
			return
		}
		if until != seen {
			seen, quiet = until, 0
		}
		time.Sleep(lullStep)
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
