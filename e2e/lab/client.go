package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/netip"
	"sync"
	"testing"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// A Client makes single v5 calls and returns the statuses on the wire, which the SDKs hide or retry. For any other
// call, use RPC with the context from [Client.Context].
type Client struct {
	RPC v2.MessagingServiceClient
	ID  string
	// Headers go with every call. Change them before the first.
	Headers metadata.MD

	endpoints *v2.Endpoints
	queues    sync.Map // topic to the first *v2.MessageQueue of its route
}

// Dial returns a plaintext client with an id of its own. It reconnects promptly after a server's restart.
func Dial(t testing.TB, addr string, opts ...grpc.DialOption) *Client {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+addr, append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		// Fixed windows spare both ends the pings with which gRPC would size them.
		grpc.WithStaticStreamWindowSize(8 << 20), grpc.WithStaticConnWindowSize(8 << 20),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1, MaxDelay: time.Second},
			MinConnectTimeout: Patience,
		}),
	}, opts...)...)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	server, err := netip.ParseAddrPort(addr)
	must(t, err)
	id := Name("client")
	return &Client{
		RPC:     v2.NewMessagingServiceClient(conn),
		ID:      id,
		Headers: metadata.Pairs("x-mq-client-id", id, "x-mq-language", "GO", "x-mq-client-version", "5.1.4"),
		endpoints: &v2.Endpoints{
			Scheme:    v2.AddressScheme_IPv4,
			Addresses: []*v2.Address{{Host: server.Addr().String(), Port: int32(server.Port())}},
		},
	}
}

// Context adds the client's headers.
func (c *Client) Context(ctx context.Context) context.Context {
	return metadata.NewOutgoingContext(ctx, c.Headers)
}

// A StatusError is a reply whose status is not OK.
type StatusError struct {
	Code    v2.Code
	Message string
}

func (e *StatusError) Error() string { return fmt.Sprintf("%v: %s", e.Code, e.Message) }

// Code returns the status behind the error of a call: OK for nil, and CODE_UNSPECIFIED if no status arrived.
func Code(err error) v2.Code {
	if err == nil {
		return v2.Code_OK
	}
	if status, ok := errors.AsType[*StatusError](err); ok {
		return status.Code
	}
	return v2.Code_CODE_UNSPECIFIED
}

// Check folds a reply's status and its call's error into one error.
func Check(reply interface{ GetStatus() *v2.Status }, err error) error {
	if status := reply.GetStatus(); err == nil && status.GetCode() != v2.Code_OK {
		return &StatusError{status.GetCode(), status.GetMessage()}
	}
	return err
}

// Resource names a topic or group.
func Resource(name string) *v2.Resource { return &v2.Resource{Name: name} }

// Message builds a normal message with a new id.
func Message(topic, body string) *v2.Message {
	return &v2.Message{
		Topic: Resource(topic),
		Body:  []byte(body),
		SystemProperties: &v2.SystemProperties{
			MessageId:     fmt.Sprintf("01%016X%016X", rand.Uint64(), rand.Uint64()),
			MessageType:   v2.MessageType_NORMAL,
			BodyEncoding:  v2.Encoding_IDENTITY,
			BornTimestamp: timestamppb.Now(),
		},
	}
}

// Keyed builds a message of a message group.
func Keyed(topic, key, body string) *v2.Message {
	m := Message(topic, body)
	m.SystemProperties.MessageGroup, m.SystemProperties.MessageType = &key, v2.MessageType_FIFO
	return m
}

// Half builds a transactional message.
func Half(topic, body string) *v2.Message {
	m := Message(topic, body)
	m.SystemProperties.MessageType = v2.MessageType_TRANSACTION
	return m
}

// Tagged builds a normal message with a tag.
func Tagged(topic, tag, body string) *v2.Message {
	m := Message(topic, body)
	m.SystemProperties.Tag = &tag
	return m
}

// Route returns a topic's queues.
func (c *Client) Route(ctx context.Context, topic string) ([]*v2.MessageQueue, error) {
	reply, err := c.RPC.QueryRoute(c.Context(ctx), &v2.QueryRouteRequest{Topic: Resource(topic), Endpoints: c.endpoints})
	return reply.GetMessageQueues(), Check(reply, err)
}

// Send sends the messages in one call.
func (c *Client) Send(ctx context.Context, messages ...*v2.Message) ([]*v2.SendResultEntry, error) {
	reply, err := c.RPC.SendMessage(c.Context(ctx), &v2.SendMessageRequest{Messages: messages})
	return reply.GetEntries(), Check(reply, err)
}

// End ends the transaction of a message that was sent.
func (c *Client) End(ctx context.Context, topic string, sent *v2.SendResultEntry, resolution v2.TransactionResolution) error {
	return Check(c.RPC.EndTransaction(c.Context(ctx), &v2.EndTransactionRequest{
		Topic: Resource(topic), MessageId: sent.GetMessageId(), TransactionId: sent.GetTransactionId(), Resolution: resolution,
	}))
}

// A Receive describes one ReceiveMessage call. Group and Topic are required.
type Receive struct {
	Group, Topic string
	Batch        int           // default 32
	Invisible    time.Duration // default 30 s; not sent by a push consumer
	Wait         time.Duration // how long the server may hold the poll
	Tags         string        // default *
	SQL          string        // replaces Tags
	Push         bool          // asks for automatic renewal
	AttemptID    string
	Queue        *v2.MessageQueue // default: the first of the topic's route
}

func (r Receive) filter() *v2.FilterExpression {
	if r.SQL != "" {
		return &v2.FilterExpression{Type: v2.FilterType_SQL, Expression: r.SQL}
	}
	return &v2.FilterExpression{Type: v2.FilterType_TAG, Expression: cmp.Or(r.Tags, "*")}
}

