package shutdown

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// Draining returns a channel that is closed when [Intake] begins, for the
// context of a request under [Coordinator.Serve] or a [Drainer]. A stream, a long poll or a
// WebSocket should end then. For any other context it returns nil, which blocks
// for ever in a select.
func Draining(ctx context.Context) <-chan struct{} {
	if c := connOf(ctx); c != nil {
		return c.server.draining
	}
	if d, ok := ctx.Value(connKey{}).(Drainer); ok {
		return d.Draining()
	}
	return nil
}

// Hold makes [Intake] wait until release is called, for work that outlives its
// handler. Call it before the handler returns, with the request's context or one
// that has its values. Without [Coordinator.Serve] or a [Drainer] it does nothing. Release may
// be called more than once, from any goroutine.
func Hold(ctx context.Context) (release func()) {
	c := connOf(ctx)
	if c == nil {
		if d, ok := ctx.Value(connKey{}).(Drainer); ok {
			return sync.OnceFunc(d.Hold())
		}
		return func() {}
	}
	c.server.mu.Lock()
	c.holdLocked()
	c.server.mu.Unlock()
	var released atomic.Bool
	return func() {
		if !released.Swap(true) {
			c.release()
		}
	}
}

// A conn is what a server knows of a connection. Requests find it in their
// context, which they inherit from the connection, so none has to be copied.
type conn struct {
	server *server
	nc     net.Conn
	cancel context.CancelFunc // ends the contexts of its requests

	// Guarded by server.mu.
	state    http.ConnState
	running  int           // handlers and holds
	used     time.Duration // when it was last accepted, asked or answered
	busy     time.Duration // until when its client may be about to send another request
	lullBy   time.Duration // when its responses stop waiting for a lull; zero until one has to
	reusable bool          // an HTTP/1 response is under way that did not ask to reconnect
	endsIn   time.Duration // how far into the drain that response is expected to end
}

type connKey struct{}

func connOf(ctx context.Context) *conn {
	c, _ := ctx.Value(connKey{}).(*conn)
	return c
}

// instrument makes s.srv report its connections and requests to s.
func (s *server) instrument() {
	handler, connState, connContext := s.srv.Handler, s.srv.ConnState, s.srv.ConnContext
	if handler == nil {
		handler = http.DefaultServeMux
	}
	s.srv.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c := connOf(r.Context()); c != nil {
			c.serve(handler, w, r)
		} else { // someone else serves the same handler
			handler.ServeHTTP(w, r)
		}
	})
	s.srv.ConnContext = func(ctx context.Context, nc net.Conn) context.Context {
		if connContext != nil {
			ctx = connContext(ctx, nc)
		}
		return s.accepted(ctx, nc)
	}
	s.srv.ConnState = func(nc net.Conn, state http.ConnState) {
		defer s.track(nc, state)
		if connState != nil {
			connState(nc, state)
		}
	}
}

func (s *server) accepted(ctx context.Context, nc net.Conn) context.Context {
	c := &conn{server: s, nc: nc, state: http.StateNew}
	ctx, c.cancel = context.WithCancel(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns[nc] = c
	return context.WithValue(ctx, connKey{}, c)
}

func (s *server) track(nc net.Conn, state http.ConnState) {
	s.mu.Lock()
	c, evicting := s.conns[nc], s.evicting
	if c == nil { // HTTP/2 may report on a connection after its end
		s.mu.Unlock()
		return
	}
	if c.state == http.StateNew && s.redialled != 0 { // it was just accepted, or has sent its first request
		s.redialled = s.now() + requestGrace
	}
	c.state, c.reusable = state, false
	c.touchLocked()
	c.forgetIfDoneLocked()
	s.mu.Unlock()
	if evicting && state == http.StateHijacked {
		c.evict()
	}
	s.notify()
}

func (c *conn) touchLocked() { c.used = c.server.now() }

// forgetIfDoneLocked drops a connection that has closed, or that was hijacked by
// a handler that has returned. The latter now belongs to whoever has it.
func (c *conn) forgetIfDoneLocked() {
	if c.state == http.StateClosed || c.state == http.StateHijacked && c.running == 0 {
		delete(c.server.conns, c.nc)
		c.cancel()
	}
}

func (c *conn) evict() {
	cut(c.nc) // first, or a handler that returns at once would send an empty 200
	c.cancel()
}

func (c *conn) serve(handler http.Handler, w http.ResponseWriter, r *http.Request) {
	s := c.server
	s.mu.Lock()
	// HTTP/2 starts a goroutine for each request, which may get here after its
	// connection has closed. By then the database may have closed too.
	if s.drained {
		s.mu.Unlock()
		panic(http.ErrAbortHandler)
	}
	c.holdLocked()
	c.touchLocked()
	c.busy = c.used + requestGrace
	s.mu.Unlock()
	defer c.release()

	rw := &responseWriter{conn: c, http1: r.ProtoMajor == 1}
	rw.ResponseWriter = w
	handler.ServeHTTP(rw, r)
	rw.start(http.StatusOK)
}

// holdLocked counts one more piece of work that the drain must wait for.
func (c *conn) holdLocked() {
	c.running++
	c.server.running++
}

func (c *conn) release() {
	s := c.server
	s.mu.Lock()
	c.running--
	s.running--
	c.forgetIfDoneLocked()
	s.mu.Unlock()
	s.notify()
}
