package shutdown

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// requestGrace is how long a client may take to send a request on a connection
	// that was just accepted or just answered. Closing it sooner would lose that request.
	requestGrace = 250 * time.Millisecond
	// handshakeTrips is how many times that a new TLS connection gets: it needs up
	// to two round trips before it can send its request.
	handshakeTrips = 3
	// hijackGrace is how long a hijacked handler has to say goodbye to its client.
	hijackGrace = 5 * time.Second
)

// Serve starts srv on ln now, and drains it in [Intake]: it stops accepting,
// closes idle and silent connections, and waits for the handlers to return, also
// those whose client has left. Connections left when Intake's time ends are
// closed. If srv fails, the shutdown starts.
//
// A nil ln means a listener on srv.Addr. If srv.TLSConfig has a certificate,
// every connection that is not TLS already gets it. Once the shutdown starts,
// responses ask clients to reconnect, so that they move to another instance.
//
// A handler that has hijacked its connection gets 5 s from [Draining], or half
// of Intake's time if that is less. Then its connection is closed and its
// context ends, which is not a failure.
//
// Serve calls [Coordinator.CatchSignals]. It wraps srv's Handler, ConnState,
// ConnContext and TLSConfig, so set those first, and serve each srv only once.
func (c *Coordinator) Serve(name string, srv *http.Server, ln net.Listener) {
	if srv == nil {
		panic("shutdown: Serve: srv is nil")
	}
	c.CatchSignals()
	s := &server{
		srv: srv, began: time.Now(), stopping: &c.stopping, conns: map[net.Conn]*conn{},
		served: make(chan struct{}), draining: make(chan struct{}), changed: make(chan struct{}, 1),
	}
	h := &hook{phase: Intake, name: name, stop: s.drain, abandon: s.abandon}
	if err := s.listen(ln); err != nil {
		c.serviceEnded(h, err)
		return
	}
	s.instrument()
	c.add(h)
	go c.call(context.Background(), "shutdown service", name, func(context.Context) error { return srv.Serve(s.ln) }, func(err error) {
		defer close(s.served)
		if !s.closing.Load() && !errors.Is(err, http.ErrServerClosed) {
			c.serviceEnded(h, err)
		}
	})
}

// A server drains an http.Server, whose Shutdown is not enough:
//
//   - It drops a request that is on its way over a new or an idle connection.
//   - It waits five seconds for a connection that never speaks.
//   - It polls, so it notices the last response up to half a second late.
//   - It waits for connections, and a handler can outlive its connection.
//
// So a server follows every connection and handler itself. It still calls
// Shutdown, once no request can be on its way, to close the idle connections,
// send GOAWAY and run the functions given to RegisterOnShutdown.
type server struct {
	srv      *http.Server
	ln       net.Listener
	began    time.Time
	stopping *atomic.Bool  // the shutdown has started
	closing  atomic.Bool   // the drain has begun; written under mu
	draining chan struct{} // closed when the drain has closed the listener
	served   chan struct{} // closed when srv.Serve has returned
	changed  chan struct{} // holds a token if a connection changed during the drain

	mu        sync.Mutex
	conns     map[net.Conn]*conn
	running   int           // handlers and holds
	redialled time.Duration // until when a client may be dialling because we asked it to
	evicting  bool          // the time of hijacked handlers is up
	drained   bool          // no handler may start any more
}

// now reads the clock of every time that a server and its connections keep.
func (s *server) now() time.Duration { return time.Since(s.began) }

func (s *server) listen(ln net.Listener) (err error) {
	secure, addr := hasCertificate(s.srv.TLSConfig), ":http"
	if secure {
		addr = ":https"
	}
	if ln == nil {
		if ln, err = net.Listen("tcp", cmp.Or(s.srv.Addr, addr)); err != nil {
			return err
		}
	}
	if s.ln = ln; secure {
		s.ln = withTLS(s.srv, ln)
	}
	return nil
}

func (s *server) drain(ctx context.Context) error {
	deadline, _ := ctx.Deadline()
	// Waiting for requests that may never come leaves half the time to those that did.
	began := s.now()
	patience := began + time.Until(deadline)/2
	s.stopAccepting(patience)
	evict := time.AfterFunc(min(hijackGrace, patience-s.now()), s.evictHijacked)
	defer evict.Stop()
	<-s.served // now every accepted connection is in conns

	for wait := s.closeSilent(began, patience); wait > 0; wait = s.closeSilent(began, patience) {
		select {
		case <-s.changed:
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}

	polling, stop := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() { _ = s.srv.Shutdown(polling) }) // its listener is closed, so only polling can fail it
	for !s.tryFinish() {
		select {
		case <-s.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// stopAccepting closes the listener and tells the handlers.
//
// Closing a listener resets the connections that the kernel has set up and we
// have not accepted, and their requests are lost. Clients that we asked to
// reconnect are making such connections all the time. So responses are held back
// for a moment, until those clients have all arrived and wait for an answer.
func (s *server) stopAccepting(patience time.Duration) {
	s.mu.Lock()
	s.closing.Store(true)
	s.mu.Unlock()
	s.awaitLull(&s.redialled, listenerSteps, min(patience, s.now()+maxListenerWait))
	_ = s.ln.Close() // Serve closes it too, and may have done so

	s.mu.Lock()
	for _, c := range s.conns {
		if c.reusable { // a stream that ends on Draining leaves a connection that was just answered
			c.touchLocked()
		}
	}
	s.mu.Unlock()
	close(s.draining)
}

// closeSilent closes the connections that never sent a request, once none can be
// on its way. They wait for each other, because a busy server is slow to read
// them all. It returns how long to wait before calling it again, or zero if it
// is safe to close the idle connections too.
func (s *server) closeSilent(began, patience time.Duration) time.Duration {
	var silent []net.Conn
	var expected, responsesEnd time.Duration
	s.mu.Lock()
	for nc, c := range s.conns {
		grace := requestGrace
		if c.state == http.StateNew {
			silent = append(silent, nc)
			if _, secure := nc.(*tls.Conn); secure {
				grace *= handshakeTrips
			}
		}
		if c.state != http.StateHijacked {
			expected = max(expected, c.used+grace)
		}
		if c.reusable { // it needs its grace when the response has ended
			responsesEnd = max(responsesEnd, began+c.endsIn)
		}
	}
	s.mu.Unlock()
	if wait := min(expected, patience) - s.now(); wait > 0 {
		return wait
	}
	for _, nc := range silent {
		cut(nc)
	}
	return max(min(responsesEnd, patience)-s.now(), 0)
}

// tryFinish ends the drain if nothing is left, and reports whether it did.
func (s *server) tryFinish() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drained = s.drained || len(s.conns) == 0 && s.running == 0
	return s.drained
}

func (s *server) evictHijacked() {
	s.evict(func(c *conn) bool { return c.state == http.StateHijacked })
}

// abandon ends whatever is left when Intake's time is up.
func (s *server) abandon() {
	s.evict(func(*conn) bool { return true })
	_ = s.srv.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drained = true
}

// evict closes the chosen connections and ends their handlers' contexts.
func (s *server) evict(chosen func(*conn) bool) {
	var conns []*conn
	s.mu.Lock()
	s.evicting = true
	for _, c := range s.conns {
		if chosen(c) {
			conns = append(conns, c)
		}
	}
	s.mu.Unlock()
	for _, c := range conns {
		c.evict()
	}
}

// notify wakes the drain, if it has begun.
func (s *server) notify() {
	if s.closing.Load() {
		select {
		case s.changed <- struct{}{}:
		default:
		}
	}
}
