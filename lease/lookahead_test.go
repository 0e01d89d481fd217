package lease

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"gantry/lease/group"
	"gantry/storage/remoting"
)

func TestQueueRestsOnlyFarAheadOfFedReceivers(t *testing.T) {
	s := &subscription{feed: feed{group: &consumerGroup{engine: &Engine{readAheadLimit: 2 << 20}}, recordSize: 1 << 10}}
	r := &reader{manyKeys: true, parked: 1025}
	s.subscription, s.readers = s, []*reader{r}
	require.True(t, s.mayRest(r))
	require.False(t, s.mayRest(&reader{manyKeys: true, parked: 1024}), "half of the cache holds it")
	require.False(t, s.mayRest(&reader{parked: 1 << 20}), "other keys may be behind a few hot ones")

	s.receivers = []*receiver{{since: time.Now().Add(-hungryAfter), cappedUntil: time.Now()}}
	require.True(t, s.mayRest(r), "a push consumer that holds enough")
	s.receivers[0].cappedUntil = time.Time{}
	require.False(t, s.mayRest(r))
}

func TestHungryReceiverEndsARest(t *testing.T) {
	r := newRig(t, 1, group.Patch{})
	r.send(r.queues[0], 600, remoting.PropShardingKey, "stuck")
	r.send(r.queues[0], 1, remoting.PropShardingKey, "behind")
	require.Equal(t, "0", bodies(r.take(r.a, request("one"), 1)))

	g := r.a.running("group")
	g.mu.Lock()
	queue := g.subscriptions["topic"].readers[0]
	queue.resting, queue.fullUntil = true, time.Now().Add(time.Hour)
	g.mu.Unlock()
	require.Equal(t, "600", bodies(r.take(r.a, request("one"), 1)))
}

func TestFewKeysAreNotMany(t *testing.T) {
	entries := make([]entry, MaxBatch)
	for keys, want := range map[int]bool{1: false, 10: false, 27: false, 28: true, 1000: true} {
		for i := range entries {
			entries[i].key = fmt.Sprint(i % keys)
		}
		require.Equal(t, want, hasManyKeys(entries), "%d keys", keys)
	}
}
