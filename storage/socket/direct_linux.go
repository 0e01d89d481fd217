package socket

import (
	"io"
	"net"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// directConn reads and writes without telling Go's scheduler, which is safe since the socket never blocks. Told, the
// scheduler wakes its monitor thread and hands work between threads: a fifth of Gantry's CPU under light load.
// Waiting and deadlines remain the standard library's.
type directConn struct {
	net.Conn
	raw     syscall.RawConn
	in, out transfer
}

func direct(tcp *net.TCPConn) (net.Conn, error) {
	raw, err := tcp.SyscallConn()
	c := &directConn{Conn: tcp, raw: raw}
	c.in.try, c.out.try = c.in.receive, c.out.send
	return c, err
}

// SyscallConn lets the Redis client tell that a pooled connection has been closed, and serves no other use.
func (c *directConn) SyscallConn() (syscall.RawConn, error) { return probe{c.raw}, nil }

// probe lets its caller look at a socket only if there is something to see, as that look would tell the scheduler.
type probe struct{ syscall.RawConn }

func (p probe) Read(look func(fd uintptr) bool) error {
	return p.RawConn.Read(func(fd uintptr) bool {
		peek := transfer{data: make([]byte, 1)}
		peek.call(unix.SYS_RECVFROM, fd, unix.MSG_PEEK)
		return peek.errno == unix.EAGAIN || look(fd)
	})
}

func (c *directConn) Read(p []byte) (int, error) {
	n, err := c.in.run(p, c.raw.Read)
	if n == 0 && err == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return n, c.describe("read", err)
}

func (c *directConn) Write(p []byte) (int, error) {
	n, err := c.out.run(p, c.raw.Write)
	return n, c.describe("write", err)
}

func (c *directConn) describe(op string, err error) error {
	if errno, ok := err.(syscall.Errno); ok { //nolint:errorlint // a wrapped one is described already
		return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: errno}
	}
	return err
}

// transfer is one direction's call in progress. It lives in the connection, so that a call allocates nothing.
type transfer struct {
	mu    sync.Mutex
	try   func(fd uintptr) (finished bool)
	data  []byte
	done  int
	errno syscall.Errno
}

func (t *transfer) run(data []byte, whenReady func(try func(uintptr) bool) error) (int, error) {
	if len(data) == 0 {
		return 0, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data, t.done = data, 0
	err := whenReady(t.try)
	if t.data = nil; err == nil && t.errno != 0 {
		err = t.errno
	}
	return t.done, err
}

func (t *transfer) receive(fd uintptr) bool {
	t.call(unix.SYS_RECVFROM, fd, 0)
	return t.errno != unix.EAGAIN
}

func (t *transfer) send(fd uintptr) bool {
	for t.errno = 0; t.errno == 0 && t.done < len(t.data); {
		t.call(unix.SYS_SENDTO, fd, unix.MSG_NOSIGNAL)
	}
	return t.errno != unix.EAGAIN
}

func (t *transfer) call(trap, fd, flags uintptr) {
	rest := t.data[t.done:]
	for t.errno = unix.EINTR; t.errno == unix.EINTR; {
		var n uintptr
		if n, _, t.errno = syscall.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&rest[0])), uintptr(len(rest)), flags, 0, 0); t.errno == 0 {
			t.done += int(n)
		}
	}
}
