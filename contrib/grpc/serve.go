package grpcasync

import (
	"context"
	"errors"
	"net"
	"time"

	"google.golang.org/grpc"

	"github.com/asynckit/asynckit/shutdown"
)

// handshakeWait is how long a connection that was accepted just before Intake
// may take to finish its handshake.
const handshakeWait = 250 * time.Millisecond

// Serve starts srv on ln now, and drains it in [shutdown.Intake]. Register srv's
// services first. If srv fails, the shutdown starts.
//
// It registers the standard health service, unless srv has one. That reports "not
// serving" from the moment that the shutdown starts, and so does srv's own if srv
// has [ServerOptions].
//
// In Intake the server stops accepting, ends health watches, closes connections
// that have not finished their handshake, and waits for the calls in flight. Those
// left when Intake's time ends are cut off, and the next phase does not wait for them.
// With [ServerOptions], [shutdown.Draining] and [shutdown.Hold] work in a handler.
//
// Serve panics if c, srv or ln is nil.
func Serve(c *shutdown.Coordinator, name string, srv *grpc.Server, ln net.Listener) {
	switch {
	case c == nil:
		panic("grpcasync: Serve: c is nil")
	case srv == nil:
		panic("grpcasync: Serve: srv is nil")
	case ln == nil:
		panic("grpcasync: Serve: ln is nil")
	}
	s := &server{srv: srv, stopping: c.Stopping(), holds: holds{draining: make(chan struct{})}}
	s.ln = &listener{Listener: ln, owner: s}
	s.registerHealth()
	c.CatchSignals()
	c.Go(shutdown.Intake, name, s.serve)
	c.Add(shutdown.Intake, name, s.drain)
}

// A server is one call of Serve.
type server struct {
	srv       *grpc.Server
	ln        *listener
	ownHealth bool // Serve registered the health service
	stopping  <-chan struct{}
	holds
}

func (s *server) isStopping() bool {
	select {
	case <-s.stopping:
		return true
	default:
		return false
	}
}

// serve reports the failure of the server. It leaves the waiting to drain, so
// that a handler that hangs is reported once.
func (s *server) serve(ctx context.Context) error {
	served := make(chan error, 1)
	go func() { served <- s.srv.Serve(s.ln) }()
	select {
	case err := <-served:
		if !errors.Is(err, grpc.ErrServerStopped) { // the drain came first
			return err
		}
	case <-ctx.Done():
	}
	return nil
}

func (s *server) drain(ctx context.Context) error {
	close(s.draining)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		s.srv.GracefulStop()
	}()

	// GracefulStop and Stop both begin by waiting for every handshake, for up to
	// two minutes. Leave most of a very short Intake for the calls in flight.
	end, _ := ctx.Deadline()
	silent := time.AfterFunc(min(handshakeWait, time.Until(end)/2), func() { s.ln.closeConns(true) })
	defer silent.Stop()

	select {
	case <-stopped:
	case <-ctx.Done():
		s.ln.closeConns(false)
		go s.srv.Stop() // with grpc.WaitForHandlers, it waits for one that hangs
		return ctx.Err()
	}

	// Every handler has returned, so it has taken its holds.
	if released := s.pending(); released != nil {
		select {
		case <-released:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
