package lease

import (
	"slices"
	"time"
)

const (
	// lookAhead is how many more messages a step admits while keys are blocked, to find the keys behind them.
	lookAhead = 256
	// With this many keys ready, none is being starved by a few hot ones, and looking ahead stops.
	plentyOfKeys = 4096
	// A receiver that has waited this long is not kept busy by the keys that have been found.
	hungryAfter = 25 * time.Millisecond
)

// appetite is how many messages to offer to receivers that want demand.
func (s *subscription) appetite(demand, room int) int {
	want := max(demand-s.ready, 0)
	if demand > 0 && s.hasParked() {
		if s.ready < lookAhead {
			want += lookAhead
		} else if s.ready < plentyOfKeys {
			// Keep pace with the receivers, in offers that are worth their cost.
			if s.owed += demand; s.owed >= 2*MaxBatch {
				want, s.owed = want+s.owed, 0
			}
		}
	}
	return min(want, room)
}

func (f *feed) hasParked() bool {
	return slices.ContainsFunc(f.readers, func(r *reader) bool { return r.parked > 0 })
}

// mayRest reports whether an offer was only parked, beyond what the queue's share of the cache keeps, so that it will
// be read again. That is worth it only to get past a few hot keys, or for hungry receivers.
func (f *feed) mayRest(r *reader, answer *queueAnswer) bool {
	return r.manyKeys && !answer.Found && answer.Parked*int64(f.recordSize*len(f.readers)) > f.group.engine.readAheadLimit/2 &&
		!f.subscription.isHungry()
}

// noteLeased ends a rest once the receivers have taken as much as was last parked.
func (r *reader) noteLeased() {
	if r.restFor == 1 {
		r.endRest()
	} else if r.restFor > 1 {
		r.restFor--
	}
}

func (r *reader) endRest() { r.restFor, r.fullUntil = 0, time.Time{} }

func (s *subscription) isHungry() bool {
	return slices.ContainsFunc(s.receivers, func(r *receiver) bool { return r.cappedUntil.IsZero() && time.Since(r.since) >= hungryAfter })
}

func (f *feed) isResting() bool {
	return slices.ContainsFunc(f.readers, func(r *reader) bool { return r.restFor > 0 })
}

// feedHungry has the resting queues read again if a receiver is hungry.
func (s *subscription) feedHungry() {
	if s.isResting() && s.isHungry() {
		for _, r := range s.readers {
			if r.restFor > 0 {
				r.endRest()
			}
		}
	}
}

// hasManyKeys reports whether most of a pull's records differ in their keys.
func hasManyKeys(entries []entry) bool {
	repeats := 0
	for i := range entries {
		if slices.ContainsFunc(entries[:i], func(e entry) bool { return e.key == entries[i].key }) {
			repeats++
		}
	}
	return len(entries) >= MaxBatch/2 && repeats <= len(entries)/8
}
