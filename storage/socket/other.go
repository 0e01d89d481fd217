//go:build !linux

package socket

import (
	"context"
	"net"
)

func direct(tcp *net.TCPConn) (net.Conn, error) { return tcp, nil }

// Pair takes over two connections whose readers mostly send to each other.
func Pair(a, b net.Conn) (Stream, Stream, error) { return NewStream(a), NewStream(b), nil }

// LeaveLoop does nothing: only Linux has event loops.
func LeaveLoop(context.Context) {}
