package lease

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"gantry/storage"
)

// clockedStep is the step script on a clock that the test sets.
var clockedStep = redis.NewScript(strings.Replace(stepSource, "redis.call('TIME')", "cjson.decode(redis.call('GET', KEYS[1] .. ':clock'))", 1))

// bench drives the scripts of one group directly, on one topic.
type bench struct {
	t          testing.TB
	store      *store
	now, clock int64
	policy     policy
	topic      string
}

func newBench(t testing.TB, client redis.UniversalClient) *bench {
	b := &bench{
		t: t, store: newStore(client, "test:", randomToken()), now: 1_800_000_000_000, topic: digest("topic"),
		policy: policy{Attempts: 17, Hold: 3 * 3600_000, ParkLimit: 1_000_000},
	}
	b.store.stepScript = clockedStep
	_, err := b.store.members(t.Context(), &membersInput{
		Operation: "join", Holder: digest("first"), Member: "{}", TakeOver: true, Topic: b.topic, Filter: "all", Subscription: "{}",
	})
	require.NoError(t, err)
	return b
}

func (b *bench) openQueue(id int) (storage.Queue, string) {
	require.NoError(b.t, b.store.create(b.t.Context()))
	q, epoch := storage.Queue{Topic: "topic", Broker: "broker", ID: id}, randomToken()
	change := queueChange{Queue: queueName(q), Next: epoch, Start: newEpochState(q, 0, mark{}), Log: commitLog{}.String()}
	made, err := b.store.changeQueues(b.t.Context(), "open", "", []queueChange{change})
	require.NoError(b.t, err)
	require.Len(b.t, made, 1)
	return q, epoch
}

func (b *bench) input(instance string, verdicts []string, requests ...topicRequest) *stepInput {
	for i := range requests {
		requests[i].Topic, requests[i].Filter = b.topic, "all"
	}
	return &stepInput{
		Group: "group", Instance: instance, Call: randomToken(), Turn: nextTurn(), Channel: "wake:", Policy: b.policy, Sweep: maxSweep,
		OnlyVerdicts: len(requests) == 0, Verdicts: verdicts, Topics: requests,
	}
}

func (b *bench) run(input *stepInput) *stepReply {
	if b.now != b.clock {
		clock := fmt.Sprintf("[%d,%d]", b.now/1000, b.now%1000*1000)
		require.NoError(b.t, b.store.redis.Set(b.t.Context(), b.store.keys[keyState]+":clock", clock, 0).Err())
		b.clock = b.now
	}
	reply, err := b.store.step(b.t.Context(), input)
	require.NoError(b.t, err)
	return reply
}

func (b *bench) step(verdicts []string, requests ...topicRequest) *stepReply {
	return b.run(b.input("a", verdicts, requests...))
}

func (b *bench) beat(holder string) {
	require.NoError(b.t, b.store.redis.ZAdd(b.t.Context(), b.store.keys[keyMembers], redis.Z{Score: float64(b.now), Member: holder}).Err())
}

func offerOf(epoch string, from, next int64, key func(int64) string) offer {
	o := offer{Epoch: epoch, From: from, Next: next}
	for offset := from; offset < next; offset++ {
		if o.IDs = append(o.IDs, newMessageID(epoch, offset)); key != nil {
			o.Keys = append(o.Keys, key(offset))
		}
	}
	if !slices.ContainsFunc(o.Keys, func(key string) bool { return key != "" }) {
		o.Keys = nil
	}
	o.compact()
	return o
}

func receivers(n int, spec receiverSpec) []receiverSpec {
	specs := make([]receiverSpec, n)
	for i := range specs {
		specs[i] = spec
		specs[i].Delivery = randomToken()
		if spec.Holder == "" {
			specs[i].Holder = digest(fmt.Sprint(i))
		}
	}
	return specs
}

func granted(reply *stepReply) (ids []messageID) {
	for _, g := range reply.Topics[0].Grants {
		for _, m := range g.messages() {
			ids = append(ids, m.id)
		}
	}
	return ids
}

// checkScripts runs on the in-process Redis here, and on a real one under the interop tag.
func checkScripts(t *testing.T, client redis.UniversalClient, seeds int) {
	for seed := range seeds {
		t.Run(fmt.Sprint("model/seed", seed), func(t *testing.T) { checkAgainstModel(t, newBench(t, client), uint64(seed)) })
	}
	for name, check := range map[string]func(*testing.T, *bench){
		"scarce messages are shared by receiver, not by instance": checkFleetShare,
		"an instance that stays away loses its turn":              checkYieldLapses,
		"instances in a backlog take turns at each rank":          checkRanksRotate,
		"acks that travel as a run are answered one by one":       checkAckRuns,
		"an offer tells whether it was only parked":               checkFound,
		"state of format 1 is read whole":                         checkFormat1,
		"a live push consumer keeps its lease":                    checkRenewal,
		"a slow push consumer holds little":                       checkSlowPush,
		"a push consumer with idle threads gets more":             checkPushGrows,
		"a fast push consumer never fills its SDK's cache":        checkFastPush,
		"stuck messages do not starve a push consumer":            checkStuckPush,
		"a long failure steps aside":                              checkStepAside,
		"partial state is noticed":                                checkPartialState,
		"a newer format is refused":                               checkNewerFormat,
	} {
		t.Run(name, func(t *testing.T) { check(t, newBench(t, client)) })
	}
}

