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
	g := &consumerGroup{engine: &Engine{readAheadLimit: 2 << 20}, alarm: time.NewTimer(time.Hour)}
	s, r := &subscription{feed: feed{group: g, recordSize: 1 << 10}}, &reader{manyKeys: true}
	s.subscription, s.readers = s, []*reader{r}
	restsAfter := func(answer queueAnswer) bool {
		answer.Cursor = r.cursor + 3
		s.follow(r, &answer)
		require.Equal(t, s.isResting(), !r.fullUntil.IsZero())
		return s.isResting()
	}
	deep := queueAnswer{Parked: 1025}
	require.False(t, restsAfter(queueAnswer{Parked: 1024}), "half of the cache holds it")
	require.False(t, restsAfter(queueAnswer{Parked: 1 << 20, Found: true}), "other keys flow past a stuck one")
	require.True(t, restsAfter(deep))
	for range 3 {
		require.True(t, s.isResting())
		r.noteLeased()
	}
	require.Zero(t, r.fullUntil, "the receivers have taken as much")

	s.receivers = []*receiver{{since: time.Now().Add(-hungryAfter), cappedUntil: time.Now()}}
	require.True(t, restsAfter(deep), "a push consumer that holds enough")
	s.receivers[0].cappedUntil = time.Time{}
	require.False(t, restsAfter(deep), "a hungry receiver")
	s.receivers, r.manyKeys = nil, false
	require.False(t, restsAfter(deep), "other keys may be behind a few hot ones")
}

func TestHungryReceiverEndsARest(t *testing.T) {
	r := newRig(t, 1, group.Patch{})
	r.send(r.queues[0], 600, remoting.PropShardingKey, "stuck")
	r.send(r.queues[0], 1, remoting.PropShardingKey, "behind")
	require.Equal(t, "0", bodies(r.take(r.a, request("one"), 1)))

	g := r.a.running("group")
	g.mu.Lock()
	queue := g.subscriptions["topic"].readers[0]
	queue.restFor, queue.fullUntil = maxOffered, time.Now().Add(time.Hour)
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
