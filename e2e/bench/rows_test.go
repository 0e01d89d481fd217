//go:build interop && bench

package bench

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"gantry/e2e/lab"
)

const (
	coreWork = "128 senders, then 16 receivers × 32"
	keysWork = "1,000 keys, 4 queues, 64 consumers, 10 ms handler"
	// growthLimit bounds the cost of a message at ten times the size.
	growthLimit = 1.3
)

var (
	plain = workload{messages: 100_000}
	keyed = workload{messages: 50_000, keys: 1000, queues: 4, receivers: 64}
)

// row runs some work and adds its lines to the report.
type row struct {
	name, set string
	run       runRow
}

type runRow func(t *testing.T, b *bench, name string)

var rows = []row{
	{"core", "targets", versus(coreWork, plain, 1,
		sendRate.atLeast(2), sendCPU.atMost(1.0/3), drainRate.atLeast(2), drainCPU.atMost(1.0/3), memory.atMost(0.2))},
	{"latency", "targets", versus("Send to receive at 1,000 a second", workload{messages: 4000, pace: 1000}, 1, p50.atMost(0.5), p99.atMost(0.1))},
	{"single", "targets", versus("One caller, one message at a time", workload{messages: 2000, senders: 1, receivers: 1, batch: 1}, 1,
		sendRate.atLeast(1), drainRate.atLeast(1))},
	{"keys", "targets", versus(keysWork, keyed.with(func(w *workload) { w.messages, w.handler = 20_000, 10*time.Millisecond }), 1.0/16, drainRate.atLeast(15))},
	{"keys-fast", "targets", versus("1,000 keys, 4 queues, 64 consumers, no handler time", keyed, 1.0/8, drainRate.atLeast(8))},
	{"one-key", "targets", versus("One key, one consumer", workload{messages: 3000, keys: 1, queues: 4, receivers: 1}, 1, drainRate.atLeast(1))},
	{"64k", "targets", versus("64 KiB bodies", workload{messages: 3000, size: 64 << 10}, 1, sendRate.atLeast(1.3), drainRate.atLeast(1.3))},
	{"1m", "targets", versus("1 MiB bodies, 16 senders", workload{messages: 200, size: 1 << 20, senders: 16}, 1, sendRate.atLeast(1.3), drainRate.atLeast(1.3))},
	{"cold", "targets", cold},

	{"backlog", "growth", growth("Backlog of 500,000", "50,000", workload{messages: 50_000}, func(w *workload) { w.messages *= 10 })},
	{"queues", "growth", growth("80 queues", "8", plain, func(w *workload) { w.queues = 80 })},
	{"groups", "growth", growth("10 groups", "1", workload{messages: 40_000}, func(w *workload) { w.groups = 10 })},
	{"many-keys", "growth", growth("10,000 keys", "1,000", keyed, func(w *workload) { w.keys *= 10 })},
	{"consumers", "growth", growth("160 consumers", "16", plain, func(w *workload) { w.receivers = 160 })},
	{"in-flight", "growth", growth("5,120 in flight", "512", plain, func(w *workload) { w.held = 9 * 512 })},
	{"instances", "growth", instances},

	{"tls", "wide", wide("TLS", func(w *workload) { w.secure = true })},
	{"push", "wide", wide("Push consumers' calls", func(w *workload) { w.push = true })},
	{"tags", "wide", wide("Tag filter", func(w *workload) { w.tags = "paid||shipped" })},
	{"sql", "wide", wide("SQL filter", func(w *workload) { w.sql = "region IN ('eu', 'us') AND amount > 100" })},
	{"retry", "wide", wide("Every message fails once", func(w *workload) { w.failOnce = true })},
	{"transactions", "wide", transactions},
	{"timers", "wide", wide("The broker's timers, 1 s", func(w *workload) { w.messages, w.delay = 15_000, time.Second })},
	{"accounts", "wide", func(t *testing.T, b *bench, name string) {
		b.wide(t, name, "Accounts", startWithAccounts(t, b.cluster()), wideBase)
	}},
	{"dev", "wide", func(t *testing.T, b *bench, name string) {
		b.wide(t, name, "gantry dev", startDev(t), workload{messages: 10_000})
	}},
	{"old-broker", "wide", func(t *testing.T, b *bench, name string) {
		s := b.warm(t, startGantry(t, "Gantry on 4.9.7", startCluster(t, lab.V4), 1), plain)
		b.wide(t, name, "4.9.7 broker", s, wideBase)
		b.wide(t, name+"-timers", "Gantry's timers on 4.9.7, 1 s", s, workload{messages: 15_000, delay: time.Second})
	}},

	{"stock", "extra", stock},
	// Last, as its parked polls go on loading the broker.
	{"idle", "growth", idle},
}

