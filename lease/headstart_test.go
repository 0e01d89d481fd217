package lease

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"gantry/lease/group"
	"gantry/storage/remoting"
)

// earlyReceives counts the receives that an instance has begun and no call has taken.
func earlyReceives(e *Engine) int {
	g := e.running("group")
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.subscriptions["topic"].early.begun)
}

// becomePrompt works through one key until instance a has begun the next receive, and returns the next message's number.
func (r *rig) becomePrompt() (next int) {
	r.a.headStart = time.Hour
	r.send(r.queues[0], 30, remoting.PropShardingKey, "key")
	for ; next == 0 || earlyReceives(r.a) == 0; next++ {
		got := r.take(r.a, request("prompt"), 1)
		require.Equal(r.t, strconv.Itoa(next), bodies(got))
		r.ack(r.a, got)
	}
	require.Greater(r.t, next, promptCalls)
	return next
}

func TestAckLeasesAPromptConsumersNextMessage(t *testing.T) {
	r := newRig(t, 1, group.Patch{})
	next := r.becomePrompt()
	r.none(r.b, request("other"))
	r.ack(r.a, r.take(r.a, request("prompt"), 1))

	g := r.a.running("group")
	g.mu.Lock()
	early := g.subscriptions["topic"].early.begun[0]
	require.True(t, early.granted, "the ack's step has leased it")
	require.GreaterOrEqual(t, early.spec.Ms, (2 * time.Hour).Milliseconds(), "the lease allows for the head start")
	g.mu.Unlock()
	got := r.take(r.a, request("prompt"), 1)[0]
	require.Equal(t, []any{strconv.Itoa(next + 1), 1, early.spec.Delivery}, []any{string(got.Body), got.Handle.Attempt, got.Handle.delivery})
}

func TestUnclaimedHeadStartIsHandedBackUnspent(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"it runs out": func(r *rig) {
			g := r.a.running("group")
			g.mu.Lock()
			defer g.mu.Unlock()
			early := &g.subscriptions["topic"].early
			early.limit = time.Millisecond
			early.timer.Reset(early.limit)
		},
		"the consumer leaves": func(r *rig) { require.NoError(r.t, r.a.Leave(r.t.Context(), "group", "prompt")) },
		"the instance stops":  func(r *rig) { r.a.running("group").finish(r.t.Context()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, group.Patch{})
			next := r.becomePrompt()
			end(r)
			got := r.take(r.b, request("other"), 1)[0]
			require.Equal(t, []any{strconv.Itoa(next), 1}, []any{string(got.Body), got.Handle.Attempt})
			delivered := r.Redis.HGet(t.Context(), r.a.store("group").keys[keyNotes], "n"+digest("prompt")).Val()
			require.Equal(t, strconv.Itoa(next), delivered)
		})
	}
}

func TestHeadStartServesOnlyTheSameCall(t *testing.T) {
	r := newRig(t, 1, group.Patch{})
	r.becomePrompt()
	longer, other := request("prompt"), request("other")
	longer.Max, longer.Invisible, other.Max = 1, 2*time.Hour, 1
	r.none(r.a, longer)
	r.none(r.a, other)
	require.Equal(t, 1, earlyReceives(r.a))
}
