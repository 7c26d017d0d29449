//go:build !linux

package grpcasync

import "net"

// setUserTimeout does nothing: gRPC too sets TCP_USER_TIMEOUT only on Linux.
func setUserTimeout(net.Conn) {}
