//go:build interop

package faults

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"github.com/stretchr/testify/require"

	"gantry/e2e/faults/rig"
	"gantry/e2e/lab"
)

// p99 times a step.
func p99(step func(i int)) time.Duration {
	times := make([]time.Duration, lab.Size(30, 1000))
	for i := range times {
		began := time.Now()
		step(i)
		times[i] = time.Since(began)
	}
	slices.Sort(times)
	return times[len(times)*99/100]
}

func (q oneQueue) roundTrip(i int) {
	q.send(fmt.Sprint(i))
	require.NoError(q.t, q.Ack(q.t.Context(), q.poll.Group, q.take(fmt.Sprint(i))...))
}

func awaitBreaker(t *testing.T, g *lab.Gantry, addr, states string) {
	t.Helper()
	series := regexp.MustCompile(`gantry_breaker_state\{[^}]*"` + regexp.QuoteMeta(addr) + `"[^}]*\} [` + states + `]\n`)
	lab.Eventually(t, "breaker state "+states, func() error {
		metrics, err := g.Get("/metrics")
		if err == nil && !series.MatchString(metrics) {
			err = fmt.Errorf("they are %q", regexp.MustCompile(`gantry_breaker_state\{.*`).FindAllString(metrics, -1))
		}
		return err
	})
}

func TestPushReplyThatNeverArrivesComesAgain(t *testing.T) {
	t.Parallel()
	f := startFleet(t, lab.SharedCluster(t, lab.V4), 1)
	q, wire := newOneQueue(t, f, lab.Name("cut")), rig.NewWire(t, f.Addrs()...)
	consumer, poll := lab.Dial(t, wire.Addr), lab.Receive{Group: q.poll.Group, Topic: q.poll.Topic, Push: true, Wait: time.Second}
	_, err := consumer.Receive(t.Context(), poll)
	require.NoError(t, err)

	q.send("lost on the way")
	failed := make(chan error)
	wire.DropReplies(func() {
		go func() {
			_, err := consumer.Receive(t.Context(), lab.Receive{Group: poll.Group, Topic: poll.Topic, Push: true, Wait: lab.Patience})
			failed <- err
		}()
		lab.Eventually(t, "the lease", func() error {
			state, err := f.Admin.Group(t.Context(), poll.Group)
			if state.InFlight == 0 {
				return fmt.Errorf("nothing is in flight (%w)", err)
			}
			return nil
		})
	})
	require.Error(t, <-failed)

	// Its polls keep it alive, and would have the lease renewed for hours.
	lab.Eventually(t, "the message", func() error {
		if got, err := consumer.Receive(t.Context(), poll); len(got) == 0 {
			return fmt.Errorf("it has not come (%w)", err)
		}
		return nil
	})
}

func TestDeadDependenciesFailAlone(t *testing.T) {
	t.Parallel()
	c, redis := lab.StartCluster(t, lab.ClusterConfig{Line: lab.V4, Brokers: 2}), lab.StartRedis(t)
	f := rig.StartFleet(t, rig.FleetConfig{Namesrv: c.Namesrv(), Redis: redis.URL, Instances: 1, Flags: []string{"--broker-timeout", "5s"}})
	g, healthy, sick := f.Instances[0], c.Servers[0], c.Servers[1]
	apart, spread := newOneQueue(t, f, lab.Name("apart"), healthy.Name), newOneQueue(t, f, lab.Name("spread"))
	flow := f.StartFlow(t, rig.FlowConfig{Rate: 50})
	rig.AwaitService(t, flow)
	p99(spread.roundTrip)
	limit := 2*p99(apart.roundTrip) + 10*time.Millisecond

	// A frozen server is the hard case: it refuses nothing.
	sick.Freeze()
	rig.AtMost(t, "p99 on the other broker, before the breaker opens", p99(apart.roundTrip), limit)
	awaitBreaker(t, g, sick.Addr, "12")
	rig.AtMost(t, "p99 of a topic on both brokers", p99(spread.roundTrip), limit)
	sick.Thaw()
	awaitBreaker(t, g, sick.Addr, "0")
	rig.AtMost(t, "service after the broker's return", rig.AwaitService(t, flow), 5*time.Second)

	c.Names[0].Kill()
	rig.AtMost(t, "p99 without a name server", p99(apart.roundTrip), limit)
	c.Names[0].ReplaceEmpty(t)
	rig.AtMost(t, "service through an empty name server", rig.AwaitService(t, flow), 5*time.Second)

	sendKeyed := func(i int) {
		_, err := spread.Send(t.Context(), lab.Keyed(spread.poll.Topic, fmt.Sprint(i), "keyed"))
		require.NoError(t, err)
	}
	sendKeyed(0)
	redis.Freeze()
	rig.AtMost(t, "p99 of sends without Redis", p99(func(int) { spread.send("plain") }), limit)
	rig.AtMost(t, "p99 of keyed sends without Redis", p99(sendKeyed), limit)
	sent, err := spread.Send(t.Context(), lab.Half(spread.poll.Topic, "half"))
	require.NoError(t, err)
	began := time.Now()
	require.NoError(t, spread.End(t.Context(), spread.poll.Topic, sent[0], v2.TransactionResolution_COMMIT))
	rig.AtMost(t, "a commit without Redis", time.Since(began), 2*time.Second)
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	got, _ := spread.Receive(ctx, spread.poll)
	require.NoError(t, ctx.Err(), "a receive must end without Redis")
	require.Empty(t, got)
	redis.Thaw()
	rig.AtMost(t, "service after Redis's return", rig.AwaitService(t, flow), 5*time.Second)
	flow.Finish(t)
}
