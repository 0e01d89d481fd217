package socket

import (
	"cmp"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// slice is how long a busy loop keeps its processor. At 10 ms the runtime would take it, and then poll hard.
	slice = 8 * time.Millisecond
	// busyTurns within a slice make a loop busy.
	busyTurns = 16
)

// loop runs the readers of many sockets in turn on one goroutine. Go's own poller wakes a second thread for nearly
// every packet, which costs a busy relay more than its copying does.
type loop struct {
	epoll  int
	events [128]unix.EpollEvent

	mu      sync.Mutex
	streams map[int32]*loopStream // by descriptor
}

// loops are started as they are needed, and last as long as the process.
var loops struct {
	sync.Mutex
	started []*loop
	dealt   int
}

// nextLoop deals out one loop for every two processors. With one processor there is no second thread to wake, and
// it returns nil.
func nextLoop() (*loop, error) {
	count := runtime.GOMAXPROCS(0) / 2
	if count == 0 {
		return nil, nil
	}
	loops.Lock()
	defer loops.Unlock()
	next := loops.dealt % count
	for len(loops.started) <= next {
		epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		if err != nil {
			return nil, os.NewSyscallError("epoll_create1", err)
		}
		l := &loop{epoll: epoll, streams: map[int32]*loopStream{}}
		go l.run()
		loops.started = append(loops.started, l)
	}
	loops.dealt++
	return loops.started[next], nil
}

func (l *loop) add(s *loopStream) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.streams[int32(s.fd)] = s
	interest := unix.EpollEvent{Events: unix.EPOLLET | unix.EPOLLIN | unix.EPOLLOUT | unusualEvents, Fd: int32(s.fd)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(l.epoll, unix.EPOLL_CTL_ADD, s.fd, &interest))
}

// remove must come before the descriptor is closed, since another stream may then get its number.
func (l *loop) remove(fd int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.streams, int32(fd))
	_ = unix.EpollCtl(l.epoll, unix.EPOLL_CTL_DEL, fd, nil)
}

func (l *loop) run() {
	for {
		l.runWhileQuiet()
		for l.runSlice() >= busyTurns {
			runtime.Gosched()
		}
	}
}

// runSlice waits for events in the kernel, and returns how many turns it took.
func (l *loop) runSlice() (turns int) {
	for began := time.Now(); time.Since(began) < slice; turns++ {
		count, _ := unix.EpollWait(l.epoll, l.events[:], -1) // fails only when interrupted
		l.dispatch(count)
	}
	return turns
}

// runWhileQuiet waits for events in Go's poller, as each long wait in the kernel sets the runtime's monitor polling.
// Without a spare descriptor it returns at once, which costs only CPU.
func (l *loop) runWhileQuiet() {
	fd, err := duplicate(uintptr(l.epoll))
	if err != nil {
		return
	}
	err = unix.SetNonblock(fd, true)
	watched := os.NewFile(uintptr(fd), "epoll")
	defer watched.Close()
	raw, rawErr := watched.SyscallConn()
	if cmp.Or(err, rawErr) != nil {
		return
	}
	began, turns := time.Now(), 0
	_ = raw.Read(func(uintptr) (busy bool) {
		for count := l.poll(); count > 0; count = l.poll() {
			l.dispatch(count)
			if turns++; time.Since(began) > slice {
				began, turns = time.Now(), 0
			} else if turns >= busyTurns {
				return true
			}
		}
		return false
	})
}

// poll takes the events that are there, without telling Go's scheduler.
func (l *loop) poll() int {
	count, _, _ := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(l.epoll), uintptr(unsafe.Pointer(&l.events)), uintptr(len(l.events)), 0, 0, 0)
	return int(count)
}

func (l *loop) dispatch(count int) {
	for _, event := range l.events[:max(count, 0)] {
		l.mu.Lock()
		s := l.streams[event.Fd]
		l.mu.Unlock()
		if s != nil && s.signal(event.Events) {
			s.run(true)
		}
	}
}

func duplicate(fd uintptr) (int, error) {
	copied, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
	return copied, os.NewSyscallError("fcntl", err)
}
