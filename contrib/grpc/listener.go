package grpcasync

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/peer"
)

// conns has the open connections of every Serve, each under its own pointer to
// its local address. That address is all that an interceptor is told of its
// connection, and so the only way in which it can find its server.
var conns sync.Map // net.Addr to *conn

// rememberFor is how long a connection stays in conns after it has closed. A client
// can send a call and hang up before its handler has started, and that handler
// must still find its server in order to hold up the shutdown.
const rememberFor = 5 * time.Second

// A listener keeps track of its connections, which grpc.Server does only once
// they have finished their handshake.
type listener struct {
	net.Listener
	owner *server
}

func (l *listener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: raw, owner: l.owner}
	// Channelz and others expect the real types, so those are copied and not wrapped.
	switch addr := raw.LocalAddr().(type) {
	case *net.TCPAddr:
		c.local = new(*addr)
	case *net.UnixAddr:
		c.local = new(*addr)
	default:
		c.local = &otherAddr{addr}
	}
	setUserTimeout(raw)
	conns.Store(c.local, c)
	return c, nil
}

type otherAddr struct{ net.Addr }

// serverOf returns the server that accepted a call's connection, or nil if that is not one of Serve's.
func serverOf(ctx context.Context) *server {
	if p, ok := peer.FromContext(ctx); ok {
		return serverAt(p.LocalAddr)
	}
	return nil
}

// serverAt returns the server of the connection whose LocalAddr gave local, or nil.
func serverAt(local net.Addr) *server {
	switch local.(type) {
	case *net.TCPAddr, *net.UnixAddr, *otherAddr: // any other might not be hashable
		if c, ok := conns.Load(local); ok {
			return c.(*conn).owner
		}
	}
	return nil
}

func (l *listener) closeConns(onlySilent bool) {
	for _, v := range conns.Range {
		if c := v.(*conn); c.owner == l.owner && (!onlySilent || c.handshaking.Load()) {
			_ = c.Close() // the server may have closed it first
		}
	}
}

type conn struct {
	net.Conn
	owner       *server
	local       net.Addr
	handshaking atomic.Bool
}

func (c *conn) LocalAddr() net.Addr { return c.local }

// SetDeadline is how the server applies [grpc.ConnectionTimeout]: it sets a deadline
// before the TLS and HTTP/2 handshakes, and clears it after them. Counting bytes
// instead would miss a client that stops halfway.
func (c *conn) SetDeadline(t time.Time) error {
	c.handshaking.Store(!t.IsZero())
	return c.Conn.SetDeadline(t)
}

func (c *conn) Close() error {
	time.AfterFunc(rememberFor, func() { conns.Delete(c.local) })
	return c.Conn.Close()
}