// Receive polls once. An empty poll is not an error.
func (c *Client) Receive(ctx context.Context, r Receive) ([]*v2.Message, error) {
	req := &v2.ReceiveMessageRequest{
		Group:              Resource(r.Group),
		MessageQueue:       r.Queue,
		FilterExpression:   r.filter(),
		BatchSize:          int32(cmp.Or(r.Batch, 32)),
		AutoRenew:          r.Push,
		LongPollingTimeout: durationpb.New(r.Wait),
	}
	if !r.Push {
		req.InvisibleDuration = durationpb.New(cmp.Or(r.Invisible, 30*time.Second))
	}
	if r.AttemptID != "" {
		req.AttemptId = &r.AttemptID
	}
	ctx, cancel := context.WithTimeout(ctx, r.Wait+Patience)
	defer cancel()
	var err error
	if r.Queue == nil {
		if req.MessageQueue, err = c.firstQueue(ctx, r.Topic); err != nil {
			return nil, err
		}
	}
	stream, err := c.RPC.ReceiveMessage(c.Context(ctx), req)
	if err != nil {
		return nil, err
	}
	var messages []*v2.Message
	status := errors.New("the stream ended without a status")
	for {
		frame, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF) && Code(status) == v2.Code_MESSAGE_NOT_FOUND:
			return messages, nil
		case errors.Is(err, io.EOF):
			return messages, status
		case err != nil:
			return nil, err
		case frame.GetStatus() != nil:
			status = Check(frame, nil)
		case frame.GetMessage() != nil:
			messages = append(messages, frame.GetMessage())
		}
	}
}

func (c *Client) firstQueue(ctx context.Context, topic string) (*v2.MessageQueue, error) {
	if queue, ok := c.queues.Load(topic); ok {
		return queue.(*v2.MessageQueue), nil
	}
	route, err := c.Route(ctx, topic)
	if err != nil {
		return nil, err
	}
	c.queues.Store(topic, route[0])
	return route[0], nil
}

// Ack acknowledges received messages of one topic in one call.
func (c *Client) Ack(ctx context.Context, group string, messages ...*v2.Message) error {
	req := &v2.AckMessageRequest{Group: Resource(group), Topic: messages[0].Topic}
	for _, m := range messages {
		req.Entries = append(req.Entries, &v2.AckMessageEntry{
			MessageId: m.SystemProperties.MessageId, ReceiptHandle: m.SystemProperties.GetReceiptHandle(),
		})
	}
	return Check(c.RPC.AckMessage(c.Context(ctx), req))
}

// Change makes a received message invisible for d from now, and returns a copy that carries the reply's handle.
func (c *Client) Change(ctx context.Context, group string, m *v2.Message, d time.Duration) (*v2.Message, error) {
	reply, err := c.RPC.ChangeInvisibleDuration(c.Context(ctx), &v2.ChangeInvisibleDurationRequest{
		Group: Resource(group), Topic: m.Topic, InvisibleDuration: durationpb.New(d),
		MessageId: m.SystemProperties.MessageId, ReceiptHandle: m.SystemProperties.GetReceiptHandle(),
	})
	changed := proto.CloneOf(m)
	changed.SystemProperties.ReceiptHandle = new(reply.GetReceiptHandle())
	return changed, Check(reply, err)
}

// Forward sends a received message to the group's dead-letter topic.
func (c *Client) Forward(ctx context.Context, group string, m *v2.Message) error {
	return Check(c.RPC.ForwardMessageToDeadLetterQueue(c.Context(ctx), &v2.ForwardMessageToDeadLetterQueueRequest{
		Group: Resource(group), Topic: m.Topic, DeliveryAttempt: m.SystemProperties.GetDeliveryAttempt(),
		MessageId: m.SystemProperties.MessageId, ReceiptHandle: m.SystemProperties.GetReceiptHandle(),
	}))
}

// Heartbeat says that this client is a live member of the group.
func (c *Client) Heartbeat(ctx context.Context, group string, kind v2.ClientType) error {
	return Check(c.RPC.Heartbeat(c.Context(ctx), &v2.HeartbeatRequest{Group: Resource(group), ClientType: kind}))
}

// Terminate says that this client has left the group.
func (c *Client) Terminate(ctx context.Context, group string) error {
	return Check(c.RPC.NotifyClientTermination(c.Context(ctx), &v2.NotifyClientTerminationRequest{Group: Resource(group)}))
}

// Subscribe announces a consumer's settings as an SDK does at its start, and returns the server's. The Telemetry
// stream stays open until ctx ends.
func (c *Client) Subscribe(ctx context.Context, r Receive) (*v2.Settings, error) {
	kind := v2.ClientType_SIMPLE_CONSUMER
	if r.Push {
		kind = v2.ClientType_PUSH_CONSUMER
	}
	stream, err := c.RPC.Telemetry(c.Context(ctx))
	if err != nil {
		return nil, err
	}
	err = stream.Send(&v2.TelemetryCommand{Command: &v2.TelemetryCommand_Settings{Settings: &v2.Settings{
		ClientType:     &kind,
		AccessPoint:    c.endpoints,
		RequestTimeout: durationpb.New(3 * time.Second),
		UserAgent:      &v2.UA{Language: v2.Language_GOLANG, Version: "5.1.4"},
		PubSub: &v2.Settings_Subscription{Subscription: &v2.Subscription{
			Group:         Resource(r.Group),
			Subscriptions: []*v2.SubscriptionEntry{{Topic: Resource(r.Topic), Expression: r.filter()}},
		}},
	}}})
	if err != nil {
		return nil, err
	}
	reply, err := stream.Recv()
	return reply.GetSettings(), Check(reply, err)
}
