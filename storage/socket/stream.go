package socket

import (
	"context"
	"io"
	"net"
	"sync"
	"time"
)

// Stream is a connection with one reader and any number of senders.
type Stream interface {
	io.ReadCloser
	// Serve runs the stream's reader, once. The reader must call [LeaveLoop] before it waits for anything but a
	// stream, and must not hand its context to a goroutine that calls LeaveLoop or Send.
	Serve(ctx context.Context, reader func(context.Context) error) error
	// Await waits until a Read is likely to return at once, so that an idle reader needs no buffer. A stream that
	// cannot tell returns false without waiting.
	Await() bool
	// Send writes all of data, with no other sender's in between. After an error the stream is only fit to be closed.
	Send(ctx context.Context, data []byte, timeout time.Duration) error
}

// NewStream returns a stream whose reader is an ordinary goroutine.
func NewStream(conn net.Conn) Stream { return &connStream{Conn: conn} }

type connStream struct {
	net.Conn
	sending sync.Mutex
}

func (*connStream) Serve(ctx context.Context, reader func(context.Context) error) error {
	return reader(ctx)
}

func (*connStream) Await() bool { return false }

func (s *connStream) Send(_ context.Context, data []byte, timeout time.Duration) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	if err := s.SetWriteDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	_, err := s.Write(data)
	return err
}
