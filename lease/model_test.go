package lease

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"gantry/storage"
)

func TestScripts(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	defer client.Close()
	checkScripts(t, client, 3)
}

// The model states the rules in the slowest, plainest way: a list of messages, searched from end to end.

type phase int

const (
	unread phase = iota
	parked
	idle // admitted, and not out
	held
	waiting
	moving
	settled
)

type modelMessage struct {
	id            messageID
	key, delivery string
	phase         phase
	attempt       int
	deadline      int64
	released      bool
}

func (m *modelMessage) out() bool { return m.phase == held || m.phase == waiting || m.phase == moving }

type modelQueue struct {
	queue    storage.Queue
	epoch    string
	cursor   int64
	messages []*modelMessage
}

// ofKey lists the key's admitted, unsettled messages in stored order.
func (q *modelQueue) ofKey(key string) []*modelMessage {
	return slices.DeleteFunc(slices.Clone(q.messages), func(m *modelMessage) bool {
		return m.key != key || m.phase == unread || m.phase == settled
	})
}

func (q *modelQueue) deliverable(m *modelMessage) bool {
	if m.key == "" || m.phase != idle && m.phase != parked {
		return m.phase == idle
	}
	line := q.ofKey(m.key)
	return line[0] == m && !slices.ContainsFunc(line, (*modelMessage).out)
}

func (q *modelQueue) count(match func(*modelMessage) bool) (n int) {
	for _, m := range q.messages {
		if match(m) {
			n++
		}
	}
	return n
}

type model struct {
	*bench
	random *rand.Rand
	queues []*modelQueue
	// handles are all that were ever given out, the stale ones too.
	handles []Handle
	moves   []messageID
}

func (m *model) find(id messageID) (*modelQueue, *modelMessage) {
	for _, q := range m.queues {
		if q.epoch == id.epoch() {
			return q, q.messages[id.offset()]
		}
	}
	return nil, nil
}

func (m *model) move(message *modelMessage, call string) {
	message.phase, message.delivery, message.deadline = moving, call, m.now+10_000
	m.moves = append(m.moves, message.id)
	m.handles = append(m.handles, Handle{id: message.id, delivery: call, Group: "mover"})
}

func (m *model) retry(message *modelMessage, delay int64) {
	if message.phase, message.deadline = waiting, m.now+delay; delay == 0 {
		message.phase = idle
	}
}

func (m *model) fail(message *modelMessage, delay int64, call string) {
	switch {
	case message.attempt < m.policy.Attempts:
		m.retry(message, delay)
	case m.policy.Discard:
		message.phase = settled
	default:
		m.move(message, call)
	}
}

// judge applies a verdict. wasFree says whether the message could have gone out when the step began.
func (m *model) judge(kind verdictKind, h Handle, ms int64, call string, wasFree bool) bool {
	_, message := m.find(h.id)
	if message == nil || message.phase == settled || message.delivery != h.delivery {
		return false
	}
	switch {
	case kind == verdictAck:
		message.phase = settled
	case kind == verdictExtend:
		if message.key != "" && message.phase == idle && !wasFree || message.released {
			return false
		}
		message.phase, message.deadline = held, m.now+ms
	case kind == verdictNack && message.phase == held:
		m.fail(message, ms, call)
	case (kind == verdictRelease || kind == verdictUndelivered) && message.phase == held:
		message.attempt, message.released = message.attempt-1, true
		m.retry(message, ms)
	}
	return true
}

func (m *model) randomVerdicts(input *stepInput) (accepted string) {
	free, seen := map[messageID]bool{}, map[messageID]bool{}
	for _, q := range m.queues {
		for _, message := range q.messages {
			free[message.id] = q.deliverable(message)
		}
	}
	for range min(m.random.IntN(12), len(m.handles)) {
		h := m.handles[len(m.handles)-1-m.random.IntN(min(len(m.handles), 24))]
		kind := []verdictKind{verdictAck, verdictAck, verdictAck, verdictExtend, verdictNack, verdictRelease, verdictUndelivered}[m.random.IntN(7)]
		if h.Group == "mover" {
			kind = verdictAck
		}
		if seen[h.id] || h.delivery == input.Call {
			continue
		}
		seen[h.id] = true
		ms := int64(m.random.IntN(3) * 400)
		input.Verdicts = append(input.Verdicts, verdict(kind, h.id, h.delivery, time.Duration(ms)*time.Millisecond))
		accepted += map[bool]string{true: "1", false: "0"}[m.judge(kind, h, ms, input.Call, free[h.id])]
	}
	return accepted
}

func (m *model) expire(call string) {
	for _, q := range m.queues {
		for _, message := range q.messages {
			switch {
			case !message.out() || message.deadline >= m.now:
			case message.phase == waiting:
				message.phase = idle
			case message.phase == moving:
				m.move(message, call)
			default:
				m.fail(message, 0, call)
			}
		}
		for _, message := range q.messages {
			if q.deliverable(message) {
				message.phase = idle
			}
		}
	}
}

// randomOffer may overlap what was admitted, or leave a gap.
func (m *model) randomOffer(q *modelQueue, keys int) offer {
	from := max(q.cursor+int64(m.random.IntN(8))-6, 0)
	next := from + int64(m.random.IntN(14))
	for int64(len(q.messages)) < next {
		message := &modelMessage{id: newMessageID(q.epoch, int64(len(q.messages)))}
		if key := m.random.IntN(keys + 1); key > 0 {
			message.key = digest(fmt.Sprint(key))
		}
		q.messages = append(q.messages, message)
	}
	o := offerOf(q.epoch, from, next, func(offset int64) string { return q.messages[offset].key })
	for ; from <= q.cursor && q.cursor < next; q.cursor++ {
		message := q.messages[q.cursor]
		if message.key == "" || len(q.ofKey(message.key)) == 0 {
			message.phase = idle
		} else if q.count(func(m *modelMessage) bool { return m.phase == parked }) < m.policy.ParkLimit {
			message.phase = parked
		} else {
			break
		}
	}
	return o
}

