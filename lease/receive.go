package lease

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"gantry/storage/filter"
)

const (
	// shortestWait gives a poll that asks for no wait the time to read the queues.
	shortestWait = 200 * time.Millisecond
	// outagePause spaces a poll's tries while Redis is down.
	outagePause = 500 * time.Millisecond
	// transit is added to a lease for the reply's way to the consumer, who counts from its arrival.
	transit = 10 * time.Millisecond
)

var allMessages, _ = filter.Compile(filter.Tag, "*")

// Receive leases up to req.Max messages, waiting up to req.Wait for the first. It returns none if the wait ends.
// The caller passes what it could not hand over to Undelivered, and what a push consumer has got to Delivered.
func (e *Engine) Receive(ctx context.Context, req ReceiveRequest) ([]Delivery, error) {
	if req.Filter == nil {
		req.Filter = allMessages
	}
	spec := receiverSpec{
		Holder: digest(req.Client.ID), Max: min(max(req.Max, 1), MaxBatch), Push: req.Client.Push, Runs: req.Runs,
		Again: req.Client.Push && req.AttemptID != "",
	}
	if !spec.Push {
		spec.Ms = (req.Invisible + transit).Milliseconds()
	}
	end, keepFilter := time.Now().Add(max(req.Wait, shortestWait)), false
	for {
		if spec.Delivery = randomToken(); spec.Again {
			spec.Delivery = digest(req.Client.ID + " " + req.Topic + " " + req.AttemptID)
		}
		deliveries, result, err := e.receiveOnce(ctx, &req, spec, keepFilter, end)
		switch {
		case len(deliveries) > 0:
			return deliveries, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case keepFilter && errors.Is(err, ErrFilterConflict):
			return nil, nil // the poll outlived its filter; the client's next one says what it wants now
		case errors.Is(err, ErrUnavailable) && time.Until(end) > outagePause:
			sleep(ctx, outagePause/2+rand.N(outagePause/2))
		case err != nil || !result.retry || !time.Now().Before(end):
			return nil, err
		}
		keepFilter = keepFilter || result.replaced
	}
}

func (e *Engine) receiveOnce(ctx context.Context, req *ReceiveRequest, spec receiverSpec, keepFilter bool, end time.Time) ([]Delivery, outcome, error) {
	g, _, err := e.use(ctx, req.Group)
	if err != nil {
		return nil, outcome{}, err
	}
	defer g.release()
	s, err := g.subscribe(ctx, req, spec.Holder, keepFilter)
	if err != nil {
		return nil, outcome{}, err
	}
	result, err := g.await(ctx, s, spec, min(time.Until(end), rejoinEvery))
	if len(result.messages) == 0 {
		return nil, result, err
	}
	spec.Delivery = result.delivery
	deliveries := g.materialize(ctx, s, spec, &result)
	// An instance that stalled must not hand out what may be with another consumer by now.
	if ctx.Err() != nil || !spec.Push && time.Since(result.leased) > max(req.Invisible, time.Second) {
		e.Undelivered(deliveries)
		deliveries = nil
	}
	s.followBatch(spec, len(deliveries))
	return deliveries, outcome{retry: true}, nil
}

// await queues a receiver, and returns when it has an outcome or has waited long enough.
func (g *consumerGroup) await(ctx context.Context, s *subscription, spec receiverSpec, wait time.Duration) (outcome, error) {
	g.mu.Lock()
	if s.closed || g.ctx.Err() != nil {
		g.mu.Unlock()
		return outcome{retry: true}, nil
	}
	r := s.adopt(spec)
	if r == nil {
		r = &receiver{spec: spec, done: make(chan outcome, 1)}
		s.enlist(r)
	}
	g.mu.Unlock()
	if len(r.done) > 0 {
		return <-r.done, nil
	}

	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case result := <-r.done:
		return result, nil
	case <-timer.C:
	case <-ctx.Done():
	}
	g.mu.Lock()
	s.dismiss(func(other *receiver) bool { return other == r }, outcome{})
	failure := g.failure
	g.mu.Unlock()
	result := <-r.done
	result.retry = true
	return result, failure
}

func sleep(ctx context.Context, d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
}
