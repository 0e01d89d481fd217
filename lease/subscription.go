package lease

import (
	"slices"
	"strings"
	"time"

	"gantry/lease/group"
	"gantry/otel"
	"gantry/storage/filter"
)

// batchBytes is about the most that one receive brings, if that is more than one message.
const batchBytes = 8 << 20

// subscription is a group's use of one topic, under one filter, on this instance. Its group's mu guards it.
type subscription struct {
	feed
	topic, digest string
	filterDigest  string
	// joined has, by holder, when Redis last confirmed the client's filter.
	joined map[string]time.Time
	// receivers wait in order of arrival.
	receivers []*receiver
	early     headStarts
	// owed is how far the look-ahead has fallen behind the receivers.
	owed int
	// starved is how many receivers the last step left waiting, if it had nothing to give them.
	starved int
	// ready is how many messages the last step left ready in Redis.
	ready                      int
	pending, connected, closed bool

	delivered, retried, acked *otel.Counter
	latency                   *otel.Histogram
}

// receiver is one waiting call.
type receiver struct {
	spec  receiverSpec
	done  chan outcome
	since time.Time
	// While inStep, the step decides the outcome; leaving asks it to end the wait.
	inStep, leaving, granted bool
	// abandoned says that nobody waits for the outcome.
	abandoned   bool
	cappedUntil time.Time
}

// outcome ends a wait: with a grant, with nothing, or with word to subscribe again.
type outcome struct {
	messages []leased
	delivery string
	leased   time.Time
	retry    bool
	// replaced says that another filter has taken the place of the receiver's.
	replaced bool
}

func filterDigest(f *filter.Filter) string { return digest(string(f.Kind()) + " " + f.String()) }

func (s *subscription) uses(f *filter.Filter) bool {
	return s.filter == f || s.filter.Kind() == f.Kind() && s.filter.String() == f.String()
}

func (g *consumerGroup) newSubscription(topic string, f *filter.Filter) *subscription {
	topic = strings.Clone(topic)
	s := &subscription{
		feed: feed{group: g, filter: f}, topic: topic, digest: digest(topic), filterDigest: filterDigest(f),
		early:  headStarts{limit: g.engine.headStart, batches: map[string]*followedBatch{}, habits: map[string]*habit{}},
		joined: map[string]time.Time{}, latency: otel.DeliveryLatency.With(g.name),
		delivered: otel.Delivered.With(g.name, topic), retried: otel.Retried.With(g.name, topic), acked: otel.Acked.With(g.name, topic),
	}
	s.subscription = s
	g.subscriptions[topic], g.byDigest[s.digest] = s, s
	return s
}

func (g *consumerGroup) unsubscribe(s *subscription, why outcome) {
	if s.closed {
		return
	}
	s.closed = true
	s.abandon(func(*receiver) bool { return true })
	s.close()
	delete(g.subscriptions, s.topic)
	delete(g.byDigest, s.digest)
	s.dismiss(func(*receiver) bool { return true }, why)
}

// enlist puts a receiver in line. Behind others for whom there was nothing it needs no step, while the count by
// which the fleet shares messages stays about right.
func (s *subscription) enlist(r *receiver) {
	r.since, s.receivers = time.Now(), append(s.receivers, r)
	if len(s.receivers) > s.starved+s.starved/4 || r.spec.Again {
		s.group.schedule(s)
	}
	s.want()
	s.group.retries.want()
}

// dismiss ends the wait of the receivers that match. Those in a step leave when it is over.
func (s *subscription) dismiss(match func(*receiver) bool, why outcome) {
	s.receivers = slices.DeleteFunc(s.receivers, func(r *receiver) bool {
		if !match(r) {
			return false
		}
		if r.inStep {
			r.leaving = !s.closed
			return false
		}
		r.done <- why
		return true
	})
}

