package lease

import (
	"slices"
	"strconv"
	"time"

	"gantry/otel"
	"gantry/storage"
	"gantry/storage/remoting"
)

const (
	// pullPause is the least time between a failed pull and the next.
	pullPause = 500 * time.Millisecond
	// Near a queue's end tags are not sent, so that groups can share the pull.
	nearEnd = 2 * storage.MaxPull
	// trustFor is the longest pause between pulls in which a topic cannot have been deleted, created and refilled.
	trustFor = time.Second
)

// pull starts a piece at an offset. With poll the broker waits for a message. The caller holds the group's mu.
func (f *feed) pull(r *reader, offset int64, poll bool) {
	p := &piece{from: offset, next: offset + r.stride, polling: poll}
	req := storage.PullRequest{Group: f.group.name, Queue: r.queue, Offset: offset}
	if poll {
		req.Suspend = f.group.engine.source.longPoll
	} else if r.end-offset > nearEnd {
		req.Tags = f.tags()
	}
	r.add(p)
	f.group.engine.source.scan(req, func(result *pulled, err error) {
		if err != nil || result.Status == storage.PullNone && result.Next == offset {
			f.arrive(r, p, result, nil, err)
			return
		}
		f.group.mu.Lock()
		known, trusted := r.mark, result.Source == r.source && time.Since(r.trusted) < trustFor
		f.group.mu.Unlock()
		if trusted && result.Status != storage.PullMoved {
			f.arrive(r, p, result, f.sift(r.queue, result.Records), nil)
			return
		}
		go func() {
			err := f.group.verify(f.group.ctx, r.queue, r.epoch, known, result.Next < offset && !result.Replica)
			f.arrive(r, p, result, f.sift(r.queue, result.Records), err)
		}()
	})
}

// sift picks the records that the feed's group should get. A damaged one passes, to be dead-lettered.
func (f *feed) sift(q storage.Queue, records []remoting.Record) []entry {
	entries := make([]entry, 0, len(records))
	for i := range records {
		e := entry{record: &records[i]}
		if f.subscription == nil {
			var ours bool
			if e.retry, ours = retryOf(f.group.name, q, e.record); !ours {
				continue
			}
		} else if !f.subscription.matches(e.record) {
			continue
		} else if key := e.record.Properties.Get(remoting.PropShardingKey); key != "" {
			e.key = digest(key)
		}
		entries = append(entries, e)
	}
	return entries
}

func (s *subscription) matches(record *remoting.Record) bool {
	return s.filter.MatchesAll() || record.Damage != nil || s.filter.Match(func(name string) (string, bool) {
		value := record.Properties.Get(name)
		return value, value != ""
	})
}

// retryOf reads a record of one of the group's retry topics.
func retryOf(group string, q storage.Queue, record *remoting.Record) (r retry, ours bool) {
	topic := originTopic(group, q, record)
	// The name of a retry topic of Apache's proxy may be that of another group's own.
	if q.Topic != retryTopic(group) && record.Properties.Get(propFirstPop) == "" && record.Damage == nil {
		return r, false
	}
	if topic != q.Topic {
		r.Topic = digest(topic)
	}
	r.Attempt = max(int(record.ReconsumeTimes), 0)
	if due, err := strconv.ParseInt(record.Properties.Get(propRetryDue), 10, 44); err == nil {
		r.Due = due
	}
	return r, true
}

// arrive completes a piece with its pull's result.
func (f *feed) arrive(r *reader, p *piece, result *pulled, entries []entry, err error) {
	g := f.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if r.closed {
		return
	}
	defer f.pump()
	if !slices.Contains(r.pieces, p) {
		return
	}
	// A replica that lags answers at once, and a master that has lost messages is dealt with by verify.
	if err != nil || result.Next < p.from || result.Next == p.from && result.Status != storage.PullNone {
		r.retryAt = time.Now().Add(pullPause)
		r.drop(func(other *piece) bool { return other == p })
		if ignore(err, errOffsetsReused) != nil && !f.failing && g.ctx.Err() == nil {
			f.failing = true
			g.log.Warn("cannot read a queue; trying again", "queue", r.queue.String(), "error", err)
		}
		return
	}
	f.failing, r.retryAt = false, time.Time{}
	next, last := result.Next, mark{}
	if r.end = max(result.Max, r.end); result.Status == storage.PullNone {
		r.end = min(result.Max, p.from)
	}
	if n := len(result.Records); n > 0 {
		last, f.recordSize = markOf(&result.Records[n-1]), int(result.size)/n
		if result.Next < result.Max && !result.filtered {
			r.stride = int64(n)
		}
	}
	if result.filtered && next == result.Max {
		next = max(next-1, last.Offset+1, p.from+1) // the last record is read without tags, as a mark
	}
	if next > p.from {
		r.source, r.trusted = result.Source, time.Now()
	}
	if last.after(r.mark) {
		r.mark = last
	}
	if result.Status == storage.PullMoved && p.from == r.cursor {
		g.log.Warn("the broker deleted messages before the group had read them", "queue", r.queue.String(), "count", next-p.from)
		otel.Skipped.With(g.name, r.queue.Topic, otel.SkipExpired).Add(int(next - p.from))
	}
	if len(entries) > 0 {
		r.manyKeys = hasManyKeys(entries)
	}
	r.complete(p, next, entries, last, result.size)
	if r.canOffer(time.Now()) && slices.ContainsFunc(r.pieces, func(p *piece) bool { return len(p.entries) > 0 }) {
		f.serve()
	}
}
