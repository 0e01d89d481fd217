package lease

import (
	"context"
	"errors"
	"time"

	"gantry/otel"
	"gantry/storage"
	"gantry/storage/remoting"
)

// unreadablePause is how long a message waits after its broker failed to serve it.
const unreadablePause = time.Second

// materialize turns a grant into deliveries. Messages that cannot be delivered are settled or handed back.
func (g *consumerGroup) materialize(ctx context.Context, s *subscription, spec receiverSpec, result *outcome) []Delivery {
	deliveries := make([]Delivery, 0, len(result.messages))
	var (
		epoch  string
		queue  storage.Queue
		failed map[string]bool // by epoch: later messages of a key must not overtake one that is handed back
		size   int
	)
	for _, m := range result.messages {
		id, attempt, record := m.id, m.attempt, m.record
		var err error
		if id.epoch() != epoch {
			if queue, err = g.queueOf(ctx, id.epoch()); err == nil {
				epoch = id.epoch()
			}
		}
		if size > 2*batchBytes || ctx.Err() != nil || failed[id.epoch()] {
			g.submit(verdict(verdictUndelivered, id, spec.Delivery, 0))
			continue
		}
		if record == nil && err == nil {
			record, err = g.read(ctx, queue, id.offset())
			// It was admitted earlier, perhaps under another filter.
			if err == nil && queue.Topic == s.topic && !s.matches(record) {
				otel.Skipped.With(g.name, s.topic, otel.SkipFiltered).Add(1)
				g.submit(verdict(verdictAck, id, spec.Delivery, 0))
				continue
			}
		}
		var body []byte
		if err == nil {
			body, err = storage.Payload(record)
		}
		switch {
		case err == nil:
			size += len(body)
			deliveries = append(deliveries, Delivery{record, body, queue, Handle{g.name, s.topic, attempt, spec.Push, id, spec.Delivery}})
			s.count(record, attempt, result.leased)
		case errors.Is(err, errGone):
			g.submit(verdict(verdictAck, id, spec.Delivery, 0))
		case errors.Is(err, storage.ErrUnreadable):
			g.log.Warn("dead-lettering an unreadable message", "queue", queue.String(), "offset", id.offset(), "error", err)
			otel.Skipped.With(g.name, s.topic, otel.SkipCorrupt).Add(1)
			g.submit(verdict(verdictDeadLetter, id, spec.Delivery, 0))
		default:
			if failed == nil {
				failed = map[string]bool{}
			}
			failed[id.epoch()] = true
			g.submit(verdict(verdictUndelivered, id, spec.Delivery, unreadablePause))
		}
	}
	return deliveries
}

// read returns an admitted message. One that the broker has deleted is counted, and gives errGone.
func (g *consumerGroup) read(ctx context.Context, q storage.Queue, offset int64) (*remoting.Record, error) {
	record, err := g.engine.source.record(ctx, g.readAs(), q, offset)
	if errors.Is(err, errGone) {
		otel.Skipped.With(g.name, q.Topic, otel.SkipExpired).Add(1)
		g.goneLog.Do(func() {
			g.log.Warn("the broker deleted messages before the group had settled them", "queue", q.String(), "offset", offset)
		})
	}
	return record, err
}

func (s *subscription) count(record *remoting.Record, attempt int, leased time.Time) {
	if s.delivered.Add(1); attempt > 1 {
		s.retried.Add(1)
	} else {
		s.latency.Observe(leased.Sub(time.UnixMilli(record.StoreTime)))
	}
}