func checkFleetShare(t *testing.T, b *bench) {
	_, epoch := b.openQueue(0)
	waiting, got := map[string]int{"a": 2, "b": 6}, map[string]int{}
	serve := func(instance string, offers ...offer) {
		request := topicRequest{Offers: offers, Receivers: receivers(waiting[instance], receiverSpec{Max: 32, Ms: 3600_000})}
		got[instance] += len(granted(b.run(b.input(instance, nil, request))))
	}
	for offset := range int64(160) {
		serve("b")
		serve("a", offerOf(epoch, offset, offset+1, nil)) // a always wins the race
		serve("b")
		serve("a")
		b.now++
	}
	require.InDelta(t, 40, got["a"], 2)
	require.Equal(t, 160, got["a"]+got["b"])
}

func checkYieldLapses(t *testing.T, b *bench) {
	_, epoch := b.openQueue(0)
	b.run(b.input("dead", nil, topicRequest{Receivers: receivers(7, receiverSpec{Max: 32, Ms: 1000})}))
	one := func(offers ...offer) topicRequest {
		return topicRequest{Offers: offers, Receivers: receivers(1, receiverSpec{Max: 32, Ms: 1000})}
	}
	first := b.step(nil, one(offerOf(epoch, 0, 16, nil)))
	require.Len(t, granted(first), 2)
	require.True(t, first.Topics[0].Yielded)
	b.now += yieldTime.Milliseconds()
	require.Len(t, granted(b.step(nil, one())), 14)
	require.Len(t, granted(b.step(nil, one(offerOf(epoch, 16, 32, nil)))), 16, "it is not waited for again")
}

func checkRanksRotate(t *testing.T, b *bench) {
	b.openQueue(0)
	rank := func(instance string) int {
		return b.run(b.input(instance, nil, topicRequest{Backlog: true})).Topics[0].Rank
	}
	var ofFirst []int
	for range 3 {
		for _, instance := range []string{"a", "b", "c"} {
			rank(instance)
		}
		require.ElementsMatch(t, []int{0, 1, 2}, []int{rank("a"), rank("b"), rank("c")})
		ofFirst = append(ofFirst, rank("a"))
		b.now += 5000
	}
	require.ElementsMatch(t, []int{0, 1, 2}, ofFirst)
}

func checkFound(t *testing.T, b *bench) {
	_, epoch := b.openQueue(0)
	for offset, key := range []string{"new", "new", "other", "other"} {
		o := offerOf(epoch, int64(offset), int64(offset+1), func(int64) string { return digest(key) })
		require.Equal(t, offset%2 == 0, b.step(nil, topicRequest{Offers: []offer{o}}).Queues[0].Found, "offset %d", offset)
	}
}

func checkAckRuns(t *testing.T, b *bench) {
	_, epoch := b.openQueue(0)
	specs := receivers(2, receiverSpec{Max: 32, Ms: 1000})
	ids := granted(b.step(nil, topicRequest{Backlog: true, Offers: []offer{offerOf(epoch, 0, 64, nil)}, Receivers: specs}))
	acks := func(receiver int, positions ...int) (verdicts []string) {
		for _, i := range positions {
			verdicts = append(verdicts, verdict(verdictAck, ids[i], specs[receiver].Delivery, 0))
		}
		return verdicts
	}
	shuffled := acks(0, rand.New(rand.NewPCG(1, 1)).Perm(32)...)
	require.Len(t, pack(shuffled).entries, 1)
	require.Equal(t, strings.Repeat("1", 32), b.step(shuffled).Accepted)

	require.Equal(t, "11", b.step(acks(1, 35, 34)).Accepted)
	require.Equal(t, "100101", b.step(acks(1, 36, 35, 34, 33, 31, 32)).Accepted, "two were acked before, and one is of another delivery")
	b.now += 1001
	require.Equal(t, ids[37:], granted(b.step(nil, topicRequest{Receivers: specs[:1]})))
}

// pusher is a push consumer on a backlog.
type pusher struct {
	*bench
	epoch, holder string
	next          int64
	held          []string // acks, oldest first
}

func newPusher(b *bench) *pusher {
	_, epoch := b.openQueue(0)
	return &pusher{bench: b, epoch: epoch, holder: digest("pusher")}
}

