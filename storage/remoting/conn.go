package remoting

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

var (
	// ErrClosed marks a call whose connection ended.
	ErrClosed = errors.New("connection closed")
	// ErrNotSent marks a request that never left, so that repeating it is safe.
	ErrNotSent = errors.New("request not sent")
)

// Handler serves one incoming request, in a goroutine of its own. ctx ends
// with the connection. A nil result sends nothing, as does any result for a
// one-way request.
type Handler func(ctx context.Context, conn *Conn, req *Command) *Command

// ConnConfig configures a Conn.
type ConnConfig struct {
	// Handler serves the peer's requests. Without one they are refused.
	Handler Handler
	// MaxRequests bounds the handlers that run at once (default 32,768).
	// Further requests are answered as busy.
	MaxRequests int
	// WriteTimeout closes a connection whose peer stops reading (default 10 s).
	WriteTimeout time.Duration
	// IdleTimeout closes a connection whose peer sends nothing (default never).
	IdleTimeout time.Duration
}

// Conn multiplexes requests in both directions over one connection. It is
// safe for concurrent use.
type Conn struct {
	raw    net.Conn
	config ConnConfig
	ctx    context.Context
	cancel context.CancelCauseFunc
	out    outbox

	serving  atomic.Int64
	received atomic.Uint64
	// awaited counts the calls under way but for pulls, which may be held idle.
	awaited atomic.Int64

	mu      sync.Mutex
	opaque  int32
	pending map[int32]chan *Command
}

// NewConn takes over raw and starts reading from it.
func NewConn(raw net.Conn, config ConnConfig) *Conn {
	config.MaxRequests = cmp.Or(config.MaxRequests, 1<<15)
	config.WriteTimeout = cmp.Or(config.WriteTimeout, 10*time.Second)
	c := &Conn{raw: raw, config: config, pending: map[int32]chan *Command{}}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	go func() { c.fail(c.read()) }()
	return c
}

// Call sends req and waits for its response, whatever that one's code. It
// neither changes req nor keeps any of it.
func (c *Conn) Call(ctx context.Context, req *Command) (*Command, error) {
	if req.Code != ReqPull {
		c.awaited.Add(1)
		defer c.awaited.Add(-1)
	}
	reply := make(chan *Command, 1)
	out := *req
	out.Flag = 0
	c.mu.Lock()
	out.Opaque = c.nextOpaque()
	c.pending[out.Opaque] = reply
	c.mu.Unlock()

	err := c.write(ctx, &out)
	if err == nil {
		select {
		case resp := <-reply:
			return resp, nil
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-c.ctx.Done():
			err = c.Err()
		}
	}
	c.takePending(out.Opaque)
	select {
	case resp := <-reply: // it arrived just before the end
		return resp, nil
	default:
		return nil, err
	}
}

// Oneway sends a request that takes no answer.
func (c *Conn) Oneway(ctx context.Context, req *Command) error {
	out := *req
	out.Flag = FlagOneway
	c.mu.Lock()
	out.Opaque = c.nextOpaque()
	c.mu.Unlock()
	return c.write(ctx, &out)
}

// Reply answers req, for a Handler that returned nil to answer later.
func (c *Conn) Reply(req, resp *Command) {
	if resp == nil || req.IsOneway() {
		return
	}
	// Any other failure means that the connection is gone, and the asker with it.
	if err := c.write(c.ctx, resp.Answering(req)); errors.Is(err, ErrTooLarge) {
		c.Reply(req, Errorf(RespError, "%v", ErrTooLarge))
	}
}

// Close ends the connection and fails the calls that wait on it.
func (c *Conn) Close() { c.fail(net.ErrClosed) }

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.ctx.Done() }

// Err is nil while the connection is open, then wraps ErrClosed.
func (c *Conn) Err() error { return context.Cause(c.ctx) }

// Received counts the frames read, which tells a slow peer from a dead one.
func (c *Conn) Received() uint64 { return c.received.Load() }

// RemoteAddr is the peer's address.
func (c *Conn) RemoteAddr() net.Addr { return c.raw.RemoteAddr() }

// LocalAddr is this end's address.
func (c *Conn) LocalAddr() net.Addr { return c.raw.LocalAddr() }

func (c *Conn) nextOpaque() int32 {
	c.opaque++
	return c.opaque
}

func (c *Conn) takePending(opaque int32) chan *Command {
	c.mu.Lock()
	defer c.mu.Unlock()
	reply := c.pending[opaque]
	delete(c.pending, opaque)
	return reply
}

func (c *Conn) fail(cause error) {
	c.cancel(fmt.Errorf("%w: %w", ErrClosed, cause))
	_ = c.raw.Close()
}

func (c *Conn) read() error {
	in := bufio.NewReaderSize(c.raw, 16<<10)
	for {
		if c.config.IdleTimeout > 0 {
			_ = c.raw.SetReadDeadline(time.Now().Add(c.config.IdleTimeout)) // the read reports a dead socket
		}
		frame, err := ReadFrame(in)
		if err != nil {
			return err
		}
		cmd, err := frame.Decode()
		if err != nil {
			return err
		}
		c.received.Add(1)
		if !cmd.IsResponse() {
			c.serve(cmd)
		} else if reply := c.takePending(cmd.Opaque); reply != nil {
			reply <- cmd
		}
	}
}

func (c *Conn) serve(req *Command) {
	switch {
	case c.config.Handler == nil:
		c.Reply(req, Errorf(RespUnsupported, "request type %d not supported", req.Code))
	case c.serving.Load() >= int64(c.config.MaxRequests):
		c.Reply(req, Errorf(RespBusy, "over %d requests in flight on this connection", c.config.MaxRequests))
	default:
		c.serving.Add(1)
		go func() {
			defer c.serving.Add(-1)
			c.Reply(req, c.config.Handler(c.ctx, c, req))
		}()
	}
}
