package timer

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"gantry/fifo"
	"gantry/lease"
	"gantry/lease/group"
	"gantry/proxy/send"
	"gantry/storage"
	"gantry/storage/embedded"
	"gantry/storage/embedded/embeddedtest"
	"gantry/storage/remoting"
)

const (
	topic     = "orders"
	patience  = time.Minute
	pollEvery = 20 * time.Millisecond
)

// rig is two instances and a topic of one queue.
type rig struct {
	*embeddedtest.Env
	t     *testing.T
	a, b  *Service
	queue storage.Queue
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Env: embeddedtest.Start(t, embedded.Config{DelayLevels: "1s 500ms 1h"}), t: t}
	r.queue = r.Topic(topic, 1)[0]
	r.a, r.b = r.start("a", r.Clients), r.start("b", r.NewClients())
	return r
}

func (r *rig) start(name string, c embeddedtest.Clients) *Service {
	groups := group.NewStore(group.Config{Cluster: c.Cluster, Catalog: c.Catalog, Logger: r.Log})
	embeddedtest.Run(r.t, groups.Run)
	leases := lease.New(lease.Config{Cluster: c.Cluster, Redis: c.Redis, Catalog: c.Catalog, Groups: groups, Instance: name, Logger: r.Log})
	embeddedtest.Run(r.t, leases.Run)
	sender := send.New(send.Config{Cluster: c.Cluster, Placer: fifo.NewPlacer(fifo.Config{Cluster: c.Cluster, Catalog: c.Catalog})})
	s := New(Config{Cluster: c.Cluster, Redis: c.Redis, Catalog: c.Catalog, Groups: groups, Leases: leases, Sender: sender, Instance: name, Logger: r.Log})
	embeddedtest.Run(r.t, s.Run)
	return s
}

func message(id string) *storage.Message {
	return &storage.Message{Topic: topic, Body: []byte(id), Properties: remoting.Properties("").With(remoting.PropUniqueKey, id).With("colour", "red")}
}

func (r *rig) schedule(id string, delay time.Duration) (due time.Time, recallHandle string) {
	due = time.Now().Add(delay)
	_, recallHandle, err := r.a.Send(r.t.Context(), message(id), due)
	require.NoError(r.t, err)
	return due, recallHandle
}

// await returns the queue's records by message id, once that one is among them.
func (r *rig) await(q storage.Queue, id string) (records map[string]remoting.Record) {
	r.t.Helper()
	require.Eventually(r.t, func() bool {
		pulled, _ := r.Cluster.Pull(r.t.Context(), storage.PullRequest{Group: "TOOLS_CONSUMER", Queue: q})
		records = map[string]remoting.Record{}
		for _, record := range pulled.Records {
			records[record.ID()] = record
		}
		_, found := records[id]
		return found
	}, patience, pollEvery, "message %s never came", id)
	return records
}

func (r *rig) awaitPending(s *Service, want int64) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		pending, err := s.Pending(r.t.Context())
		assert.NoError(t, err)
		assert.Equal(t, want, pending)
	}, patience, pollEvery)
}

func TestMessagesFireIntactAndNeverEarly(t *testing.T) {
	r := newRig(t)
	dues := map[string]time.Time{}
	for _, delay := range []time.Duration{-time.Hour, 5 * time.Millisecond, 700 * time.Millisecond, lastStretch + 1500*time.Millisecond} {
		dues[delay.String()], _ = r.schedule(delay.String(), delay)
	}
	for id, due := range dues {
		record := r.await(r.queue, id)[id]
		require.GreaterOrEqual(t, record.StoreTime, due.UnixMilli(), id)
		require.Equal(t, id, string(record.Body))
		properties, at := maps.Collect(record.Properties.All()), remoting.Itoa(due.Add(time.Millisecond-1).UnixMilli())
		delete(properties, remoting.PropCluster)
		require.Equal(t, map[string]string{"UNIQ_KEY": id, "colour": "red", "TIMER_DELIVER_MS": at, "TIMER_OUT_MS": at}, properties)
	}
	r.awaitPending(r.b, 0)
	end, err := r.Cluster.MaxOffset(t.Context(), r.queue)
	require.NoError(t, err)
	require.EqualValues(t, len(dues), end)
}

func TestRecall(t *testing.T) {
	r := newRig(t)
	_, recallHandle := r.schedule("recalled", 4*time.Second)
	for range 2 {
		id, err := r.b.Recall(t.Context(), topic, recallHandle)
		require.NoError(t, err)
		require.Equal(t, "recalled", id)
	}
	_, err := r.b.Recall(t.Context(), "other", recallHandle)
	require.ErrorIs(t, err, ErrBadHandle)
	_, kept := r.schedule("kept", 4300*time.Millisecond)
	require.NotContains(t, r.await(r.queue, "kept"), "recalled")
	_, err = r.b.Recall(t.Context(), topic, kept)
	require.ErrorIs(t, err, ErrTooLate)
	r.awaitPending(r.a, 0)
}