func (p *pusher) poll(verdicts ...string) int {
	p.beat(p.holder)
	spec := receivers(1, receiverSpec{Holder: p.holder, Max: 32, Push: true})
	ids := granted(p.step(verdicts, topicRequest{Backlog: true, Offers: []offer{offerOf(p.epoch, 0, p.next+32, nil)}, Receivers: spec}))
	var written []string
	for _, id := range ids {
		p.held = append(p.held, verdict(verdictAck, id, spec[0].Delivery, 0))
		written = append(written, verdict(verdictArrived, id, spec[0].Delivery, 0))
	}
	if p.next += int64(len(ids)); len(ids) > 0 {
		p.step(written)
	}
	return len(ids)
}

func checkRenewal(t *testing.T, b *bench) {
	p := newPusher(b)
	other := topicRequest{Receivers: receivers(1, receiverSpec{Max: 32, Ms: 3600_000})}
	require.Equal(t, 32, p.poll())
	for range 20 {
		b.now += 10_001
		b.beat(p.holder)
		require.Empty(t, granted(b.step(nil, other)))
	}
	require.Equal(t, "1", b.step(p.held[:1]).Accepted)
	silent := b.now
	for len(granted(b.step(nil, other))) == 0 {
		b.now += 1000
		require.Less(t, b.now-silent, int64(60_000))
	}
	require.GreaterOrEqual(t, b.now-silent, aliveFor.Milliseconds())
}

func checkSlowPush(t *testing.T, b *bench) {
	p := newPusher(b)
	require.Equal(t, 32, p.poll())
	require.Zero(t, p.poll(), "one batch at first")
	for range 80 {
		b.now += 200
		ack := p.held[0]
		p.held = p.held[1:]
		p.poll(ack)
	}
	require.InDelta(t, 10, len(p.held), 3, "about two seconds of work")
}

func checkPushGrows(t *testing.T, b *bench) {
	p := newPusher(b)
	p.poll()
	for range 4 {
		b.now += 8000 // its handlers are slow, but all run at once
		acks := p.held
		p.held = nil
		for more := p.poll(acks...); more > 0; more = p.poll() {
		}
	}
	require.Greater(t, len(p.held), 50)
}

func checkFastPush(t *testing.T, b *bench) {
	p := newPusher(b)
	p.poll()
	for range 8 {
		acks := p.held[:min(len(p.held), maxVerdicts)]
		p.held = p.held[len(acks):]
		for more := p.poll(acks...); more > 0; more = p.poll() {
		}
	}
	require.Len(t, p.held, 768)
}

func checkStuckPush(t *testing.T, b *bench) {
	p := newPusher(b)
	require.Equal(t, 32, p.poll())
	b.now += 7000
	require.Equal(t, 1, p.poll())
	for range 5 {
		b.now += 10
		acks := p.held[32:]
		p.held = p.held[:32:32]
		p.poll(acks...)
	}
	require.GreaterOrEqual(t, len(p.held)-32, 16, "it doubles what it takes beside the stuck ones")
}

func checkStepAside(t *testing.T, b *bench) {
	b.policy.StepAside = true
	_, epoch := b.openQueue(0)
	spec := receivers(1, receiverSpec{Max: 32, Push: true})
	key := func(offset int64) string { return []string{"", "", digest("key")}[offset] }
	ids := granted(b.step(nil, topicRequest{Offers: []offer{offerOf(epoch, 0, 3, key)}, Receivers: spec}))
	nack := func(i int, ms int64) string {
		return string(verdictNack) + string(ids[i]) + spec[0].Delivery + fmt.Sprint(ms)
	}
	reply := b.step([]string{nack(0, 60_000), nack(1, 120_000), nack(2, 120_000)})
	require.Equal(t, []move{{ID: ids[1], State: "A", Attempt: 1, Due: b.now + 120_000, Wait: 120_000}}, reply.Moves)
	require.Equal(t, "0", b.step([]string{verdict(verdictAck, ids[1], spec[0].Delivery, 0)}).Accepted, "its handle is void")
}

func checkPartialState(t *testing.T, b *bench) {
	for _, key := range b.store.keys[:keyMembers] {
		q, _ := b.openQueue(0) // fails unless the state before was dropped whole
		require.False(t, b.step(nil).Missing)
		require.NoError(t, b.store.redis.Del(t.Context(), key).Err())
		require.True(t, b.step(nil).Missing, "%s of %s", key, q)
	}
}

func checkNewerFormat(t *testing.T, b *bench) {
	b.store.stepScript = stepScript
	require.NoError(t, b.store.redis.HSet(t.Context(), b.store.keys[keyState], "format", "2").Err())
	_, err := b.store.step(t.Context(), b.input("a", nil))
	require.ErrorIs(t, err, ErrNewerFormat)
	require.ErrorIs(t, b.store.create(t.Context()), ErrNewerFormat)
	_, err = b.store.survey(t.Context())
	require.ErrorIs(t, err, ErrNewerFormat)
	require.Equal(t, "2", b.store.redis.HGet(t.Context(), b.store.keys[keyState], "format").Val())
}
