package lease

import (
	"context"
	"errors"
	"slices"
	"time"

	"gantry/otel"
)

// verdictBatch is the verdicts that share one step.
type verdictBatch struct {
	entries  []string
	done     chan struct{}
	accepted string
	err      error
}

func (b *verdictBatch) conclude(accepted string, err error) {
	b.accepted, b.err = accepted, err
	close(b.done)
}

func (b *verdictBatch) wait(ctx context.Context) error {
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ticket is where a queued verdict's answer will be.
type ticket struct {
	batch *verdictBatch
	index int
}

func (t ticket) wait(ctx context.Context) error {
	if err := t.batch.wait(ctx); err != nil {
		return err
	}
	if t.index >= len(t.batch.accepted) || t.batch.accepted[t.index] != '1' {
		return ErrStale
	}
	return nil
}

// enqueue adds a verdict to the next step. The caller holds mu.
func (g *consumerGroup) enqueue(entry string) ticket {
	if n := len(g.verdicts); n == 0 || len(g.verdicts[n-1].entries) == maxVerdicts {
		batch := &verdictBatch{entries: make([]string, 0, MaxBatch), done: make(chan struct{})}
		if err := g.ctx.Err(); err != nil {
			batch.conclude("", storeError(err))
			return ticket{batch: batch}
		}
		g.verdicts = append(g.verdicts, batch)
		g.kick()
	}
	batch := g.verdicts[len(g.verdicts)-1]
	batch.entries = append(batch.entries, entry)
	return ticket{batch, len(batch.entries) - 1}
}

func (g *consumerGroup) submit(entry string) ticket {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.enqueue(entry)
}

// submitAll returns how many of the verdicts were accepted.
func (g *consumerGroup) submitAll(ctx context.Context, entries []string) (accepted int, err error) {
	tickets := make([]ticket, len(entries))
	for i, entry := range entries {
		tickets[i] = g.submit(entry)
	}
	for _, t := range tickets {
		if err := t.wait(ctx); err == nil {
			accepted++
		} else if !errors.Is(err, ErrStale) {
			return accepted, err
		}
	}
	return accepted, nil
}

// concludeVerdicts answers a step's verdicts. No client repeats a confirmation or a release, so after a failure
// those are tried again. The caller holds mu.
func (g *consumerGroup) concludeVerdicts(batch *verdictBatch, accepted string, err error) {
	if batch == nil {
		return
	}
	batch.conclude(accepted, err)
	if err == nil {
		return
	}
	for _, entry := range batch.entries {
		if kind := kindOf(entry); kind == verdictArrived || kind == verdictRelease || kind == verdictUndelivered {
			g.enqueue(entry)
		}
	}
}

// judge queues a consumer's verdict. Where it may free a key or make room at a push consumer, the same step
// serves the topic's receivers.
func (g *consumerGroup) judge(kind verdictKind, h *Handle, after time.Duration) (ticket, *subscription) {
	entry := verdict(kind, h.id, h.delivery, after)
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.subscriptions[h.Topic]
	if s != nil && len(s.receivers) > 0 {
		capped := h.Push && slices.ContainsFunc(s.receivers, func(r *receiver) bool { return !r.cappedUntil.IsZero() })
		if capped {
			for _, r := range s.receivers {
				r.cappedUntil = time.Time{}
			}
		}
		if capped || s.hasParked() {
			g.schedule(s)
		}
	}
	if s != nil && kind == verdictAck {
		s.noteAck(h.delivery)
	}
	return g.enqueue(entry), s
}

// Ack settles deliveries for good. It returns nil if all were accepted, else an error or nil for each.
// An ack after the deadline counts unless the message has gone out again.
func (e *Engine) Ack(ctx context.Context, handles ...Handle) (errs []error) {
	type queued struct {
		ticket       ticket
		subscription *subscription
		err          error
	}
	acks := make([]queued, 0, 1)
	for i := range handles {
		var ack queued
		g, _, err := e.use(ctx, handles[i].Group)
		if ack.err = err; err == nil {
			ack.ticket, ack.subscription = g.judge(verdictAck, &handles[i], 0)
			g.release()
		}
		acks = append(acks, ack)
	}
	for i, ack := range acks {
		if ack.err == nil {
			ack.err = ack.ticket.wait(ctx)
		}
		if ack.err == nil {
			countAck(ack.subscription, &handles[i])
			continue
		}
		if errs == nil {
			errs = make([]error, len(acks))
		}
		errs[i] = ack.err
	}
	return errs
}

func countAck(s *subscription, h *Handle) {
	if s != nil {
		s.acked.Add(1)
	} else {
		otel.Acked.With(h.Group, h.Topic).Add(1)
	}
}

// Change moves a delivery's deadline. A simple consumer's lease then ends in d. A push consumer's call is a nack:
// the message comes again after the group's backoff. With suspend it comes again in d, with no attempt spent.
func (e *Engine) Change(ctx context.Context, h Handle, d time.Duration, suspend bool) error {
	g, settings, err := e.use(ctx, h.Group)
	if err != nil {
		return err
	}
	defer g.release()
	kind := verdictExtend
	if suspend {
		kind = verdictRelease
	} else if h.Push {
		kind, d = verdictNack, settings.Backoff.Delay(max(h.Attempt, 1))
	}
	queued, _ := g.judge(kind, &h, d)
	return queued.wait(ctx)
}

// DeadLetter ends a message's attempts. It is settled once its copy is stored, or at once if the group discards.
func (e *Engine) DeadLetter(ctx context.Context, h Handle) error {
	g, _, err := e.use(ctx, h.Group)
	if err != nil {
		return err
	}
	defer g.release()
	queued, _ := g.judge(verdictForward, &h, 0)
	return queued.wait(ctx)
}

// Delivered says that the reply with one Receive's deliveries has arrived. Only then are push leases renewed.
func (e *Engine) Delivered(deliveries []Delivery) {
	if len(deliveries) > 0 && deliveries[0].Handle.Push {
		e.report(verdictArrived, deliveries)
	}
}

// Undelivered hands one Receive's deliveries back at once, with no attempt spent.
func (e *Engine) Undelivered(deliveries []Delivery) {
	if len(deliveries) > 0 {
		e.report(verdictUndelivered, deliveries)
	}
}

func (e *Engine) report(kind verdictKind, deliveries []Delivery) {
	g := e.running(deliveries[0].Handle.Group)
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, d := range deliveries {
		g.enqueue(verdict(kind, d.Handle.id, d.Handle.delivery, 0))
	}
}

// handBack is Undelivered for a grant that no call has taken. The caller holds mu.
func (g *consumerGroup) handBack(delivery string, messages []leased) {
	for _, m := range messages {
		g.enqueue(verdict(verdictUndelivered, m.id, delivery, 0))
	}
}
