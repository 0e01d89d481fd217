package legacy

import (
	"cmp"
	"context"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"gantry/otel"
	"gantry/storage/remoting"
	"gantry/storage/socket"
)

const (
	// maxPending bounds the requests of one connection that await a reply. Java clients stop at 65,535 themselves.
	maxPending = 1 << 17
	// settleTimeout is how long a closing connection waits for the replies to what it has relayed.
	settleTimeout = 3 * time.Second
	// staticTopicPrefix starts the made-up broker names of 5.x static topics.
	staticTopicPrefix = "__syslo__"
)

// session relays one client connection over one connection to its broker. Brokers know a client by its
// connection, so the two are never shared and always end together.
type session struct {
	relay          *Relay
	slot           slot
	host           host
	peer           net.Addr // the client's
	client, server *wire

	// These belong to the goroutine that reads the client, and replies to the one that reads the broker.
	resetting         bool // the client has asked to reset offsets
	requests, replies remoting.Decoder

	mu      sync.Mutex
	pending map[int32]call // by opaque
	sends   int            // those of them that store a message
	closing bool
}

// call is a request that awaits the broker's reply.
type call struct {
	code   int
	op     operation
	span   otel.Span
	groups []string // of a heartbeat, or of a question about connections
}

// serveBroker serves a connection to one of the brokers' ports until either side closes it or leave ends.
func (r *Relay) serveBroker(leave context.Context, conn net.Conn) error {
	client := newWire(socket.NewStream(conn), readBufferSize, r.largeFrames)
	// A balancer's health check sends nothing, and so costs the broker nothing.
	_ = conn.SetReadDeadline(time.Now().Add(transferTimeout))
	unwatch := context.AfterFunc(leave, func() { _ = conn.Close() })
	if _, err := client.in.Peek(4); !unwatch() || err != nil {
		return err
	}
	_ = conn.SetReadDeadline(time.Time{})

	slot, err := r.ports.resolve(leave, int(addrPortOf(conn.LocalAddr()).Port()))
	if err != nil {
		return refuse("unknown_port", 0, "%v", err)
	}
	upstream, err := r.cfg.Cluster.Dial(leave, slot.Address)
	if err != nil {
		return refuse("unreachable", 0, "%v", err)
	}
	defer upstream.Close()
	server := newWire(nil, brokerBufferSize, nil)
	if client.Stream, server.Stream, err = socket.Pair(remoting.Bare(conn), upstream); err != nil {
		return refuse("connections", 0, "%v", err)
	}
	s := &session{
		relay: r, slot: slot, host: r.hostFor(conn), peer: conn.RemoteAddr(), client: client, server: server,
		requests: remoting.Decoder{Only: clientFields}, replies: remoting.Decoder{Only: brokerFields}, pending: map[int32]call{},
	}
	if otel.Tracing() {
		s.requests.Only = tracedFields
	}
	return s.run(leave)
}

func (s *session) run(leave context.Context) error {
	tasks, ctx := errgroup.WithContext(context.WithoutCancel(leave))
	tasks.Go(func() error { return s.client.pump(ctx, s.server, s.fromClient) })
	tasks.Go(func() error { return s.server.pump(ctx, s.client, s.fromBroker) })
	s.watch(ctx, leave)
	_, _ = s.server.Close(), s.client.Close()
	err := tasks.Wait()
	for _, c := range s.pending {
		c.span.End(remoting.ErrClosed)
	}
	return err
}

// watch returns when the session is to end.
func (s *session) watch(ctx, leave context.Context) {
	recheck := time.Tick(s.relay.ports.sweepInterval())
	for s.relay.ports.stillServes(ctx, s.slot) {
		select {
		case <-recheck:
		case <-ctx.Done():
			return
		case <-leave.Done():
			s.settle(ctx)
			return
		}
	}
}

// settle refuses further sends and waits until those that were relayed have been answered, so that closing makes no
// producer send twice.
func (s *session) settle(ctx context.Context) {
	const step = 10 * time.Millisecond
	for waited := time.Duration(0); waited < settleTimeout && ctx.Err() == nil; waited += step {
		s.mu.Lock()
		s.closing = true
		sends := s.sends
		s.mu.Unlock()
		time.Sleep(step) // also after the last reply, which is counted just before it is written
		if sends == 0 {
			return
		}
	}
}

// fromClient passes a client's frame on unchanged, or not at all.
func (s *session) fromClient(ctx context.Context, frame remoting.Frame) (remoting.Frame, error) {
	req, err := s.requests.Decode(frame)
	switch {
	case err != nil:
		return nil, err
	case req.IsResponse():
		return frame, nil
	}
	c, refused := s.admit(ctx, req)
	if refused == nil && !req.IsOneway() {
		refused = s.track(req.Opaque, c)
	}
	if refused != nil {
		socket.LeaveLoop(ctx) // the log may block
		c.span.End(refused)
		s.relay.noteRefusal(refused, s.peer)
		return nil, s.client.reply(ctx, req, refused.reply())
	}
	if req.IsOneway() {
		c.span.End(nil)
	}
	otel.LegacyRequests.With(c.op.name).Add(1)
	return frame, nil
}

