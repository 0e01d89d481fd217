package socket

import (
	"cmp"
	"context"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// unusualEvents are those after which a short read does not mean that there is nothing more to read.
const unusualEvents = unix.EPOLLRDHUP | unix.EPOLLHUP | unix.EPOLLERR | unix.EPOLLPRI

// loopStream is a socket that a loop watches in the place of Go's poller.
type loopStream struct {
	task
	loop    *loop
	unusual atomic.Bool

	sending  sync.Mutex
	writable chan struct{}

	closing sync.RWMutex
	fd      int // -1 once closed
}

// Pair takes over two connections whose readers mostly send to each other. If both are plain TCP from this package,
// their readers share an event loop.
func Pair(a, b net.Conn) (Stream, Stream, error) {
	plainA, okA := a.(*directConn)
	plainB, okB := b.(*directConn)
	if !okA || !okB {
		return NewStream(a), NewStream(b), nil
	}
	l, err := nextLoop()
	if err != nil {
		return nil, nil, err
	}
	first, err := moveToLoop(plainA, l)
	if err != nil {
		return nil, nil, err
	}
	second, err := moveToLoop(plainB, l)
	if err != nil {
		_ = first.Close()
		return nil, nil, err
	}
	return first, second, nil
}

// moveToLoop keeps a copy of the descriptor: closing the original is the only way out of Go's poller.
func moveToLoop(conn *directConn, l *loop) (*loopStream, error) {
	defer conn.Close()
	s := &loopStream{loop: l, writable: make(chan struct{}, 1)}
	var copyErr error
	err := conn.raw.Control(func(fd uintptr) { s.fd, copyErr = duplicate(fd) })
	if err = cmp.Or(err, copyErr); err != nil {
		return nil, err
	}
	if err := l.add(s); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func duplicate(fd uintptr) (int, error) {
	copied, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
	return copied, os.NewSyscallError("fcntl", err)
}

// signal takes epoll's events, and says whether the caller must run the reader. A spurious event does no harm.
func (s *loopStream) signal(events uint32) bool {
	if events&unusualEvents != 0 {
		s.unusual.Store(true)
	}
	if events&(unix.EPOLLOUT|unusualEvents) != 0 {
		select {
		case s.writable <- struct{}{}:
		default:
		}
	}
	return events&(unix.EPOLLIN|unusualEvents) != 0 && s.notice()
}

func (s *loopStream) Read(p []byte) (int, error) {
	for len(p) > 0 {
		s.takeInput()
		in := transfer{data: p}
		if !s.try(in.receive) {
			continue
		}
		// After any other read the socket is empty, which saves the call that would say so.
		if in.done == len(p) || in.done == 0 || s.unusual.Load() {
			s.notice()
		}
		if in.done == 0 {
			return 0, cmp.Or(in.failure("read"), io.EOF)
		}
		return in.done, nil
	}
	return 0, nil
}

func (s *loopStream) Send(ctx context.Context, data []byte, timeout time.Duration) error {
	if !s.sending.TryLock() {
		LeaveLoop(ctx)
		s.sending.Lock()
	}
	defer s.sending.Unlock()
	out := transfer{data: data}
	for expired := (<-chan time.Time)(nil); !s.try(out.send); {
		if LeaveLoop(ctx); expired == nil {
			expired = time.After(timeout)
		}
		select {
		case <-s.writable:
		case <-expired:
			return os.ErrDeadlineExceeded
		}
	}
	return out.failure("write")
}

// try keeps the descriptor open during a call. On a closed stream the call fails with EBADF.
func (s *loopStream) try(call func(fd uintptr) (finished bool)) bool {
	s.closing.RLock()
	defer s.closing.RUnlock()
	return call(uintptr(s.fd))
}

func (t *transfer) failure(op string) error {
	switch t.errno {
	case 0:
		return nil
	case unix.EBADF:
		return net.ErrClosed
	}
	return os.NewSyscallError(op, t.errno)
}

func (s *loopStream) Close() error {
	s.closing.Lock()
	fd := s.fd
	s.fd = -1
	s.closing.Unlock()
	if fd < 0 {
		return net.ErrClosed
	}
	s.loop.remove(fd)
	if s.signal(unix.EPOLLHUP) {
		go s.run(false)
	}
	return unix.Close(fd)
}
