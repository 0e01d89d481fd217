package proxy

import (
	"cmp"
	"context"
	"errors"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"gantry/lease"
	"gantry/lease/group"
	"gantry/proxy/accounts"
)

const (
	// maxPoll ends a longer poll early and empty.
	maxPoll = 5 * time.Minute
	// sdkRequestTimeout is what SDKs add to a poll's length to get its deadline.
	sdkRequestTimeout = 3 * time.Second
	maxAttemptID      = 255

	// SDKs poll again at once after an error, so its reply is held back: briefly for a caller who is waiting for it.
	pushErrorDelay   = 500 * time.Millisecond
	simpleErrorDelay = 20 * time.Millisecond
)

func (s *Server) receive(_ any, stream grpc.ServerStream) error {
	c := s.begin(stream.Context())
	request := new(v2.ReceiveMessageRequest)
	var deliveries []lease.Delivery
	data, err := c.open(receiveMethod)
	if proto.Unmarshal(data, request) != nil {
		err = cmp.Or(err, errMalformed)
	}
	if err == nil {
		err = c.reserve(&s.budgets.waiting, request.GetGroup().GetName(), data)
	}
	if err == nil {
		deliveries, err = c.poll(request)
	}
	if len(deliveries) > 0 {
		if err = c.deliver(stream, request, deliveries); !errors.As(err, new(*refusal)) {
			c.end(receiveMethod, c.statusOf(err).GetCode())
			return err
		}
	}
	status := statusNoMessage
	switch {
	case err != nil:
		status = c.statusOf(err)
		c.pauseAfterError(request.GetAutoRenew())
	case request.GetAutoRenew() && c.quirks().emptyPushIsOK:
		status = statusOK
	}
	c.end(receiveMethod, status.GetCode())
	return stream.SendMsg(statusFrame(status))
}

func statusFrame(status *v2.Status) *v2.ReceiveMessageResponse {
	return &v2.ReceiveMessageResponse{Content: &v2.ReceiveMessageResponse_Status{Status: status}}
}

func (c *call) pauseAfterError(push bool) {
	delay := simpleErrorDelay
	if push {
		delay = pushErrorDelay
	}
	c.pause(delay)
}

// poll waits for messages. When the instance starts to drain it ends empty, and the client polls another.
func (c *call) poll(request *v2.ReceiveMessageRequest) ([]lease.Delivery, error) {
	r, err := c.leaseRequest(request)
	if err != nil {
		return nil, err
	}
	if r.Client.Push {
		peerOf(c.ctx).connection.receipts.confirm(poller{c.clientID, r.Topic})
	}
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	defer context.AfterFunc(c.server.draining, cancel)()
	deliveries, err := c.server.Leases.Receive(ctx, r)
	if errors.Is(err, context.Canceled) && c.server.draining.Err() != nil {
		return nil, nil
	}
	return deliveries, explainMissingTopic(explainMissingGroup(err, r.Group), r.Topic)
}

// leaseRequest checks a receive. The queue that it names is only a hint, and is not used.
func (c *call) leaseRequest(request *v2.ReceiveMessageRequest) (r lease.ReceiveRequest, err error) {
	push := request.GetAutoRenew()
	r = lease.ReceiveRequest{Client: c.client(push), Max: int(request.GetBatchSize()), AttemptID: request.GetAttemptId()}
	if r.Group, err = c.groupName(resourceOf(request.GetGroup())); err != nil {
		return r, err
	}
	if r.Topic, err = c.topicName(resourceOf(request.GetMessageQueue().GetTopic()), accounts.Subscribe); err != nil {
		return r, err
	}
	if r.Filter, err = c.server.filters.compile(request.GetFilterExpression()); err != nil {
		return r, err
	}
	if !push {
		// Only a simple consumer gets runs of one key. A push consumer's mode is fixed when it starts, no call says
		// which it is in, and one in concurrent mode would handle a run out of order.
		r.Runs, r.Invisible = true, request.GetInvisibleDuration().AsDuration()
		if err := checkInvisible(r.Invisible, minInvisible); err != nil {
			return r, err
		}
	}
	switch {
	case r.Max == 0 && push: // It has not had its settings yet.
		r.Max = lease.MaxBatch
	case r.Max < 1:
		return r, refuse(v2.Code_BAD_REQUEST, "the batch size is %d and must be at least 1", r.Max)
	}
	if err := checkText(v2.Code_BAD_REQUEST, "the attempt id", r.AttemptID, maxAttemptID); err != nil {
		return r, err
	}
	settings, err := c.groupSettings(r.Group)
	if err != nil {
		return r, err
	}
	if push && settings.Order == group.FIFO && c.quirks().singleFIFO {
		r.Max = 1
	}
	if _, err := c.route(r.Topic); err != nil {
		return r, err
	}
	r.Wait, err = pollTime(c.ctx, request)
	return r, err
}

// pollTime is how long to wait for a message so that the reply still beats the call's deadline.
func pollTime(ctx context.Context, request *v2.ReceiveMessageRequest) (time.Duration, error) {
	asked := request.GetLongPollingTimeout()
	wait := asked.AsDuration()
	if wait < 0 {
		return 0, refuse(v2.Code_ILLEGAL_POLLING_TIME, "the long polling timeout is %v and must not be negative", wait)
	}
	deadline, bounded := ctx.Deadline()
	left := time.Until(deadline)
	if asked == nil {
		// Go's simple consumer and C++'s push consumer give it only through the deadline. Go's default is no wait
		// at all, which would make its caller spin.
		if wait = left - sdkRequestTimeout; !bounded || wait <= 0 {
			wait = time.Second
		}
	}
	if bounded {
		wait = min(wait, left-min(left/2, time.Second))
	}
	return min(max(wait, 0), maxPoll), nil
}
