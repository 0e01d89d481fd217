package socket

import (
	"context"
	"iter"
	"sync/atomic"
)

// readsPerTurn is how often a reader may find more input before it has to leave the loop to the others.
const readsPerTurn = 4

// task runs a stream's reader as a coroutine. An event loop switches to it directly, while waking a goroutine would
// also wake a thread.
type task struct {
	resume func() (pause, bool)
	yield  func(pause) bool
	input  atomic.Int32

	// These belong to whoever runs the task.
	onLoop bool // other readers wait while this one runs
	reads  int  // in this turn
}

// pause is why a task gives up control.
type pause int

const (
	forInput pause = iota
	toLeave
)

// The states of a task's input.
const (
	drained = iota
	arrived // there may be some; the task has yet to look
	awaited // the task is paused until the next notice
)

type taskKey struct{}

// LeaveLoop moves the calling reader of a [Stream] to a goroutine of its own, until it next waits for input. It does
// nothing for other callers.
func LeaveLoop(ctx context.Context) {
	if t, ok := ctx.Value(taskKey{}).(*task); ok {
		t.leaveLoop()
	}
}

// Serve implements Stream.
func (t *task) Serve(ctx context.Context, reader func(context.Context) error) error {
	ended := make(chan error, 1)
	t.resume, _ = iter.Pull(func(yield func(pause) bool) {
		t.yield = yield
		ended <- reader(context.WithValue(ctx, taskKey{}, t))
	})
	t.run(false)
	return <-ended
}

// run continues the task until it ends or pauses.
func (t *task) run(onLoop bool) {
	for t.onLoop, t.reads = onLoop, 0; ; {
		switch why, alive := t.resume(); {
		case !alive:
			return
		case why == toLeave:
			go t.run(false)
			return
		case t.input.CompareAndSwap(drained, awaited):
			return
		}
	}
}

// notice records that input has arrived. If it returns true, the caller must run the task.
func (t *task) notice() bool { return t.input.Swap(arrived) == awaited }

// Await implements Stream.
func (t *task) Await() bool {
	if t.input.Load() != arrived {
		t.yield(forInput)
	}
	return true
}

// takeInput waits for a notice and uses it up.
func (t *task) takeInput() {
	t.Await()
	t.input.Store(drained)
	if t.reads++; t.reads > readsPerTurn {
		t.leaveLoop()
	}
}

func (t *task) leaveLoop() {
	if t.onLoop {
		t.yield(toLeave)
	}
}
