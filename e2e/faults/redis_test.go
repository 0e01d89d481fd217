//go:build interop

package faults

import (
	"fmt"
	"net"
	"testing"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"gantry/e2e/faults/rig"
	"gantry/e2e/lab"
	"gantry/lease/group"
	"gantry/proxy/admin/api"
)

// pair is an unordered and an ordered flow through one fleet.
type pair struct {
	*rig.Fleet
	plain, ordered *rig.Flow
}

func startPair(t *testing.T, config rig.FleetConfig) pair {
	t.Helper()
	config.Instances = 2
	f := rig.StartFleet(t, config)
	p := pair{f, f.StartFlow(t, rig.FlowConfig{}), f.StartFlow(t, rig.FlowConfig{Keys: 40, Order: group.FIFO})}
	p.awaitService(t)
	return p
}

func onRedis(t *testing.T, url string) pair {
	t.Helper()
	return startPair(t, rig.FleetConfig{Namesrv: lab.SharedCluster(t, lab.V4).Namesrv(), Redis: url})
}

func (p pair) awaitService(t *testing.T) time.Duration {
	t.Helper()
	return rig.AwaitService(t, p.plain, p.ordered)
}

// losingWrites runs a fault after which deliveries may repeat.
func (p pair) losingWrites(fault func()) {
	began := time.Now()
	fault()
	p.plain.History.Replay(began)
	p.ordered.History.Replay(began)
}

func (p pair) finish(t *testing.T) {
	t.Helper()
	p.plain.Finish(t)
	p.ordered.Finish(t)
}

// awaitOutcomesOnRecord waits until one instance refuses to undo what the other has committed, many at a time.
func (p pair) awaitOutcomesOnRecord(t *testing.T) {
	t.Helper()
	topic, a, b := lab.Name("transactions"), lab.Dial(t, p.Instances[0].Addr), lab.Dial(t, p.Instances[1].Addr)
	p.Create(t, api.TopicSpec{Name: topic, Queues: 1}, group.Auto)
	lab.Eventually(t, "outcomes on record", func() error {
		var ends errgroup.Group
		for range 32 {
			ends.Go(func() error {
				sent, err := a.Send(t.Context(), lab.Half(topic, "half"))
				if err != nil {
					return err
				}
				if err := a.End(t.Context(), topic, sent[0], v2.TransactionResolution_COMMIT); err != nil {
					return err
				}
				if code := lab.Code(b.End(t.Context(), topic, sent[0], v2.TransactionResolution_ROLLBACK)); code != v2.Code_BAD_REQUEST {
					return fmt.Errorf("a rollback after the commit got %v", code)
				}
				return nil
			})
		}
		return ends.Wait()
	})
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	redis := rig.StartSentinel(t)
	p := onRedis(t, redis.URL)

	p.awaitOutcomesOnRecord(t)
	p.losingWrites(func() { redis.KillMaster(t) })
	rig.AtMost(t, "service after the promotion", p.awaitService(t), 5*time.Second)
	p.awaitOutcomesOnRecord(t)
	p.finish(t)
}

// migrate takes a group to the first master, by way of another if it is there already.
func migrate(t *testing.T, groupName string, c *rig.RedisCluster) {
	t.Helper()
	slot := rig.Do(t, c.Masters[0], "CLUSTER", "KEYSLOT", groupName).(int64)
	from := c.FirstOwner(slot)
	if from == c.Masters[0] {
		from = c.Masters[1]
		moveSlot(t, slot, c.Masters[0], from)
	}
	moveSlot(t, slot, from, c.Masters[0])
}

// moveSlot goes one key at a time, so that scripts meet the slot half moved.
func moveSlot(t *testing.T, slot int64, from, to *lab.Redis) {
	t.Helper()
	target := rig.Do(t, to, "CLUSTER", "MYID")
	rig.Do(t, to, "CLUSTER", "SETSLOT", slot, "IMPORTING", rig.Do(t, from, "CLUSTER", "MYID"))
	rig.Do(t, from, "CLUSTER", "SETSLOT", slot, "MIGRATING", target)
	host, port, _ := net.SplitHostPort(to.Addr)
	moved := 0
	for ; ; moved++ {
		keys := rig.Do(t, from, "CLUSTER", "GETKEYSINSLOT", slot, 1).([]any)
		if len(keys) == 0 {
			break
		}
		rig.Do(t, from, "MIGRATE", host, port, keys[0], 0, lab.Patience.Milliseconds())
		time.Sleep(50 * time.Millisecond)
	}
	require.Greater(t, moved, 1)
	rig.Do(t, to, "CLUSTER", "SETSLOT", slot, "NODE", target)
	rig.Do(t, from, "CLUSTER", "SETSLOT", slot, "NODE", target)
}

