package lease

import (
	"slices"
	"time"

	"gantry/storage"
	"gantry/storage/remoting"
)

// reader is what an instance has read of one queue beyond the group's cursor. The group's mu guards it.
type reader struct {
	feed  *feed
	queue storage.Queue
	epoch string
	// cursor and parked are Redis's, as heard at that time.
	cursor, parked int64
	heard          time.Time
	// end is the queue's end as last seen, or -1.
	end int64
	// stride is how many offsets a pull tends to cover. Pulls are pipelined on that guess.
	stride int64
	// pieces rise by from.
	pieces []*piece
	// mark is the latest record known under this epoch. source and trusted say over which connection, and when,
	// the queue was last seen to hold it.
	mark    mark
	source  uint64
	trusted time.Time
	// After a failure nothing is pulled until retryAt. At a cap nothing is offered until fullUntil.
	retryAt, fullUntil time.Time
	// A queue that has been read far ahead rests until fullUntil too, or until restFor more of its messages are leased.
	restFor          int64
	manyKeys, closed bool
}

// piece is one pull: under way, with a guessed next, or done.
type piece struct {
	from, next int64
	done       bool
	// polling says that it waits at the queue's end.
	polling bool
	entries []entry
	mark    mark
	size    int64
	at      time.Time
}

// entry is a record that passed the filter.
type entry struct {
	record *remoting.Record
	key    string // its digest
	retry  retry
}

// unread returns the first offset that no piece covers.
func (r *reader) unread() int64 {
	at := r.cursor
	for _, p := range r.pieces {
		if p.from > at {
			break
		}
		at = max(at, p.next)
	}
	return at
}

func (r *reader) pulling() bool {
	return slices.ContainsFunc(r.pieces, func(p *piece) bool { return !p.done })
}

func (r *reader) canOffer(now time.Time) bool {
	return len(r.pieces) > 0 && r.pieces[0].done && r.pieces[0].from <= r.cursor && !r.fullUntil.After(now)
}

// offer composes up to limit entries from the cursor on, and notes their records.
func (r *reader) offer(limit int, keyed bool, records map[messageID]*remoting.Record) offer {
	o := offer{Epoch: r.epoch, From: r.cursor, Next: r.cursor}
	for _, p := range r.pieces {
		if !p.done || p.from > o.Next {
			break
		}
		for i := range p.entries {
			e := &p.entries[i]
			if e.record.QueueOffset < o.Next {
				continue
			}
			if len(o.IDs) == limit {
				o.Next = e.record.QueueOffset
				return o
			}
			id := newMessageID(r.epoch, e.record.QueueOffset)
			if keyed && e.key != "" || o.Keys != nil {
				o.Keys = append(append(o.Keys, make([]string, len(o.IDs)-len(o.Keys))...), e.key)
			}
			if r.feed.subscription == nil {
				o.Retries = append(o.Retries, e.retry)
			}
			o.IDs, records[id] = append(o.IDs, id), e.record
			o.Next, o.Mark = e.record.QueueOffset+1, markOf(e.record)
		}
		if o.Next = max(o.Next, p.next); p.mark.after(o.Mark) {
			o.Mark = p.mark
		}
	}
	return o
}

// moveTo takes Redis's word for the cursor.
func (r *reader) moveTo(cursor int64, latest mark) {
	r.cursor, r.heard = cursor, time.Now()
	if latest.after(r.mark) {
		r.mark = latest
	}
	r.drop(func(p *piece) bool { return p.next <= cursor })
}

// drop forgets the pieces that match. The result of one that is under way will be ignored.
func (r *reader) drop(match func(*piece) bool) {
	r.pieces = slices.DeleteFunc(r.pieces, func(p *piece) bool {
		if !match(p) {
			return false
		}
		r.feed.group.engine.readAhead.Add(-p.size)
		return true
	})
}

func (r *reader) add(p *piece) {
	at, _ := slices.BinarySearchFunc(r.pieces, p.from, func(p *piece, from int64) int { return int(p.from - from) })
	r.pieces = slices.Insert(r.pieces, at, p)
}

// complete fills in a piece. One without entries joins its predecessor, so a rare tag takes no room.
func (r *reader) complete(p *piece, next int64, entries []entry, last mark, size int64) {
	p.done, p.next, p.entries, p.mark, p.at = true, next, entries, last, time.Now()
	if len(entries) > 0 {
		p.size = size
		r.feed.group.engine.readAhead.Add(size)
	} else if i := slices.Index(r.pieces, p); i > 0 && r.pieces[i-1].done && r.pieces[i-1].next == p.from {
		before := r.pieces[i-1]
		if before.next = next; last.after(before.mark) {
			before.mark = last
		}
		r.pieces = slices.Delete(r.pieces, i, i+1)
	}
	r.drop(func(p *piece) bool { return p.next <= max(r.cursor, p.from) })
}