func TestTimersAndTheirCountOutliveRedis(t *testing.T) {
	r := newRig(t)
	r.schedule("far", 29*24*time.Hour)
	r.awaitPending(r.b, 1)
	due, _ := r.schedule("near", 2*time.Second)
	time.Sleep(time.Second)
	r.RedisServer.FlushAll()
	records := r.await(r.queue, "near")
	require.GreaterOrEqual(t, records["near"].StoreTime, due.UnixMilli())
	require.NotContains(t, records, "far")
	r.awaitPending(r.start("c", r.NewClients()), 1)
}

func TestSchedulingNeedsNoRedisAndFiringRetries(t *testing.T) {
	r := newRig(t)
	r.Intercept(embeddedtest.First(4, func(c embeddedtest.Call) *remoting.Command {
		if c.Fields["b"] == topic {
			return remoting.Errorf(remoting.RespBusy, "busy")
		}
		return c.Serve()
	}), remoting.ReqSendV2)
	r.RedisServer.SetError("ERR down")
	r.schedule("m", 500*time.Millisecond)
	r.RedisServer.SetError("")
	r.await(r.queue, "m")
}

func TestUndeliverableTimersAreKept(t *testing.T) {
	r := newRig(t)
	r.schedule("first", 300*time.Millisecond) // it makes the timer topic
	orphan, newer := timed{Message: *message("orphan"), due: 1}, timed{Message: *message("newer"), due: 1}
	orphan.Topic = "deleted"
	for _, m := range []*storage.Message{newer.with(propFormat, "2"), orphan.parked(0), message("stranger")} {
		_, err := r.Cluster.Send(t.Context(), storage.Queue{Topic: Topic, Broker: r.queue.Broker}, m)
		require.NoError(t, err)
	}
	deadLetters := storage.Queue{Topic: remoting.DLQPrefix + r.a.group, Broker: r.queue.Broker}
	r.await(deadLetters, "orphan")
	require.NotContains(t, r.await(deadLetters, "stranger"), "newer")
	require.NotContains(t, r.await(r.queue, "first"), "newer")
}

func TestDelayIsBounded(t *testing.T) {
	r := newRig(t)
	_, _, err := r.a.Send(t.Context(), message("m"), time.Now().Add(DefaultMaxDelay+time.Minute))
	require.ErrorIs(t, err, ErrTooFar)
}

func TestHopsNeverOvershootAndEndSoon(t *testing.T) {
	var levels []time.Duration
	for _, seconds := range []int{1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200} {
		levels = append(levels, time.Duration(seconds)*time.Second)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		delay := time.Duration(random.Int64N(int64(DefaultMaxDelay) >> random.IntN(22)))
		left, hops := delay, 0
		for level := hopLevel(levels, left); level > 0; level = hopLevel(levels, left) {
			left -= levels[level-1]
			hops++
			require.GreaterOrEqual(t, left, spare, delay)
		}
		require.LessOrEqual(t, left, lastStretch, delay)
		require.LessOrEqual(t, hops, int(delay/(2*time.Hour))+10, delay)
	}
	require.Zero(t, hopLevel(nil, time.Hour))
}

func TestCancelKeyFollowsTheBrokersRelease(t *testing.T) {
	for settings, want := range map[[2]string]string{{"", ""}: "m", {"false", ""}: "t+m", {"false", "true"}: "t+m", {"false", "false"}: "m"} {
		broker := &storage.BrokerConfig{Settings: map[string]string{"recallMessageEnable": settings[0], "appendTopicForTimerDeleteKey": settings[1]}}
		require.Equal(t, want, cancelKey(broker, handle{topic: "t", messageID: "m"}), fmt.Sprint(settings))
	}
}

func FuzzParseHandle(f *testing.F) {
	f.Add(handle{topic, "broker-a", 1, "id with spaces"}.String())
	f.Add(handle{topic, "", 1, "m"}.String())
	f.Fuzz(func(t *testing.T, text string) {
		if h, err := parseHandle(topic, text); err == nil {
			require.Equal(t, topic, h.topic)
			require.Equal(t, text, h.String())
		}
	})
}

func TestTimerOfFormat1IsRead(t *testing.T) {
	const stored = "TAGS\x01paid\x02GANTRY_TIMER_FORMAT\x011\x02GANTRY_TIMER_TOPIC\x01orders\x02GANTRY_TIMER_DUE\x011798913583621\x02DELAY\x014\x02"
	got, err := unpark(&lease.Delivery{Record: &remoting.Record{Properties: stored}})
	require.NoError(t, err)
	require.Equal(t, []any{"orders", int64(1798913583621)}, []any{got.Topic, got.due})
	require.Equal(t, map[string]string{"TAGS": "paid"}, maps.Collect(got.Properties.All()))
}