// plan adds the subscription to a step, with at most room messages to admit or lease. It returns how many it took.
func (s *subscription) plan(p *plan, room int, settings *group.Settings) int {
	var able []*receiver
	waiting, demand := 0, 0
	if !settings.Paused {
		for _, r := range s.receivers {
			if !r.cappedUntil.After(p.started) {
				r.cappedUntil = time.Time{}
				if waiting++; len(able) < maxReceivers && demand+s.batchLimit(r) <= room {
					able, demand = append(able, r), demand+s.batchLimit(r)
				}
			}
		}
	}
	s.feedHungry()
	request := topicRequest{Topic: s.digest, Filter: s.filterDigest}
	request.Offers = s.offers(s.appetite(demand, room), p.records)
	request.Backlog = s.hasBacklog(request.Offers)
	offered := 0
	for _, o := range request.Offers {
		offered += o.count()
	}
	// Listing a receiver costs Redis time, so list those that can get something, and a few for what comes due.
	supply := offered + s.ready + len(p.input.Verdicts) + 2
	able = slices.DeleteFunc(able, func(r *receiver) bool { supply--; return supply < 0 && !r.spec.Again })
	for _, r := range able {
		spec := r.spec
		spec.Max, spec.Runs = s.batchLimit(r), spec.Runs && settings.Order == group.FIFO
		request.Receivers, r.inStep = append(request.Receivers, spec), true
	}
	request.Unlisted, s.starved = waiting-len(able), 0
	p.input.Topics = append(p.input.Topics, request)
	p.served = append(p.served, servedTopic{s, able})
	return max(offered, demand)
}

func (s *subscription) batchLimit(r *receiver) int {
	return max(min(r.spec.Max, batchBytes/max(s.recordSize, 1)), 1)
}

// conclude gives the receivers of a step what they were granted, and decides when to serve the rest again.
func (s *subscription) conclude(p *plan, listed []*receiver, answer *topicAnswer) {
	g, now, resting := s.group, time.Now(), s.isResting()
	for _, granted := range answer.Grants {
		r := listed[granted.Receiver]
		if granted.Capped {
			r.cappedUntil = now.Add(cappedTime)
			continue
		}
		messages := granted.messages()
		for i := range messages {
			messages[i].record = p.records[messages[i].id]
			if resting {
				if queue := g.readers[messages[i].id.epoch()]; queue != nil {
					queue.noteLeased()
				}
			}
		}
		if r.granted = true; r.abandoned {
			g.handBack(r.spec.Delivery, messages)
		} else {
			r.done <- outcome{messages: messages, delivery: r.spec.Delivery, leased: p.started}
		}
	}
	for _, r := range listed {
		r.inStep, r.spec.Again = false, r.spec.Again && g.failure != nil
	}
	s.receivers = slices.DeleteFunc(s.receivers, func(r *receiver) bool { return r.granted })
	s.dismiss(func(r *receiver) bool { return r.leaving }, outcome{})
	if s.closed || answer.Stale {
		why := outcome{retry: true, replaced: answer.Stale}
		g.unsubscribe(s, why)
		s.dismiss(func(*receiver) bool { return true }, why)
		return
	}

	s.ready, s.rank, s.peers = answer.Ready, answer.Rank, answer.Peers
	if answer.Ready == 0 {
		s.starved = answer.Waiting
	}
	s.pump()
	if len(s.receivers) == 0 || g.settings.Load().Paused {
		return
	}
	able := slices.ContainsFunc(s.receivers, func(r *receiver) bool { return !r.cappedUntil.After(now) })
	switch {
	case answer.Yielded:
		g.alarmIn(yieldTime)
	case able && (s.ready > 0 || s.canOffer() || g.retries.canOffer() && p.input.Sweep > 0):
		g.schedule(s)
	case able && s.isResting():
		g.alarmIn(hungryAfter)
	}
	if slices.ContainsFunc(s.receivers, func(r *receiver) bool { return r.cappedUntil.After(now) }) {
		g.alarmIn(cappedTime)
	}
}
