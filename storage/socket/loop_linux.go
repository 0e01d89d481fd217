package socket

import (
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// readersPerTurn is how many readers a loop runs itself when more have input. The rest get goroutines, so that a
// loop that falls behind is helped by the other processors.
const readersPerTurn = 8

// loop runs the readers of many sockets in turn on one goroutine. With a goroutine each, nearly every packet wakes a
// second thread, which costs a relay more than its copying does.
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

// nextLoop deals out one loop for every two processors.
func nextLoop() (*loop, error) {
	loops.Lock()
	defer loops.Unlock()
	next := loops.dealt % max(runtime.GOMAXPROCS(0)/2, 1)
	for len(loops.started) <= next {
		l, err := startLoop()
		if err != nil {
			return nil, err
		}
		loops.started = append(loops.started, l)
	}
	loops.dealt++
	return loops.started[next], nil
}

func startLoop() (*loop, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	l := &loop{epoll: epoll, streams: map[int32]*loopStream{}}
	go l.run()
	return l, nil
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

func (l *loop) dispatch(count int) {
	events := l.events[:max(count, 0)]
	for i, event := range events {
		l.mu.Lock()
		s := l.streams[event.Fd]
		l.mu.Unlock()
		switch {
		case s == nil || !s.signal(event.Events):
		case len(events)-i > readersPerTurn:
			go s.run(false)
		default:
			s.run(true)
		}
	}
}
