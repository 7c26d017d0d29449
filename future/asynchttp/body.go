package asynchttp

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

var errAnswered = errors.New("asynchttp: the request has ended, so its body cannot be read")

const (
	// linger is how long a response waits for the rest of a body that nobody
	// read, which lets an HTTP/1 connection be used again.
	linger = 250 * time.Millisecond
	// maxDiscard is how much of such a body is worth reading, as in net/http.
	maxDiscard = 256 << 10
)

// A body is the work's view of the request's body, which can be taken away.
//
// net/http reads what is left of an HTTP/1 body before it writes a response, and
// waits for any read in progress to do so. A stalled upload would therefore hold
// back the very response that reports its timeout.
type body struct {
	src io.Reader

	mu      sync.Mutex
	err     error         // what Read returns from now on
	eof     bool          // src has ended
	reading int           // calls of src.Read in progress
	idle    chan struct{} // if not nil, closed when reading falls to zero
}

func (b *body) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	if err = b.err; err != nil {
		b.mu.Unlock()
		return 0, err
	}
	b.reading++
	b.mu.Unlock()

	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.eof = b.eof || errors.Is(err, io.EOF)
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

// revoke ends the work's access, and makes sure that what is left of the body
// cannot hold up the response: not at all if hurry is set.
func (b *body) revoke(w http.ResponseWriter, r *http.Request, hurry bool) {
	b.mu.Lock()
	b.err = errAnswered
	if b.reading > 0 {
		b.idle = make(chan struct{})
	}
	eof, idle := b.eof, b.idle
	b.mu.Unlock()

	http1 := r.ProtoMajor == 1
	if eof || idle == nil && !http1 {
		return
	}
	conn := http.NewResponseController(w)
	// Reading would ask a client that expects "100 Continue" to start sending.
	if idle == nil && !hurry && r.Header.Get("Expect") == "" && discard(conn, b.src) {
		return
	}
	if http1 {
		// The rest of the body is lost, and a failed read ends the connection's context.
		w.Header().Set("Connection", "close")
	}
	if conn.SetReadDeadline(time.Unix(1, 0)) == nil && idle != nil {
		select {
		case <-idle:
		case <-time.After(linger): // middleware put something other than the connection behind src
		}
	}
}

// discard reads src to its end within the limits, and reports whether it could.
func discard(conn *http.ResponseController, src io.Reader) bool {
	if conn.SetReadDeadline(time.Now().Add(linger)) != nil {
		return false
	}
	_, err := io.CopyN(io.Discard, src, maxDiscard+1)
	return errors.Is(err, io.EOF) && conn.SetReadDeadline(time.Time{}) == nil
}
