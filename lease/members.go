package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A client that has been silent for aliveFor is dead. The slowest SDK beats every 30 s.
	aliveFor = 40 * time.Second
	// joinedFor is how long a client's polls go by without telling Redis of it again.
	joinedFor = 5 * time.Second
	// rejoinEvery is how often one long poll does so.
	rejoinEvery = 25 * time.Second
)

// membersInput is the argument of lua/members.lua.
type membersInput struct {
	Operation string `json:"operation"`
	Holder    string `json:"holder,omitempty"`
	// Member and Subscription are JSON that the script stores as it is.
	Member       string `json:"member,omitempty"`
	Subscription string `json:"subscription,omitempty"`
	Topic        string `json:"topic,omitempty"`
	Filter       string `json:"filter,omitempty"`
	// Keep forbids replacing the filter, even the client's own.
	Keep       bool  `json:"keep,omitempty"`
	WasLeased  bool  `json:"wasLeased,omitempty"`
	TakeOver   bool  `json:"takeOver,omitempty"`
	Quiet      int64 `json:"quiet"`
	MaxMembers int   `json:"maxMembers"`
}

// membersReply is its result.
type membersReply struct {
	// Idle says that the group has no live member; Wait, for how many milliseconds more legacy clients keep it.
	Idle bool  `json:"idle"`
	Wait int64 `json:"wait"`
	Full bool  `json:"full"`
	Now  int64 `json:"now"`
	// Conflict is the live subscription, and Other a client that uses it.
	Conflict string `json:"conflict"`
	Other    string `json:"other"`
}

type memberRecord struct {
	Client
	Instance string `json:"instance"`
}

func parseMember(text string) (record memberRecord, ok bool) {
	err := json.Unmarshal([]byte(text), &record)
	return record, err == nil
}

func (s *store) members(ctx context.Context, input *membersInput) (*membersReply, error) {
	var reply membersReply
	input.Quiet, input.MaxMembers = legacyQuiet.Milliseconds(), MaxMembers
	return &reply, decodeReply(s.run(ctx, membersScript, "users:"+input.Topic, input), &reply)
}

