package remoting

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
)

// ErrTLSRequired is the I/O error of a plaintext connection where TLS is required.
var ErrTLSRequired = errors.New("plaintext connection refused: TLS is required")

const tlsHandshakeRecord = 0x16

// NewDualListener serves TLS and plaintext on one port, telling them apart by
// the client's first byte. A connection's first Read or Write waits for that
// byte, under the connection's read deadline, so Accept never blocks on a
// silent client.
func NewDualListener(inner net.Listener, config *tls.Config, requireTLS bool) net.Listener {
	return &dualListener{Listener: inner, config: config, requireTLS: requireTLS}
}

type dualListener struct {
	net.Listener
	config     *tls.Config
	requireTLS bool
}

func (l *dualListener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &dualConn{Conn: raw, stream: sync.OnceValues(func() (io.ReadWriter, error) { return l.sniff(raw) })}, nil
}

func (l *dualListener) sniff(raw net.Conn) (io.ReadWriter, error) {
	conn := &replayConn{Conn: raw, unread: make([]byte, 1)}
	if _, err := io.ReadFull(raw, conn.unread); err != nil {
		return nil, err
	}
	switch {
	case conn.unread[0] == tlsHandshakeRecord && l.config != nil:
		return tls.Server(conn, l.config), nil
	case l.requireTLS:
		return nil, ErrTLSRequired
	}
	return conn, nil
}

// Bare returns the connection under a plaintext one of a dual listener, which must have been read from. Any other is
// returned as it is.
func Bare(conn net.Conn) net.Conn {
	if dual, ok := conn.(*dualConn); ok {
		stream, _ := dual.stream()
		if plain, ok := stream.(*replayConn); ok && len(plain.unread) == 0 {
			return plain.Conn
		}
	}
	return conn
}

// dualConn moves bytes through stream. Deadlines and Close go to the socket.
type dualConn struct {
	net.Conn
	stream func() (io.ReadWriter, error)
}

func (c *dualConn) Read(p []byte) (int, error) {
	stream, err := c.stream()
	if err != nil {
		return 0, err
	}
	return stream.Read(p)
}

func (c *dualConn) Write(p []byte) (int, error) {
	stream, err := c.stream()
	if err != nil {
		return 0, err
	}
	return stream.Write(p)
}

// replayConn gives back the byte that sniffing took.
type replayConn struct {
	net.Conn
	unread []byte
}

func (c *replayConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}
