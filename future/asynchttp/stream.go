package asynchttp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
	"github.com/asynckit/asynckit/shutdown"
)

const (
	// keepAlive is the longest silence of a stream. Proxies commonly drop a
	// connection after 30 to 60 s of it.
	keepAlive = 15 * time.Second
	// lastWrite is how long a stream that has ended waits for a client that is not
	// reading. Timeout would be longer than a shutdown's Intake.
	lastWrite = time.Second
)

// errStreamOver ends a stream's context when nothing is wrong.
var errStreamOver = fault.Canceled("asynchttp: the stream has ended")

// Stream returns a handler that answers with server-sent events: one for each
// call of send, with the value as JSON. A [Message] also sets the id and the name.
//
// The headers go out at the first send, or after 15 s or half of Config.Timeout
// if that is sooner. An error of fn before that is an ordinary problem response,
// and a later one is an event named "problem". From then on Timeout limits only
// a write that is blocked, and a comment goes out after 15 s of silence.
//
// The request's context ends when the client leaves, and when [shutdown.Draining]
// is closed, which ends the stream without a problem. Send returns once its event
// is flushed, may be called from any goroutine, and fails once the context has
// ended. Fn should read the request's body before its first send. The admission
// ticket is held until fn returns. Config.Encode and Config.Executor are not used.
func Stream[T any](cfg Config, fn func(r *http.Request, send func(T) error) error) http.Handler {
	h := newHandler[struct{}]("Stream", cfg, fn == nil)
	h.blocks, h.streams = true, true
	h.start = func(x *exchange[struct{}], r *http.Request) {
		err := fn(r, func(v T) error { return x.stream.send(v) })
		if err == nil {
			err = fault.ContextErr(x.stream.ctx) // it has stopped as it was told to, and is not late
		}
		x.settle(struct{}{}, err)
	}
	return h
}

// A stream is a response that the work writes to through send.
//
// Senders and the keep-alive timer take turns at the ResponseWriter. When the
// stream ends, the request's goroutine takes the turn and never gives it back.
type stream struct {
	r        *http.Request
	body     *body
	ctx      context.Context // the work's
	stop     context.CancelCauseFunc
	draining <-chan struct{}
	deadline time.Time // of an upload; zero if there is no timeout

	turn    chan struct{} // a lock that a waiter can leave; it guards the rest
	out     sink
	timer   *time.Timer
	started bool      // the headers have been written
	last    time.Time // of the latest write
}

// newStream starts the timer of a request that has been waiting for so long.
func newStream(ctx context.Context, w http.ResponseWriter, r *http.Request, b *body, timeout, waited time.Duration) *stream {
	s := &stream{r: r, body: b, draining: shutdown.Draining(ctx), turn: make(chan struct{}, 1), out: sink{w: w}}
	s.ctx, s.stop = context.WithCancelCause(ctx)
	first := keepAlive
	if timeout > 0 {
		first, s.deadline = min(first, timeout/2), time.Now().Add(timeout-waited)
		s.out.conn, s.out.timeout = connection(w), timeout
	}
	s.turn <- struct{}{} // or tick could run before s.timer is set
	s.timer = time.AfterFunc(first-waited, func() {
		fault.Call(s.ctx, "asynchttp: keeping a stream alive", s.tick, func(_ struct{}, err error) {
			if err != nil {
				s.stop(err)
			}
		})
	})
	<-s.turn
	return s
}

// acquire waits for the turn, unless the stream ends.
func (s *stream) acquire() error {
	select {
	case s.turn <- struct{}{}:
	default: // the usual case above spares a select on two channels
		select {
		case s.turn <- struct{}{}:
		case <-s.ctx.Done():
			return fault.ContextErr(s.ctx)
		}
	}
	err := fault.ContextErr(s.ctx)
	if err != nil {
		s.release()
	}
	return err
}

func (s *stream) release() { <-s.turn }

func (s *stream) send(v any) error {
	event := newEvent()
	defer event.free()
	if err := event.encode(v); err != nil {
		return fmt.Errorf("asynchttp: encoding an event: %w", err)
	}
	if err := s.acquire(); err != nil {
		return err
	}
	defer s.release()
	return s.write(event.Bytes())
}

// tick sends the headers or a comment, if one is due, and sets the timer again.
func (s *stream) tick(context.Context) (_ struct{}, err error) {
	if s.acquire() != nil {
		return
	}
	defer s.release()
	next := keepAlive
	switch silence := time.Since(s.last); {
	case !s.started && s.body.uploading(): // the headers would cut the upload off
		if next = linger; !s.deadline.IsZero() {
			if next = min(next, time.Until(s.deadline)); next <= 0 {
				return struct{}{}, errTimeout
			}
		}
	case s.started && silence < keepAlive:
		next -= silence
	default:
		err = s.write([]byte(": keep-alive\n\n"))
	}
	s.timer.Reset(next)
	return
}

// write sends p, and ends the stream if it cannot.
func (s *stream) write(p []byte) error {
	s.begin()
	err := s.out.write(s.ctx, p)
	s.last = time.Now()
	switch {
	case errors.Is(err, http.ErrNotSupported):
		err = fmt.Errorf("asynchttp: Stream needs a ResponseWriter that can flush: %w", err)
		s.stop(err)
	case err != nil:
		s.stop(err)
	case s.r.Method == http.MethodHead: // its client may send the next request already
		s.stop(errStreamOver)
	}
	return err
}

// begin writes the headers, once.
func (s *stream) begin() {
	if s.started {
		return
	}
	s.started = true
	w := s.out.w
	s.body.save(w, s.r)
	s.body.ticket.Detach()
	_ = connection(w).SetWriteDeadline(time.Time{}) // Server.WriteTimeout is for responses that end
	h := w.Header()
	h.Set("Content-Type", "text/event-stream")
	h.Set("X-Accel-Buffering", "no") // or nginx holds events back
	if h.Get("Cache-Control") == "" {
		h.Set("Cache-Control", "no-cache")
	}
	w.WriteHeader(http.StatusOK)
}

// close ends the work's context, and takes the turn for good.
func (s *stream) close() {
	s.stop(errStreamOver)
	select {
	case s.turn <- struct{}{}:
	case <-time.After(lastWrite):
		_ = connection(s.out.w).SetWriteDeadline(longAgo)
		s.turn <- struct{}{}
	}
	s.timer.Stop()
}

// finish writes the end of a closed stream: p, if it is not nil. The server flushes it.
func (s *stream) finish(p *Problem) {
	s.begin()
	if s.out.conn != nil {
		limit := s.out.timeout
		select {
		case <-s.draining:
			limit = min(limit, lastWrite)
		default:
		}
		_ = s.out.conn.SetWriteDeadline(time.Now().Add(limit))
	}
	if p != nil {
		event := newEvent()
		defer event.free()
		_ = event.encode(Message{Name: "problem", Data: problem.From(p)}) // strings and an int cannot fail
		_, _ = s.out.w.Write(event.Bytes())                               // fails only if the client has gone
	}
}
