package lease

import (
	"maps"
	"slices"
	"time"
)

const (
	// defaultHeadStart is how long a receive that was begun early waits for its consumer's call.
	defaultHeadStart = 40 * time.Millisecond
	// promptCalls is how often in a row a consumer must have come back within that time to get one.
	promptCalls = 4
	// A batch that takes longer than followFor has nothing to gain.
	followFor    = time.Second
	maxHeadStart = 1024
)

// headStarts begins a simple consumer's next receive in the step that acks the last of its batch, so that a loop of
// receive and ack waits for Redis once instead of twice. The group's mu guards it.
type headStarts struct {
	limit   time.Duration
	batches map[string]*followedBatch // by delivery id
	habits  map[string]*habit         // by holder
	begun   []*receiver               // oldest first
	timer   *time.Timer               // runs while any is begun
}

type followedBatch struct {
	spec    receiverSpec
	unacked int
	at      time.Time
}

type habit struct {
	finished time.Time // when the consumer last finished a batch
	prompt   int
}

// followBatch counts the acks of what a receive has returned.
func (s *subscription) followBatch(spec receiverSpec, size int) {
	if !spec.Push && size > 0 {
		s.group.mu.Lock()
		defer s.group.mu.Unlock()
		s.early.batches[spec.Delivery] = &followedBatch{spec, size, time.Now()}
	}
}

// noteAck begins the next receive after a batch's last ack, if the consumer is prompt and more messages are known.
func (s *subscription) noteAck(delivery string) {
	h := &s.early
	batch := h.batches[delivery]
	if batch == nil {
		return
	}
	if batch.unacked--; batch.unacked > 0 {
		return
	}
	delete(h.batches, delivery)
	spec := batch.spec
	if h.habits[spec.Holder] == nil {
		h.habits[spec.Holder] = &habit{}
	}
	consumer := h.habits[spec.Holder]
	consumer.finished = time.Now()
	if consumer.prompt < promptCalls || len(h.begun) == maxHeadStart || s.ready == 0 && !s.hasParked() && !s.canOffer() {
		return
	}
	// The consumer counts the lease from its own call.
	spec.Delivery, spec.Ms = randomToken(), spec.Ms+h.limit.Milliseconds()
	early := &receiver{spec: spec, done: make(chan outcome, 1)}
	h.begun = append(h.begun, early)
	s.enlist(early)
	if h.timer == nil {
		h.timer = time.AfterFunc(h.limit, s.expireHeadStarts)
	}
}

// adopt returns the receiver that was begun for such a call, or nil.
func (s *subscription) adopt(spec receiverSpec) *receiver {
	h := &s.early
	consumer := h.habits[spec.Holder]
	if consumer == nil {
		return nil
	}
	now, wanted := time.Now(), spec
	wanted.Ms += h.limit.Milliseconds()
	for i, early := range h.begun {
		if wanted.Delivery = early.spec.Delivery; early.spec == wanted && now.Sub(early.since) < h.limit {
			h.begun = slices.Delete(h.begun, i, i+1)
			early.spec.Ms = spec.Ms
			return early
		}
	}
	if consumer.prompt++; now.Sub(consumer.finished) >= h.limit {
		consumer.prompt = 0
	}
	return nil
}

func (s *subscription) expireHeadStarts() {
	s.group.mu.Lock()
	defer s.group.mu.Unlock()
	h := &s.early
	s.abandon(func(early *receiver) bool { return time.Since(early.since) >= h.limit })
	if len(h.begun) == 0 {
		h.timer = nil
	} else {
		h.timer.Reset(max(h.limit-time.Since(h.begun[0].since), h.limit/4))
	}
}

// abandon ends the early receives that match, and hands back what they were given.
func (s *subscription) abandon(match func(*receiver) bool) {
	s.early.begun = slices.DeleteFunc(s.early.begun, func(early *receiver) bool {
		if !match(early) {
			return false
		}
		if consumer := s.early.habits[early.spec.Holder]; consumer != nil {
			consumer.prompt = 0
		}
		early.abandoned = true
		s.dismiss(func(r *receiver) bool { return r == early }, outcome{})
		if len(early.done) > 0 {
			s.group.handBack(early.spec.Delivery, (<-early.done).messages)
		}
		return true
	})
}

func (h *headStarts) tend() {
	now := time.Now()
	maps.DeleteFunc(h.batches, func(_ string, batch *followedBatch) bool { return now.Sub(batch.at) > followFor })
	maps.DeleteFunc(h.habits, func(_ string, consumer *habit) bool { return now.Sub(consumer.finished) > 2*followFor })
}
