package lease

import (
	"slices"
	"time"

	"gantry/lease/group"
	"gantry/storage"
	"gantry/storage/filter"
	"gantry/storage/remoting"
)

// How far a feed reads ahead of its receivers.
const (
	aheadRecords = 768
	aheadBytes   = 8 << 20
	maxPulls     = 8
	// wantedFor is how long a feed goes on reading after a receive began. Receivers renew it sooner.
	wantedFor = rejoinEvery + 5*time.Second
	// keepPieces is how long what was read may wait to be admitted. Older, it may be from a log that is no more.
	keepPieces = 10 * time.Second
	// fullPause spaces offers to a queue that is at a cap, or far ahead.
	fullPause = 250 * time.Millisecond
)

// feed reads the queues of one subscription, or a group's retry queues, as receivers need them.
// The group's mu guards it.
type feed struct {
	group *consumerGroup
	// subscription and filter are nil for the retry queues.
	subscription *subscription
	filter       *filter.Filter
	readers      []*reader
	wantedAt     time.Time
	// pullTurn and offerTurn rotate over the readers, so that no queue starves.
	pullTurn, offerTurn int
	// rank and peers pick the queues that this instance prefers in a backlog, so that the fleet reads each once.
	rank, peers int
	// recordSize is the average of the last pull.
	recordSize int
	failing    bool
}

func (f *feed) want() {
	now := time.Now()
	wasWanted := now.Sub(f.wantedAt) < wantedFor
	if f.wantedAt = now; !wasWanted {
		f.pump()
	}
}

// pump starts the pulls that are called for.
func (f *feed) pump() {
	now := time.Now()
	if now.Sub(f.wantedAt) >= wantedFor || f.group.settings.Load().Paused {
		return
	}
	records, pulls := 0, 0
	for _, r := range f.readers {
		// What cannot be offered must not keep the other queues from being read.
		if r.fullUntil.IsZero() {
			for _, p := range r.pieces {
				if records += len(p.entries); !p.done && !p.polling {
					records, pulls = records+int(min(r.stride, storage.MaxPull)), pulls+1
				}
			}
		}
	}
	engine := f.group.engine
	hasRoom := func() bool {
		return records < aheadRecords && records*f.recordSize < aheadBytes &&
			(records == 0 || engine.readAhead.Load() < engine.readAheadLimit)
	}
	for _, r := range f.readers {
		if r.retryAt.After(now) || r.pulling() {
			continue
		}
		at := r.unread()
		switch {
		case r.end >= 0 && at >= r.end && (len(r.pieces) == 0 || hasRoom() && r.fullUntil.IsZero()):
			f.pull(r, at, true)
		case pulls < maxPulls && len(r.pieces) > 0 && r.pieces[0].from > r.cursor:
			// Nothing behind a gap can be offered, however full the feed is.
			f.pull(r, at, false)
			pulls++
		}
	}
	for pulls < maxPulls && hasRoom() {
		r := f.nextToPull(now)
		if r == nil {
			return
		}
		f.pull(r, r.unread(), false)
		records, pulls = records+int(min(r.stride, storage.MaxPull)), pulls+1
	}
}

func (f *feed) nextToPull(now time.Time) *reader {
	var other *reader
	for range f.readers {
		f.pullTurn = (f.pullTurn + 1) % len(f.readers)
		r := f.readers[f.pullTurn]
		if !f.canPull(r, now) {
			continue
		}
		if f.peers <= 1 || f.pullTurn%f.peers == f.rank {
			return r
		}
		if other == nil {
			other = r
		}
	}
	return other
}

func (f *feed) canPull(r *reader, now time.Time) bool {
	switch {
	case r.retryAt.After(now) || !r.fullUntil.IsZero() && len(r.pieces) > 0:
		return false
	case r.end < 0:
		return len(r.pieces) == 0
	default:
		// How far a pull with tags gets cannot be guessed, so those go one at a time.
		return r.unread() < r.end && (f.tags() == "" || !r.pulling())
	}
}

// tags returns the expression to send with a pull, or "" for all records.
func (f *feed) tags() string {
	if f.filter == nil || f.filter.PullExpression() == "*" {
		return ""
	}
	return f.filter.PullExpression()
}

// offers composes what can be admitted now, up to limit entries.
func (f *feed) offers(limit int, records map[messageID]*remoting.Record) []offer {
	var offers []offer
	now, keyed := time.Now(), f.group.settings.Load().Order != group.Concurrent
	for range f.readers {
		f.offerTurn = (f.offerTurn + 1) % len(f.readers)
		r := f.readers[f.offerTurn]
		if !r.canOffer(now) {
			continue
		}
		if o := r.offer(limit, keyed, records); o.Next > o.From {
			o.compact()
			offers, limit = append(offers, o), limit-o.count()
		}
		if limit == 0 || len(offers) == maxReceivers {
			break
		}
	}
	return offers
}

func (f *feed) canOffer() bool {
	now := time.Now()
	return slices.ContainsFunc(f.readers, func(r *reader) bool { return r.canOffer(now) })
}

// hasBacklog reports whether the queues are known to hold more than a batch beyond the offers.
func (f *feed) hasBacklog(offers []offer) bool {
	var left int64
	for _, r := range f.readers {
		if r.fullUntil.IsZero() && r.retryAt.IsZero() {
			left += max(r.end-r.cursor, 0)
		}
	}
	for _, o := range offers {
		left -= o.Next - o.From
	}
	return left > MaxBatch
}

// follow applies what a step said of a queue.
func (f *feed) follow(r *reader, answer *queueAnswer) {
	if answer.Retired {
		f.remove(r)
		f.group.resync()
		return
	}
	r.parked = answer.Parked
	if r.endRest(); !answer.Full && f.mayRest(r, answer) {
		r.restFor = min(answer.Cursor-r.cursor, maxOffered)
	}
	if answer.Full || r.restFor > 0 {
		r.fullUntil = time.Now().Add(fullPause)
		f.group.alarmIn(fullPause)
	}
	r.moveTo(answer.Cursor, answer.Mark)
}

// tend does the feed's share of the group's upkeep.
func (f *feed) tend() {
	now := time.Now()
	for _, r := range f.readers {
		r.drop(func(p *piece) bool { return p.done && len(p.entries) > 0 && now.Sub(p.at) > keepPieces })
	}
	f.pump()
	if f.canOffer() {
		f.serve()
	}
}

// serve has a step look at what the feed has read.
func (f *feed) serve() {
	if f.subscription == nil {
		f.group.scheduleWaiting()
	} else if len(f.subscription.receivers) > 0 {
		f.group.schedule(f.subscription)
	}
}

func (f *feed) attach(state *queueState) {
	g := f.group
	r := &reader{feed: f, queue: state.queue, epoch: state.epoch, parked: state.parked, end: -1, stride: storage.MaxPull}
	r.moveTo(state.Cursor, state.Mark)
	f.readers = append(f.readers, r)
	g.readers[r.epoch] = r
	g.learn(r.epoch, r.queue)
	g.engine.queues.Add(1)
}

func (f *feed) remove(r *reader) {
	r.closed = true
	r.drop(func(*piece) bool { return true })
	f.readers = slices.DeleteFunc(f.readers, func(other *reader) bool { return other == r })
	delete(f.group.readers, r.epoch)
	f.group.engine.queues.Add(-1)
}

func (f *feed) close() {
	for len(f.readers) > 0 {
		f.remove(f.readers[len(f.readers)-1])
	}
}
