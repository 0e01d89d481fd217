package legacy

import (
	"bufio"
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"gantry/storage/remoting"
	"gantry/storage/socket"
)

const (
	readBufferSize = 32 << 10
	// brokerBufferSize is small, so that the records of a pull's reply go round it and are copied only once.
	brokerBufferSize = 4 << 10
	// bulkSize covers a full pull reply. A larger frame gets a buffer of its own.
	bulkSize = 512 << 10
	// largeFrameBudget bounds the memory that all clients together can take with frames larger than a read buffer.
	largeFrameBudget = 256 << 20
	// transferTimeout ends a connection whose peer stalls within a large frame or stops reading.
	transferTimeout = 30 * time.Second
)

var bulkReaders = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, bulkSize) }}

// wire is one side of a relayed connection.
type wire struct {
	socket.Stream
	in *bufio.Reader
	// budget, if set, pays for this side's large frames.
	budget *semaphore.Weighted
}

func newWire(stream socket.Stream, bufferSize int, budget *semaphore.Weighted) *wire {
	w := &wire{Stream: stream, budget: budget}
	w.in = bufio.NewReaderSize(w, bufferSize) // through w, so that what is buffered outlasts a change of Stream
	return w
}

// reply answers a request in the server's place.
func (w *wire) reply(ctx context.Context, req, reply *remoting.Command) error {
	if req.IsOneway() {
		return nil
	}
	frame, err := reply.Answering(req).AppendFrame(nil)
	if err != nil {
		return err
	}
	return w.Send(ctx, frame, transferTimeout)
}

// filter returns what to pass on for a frame: the frame, which it may have patched in place, another one, or nothing.
type filter func(ctx context.Context, frame remoting.Frame) (remoting.Frame, error)

// pump moves frames from w to dst until either fails.
func (w *wire) pump(ctx context.Context, dst *wire, pass filter) error {
	return w.Serve(ctx, func(ctx context.Context) (err error) {
		for err == nil {
			err = w.move(ctx, dst, pass)
		}
		return err
	})
}

func (w *wire) move(ctx context.Context, dst *wire, pass filter) error {
	// An idle connection waits in Await or PeekSize, holding no bulk reader.
	if w.budget == nil && w.Await() {
		return dst.sendBulk(ctx, w.in, pass)
	}
	switch size, err := remoting.PeekSize(w.in); {
	case err != nil:
		return err
	case size <= w.in.Size():
		return dst.sendFrom(ctx, w.in, pass)
	case w.budget == nil:
		return dst.sendBulk(ctx, w.in, pass)
	default:
		return w.moveLarge(ctx, size, dst, pass)
	}
}

func (w *wire) moveLarge(ctx context.Context, size int, dst *wire, pass filter) error {
	cost := int64(max(size, bulkSize))
	if !w.budget.TryAcquire(cost) {
		socket.LeaveLoop(ctx)
		if err := w.budget.Acquire(ctx, cost); err != nil {
			return err
		}
	}
	defer w.budget.Release(cost)
	stalled := time.AfterFunc(transferTimeout, func() { _ = w.Close() })
	defer stalled.Stop()
	return dst.sendBulk(ctx, io.LimitReader(w.in, int64(size)), pass)
}

// sendBulk reads through a large buffer until that holds no part of a frame.
func (w *wire) sendBulk(ctx context.Context, src io.Reader, pass filter) error {
	in := bulkReaders.Get().(*bufio.Reader)
	defer bulkReaders.Put(in)
	defer in.Reset(nil)
	for in.Reset(src); ; {
		if err := w.sendFrom(ctx, in, pass); err != nil || in.Buffered() == 0 {
			return err
		}
	}
}

// sendFrom passes on the next frame, and in the same write those that arrived with it.
func (w *wire) sendFrom(ctx context.Context, in *bufio.Reader, pass filter) error {
	arrived, err := remoting.TakeFrames(in)
	if err != nil {
		return err
	}
	if len(arrived) > bulkSize {
		socket.LeaveLoop(ctx) // it may take milliseconds
	}
	// Frames stay where they are until one is dropped or replaced.
	out, inPlace := []byte(nil), true
	for frame := range arrived.All() {
		passed, err := pass(ctx, frame)
		if err != nil {
			return err
		}
		if inPlace = inPlace && len(passed) == len(frame) && &passed[0] == &frame[0]; inPlace {
			out = slices.Clip(arrived[:len(out)+len(frame)])
		} else {
			out = append(out, passed...)
		}
	}
	if len(out) == 0 {
		return nil
	}
	return w.Send(ctx, out, transferTimeout)
}

// header is the part of a frame between its prefix and the body of its command.
func header(frame remoting.Frame, cmd *remoting.Command) []byte {
	return frame[8 : len(frame)-len(cmd.Body)]
}