func (m *model) checkGrants(t *testing.T, specs []receiverSpec, answer topicAnswer) {
	free := 0
	for _, q := range m.queues {
		free += q.count(q.deliverable)
	}
	heads := 0
	for _, g := range answer.Grants {
		spec := specs[g.Receiver]
		require.LessOrEqual(t, len(g.messages()), spec.Max)
		for _, got := range g.messages() {
			q, message := m.find(got.id)
			require.NotNil(t, message, "a message of a retired epoch went out")
			if q.deliverable(message) {
				heads++
			} else {
				require.True(t, spec.Runs && message.phase == parked, "%+v went out of turn", message)
				for _, earlier := range q.ofKey(message.key) {
					require.True(t, earlier.id >= message.id || earlier.delivery == spec.Delivery, "%+v overtook %+v", message, earlier)
				}
			}
			message.phase, message.delivery, message.deadline = held, spec.Delivery, m.now+spec.Ms
			message.attempt, message.released = message.attempt+1, false
			require.Equal(t, message.attempt, got.attempt)
			m.handles = append(m.handles, Handle{id: message.id, delivery: spec.Delivery})
		}
	}
	require.Equal(t, min(free, len(specs)), len(answer.Grants), "each receiver gets some while there is any")
	if len(specs) > 0 {
		require.Equal(t, min(free, len(specs)*specs[0].Max), heads)
	}
	require.Equal(t, free-heads, answer.Ready)
}

func (m *model) checkQueues(t *testing.T) {
	state, err := m.store.survey(t.Context())
	require.NoError(t, err)
	lowest, err := m.store.lowestUnsettled(t.Context(), state.queues)
	require.NoError(t, err)
	for i, q := range m.queues {
		want := int64(slices.IndexFunc(q.messages, func(m *modelMessage) bool { return m.phase != settled }))
		if want < 0 {
			want = q.cursor
		}
		require.Equal(t, want, lowest[i], "the offset to commit")
		require.Equal(t, q.cursor, state.queues[i].Cursor)
		require.EqualValues(t, q.count(func(m *modelMessage) bool { return m.phase == parked }), state.queues[i].parked)
	}
}

// reset restarts a queue, and lets steps purge the old epoch.
func (m *model) reset(t *testing.T, q *modelQueue) {
	change := queueChange{Queue: queueName(q.queue), Epoch: q.epoch, Next: randomToken(), Start: newEpochState(q.queue, 0, mark{})}
	_, err := m.store.changeQueues(t.Context(), "restart", "", []queueChange{change})
	require.NoError(t, err)
	*q = modelQueue{queue: q.queue, epoch: change.Next}
	for again := true; again; {
		input := m.input("a", nil)
		input.Sweep = 0
		again = m.run(input).Again
	}
}

func checkAgainstModel(t *testing.T, b *bench, seed uint64) {
	m := &model{bench: b, random: rand.New(rand.NewPCG(seed, 0))}
	b.policy.Attempts, b.policy.Discard, b.policy.ParkLimit = 3, seed%4 == 3, []int{8, 100, 1000}[seed%3]
	keys := []int{6, 0, 1, 3, 20}[seed%5]
	for id := range 2 {
		q, epoch := b.openQueue(id)
		m.queues = append(m.queues, &modelQueue{queue: q, epoch: epoch})
	}
	for range 150 {
		b.now += int64(m.random.IntN(4) * m.random.IntN(200))
		if m.random.IntN(80) == 0 {
			m.reset(t, m.queues[0])
		}
		specs := receivers(m.random.IntN(4), receiverSpec{Max: 1 + m.random.IntN(5), Ms: 1000, Runs: m.random.IntN(2) == 0})
		input := b.input("a", nil, topicRequest{Receivers: specs})
		m.moves = nil
		accepted := m.randomVerdicts(input)
		m.expire(input.Call)
		if len(specs) > 0 {
			input.Topics[0].Offers = []offer{m.randomOffer(m.queues[m.random.IntN(2)], keys)}
		}

		reply := b.run(input)
		if m.random.IntN(5) == 0 {
			require.Equal(t, reply, b.run(input), "a repeated call")
		}
		require.Equal(t, accepted, reply.Accepted, "%q", input.Verdicts)
		var moved []messageID
		for _, move := range reply.Moves {
			moved = append(moved, move.ID)
		}
		require.ElementsMatch(t, m.moves, moved)
		m.checkGrants(t, specs, reply.Topics[0])
		m.checkQueues(t)
	}

	for _, q := range m.queues {
		m.reset(t, q)
	}
	for _, key := range []int{keyMessages, keySpans, keyKeyed} {
		require.EqualValues(t, 1, b.store.redis.HLen(t.Context(), b.store.keys[key]).Val(), "only the sentinel stays in %s", keyNames[key])
	}
	for _, key := range []int{keyOpen, keyDue, keyReady, keyHeld} {
		require.EqualValues(t, 1, b.store.redis.ZCard(t.Context(), b.store.keys[key]).Val(), "only the sentinel stays in %s", keyNames[key])
	}
}