func (w workload) with(change func(*workload)) workload {
	change(&w)
	return w
}

// versus compares with Apache's proxy, which gets a share of the messages where all would take it minutes.
func versus(title string, work workload, apacheShare float64, goals ...goal) runRow {
	return func(t *testing.T, b *bench, name string) {
		shorter := work.with(func(w *workload) { w.messages = int(float64(w.messages) * apacheShare) })
		apache, gantry := alternate(t, name, *rounds, b.apache(), shorter, b.gantry(), work)
		b.add(title, tunedName, apache, gantry, goals...)
	}
}

// cold starts new proxies in front of the warm broker. It has one round, as Apache's takes most of a minute.
func cold(t *testing.T, b *bench, name string) {
	first := func(s *side) []sample {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		r := s.prepare(ctx, t, workload{messages: 200_000, receivers: 1}.withDefaults())
		defer r.close()
		defer s.proxies[0].Kill()
		return []sample{{send: s.measure(t, name, r.messages, r.send)}}
	}
	var apache []sample
	if *withApache {
		apache = first(startApache(t, tunedName, b.cluster(), tunedJVM, tunedProxy))
	}
	b.add("First 200,000 sends after a start", tunedName, apache, first(startGantry(t, "Gantry", b.cluster(), 1)), sendRate.atLeast(4))
}

// transactions has a broker of its own, as a 5.5.1 broker spins a core whenever its transactions have paused.
func transactions(t *testing.T, b *bench, name string) {
	cluster, work := startCluster(t, lab.V5), workload{messages: 30_000, transactional: true}
	gantry := b.warm(t, startGantry(t, "Gantry, transactions", cluster, 1), work)
	var apache *side
	if *withApache {
		apache = b.warm(t, startApache(t, tunedName+", transactions", cluster, tunedJVM, tunedProxy), work)
	}
	theirs, ours := alternate(t, name, *rounds, apache, work, gantry, work)
	b.add("Transactions", tunedName, theirs, ours, sendRate.shown(), sendCPU.shown(), drainRate.shown())
}

// stock gives Apache's proxy its launcher's heap. Its memory grows with the messages that it has seen.
func stock(t *testing.T, b *bench, name string) {
	const title = "Apache, stock"
	work := workload{messages: 400_000}
	apache, gantry := alternate(t, name, 1, startApache(t, title, b.cluster(), stockJVM, nil), work, startGantry(t, "Gantry", b.cluster(), 1), work)
	b.add("400,000 messages after a start", title, apache, gantry, memory.atMost(1.0/30))
}

func growth(title, baseName string, base workload, grow func(*workload)) runRow {
	return func(t *testing.T, b *bench, name string) {
		small, large := alternate(t, name, *rounds, b.gantry(), base, b.gantry(), base.with(grow))
		b.add(title, "Gantry, "+baseName, small, large, sendCPU.atMost(growthLimit), drainCPU.atMost(growthLimit))
	}
}

func instances(t *testing.T, b *bench, name string) {
	one, three := alternate(t, name, *rounds, b.gantry(), plain, startGantry(t, "3 instances", b.cluster(), 3), plain)
	b.add("3 instances", "Gantry, 1", one, three, sendCPU.atMost(growthLimit), drainCPU.atMost(growthLimit), reads.atMost(growthLimit))
}

