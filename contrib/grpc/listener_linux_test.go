package grpcasync

import (
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestConnectionKeepsItsUserTimeoutAndIsForgotten(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	dialled, err := net.Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	defer dialled.Close()
	s := new(server)
	c, err := (&listener{ln, s}).Accept()
	require.NoError(t, err)

	raw, err := c.(*conn).Conn.(*net.TCPConn).SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		ms, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT)
		assert.NoError(t, err)
		assert.Equal(t, 20_000, ms)
	}))
	assert.IsType(t, new(net.TCPAddr), c.LocalAddr())
	assert.Same(t, s, serverAt(c.LocalAddr()))
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, c.Close())
		assert.Same(t, s, serverAt(c.LocalAddr()), "a handler may still be about to start")
		time.Sleep(2 * rememberFor)
		assert.Nil(t, serverAt(c.LocalAddr()))
	})
}
