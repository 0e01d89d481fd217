package socket

import (
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// loop runs the readers of many sockets in turn on one goroutine. Go's own poller wakes a second thread for nearly
// every packet, which costs a relay more than its copying does.
type loop struct {
	epoll int

	mu      sync.Mutex
	streams map[int32]*loopStream // by descriptor
}

// loops are started as they are needed, and last as long as the process.
var loops struct {
	sync.Mutex
	started []*loop
	turn    int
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
	if len(loops.started) < count {
		epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		if err != nil {
			return nil, os.NewSyscallError("epoll_create1", err)
		}
		l := &loop{epoll: epoll, streams: map[int32]*loopStream{}}
		go l.run()
		loops.started = append(loops.started, l)
		loops.turn = len(loops.started) - 1
	}
	loops.turn++
	return loops.started[(loops.turn-1)%count], nil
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
	// A goroutine that keeps its processor for 10 ms is preempted, and the runtime then polls hard for a while.
	const slice = 8 * time.Millisecond
	events := make([]unix.EpollEvent, 128)
	for {
		for began := time.Now(); time.Since(began) < slice; {
			count, _ := unix.EpollWait(l.epoll, events, -1) // fails only when interrupted
			l.dispatch(events[:max(count, 0)])
		}
		runtime.Gosched()
	}
}

func (l *loop) dispatch(events []unix.EpollEvent) {
	for _, event := range events {
		l.mu.Lock()
		s := l.streams[event.Fd]
		l.mu.Unlock()
		if s != nil && s.signal(event.Events) {
			s.run(true)
		}
	}
}
