package grpcasync

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// userTimeout is the default of gRPC's keepalive.ServerParameters.Timeout.
const userTimeout = 20 * time.Second

// setUserTimeout limits how long sent data may stay unacknowledged. gRPC does the
// same, but not for a connection that is wrapped. Without it, a stream to a
// client whose machine has vanished would stay open for a quarter of an hour.
func setUserTimeout(c net.Conn) {
	tcp, ok := c.(*net.TCPConn)
	if !ok {
		return
	}
	// These fail only for a connection that is closed, which the server will find out.
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(userTimeout.Milliseconds()))
		})
	}
}
