package lease

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// checkFormat1 works off what the first release stored. Never write the file anew: a change that breaks this test
// needs a migration.
//
// Queue 0 has a span with 0 and 2 acked, a push span of 4 and 5, then 6 acked, 7 waiting, 8 moving and 9 released.
// Queue 1 has 40 messages of one key: 0 acked, 1 failed, 2 leased in the same run, and the rest parked.
func checkFormat1(t *testing.T, b *bench) {
	var stored struct {
		Hashes map[string]map[string]string
		Sets   map[string]map[string]float64
		Handle string
	}
	data, err := os.ReadFile("testdata/format1.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &stored))
	client := b.store.redis
	require.NoError(t, client.Del(t.Context(), b.store.keys...).Err())
	for name, fields := range stored.Hashes {
		require.NoError(t, client.HSet(t.Context(), b.store.prefix+name, fields).Err())
	}
	for name, scores := range stored.Sets {
		for member, score := range scores {
			require.NoError(t, client.ZAdd(t.Context(), b.store.prefix+name, redis.Z{Score: score, Member: member}).Err())
		}
	}

	state, err := b.store.survey(t.Context())
	require.NoError(t, err)
	lowest := func() []int64 {
		offsets, err := b.store.lowestUnsettled(t.Context(), state.queues)
		require.NoError(t, err)
		return offsets
	}
	require.Equal(t, []int64{1, 1}, lowest())
	require.Equal(t, []any{mark{39, 1_800_000_000_000, 77}, int64(37)}, []any{state.queues[1].Mark, state.queues[1].parked})
	h, err := ParseHandle(stored.Handle)
	require.NoError(t, err)
	require.Equal(t, "1", b.step([]string{verdict(verdictAck, h.id, h.delivery, 0)}).Accepted, "the handle of message 3")

	b.now += 61_000
	got := map[string][]string{} // by epoch
	for acks, first := []string(nil), true; first || len(acks) > 0; first = false {
		specs := receivers(1, receiverSpec{Max: 32, Ms: 1000})
		input := b.input("a", acks, topicRequest{Receivers: specs})
		reply := b.run(input)
		acks = nil
		for _, m := range reply.Moves {
			got["moved"], acks = append(got["moved"], fmt.Sprint(m.ID.offset(), m.State)), append(acks, verdict(verdictAck, m.ID, input.Call, 0))
		}
		for _, g := range reply.Topics[0].Grants {
			for _, m := range g.messages() {
				got[m.id.epoch()] = append(got[m.id.epoch()], fmt.Sprintf("%d, attempt %d", m.id.offset(), m.attempt))
				acks = append(acks, verdict(verdictAck, m.id, specs[0].Delivery, 0))
			}
		}
	}
	require.Equal(t, []string{"8D"}, got["moved"])
	require.ElementsMatch(t, []string{"1, attempt 2", "4, attempt 2", "5, attempt 2", "7, attempt 2", "9, attempt 1"}, got[state.queues[0].epoch])
	ordered := []string{"1, attempt 2", "2, attempt 2"}
	for offset := 3; offset < 40; offset++ {
		ordered = append(ordered, fmt.Sprintf("%d, attempt 1", offset))
	}
	require.Equal(t, ordered, got[state.queues[1].epoch])
	require.Equal(t, []int64{10, 40}, lowest())
}