func (s *session) admit(ctx context.Context, req *remoting.Command) (call, *refusal) {
	op, refused := lookUp(brokerOperations, req.Code, s.relay.cfg.AllowAdmin)
	if refused != nil {
		return call{}, refused
	}
	c := call{code: req.Code, op: op}
	if otel.Tracing() {
		c.span = otel.StartRelay(op.name, s.slot.Address, describe(req, op))
	}
	if refused := cmp.Or(s.checkBrokerName(req, op), checkTopic(req, op), s.checkAccess(ctx, req)); refused != nil {
		return c, refused
	}
	switch req.Code {
	case remoting.ReqHeartbeat:
		c.groups, refused = s.relay.modes.admitHeartbeat(ctx, req.Body)
	case remoting.ReqConsumerConnections:
		c.groups = []string{groupOf(req)}
	case remoting.ReqResetOffset:
		// If a 4.x broker knows no consumer of the group, the tool goes on to write the offsets itself.
		s.resetting = true
	}
	if op.is(consumes) && (!s.resetting || req.Code != remoting.ReqUpdateOffset) {
		refused = s.relay.modes.admit(ctx, groupOf(req))
	}
	return c, refused
}

// checkBrokerName stops a client whose route is older than this port's broker. Brokers ignore the name, and would
// take another broker's offsets for their own.
func (s *session) checkBrokerName(req *remoting.Command, op operation) *refusal {
	if !op.is(addressed) {
		return nil
	}
	name := cmp.Or(req.Fields["bname"], req.Fields["n"], s.slot.Name)
	if name == s.slot.Name || strings.HasPrefix(name, staticTopicPrefix) {
		return nil
	}
	return refuse("stale_route", remoting.RespServiceNotAvailable,
		"port %d stands for broker %s, not %.127q; refresh the route", s.slot.Port, s.slot.Name, name)
}

func (s *session) checkAccess(ctx context.Context, req *remoting.Command) *refusal {
	if s.relay.cfg.AllowUnsigned {
		return nil
	}
	return s.relay.guard.check(ctx, s.slot.broker, req.Fields[remoting.FieldAccessKey])
}

func (s *session) track(opaque int32, c call) *refusal {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, taken := s.pending[opaque]
	switch {
	case s.closing && c.op.is(stores):
		// Producers try another broker at once on this code.
		return refuse("stopping", remoting.RespServiceNotAvailable, "this instance is stopping")
	case len(s.pending) >= maxPending:
		return refuse("busy", remoting.RespBusy, "this connection already has %d requests without a reply", maxPending)
	case taken:
		return refuse("malformed", remoting.RespError, "request id %d is already in use on this connection", opaque)
	}
	if c.op.is(stores) {
		s.sends++
	}
	s.pending[opaque] = c
	return nil
}

func (s *session) untrack(opaque int32) (call, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, found := s.pending[opaque]
	delete(s.pending, opaque)
	if found && c.op.is(stores) {
		s.sends--
	}
	return c, found
}

// fromBroker replaces the broker's address in a frame with the one that stands for it.
func (s *session) fromBroker(ctx context.Context, frame remoting.Frame) (remoting.Frame, error) {
	cmd, err := s.replies.Decode(frame)
	if err != nil {
		return nil, err
	}
	if !cmd.IsResponse() {
		if cmd.Code == remoting.ReqCheckTransaction || cmd.Code == remoting.ReqConsumeDirectly {
			remoting.PatchStoreHosts(cmd.Body, s.standIn)
		}
		return frame, nil
	}
	c, found := s.untrack(cmd.Opaque)
	if !found {
		return frame, nil
	}
	if c.span.Sampled() {
		c.span.End(failure(cmd))
	}
	switch {
	case c.op.is(stores):
		s.patchOffsetIDs(frame, cmd)
	case c.op.is(fetches):
		remoting.PatchStoreHosts(cmd.Body, s.standIn)
	case c.code == remoting.ReqHeartbeat && cmd.Code == remoting.RespOK:
		// Only now, so that a client whom the broker does not accept cannot claim a group.
		s.relay.modes.noteLegacy(c.groups)
	case c.code == remoting.ReqConsumerList && cmd.Code == remoting.RespOK:
		if cmd.Body = withoutRepeatedIDs(cmd.Body); cmd.Body != nil {
			return cmd.AppendFrame(nil)
		}
	case c.code == remoting.ReqConsumerConnections:
		if listed := s.relay.modes.withLeasedMembers(ctx, c.groups[0], cmd); listed != nil {
			return listed.AppendFrame(nil)
		}
	}
	return frame, nil
}

// failure is a reply's error, unless the reply is an ordinary answer such as "no new message".
func failure(reply *remoting.Command) error {
	if reply.Code >= remoting.RespPullNotFound && reply.Code <= remoting.RespNotFound {
		return nil
	}
	return reply.Err()
}
