//go:build !linux

package socket

import (
	"context"
	"net"
)

func direct(tcp *net.TCPConn) (net.Conn, error) { return tcp, nil }

func pairOnLoop(_, _ net.Conn) (Stream, Stream, error) { return nil, nil, nil }

// LeaveLoop does nothing: only Linux has event loops.
func LeaveLoop(context.Context) {}
