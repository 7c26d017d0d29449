package asynchttp

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/work"
)

var errAnswered = errors.New("asynchttp: the request has ended, so its body cannot be read")

const (
	// linger is how long a response waits for the rest of a body that nobody
	// read, which lets an HTTP/1 connection be used again.
	linger = 250 * time.Millisecond
	// maxDiscard is how much of such a body is worth reading, as in net/http.
	maxDiscard = 256 << 10
)

// A body is the work's view of the request's body. It is taken away before
// anything touches the response, for two reasons.
//
// A read may change the response: [http.MaxBytesReader] sets a header. So no
// read may be in progress once the headers are being written.
//
// And net/http reads what is left of an HTTP/1 body before it writes a response.
// A stalled upload would hold back the very response that reports its timeout.
type body struct {
	src    io.ReadCloser // nil if the request has no body
	ticket *admission.Ticket

	// A read while nothing runs in scope comes from a goroutine that the user
	// started, whose end we cannot see. Scope is nil unless that matters.
	scope      *work.Scope
	readUnseen atomic.Bool

	mu       sync.Mutex
	err      error         // what Read returns from now on
	eof      bool          // src has ended
	reading  int           // calls of src.Read in progress
	lastRead time.Time     // when the latest of them returned
	idle     chan struct{} // if not nil, closed when reading falls to zero
	taken    bool          // the work reads src no more
	saved    chan struct{} // if not nil, closed once rest or err is set
	rest     *bytes.Buffer // what save read from src
}

func (b *body) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	if saved := b.saved; saved != nil {
		b.mu.Unlock()
		<-saved
		b.mu.Lock()
	}
	if b.err != nil || b.rest != nil {
		defer b.mu.Unlock()
		if b.err != nil {
			return 0, b.err
		}
		return b.rest.Read(p)
	}
	b.reading++
	b.mu.Unlock()

	b.ticket.Pause() // a slow client's time is not the service's latency
	defer func() {
		b.ticket.Resume()
		if b.scope != nil && b.scope.Idle() {
			b.readUnseen.Store(true)
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		b.eof, b.lastRead = b.eof || errors.Is(err, io.EOF), time.Now()
		if b.reading--; b.reading == 0 && b.idle != nil {
			close(b.idle)
		}
		if b.err != nil {
			n, err = 0, b.err
		}
	}()
	return b.src.Read(p)
}

// Close leaves src to the server, whose Close may block on the connection.
func (b *body) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil {
		b.err = http.ErrBodyReadAfterClose
	}
	return nil
}

// uploading reports whether the work is in the middle of reading the body.
func (b *body) uploading() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.reading > 0 || !b.eof && time.Since(b.lastRead) < linger
}

// revoke ends the work's access, and makes sure that what is left of the body
// cannot hold up the response: not at all if hurry is set.
func (b *body) revoke(w http.ResponseWriter, r *http.Request, hurry bool) {
	if b.src == nil {
		return
	}
	b.mu.Lock()
	b.err = errAnswered
	taken := b.taken
	if b.taken = true; !taken && b.reading > 0 {
		b.idle = make(chan struct{})
	}
	eof, idle := b.eof, b.idle
	b.mu.Unlock()

	switch {
	case taken:
	case idle != nil:
		b.interrupt(w, r, idle)
	case eof || r.ProtoMajor != 1:
	// Reading would ask a client that expects "100 Continue" to start sending.
	case hurry || r.Header.Get("Expect") != "" || b.readRest(w, io.Discard) != nil:
		giveUp(w, r)
	}
}

// save is revoke for a stream, whose function goes on after the headers. If the
// rest of the body is small, the function can still read it, from memory.
func (b *body) save(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	if b.src == nil || b.err != nil || b.reading > 0 {
		b.mu.Unlock()
		b.revoke(w, r, false)
		return
	}
	saved, eof := make(chan struct{}), b.eof
	b.saved, b.taken = saved, true
	b.mu.Unlock()

	rest, err := new(bytes.Buffer), errAnswered
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.rest, b.err = rest, cmp.Or(b.err, err)
		close(saved)
	}()
	if eof {
		err = nil
	} else if err = b.readRest(w, rest); err != nil {
		giveUp(w, r)
		err = fmt.Errorf("asynchttp: a large or slow body must be read before the stream begins: %w", err)
	}
}

// readRest copies the rest of src to dst, if it can within the limits.
func (b *body) readRest(w http.ResponseWriter, dst io.Writer) error {
	conn := connection(w)
	limited := conn.SetReadDeadline(time.Now().Add(linger))
	if limited != nil && dst == io.Discard {
		return limited
	}
	switch _, err := io.CopyN(dst, b.src, maxDiscard+1); {
	case err == nil:
		return fmt.Errorf("over %d bytes are left", maxDiscard)
	case !errors.Is(err, io.EOF):
		return err
	case limited != nil:
		return nil
	}
	return conn.SetReadDeadline(time.Time{})
}

// interrupt ends the reads in progress, and waits until they have returned.
func (b *body) interrupt(w http.ResponseWriter, r *http.Request, idle <-chan struct{}) {
	// If src does not read from the connection, or that is out of reach, then
	// closing it is the other way that net/http documents to unblock a read.
	wait := linger
	if connection(w).SetReadDeadline(longAgo) != nil {
		wait = 0
	}
	defer time.AfterFunc(wait, func() {
		fault.Contain(r.Context(), "asynchttp: closing the request's body", func() { _ = b.src.Close() })
	}).Stop()

	// A late response is better than a crash. But without a server nothing will
	// ever end the read, and there is no connection for it to change.
	var abandon <-chan time.Time
	if serverOf(r) == nil {
		abandon = time.After(linger)
	}
	select {
	case <-idle:
	case <-abandon:
	}
	giveUp(w, r)
}

// giveUp keeps net/http from waiting for the rest of the body. Over HTTP/1 that
// costs the connection.
func giveUp(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
		_ = connection(w).SetReadDeadline(longAgo) // without it, the header is enough to send the response
	}
}
