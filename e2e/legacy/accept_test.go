//go:build interop && accept

package legacy

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"gantry/e2e/lab"
)

// TestFromApachesProxyAndBack moves a group between the two proxies, each time with retries pending.
func TestFromApachesProxyAndBack(t *testing.T) {
	f := startFleet(t, lab.StartCluster(t, lab.ClusterConfig{Line: lab.V5, Brokers: 2}))
	apache := f.StartApacheProxy(t, nil, nil)
	name := lab.Name("moving")
	f.CreateTopic(t, name, 2, lab.Settings{"attributes": "+message.type=NORMAL"})
	f.CreateGroup(t, name, nil)

	// Apache's proxy starts a new group at the end.
	tr := startTraffic(t, f.instances[0].Addr, name)
	first := tr.consumeV5(apache.Addr, "fail")
	tr.until("Apache's proxy", func() bool { return first.accepted.Load() > 200 })
	tr.forgetSent()
	tr.trouble.Store("fail")
	tr.until("retries", func() bool { return first.failed.Load() >= 50 })

	var second *v5Consumer
	tr.handOver("Apache's proxy to Gantry", first.stop, func() func() bool {
		tr.trouble.Store("")
		second = tr.consumeV5(f.instances[1].Addr, "hold")
		return func() bool { return second.accepted.Load() > 0 }
	})
	tr.awaitAccepted("")
	tr.trouble.Store("hold")
	tr.until("retries", func() bool { return second.failed.Load() >= 50 })
	tr.handOver("Gantry to Apache's proxy", second.stop, func() func() bool {
		third := tr.consumeV5(apache.Addr, "none")
		return func() bool { return third.accepted.Load() > 0 }
	})
	tr.stop()
	tr.awaitAccepted("")
	t.Logf("all %d messages were accepted", len(tr.sent))
}

func (tr *traffic) forgetSent() {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.sent = nil
}

// TestThroughput compares a Java client's rates through one instance with its rates at the brokers. One JVM takes
// both ways in turn, so that its compiler has finished before the rounds that count.
func TestThroughput(t *testing.T) {
	const messages, warmUps, rounds = "60000", 2, 11
	for _, line := range lab.Lines {
		t.Run(string(line), func(t *testing.T) {
			cluster := lab.StartCluster(t, lab.ClusterConfig{Line: line, Brokers: 2, JVM: []string{"-Xms1g", "-Xmx1g", "-XX:+UseParallelGC"}})
			facade, topic := lab.FreeAddr(), lab.Name("load")
			lab.Serve(t, cluster, lab.StartRedis(t).URL, "--legacy-listen", facade)
			cluster.CreateTopic(t, topic, 4)
			args := append([]string{"load", topic, messages}, slices.Repeat([]string{cluster.Namesrv(), facade}, warmUps+rounds)...)
			client := java49.start(t, facade, []string{"-XX:TieredStopAtLevel=4", "-Xms1g", "-Xmx1g"}, "Worker", args...)
			for _, what := range []string{"SEND", "CONSUME"} {
				var ratios []float64
				for round := warmUps; round < warmUps+rounds; round++ {
					direct, relayed := client.awaitRate(t, what, 2*round), client.awaitRate(t, what, 2*round+1)
					t.Logf("%s: %.0f messages a second direct, %.0f relayed", what, direct, relayed)
					ratios = append(ratios, relayed/direct)
				}
				median := slices.Sorted(slices.Values(ratios))[rounds/2]
				t.Logf("%s: relayed is %.0f%% of direct", what, 100*median)
				assert.GreaterOrEqual(t, median, 0.8, what)
			}
		})
	}
}

func (p program) awaitRate(t *testing.T, what string, run int) (rate float64) {
	lab.Eventually(t, what, func() (err error) {
		lines := p.lines(what)
		if len(lines) <= run {
			return fmt.Errorf("%d runs have ended", len(lines))
		}
		rate, err = strconv.ParseFloat(lines[run][0], 64)
		return err
	})
	return rate
}
