package socket

import (
	"cmp"
	"os"
	"runtime"
	"runtime/metrics"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// slice is how long a loop keeps its processor. At 10 ms the runtime would take it, and then poll hard.
	slice = 8 * time.Millisecond
	// busyTurns within a slice make a loop busy.
	busyTurns = 16
	// maxRest is the longest that a busy loop stays in Go's poller before it looks for a spare processor again.
	maxRest = time.Second
)

// run chooses where the loop waits. The kernel is a tenth cheaper for a busy loop, but dearer for a quiet one, and a
// loop that waits there keeps its processor from other goroutines.
func (l *loop) run() {
	for rest := time.Duration(0); ; rest = min(2*rest+slice, maxRest) {
		if l.runInPoller(rest) != nil { // out of descriptors, most likely
			l.runInKernel()
		}
		for processorsToSpare() {
			runtime.Gosched()
			if rest /= 2; l.runInKernel() < busyTurns {
				break
			}
		}
	}
}

// processorsToSpare says whether the goroutines that want to run, with the caller, fit on half of the processors.
func processorsToSpare() bool {
	samples := []metrics.Sample{{Name: "/sched/goroutines/running:goroutines"}, {Name: "/sched/goroutines/runnable:goroutines"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64()+samples[1].Value.Uint64() <= uint64(runtime.GOMAXPROCS(0)/2)
}

// runInKernel runs for a slice, and returns how many turns it took.
func (l *loop) runInKernel() (turns int) {
	for began := time.Now(); time.Since(began) < slice; turns++ {
		count, _ := unix.EpollWait(l.epoll, l.events[:], -1) // fails only when interrupted
		l.dispatch(count)
	}
	return turns
}

// runInPoller runs until atLeast has passed and the loop is busy. Go's poller watches only a copy of the descriptor,
// as it would otherwise go on waking a thread for each event.
func (l *loop) runInPoller(atLeast time.Duration) error {
	fd, err := duplicate(uintptr(l.epoll))
	if err != nil {
		return err
	}
	err = unix.SetNonblock(fd, true)
	watched := os.NewFile(uintptr(fd), "epoll")
	defer watched.Close()
	raw, rawErr := watched.SyscallConn()
	if err = cmp.Or(err, rawErr); err != nil {
		return err
	}
	began, turns := time.Now().Add(atLeast), 0
	return raw.Read(func(uintptr) (busy bool) {
		for count := l.poll(); count != 0; count = l.poll() {
			l.dispatch(count)
			if elapsed := time.Since(began); elapsed > slice {
				began, turns = time.Now(), 0
			} else if elapsed >= 0 {
				if turns++; turns >= busyTurns {
					return true
				}
			}
		}
		return false
	})
}

// poll takes the events that are there. It does not wait, so Go's scheduler need not be told.
func (l *loop) poll() int {
	count, _, _ := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(l.epoll), uintptr(unsafe.Pointer(&l.events)), uintptr(len(l.events)), 0, 0, 0)
	return int(count)
}
