package shutdown

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// firstRequestWait is how long a connection that was accepted just before
// Intake may take to send its request.
const firstRequestWait = 250 * time.Millisecond

// Serve starts srv on ln now, and drains it in [Intake]: it stops accepting,
// closes idle and silent connections, and waits for requests in flight. Those
// left when Intake's time ends are closed. If srv fails, the shutdown starts.
//
// A nil ln means a listener on srv.Addr, with TLS if srv.TLSConfig has a
// certificate. Once the shutdown starts, responses ask clients to reconnect, so
// that they move to another instance during Delay.
//
// Serve wraps srv.Handler and srv.ConnState, so set those first. Like
// [http.Server.Shutdown], it does not wait for hijacked connections.
func (c *Coordinator) Serve(name string, srv *http.Server, ln net.Listener) {
	if srv == nil {
		panic("shutdown: Serve: srv is nil")
	}
	s := &server{srv: srv, served: make(chan struct{}), conns: map[net.Conn]conn{}, changed: make(chan struct{}, 1)}
	h := &hook{phase: Intake, name: name, stop: s.drain, abandon: func() { _ = srv.Close() }}
	serve, err := s.listen(ln)
	if err != nil {
		c.serviceEnded(h, err)
		return
	}
	s.instrument(&c.stopping)
	c.add(h)
	go c.call(context.Background(), "shutdown service", name, serve, func(err error) {
		defer close(s.served)
		if s.draining.Load() || errors.Is(err, http.ErrServerClosed) {
			return
		}
		c.serviceEnded(h, err)
	})
}

// A server drains an http.Server. Its Shutdown alone has three faults: it drops
// a request that arrives on a connection accepted a moment before, it waits five
// seconds for a connection that never speaks, and it polls, so it notices the
// last response up to half a second late. Knowing the connections mends all three.
type server struct {
	srv      *http.Server
	ln       net.Listener
	draining atomic.Bool
	served   chan struct{} // closed when Serve has returned
	changed  chan struct{} // holds a token if conns changed during the drain

	mu    sync.Mutex
	conns map[net.Conn]conn
}

type conn struct {
	silent bool      // no request has arrived
	young  time.Time // until when its first request may be on its way; zero once answered
}

// listen settles on a listener and returns the function that serves on it.
func (s *server) listen(ln net.Listener) (serve func(context.Context) error, err error) {
	s.ln = ln
	if ln == nil {
		if t := s.srv.TLSConfig; t != nil && (len(t.Certificates) > 0 || t.GetCertificate != nil || t.GetConfigForClient != nil) {
			s.ln, err = net.Listen("tcp", cmp.Or(s.srv.Addr, ":https"))
			return func(context.Context) error { return s.srv.ServeTLS(s.ln, "", "") }, err
		}
		s.ln, err = net.Listen("tcp", cmp.Or(s.srv.Addr, ":http"))
	}
	return func(context.Context) error { return s.srv.Serve(s.ln) }, err
}

func (s *server) instrument(stopping *atomic.Bool) {
	handler, connState := s.srv.Handler, s.srv.ConnState
	if handler == nil {
		handler = http.DefaultServeMux
	}
	s.srv.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Closing an idle connection races with its client's next request.
		// Saying so in a response does not. HTTP/2 turns this into GOAWAY.
		if stopping.Load() && r.Header.Get("Upgrade") == "" {
			w.Header().Set("Connection", "close")
		}
		handler.ServeHTTP(w, r)
	})
	s.srv.ConnState = func(nc net.Conn, state http.ConnState) {
		defer s.track(nc, state)
		if connState != nil {
			connState(nc, state)
		}
	}
}

func (s *server) track(nc net.Conn, state http.ConnState) {
	s.mu.Lock()
	switch c, known := s.conns[nc]; {
	case state == http.StateNew:
		s.conns[nc] = conn{silent: true, young: time.Now().Add(firstRequestWait)}
	case !known: // HTTP/2 may report on a connection after its end
	case state == http.StateActive:
		s.conns[nc] = conn{young: c.young}
	case state == http.StateIdle:
		s.conns[nc] = conn{}
	default:
		delete(s.conns, nc)
	}
	s.mu.Unlock()
	if s.draining.Load() {
		select {
		case s.changed <- struct{}{}:
		default:
		}
	}
}

// survey returns the silent connections, and for how much longer any is young.
func (s *server) survey() (silent []net.Conn, young time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for nc, c := range s.conns {
		young = max(young, c.young.Sub(now))
		if c.silent {
			silent = append(silent, nc)
		}
	}
	return silent, young
}

func (s *server) open() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.conns)
}

func (s *server) drain(ctx context.Context) error {
	s.draining.Store(true)
	_ = s.ln.Close() // Serve closes it too, and may have done so
	<-s.served       // now every accepted connection is tracked

	// Leave most of a very short Intake for the requests in flight.
	deadline, _ := ctx.Deadline()
	patience := time.Now().Add(time.Until(deadline) / 2)
	silent, young := s.survey()
	for ; min(young, time.Until(patience)) > 0; silent, young = s.survey() {
		select {
		case <-s.changed:
		case <-time.After(min(young, time.Until(patience))):
		}
	}
	for _, nc := range silent {
		_ = nc.Close()
	}

	polling, stop := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() { _ = s.srv.Shutdown(polling) }) // its listener is closed, so only polling can fail it
	for s.open() > 0 {
		select {
		case <-s.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
