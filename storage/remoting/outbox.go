package remoting

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"
)

const (
	// maxQueued is how many unwritten bytes make further writers wait.
	maxQueued = 4 << 20
	// maxInline is the most that a caller writes itself. A larger write may
	// block on the socket, where the caller's context could not end it.
	maxInline = 32 << 10
	// With crowd calls under way, others are likely about to write: the writer
	// lets them add their frames first.
	crowd = 8
)

var writeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// outbox coalesces frames: those that arrive during one write leave together
// in the next, and a lone frame leaves at once on its caller's goroutine.
type outbox struct {
	mu      sync.Mutex
	queued  *[]byte
	writing bool
	room    chan struct{} // closed when queued is taken; nil while nobody waits
}

func (c *Conn) write(ctx context.Context, cmd *Command) error {
	out := &c.out
	if err := c.lockWithRoom(ctx); err != nil {
		return fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	if out.queued == nil {
		out.queued = writeBuffers.Get().(*[]byte)
	}
	var err error
	if *out.queued, err = cmd.AppendFrame(*out.queued); err != nil {
		out.mu.Unlock()
		return fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	if out.writing {
		out.mu.Unlock()
		return nil
	}
	if out.writing = true; c.awaited.Load() >= crowd && len(*out.queued) <= maxInline {
		out.mu.Unlock()
		runtime.Gosched()
		out.mu.Lock()
	}
	buf := out.take()
	out.mu.Unlock()

	if len(*buf) <= maxInline {
		buf = c.flush(buf)
	}
	if buf != nil {
		go func() {
			for next := buf; next != nil; {
				next = c.flush(next)
			}
		}()
	}
	return nil
}

// lockWithRoom returns with the outbox locked, unless it fails.
func (c *Conn) lockWithRoom(ctx context.Context) error {
	out := &c.out
	for {
		if c.ctx.Err() != nil {
			return c.Err()
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		out.mu.Lock()
		if out.queued == nil || len(*out.queued) < maxQueued {
			return nil
		}
		if out.room == nil {
			out.room = make(chan struct{})
		}
		room := out.room
		out.mu.Unlock()
		select {
		case <-room:
		case <-ctx.Done():
		case <-c.ctx.Done():
		}
	}
}

// flush writes buf and returns what was queued meanwhile. With nil it gives up
// the writer's role.
func (c *Conn) flush(buf *[]byte) *[]byte {
	_ = c.raw.SetWriteDeadline(time.Now().Add(c.config.WriteTimeout)) // the write reports a dead socket
	if _, err := c.raw.Write(*buf); err != nil {
		c.fail(err)
	}
	*buf = (*buf)[:0]
	writeBuffers.Put(buf)

	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	next := c.out.take()
	c.out.writing = next != nil
	return next
}

func (o *outbox) take() *[]byte {
	buf := o.queued
	o.queued = nil
	if o.room != nil {
		close(o.room)
		o.room = nil
	}
	return buf
}