// idle keeps consumers waiting on 10,000 empty queues: first one group on one instance, then three groups on three.
func idle(t *testing.T, b *bench, _ string) {
	// After a poll of 45 s in which nothing came, the instances agree on which one watches a queue.
	const topics, settleTime, watchTime = 10, 55 * time.Second, 45 * time.Second
	work := workload{queues: max(int(1000**scale), 1)}.withDefaults()
	s := startGantry(t, "3 instances", b.cluster(), 3)
	var names []string
	for i := range topics {
		names = append(names, lab.Name("idle"))
		s.createTopic(t, names[i], work)
	}
	subscribe := func(instance int) string {
		group := lab.Name("idle")
		s.createGroup(t, group, "", work)
		for _, topic := range names {
			id, queues := s.subscribe(t.Context(), t, instance, lab.Receive{Group: group, Topic: topic})
			conn, err := dialWire(s.addrs[instance], false, sdkHeaders(id, s.account)...)
			require.NoError(t, err)
			t.Cleanup(conn.close)
			go func(c *consumer) {
				for _, err := c.poll(); t.Context().Err() == nil; _, err = c.poll() {
					if err != nil {
						t.Errorf("an idle consumer failed: %v", err)
						return
					}
				}
			}(newConsumer(conn, work, group, queues))
		}
		return group
	}
	watch := func() []sample {
		time.Sleep(settleTime)
		before := s.settle(t)
		time.Sleep(watchTime)
		return []sample{{drain: phase{cpu: s.cpu(t).since(before, int(watchTime.Seconds()))}}}
	}
	percent := func(d time.Duration) float64 { return 100 * d.Seconds() }
	own := metric{"Gantry and Redis, % of a core", func(s sample) float64 { return percent(s.drain.cpu.proxy + s.drain.cpu.redis) }}
	broker := metric{"broker, % of a core", func(s sample) float64 { return percent(s.drain.cpu.broker) }}
	group := subscribe(0)
	one := watch()
	b.add("10,000 idle queues", "The limit", []sample{{drain: phase{cpu: cpu{proxy: time.Second / 20}}}}, one, own.atMost(1))
	b.timeCommands(t, s.gantry, group, names[0])
	subscribe(1)
	subscribe(2)
	b.add("10,000 idle queues, 3 groups on 3 instances", "Gantry, 1 on 1", one, watch(), broker.atMost(growthLimit))
}

func (b *bench) timeCommands(t *testing.T, g *lab.Gantry, group, topic string) {
	for _, command := range [][]string{{"status"}, {"topic", "list"}, {"topic", "describe", topic}, {"group", "list"}, {"group", "describe", group}} {
		began := time.Now()
		g.CLI(t, command...)
		took := metric{"`gantry " + strings.Join(command[:min(len(command), 2)], " ") + "`, ms", p50.of}
		b.add("Commands beside 10,000 queues", "", nil, []sample{{p50: time.Since(began)}}, took.shown())
	}
}

var wideBase = workload{messages: 50_000}

func wide(title string, change func(*workload)) runRow {
	return func(t *testing.T, b *bench, name string) { b.wide(t, name, title, b.gantry(), wideBase.with(change)) }
}

// wide sets a feature's figures beside those of plain messages.
func (b *bench) wide(t *testing.T, name, title string, s *side, work workload) {
	if b.plain == nil {
		_, b.plain = alternate(t, "plain", *rounds, nil, workload{}, b.gantry(), wideBase)
	}
	goals := []goal{sendRate.shown(), totalCPU.shown()}
	if work.delay == 0 { // timers fire during both phases, so a drain's rate would mean nothing
		goals = append(goals, drainRate.shown())
	}
	_, samples := alternate(t, name, *rounds, nil, workload{}, s, work)
	b.add(title, "Gantry, plain", b.plain, samples, goals...)
}