func TestRedisClusterMigrationAndFailover(t *testing.T) {
	t.Parallel()
	redis := rig.StartRedisCluster(t)
	p := onRedis(t, redis.URL)

	migrate(t, p.plain.Name, redis)
	migrate(t, p.ordered.Name, redis)
	rig.AtMost(t, "service after the migration", p.awaitService(t), 5*time.Second)
	p.awaitOutcomesOnRecord(t)

	p.losingWrites(func() {
		redis.Masters[0].Kill()
		rig.AwaitReply(t, redis.Replica, "role:master", "INFO", "replication")
	})
	rig.AtMost(t, "service after the promotion", p.awaitService(t), 5*time.Second)
	p.awaitOutcomesOnRecord(t)
	p.finish(t)
}

func TestEvictionOfAnyKeyLosesNothing(t *testing.T) {
	t.Parallel()
	redis := lab.StartRedis(t)
	p := onRedis(t, redis.URL)
	for _, part := range []string{"state", "messages", "spans", "keyed", "open", "due", "ready", "held", "members", "notes"} {
		p.losingWrites(func() {
			keys := rig.Do(t, redis, "KEYS", "*}:"+part).([]any)
			require.NotEmpty(t, keys, part)
			rig.Do(t, redis, append([]any{"DEL"}, keys...)...)
		})
		p.awaitService(t)
	}
	p.losingWrites(func() {
		rig.Do(t, redis, "CONFIG", "SET", "maxmemory-policy", "allkeys-random", "maxmemory", 1)
		time.Sleep(time.Second)
		rig.Do(t, redis, "CONFIG", "SET", "maxmemory", 0)
	})
	rig.AtMost(t, "service after real evictions", p.awaitService(t), 5*time.Second)
	p.finish(t)
}

// oneQueue is a topic and group of the same name, and a client of the fleet's first instance.
type oneQueue struct {
	*lab.Client
	t    *testing.T
	poll lab.Receive
}

func newOneQueue(t *testing.T, f *rig.Fleet, name string, brokers ...string) oneQueue {
	t.Helper()
	f.Create(t, api.TopicSpec{Name: name, Queues: 1, Brokers: brokers}, group.Auto)
	return oneQueue{lab.Dial(t, f.Instances[0].Addr), t, lab.Receive{Group: name, Topic: name, Wait: time.Second, Invisible: 10 * time.Minute}}
}

func (q oneQueue) send(bodies ...string) {
	q.t.Helper()
	for _, body := range bodies {
		_, err := q.Send(q.t.Context(), lab.Message(q.poll.Topic, body))
		require.NoError(q.t, err)
	}
}

// take receives until it has each of these bodies, and returns their deliveries.
func (q oneQueue) take(bodies ...string) (taken []*v2.Message) {
	q.t.Helper()
	seen := map[string]*v2.Message{}
	lab.Eventually(q.t, "the messages", func() error {
		got, err := q.Receive(q.t.Context(), q.poll)
		for _, m := range got {
			seen[string(m.Body)] = m
		}
		taken = nil
		for _, body := range bodies {
			if seen[body] == nil {
				return fmt.Errorf("%.20q has not come, of %d; %d have: %w", body, len(bodies), len(seen), err)
			}
			taken = append(taken, seen[body])
		}
		return nil
	})
	return taken
}

func TestNewerStateIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	redis := lab.StartRedis(t)
	f := rig.StartFleet(t, rig.FleetConfig{Namesrv: lab.SharedCluster(t, lab.V4).Namesrv(), Redis: redis.URL, Instances: 1})
	q := newOneQueue(t, f, lab.Name("newer"))
	q.send("held")
	held := q.take("held")

	state := "gantry:default:group:{" + q.poll.Group + "}:state"
	require.EqualValues(t, 0, rig.Do(t, redis, "HSET", state, "format", "99"), "the field exists")
	before := rig.Do(t, redis, "HGETALL", state)
	q.send("next")
	require.ErrorContains(t, q.Ack(t.Context(), q.poll.Group, held...), "upgrade")
	f.Instances[0].Restart(t)
	lab.Eventually(t, "a refusal", func() error {
		got, err := q.Receive(t.Context(), q.poll)
		require.Empty(t, got)
		if lab.Code(err) == v2.Code_CODE_UNSPECIFIED {
			return err
		}
		require.ErrorContains(t, err, "upgrade")
		return nil
	})
	require.Equal(t, before, rig.Do(t, redis, "HGETALL", state))
}

func TestFleetsShareOneRedis(t *testing.T) {
	t.Parallel()
	redis, name := lab.StartRedis(t), lab.Name("same")
	var flows []*rig.Flow
	for i, line := range lab.Lines {
		f := rig.StartFleet(t, rig.FleetConfig{
			Namesrv: lab.SharedCluster(t, line).Namesrv(), Redis: redis.URL, Instances: 1, Flags: []string{"--fleet", fmt.Sprint("fleet", i)},
		})
		flows = append(flows, f.StartFlow(t, rig.FlowConfig{Name: name, Keys: 40}))
	}
	rig.AwaitService(t, flows[0], flows[1])
	for _, flow := range flows {
		flow.Finish(t)
	}
	for _, key := range rig.Do(t, redis, "KEYS", "*").([]any) {
		require.Regexp(t, `^gantry:fleet[01]:`, key)
	}
}