// join tells Redis that a client lives, and perhaps which filter it uses.
func (g *consumerGroup) join(ctx context.Context, client Client, input membersInput) (*membersReply, error) {
	input.Operation, input.Holder = "join", digest(client.ID)
	input.Member = jsonText(memberRecord{client, g.engine.name})
	g.mu.Lock()
	input.WasLeased, input.TakeOver = time.Since(g.mode.leasedAt) < aliveFor, g.internal
	g.mu.Unlock()
	reply, err := g.store.members(ctx, &input)
	if err == nil && reply.Idle {
		reply, err = g.takeOver(ctx, &input)
	}
	if err != nil {
		return nil, err
	}
	if reply.Full {
		return nil, fmt.Errorf("%w: group %s has its limit of %d", ErrTooMany, g.name, MaxMembers)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.mode.leasedAt = time.Now()
	return reply, nil
}

// subscribe returns the subscription that serves a request, once the client may use its filter.
func (g *consumerGroup) subscribe(ctx context.Context, req *ReceiveRequest, holder string, keepFilter bool) (*subscription, error) {
	g.mu.Lock()
	s := g.subscriptions[req.Topic]
	current := s != nil && s.connected && s.uses(req.Filter) && time.Since(s.joined[holder]) < joinedFor
	g.mu.Unlock()
	if current {
		return s, nil
	}
	if req.Topic == retryTopic(g.name) {
		return nil, ErrOwnRetryTopic
	}
	route, err := g.engine.cluster.Route(ctx, req.Topic)
	if err != nil {
		return nil, err
	}
	wanted := Subscription{req.Topic, string(req.Filter.Kind()), req.Filter.String()}
	reply, err := g.join(ctx, req.Client, membersInput{
		Topic: digest(req.Topic), Filter: filterDigest(req.Filter), Subscription: jsonText(wanted), Keep: keepFilter,
	})
	if err != nil {
		return nil, err
	}
	if reply.Conflict != "" {
		return nil, conflict(g.name, req.Client.ID, wanted, reply)
	}

	g.mu.Lock()
	if s = g.subscriptions[req.Topic]; s != nil && !s.uses(req.Filter) {
		g.unsubscribe(s, outcome{retry: true, replaced: true})
		s = nil
	}
	if s == nil {
		s = g.newSubscription(req.Topic, req.Filter)
	}
	s.joined[holder] = time.Now()
	connected := s.connected
	g.mu.Unlock()
	if connected {
		return s, nil
	}
	return s, g.exclusively(ctx, func() error { return g.connectFirst(ctx, s, route) })
}

func conflict(group, client string, wanted Subscription, reply *membersReply) error {
	var live Subscription
	var other Client
	if err := errors.Join(json.Unmarshal([]byte(reply.Conflict), &live), json.Unmarshal([]byte(reply.Other), &other)); err != nil {
		return err
	}
	return fmt.Errorf("%w in group %s on topic %s: client %s asks for %s %.200q, but client %s uses %s %.200q; "+
		"a group has one filter per topic, so this client gets messages once the others have left",
		ErrFilterConflict, group, wanted.Topic, client, wanted.Kind, wanted.Expression, other.ID, live.Kind, live.Expression)
}

// Heartbeat says that a consumer lives, which keeps a push consumer's leases renewed.
func (e *Engine) Heartbeat(ctx context.Context, group string, client Client) error {
	g, _, err := e.use(ctx, group)
	if err != nil {
		return err
	}
	defer g.release()
	if _, err = g.join(ctx, client, membersInput{}); errors.Is(err, ErrLegacyGroup) {
		return nil // its receives say so
	}
	return err
}

// Leave says that a consumer has stopped. What a push consumer held goes to the others at once, with no attempt
// spent. A simple consumer's messages stay invisible for as long as it asked.
func (e *Engine) Leave(ctx context.Context, group, clientID string) error {
	g, _, err := e.use(ctx, group)
	if err != nil {
		return err
	}
	defer g.release()
	holder := digest(clientID)
	g.mu.Lock()
	for _, s := range g.subscriptions {
		delete(s.joined, holder)
		s.abandon(func(early *receiver) bool { return early.spec.Holder == holder })
		s.dismiss(func(r *receiver) bool { return r.spec.Holder == holder }, outcome{})
	}
	g.mu.Unlock()
	if _, err := g.store.members(ctx, &membersInput{Operation: "leave", Holder: holder}); err != nil {
		return err
	}
	return g.judgeHeld(ctx, holder, func(id messageID, delivery string) string { return verdict(verdictRelease, id, delivery, 0) })
}

// judgeHeld passes a verdict on each message that a push consumer holds, or with no holder that any does.
func (g *consumerGroup) judgeHeld(ctx context.Context, holder string, judge func(id messageID, delivery string) string) error {
	for page := prefixRange(holder, 4*maxVerdicts); ; {
		held, err := g.store.redis.ZRangeByLex(ctx, g.store.keys[keyHeld], page).Result()
		if err != nil {
			return storeError(err)
		}
		verdicts := make([]string, len(held))
		for i, entry := range held {
			verdicts[i] = judge(messageID(entry[2*tokenLength:]), entry[tokenLength:2*tokenLength])
		}
		if _, err := g.submitAll(ctx, verdicts); err != nil || int64(len(held)) < page.Count {
			return err
		}
		page.Min = "(" + held[len(held)-1]
	}
}

// Members lists a group's live v5 consumers. Those that legacy clients keep out are not among them.
func (e *Engine) Members(ctx context.Context, group string) ([]Member, error) {
	s := e.store(group)
	now, err := s.now(ctx)
	if err != nil {
		return nil, err
	}
	since := "(" + strconv.FormatInt(now.Add(-aliveFor).UnixMilli(), 10)
	live, err := s.redis.ZRangeByScoreWithScores(ctx, s.keys[keyMembers], &redis.ZRangeBy{Min: since, Max: "+inf"}).Result()
	if err != nil {
		return nil, storeError(err)
	}
	fields := make([]string, 0, 2*len(live))
	for _, z := range live {
		fields = append(fields, fmt.Sprint("m", z.Member), fmt.Sprint("n", z.Member))
	}
	notes, err := s.values(ctx, keyNotes, fields)
	if err != nil {
		return nil, err
	}
	members := make([]Member, 0, len(live))
	for i, z := range live {
		if record, ok := parseMember(notes[2*i]); ok { // an evicted note is back with the next heartbeat
			delivered, _ := strconv.ParseInt(notes[2*i+1], 10, 64) // absent before the first delivery
			members = append(members, Member{Client: record.Client, Instance: record.Instance, LastSeen: time.UnixMilli(int64(z.Score)), Delivered: delivered})
		}
	}
	return members, nil
}

// now is the time by the clock of the Redis node that holds the group.
func (s *store) now(ctx context.Context) (time.Time, error) {
	reply, err := s.members(ctx, &membersInput{Operation: "clock"})
	return time.UnixMilli(reply.Now), err
}
