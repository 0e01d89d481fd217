package operator

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"gantry/e2e/lab"
	"gantry/lease/group"
	"gantry/proxy/admin/api"
)

// exerciseCommands holds every kind of fleet to the same behaviour. Commands go to a, and clients to b.
func exerciseCommands(t *testing.T, a, b *lab.Gantry) {
	for name, scenario := range map[string]func(t *testing.T, a, b *lab.Gantry){
		"topics":           topics,
		"a deleted topic":  deletedTopicLeavesItsGroups,
		"group settings":   groupSettings,
		"send and receive": sendAndReceive,
		"a stuck key":      stuckKey,
		"a hung consumer":  hungConsumer,
		"pause and reset":  pauseAndReset,
		"dead letters":     deadLetters,
		"apply":            apply,
		"repin":            repin,
		"a timed message":  timedMessage,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, a, b)
		})
	}
}

func topics(t *testing.T, a, _ *lab.Gantry) {
	topic := lab.Name("topic")
	assert.Contains(t, a.CLI(t, "topic", "create", topic, "--queues", "2"), "created: 2 queues on broker-a")
	assert.Contains(t, a.CLI(t, "topic", "create", topic, "--queues", "2"), "unchanged")
	refused(t, at(a), 1, "gantry topic set", "topic", "create", topic, "--queues", "3")
	refused(t, at(a), 1, "would strand their messages", "topic", "set", topic, "--queues", "1")
	refused(t, at(a), 2, "only letters, digits", "topic", "create", "a b")
	refused(t, at(a), 2, "reserved", "topic", "create", "%DLQ%x")
	refused(t, at(a), 2, `no broker "z"`, "topic", "create", lab.Name("topic"), "--brokers", "z")

	list := ask[[]api.Topic](t, a, "topic", "list")
	assert.Contains(t, list, api.Topic{Name: topic, Queues: 2, Brokers: []string{"broker-a"}})
	for _, listed := range list {
		assert.True(t, strings.HasPrefix(listed.Name, "topic"), "%s is not an application's topic", listed.Name)
	}
	assert.Contains(t, gantry(t, "", at(a), "__complete", "topic", "describe", "").stdout, topic+"\n")

	a.CLI(t, "send", topic, "one")
	refused(t, at(a), 2, "(messages: 1, consuming groups: 0)? There is no terminal to ask: pass --yes", "topic", "delete", topic)
	a.CLI(t, "topic", "delete", topic, "--yes")
	refused(t, at(a), 3, "gantry topic create "+topic, "topic", "describe", topic)
}

func deletedTopicLeavesItsGroups(t *testing.T, a, b *lab.Gantry) {
	s, c := stream{t, lab.Name("topic"), lab.Name("group")}, lab.Dial(t, a.Addr)
	a.CLI(t, "topic", "create", s.topic, "--queues", "1")
	a.CLI(t, "group", "create", s.group, "--start", "earliest")
	s.send(c, "", "old", "old")
	require.NoError(t, c.Ack(t.Context(), s.group, s.take(c, 2)...))
	awaitGroup(t, b, s.group, "the commit", func(g api.GroupDetail) bool { return g.Lag == 0 })

	b.CLI(t, "topic", "delete", s.topic, "--yes")
	assert.Empty(t, ask[api.GroupDetail](t, b, "group", "describe", s.group).Subscriptions)
	a.CLI(t, "topic", "create", s.topic, "--queues", "1")
	s.send(c, "", "new", "newer", "newest")
	assert.Equal(t, "new", string(s.take(c, 3)[0].Body))
}

func groupSettings(t *testing.T, a, b *lab.Gantry) {
	name := lab.Name("group")
	a.CLI(t, "group", "create", name, "--order", "fifo", "--max-retries", "0", "--backoff", "exponential:1s,1m", "--step-aside=false")
	changes := func(g api.GroupDetail) string {
		return strings.Join(g.Settings.Apply(group.Defaults()).Changes(group.Defaults()), " ")
	}
	assert.Equal(t, "order=fifo max-retries=0 backoff=exponential:1s,1m,2 step-aside=false", changes(ask[api.GroupDetail](t, b, "group", "describe", name)))
	refused(t, at(a), 1, "exists with order=fifo", "group", "create", name, "--order", "auto")
	refused(t, at(a), 2, "max-retries -1", "group", "set", name, "--max-retries", "-1")

	a.CLI(t, "group", "set", name, "--order", "concurrent", "--backoff", "default", "--discard")
	start := time.Now()
	awaitGroup(t, b, name, "the change", func(g api.GroupDetail) bool {
		return changes(g) == "order=concurrent max-retries=0 discard=true step-aside=false"
	})
	if t.Logf("the change took %s to reach the other instance", time.Since(start)); lab.Accept {
		assert.Less(t, time.Since(start), 5*time.Second)
	}
	assert.Regexp(t, name+` +concurrent +idle`, a.CLI(t, "group", "list"))
	a.CLI(t, "group", "delete", name, "--yes")
	refused(t, at(a), 3, "gantry group create "+name, "group", "describe", name)
}

func sendAndReceive(t *testing.T, a, b *lab.Gantry) {
	s := newStream(t, a)
	sent := gantry(t, "one\r\n\ntwo\n", at(a), "send", s.topic, "--lines", "--message-group", "k", "--tag", "paid", "--property", "n=1,2")
	require.Len(t, strings.Fields(sent.stdout), 2, sent)
	gantry(t, "\xff\x00", at(a), "send", s.topic, "--tag", "paid")
	a.CLI(t, "send", s.topic, "filtered out", "--tag", "other")

	receive := []string{"receive", s.topic, "--group", s.group, "--tag", "paid"}
	got := b.CLI(t, append(receive, "--count", "3", "--wait", "1m", "--json")...)
	assert.Contains(t, got, fmt.Sprintf(`{"id":%q,"topic":%q,"tag":"paid","message_group":"k","properties":{"n":"1,2"},"attempt":1,"body":"one"}`,
		strings.Fields(sent.stdout)[0], s.topic))
	assert.Contains(t, got, `"body_base64":"/wA="`)
	refused(t, at(b), 1, "only 0 of 1 messages came", append(receive, "--count", "1", "--wait", "200ms")...)
	refused(t, at(b), 2, "ILLEGAL_FILTER_EXPRESSION", "receive", s.topic, "--group", s.group, "--sql", "a >")
}

func awaitState(t *testing.T, g *lab.Gantry, id, name, want string) {
	t.Helper()
	lab.Eventually(t, "the message to be "+want, func() error {
		report, err := api.NewClient(g.Admin, "").Message(t.Context(), id, "")
		for _, state := range report.Groups {
			if state.Group == name && state.State == want {
				return nil
			}
		}
		return fmt.Errorf("%+v: %w", report, err)
	})
}

func stuckKey(t *testing.T, a, b *lab.Gantry) {
	const key = "-it's $(stuck)"
	s, c := newStream(t, a), lab.Dial(t, b.Addr)
	ids := s.send(c, key, "1", "2", "3")
	free := s.send(c, "free", "4")
	got := s.take(c, 2)
	require.Equal(t, []string{"1", "4"}, bodies(got))
	require.NoError(t, c.Ack(t.Context(), s.group, got[1]))

	g := ask[api.GroupDetail](t, a, "group", "describe", s.group)
	assert.Equal(t, api.Progress{Backlog: 3, Lag: 4, InFlight: 1, Parked: 2}, g.Progress)
	assert.Contains(t, g.Why[0], fmt.Sprintf("The deepest key, %q, has 3; its first message is with %s", key, c.ID))
	assert.Regexp(t, c.ID+` +simple +1 +2 +100.0%`, a.CLI(t, "group", "describe", s.group))
	assert.Equal(t, []api.TopicGroup{{Name: s.group, Backlog: 3, Lag: 4}}, ask[api.TopicDetail](t, a, "topic", "describe", s.topic).Groups)
	assert.Regexp(t, `\$\(stuck\) +`+s.topic+` .* leased +`+c.ID+` +1 +\w+ +3\n`, a.CLI(t, "group", "blocked", s.group))
	awaitState(t, a, ids[0], s.group, api.StateLeased)
	awaitState(t, a, ids[2], s.group, api.StateParked)
	awaitState(t, a, free[0], s.group, api.StateDone)

	refused(t, at(a), 3, "no unsettled message", "group", "skip", s.group, "another", "--yes")
	assert.Contains(t, gantry(t, "", at(a), "group", "skip", s.group, "--yes", "--", key).stdout, ids[0])
	assert.Equal(t, []string{"2"}, bodies(s.take(c, 1)))
	awaitState(t, a, ids[0], s.group, api.StateDead)
	assert.Regexp(t, `(?s)Body: +1\n.*%DLQ%`+s.group+`.*`+s.group+` +dead`, a.CLI(t, "message", "show", ids[0], "--topic", s.topic))
	refused(t, at(a), 3, "no broker has a message", "message", "show", strings.Repeat("0", 32))
}

func hungConsumer(t *testing.T, a, b *lab.Gantry) {
	s, hung, other := newStream(t, a), lab.Dial(t, b.Addr), lab.Dial(t, a.Addr)
	s.send(hung, "", "1", "2")
	held := s.take(hung, 2)
	s.expectNothing(other)
	refused(t, at(a), 3, "has no consumer", "group", "evict", s.group, "nobody", "--yes")
	assert.Contains(t, a.CLI(t, "group", "evict", s.group, hung.ID, "--yes"), "gave up 2 messages")
	assert.ElementsMatch(t, bodies(held), bodies(s.take(other, 2)))

	// Brokers create a group that is pulled for, so deleting one with live consumers is the hard case.
	a.CLI(t, "group", "delete", s.group, "--yes")
	s.send(hung, "", "3")
	time.Sleep(time.Second)
	refused(t, at(a), 3, "no such group", "group", "describe", s.group)
}

func pauseAndReset(t *testing.T, a, b *lab.Gantry) {
	s, c := newStream(t, a), lab.Dial(t, b.Addr)
	s.send(c, "", "1")
	held := s.take(c, 1)
	a.CLI(t, "group", "pause", s.group)
	awaitGroup(t, b, s.group, "the pause", func(g api.GroupDetail) bool { return strings.Contains(g.Why[0], "gantry group resume") })
	s.send(c, "", "2")
	s.expectNothing(c)
	require.NoError(t, c.Ack(t.Context(), s.group, held...))

	refused(t, at(a), 2, "earliest, latest or a time", "group", "reset", s.group, "--to", "auto", "--yes")
	assert.Contains(t, a.CLI(t, "group", "reset", s.group, "--to", "2001-01-01T00:00:00Z", "--yes"), "1 queue to 2001")
	a.CLI(t, "group", "resume", s.group)
	assert.Equal(t, []string{"1", "2"}, bodies(s.take(c, 2)))
	a.CLI(t, "group", "reset", s.group, "--to", "latest", "--topic", s.topic, "--yes")
	awaitGroup(t, a, s.group, "an empty backlog", func(g api.GroupDetail) bool { return g.Why[0] == "It is caught up." })
}

func deadLetters(t *testing.T, a, b *lab.Gantry) {
	s, c := newStream(t, a), lab.Dial(t, b.Addr)
	bystander := stream{t, s.topic, lab.Name("group")}
	a.CLI(t, "group", "create", bystander.group, "--start", "earliest")
	ids := s.send(c, "", "1", "2", "\x1b[2J3", "4", "5")
	require.NoError(t, c.Ack(t.Context(), bystander.group, bystander.take(c, 5)...))
	kill := func(n int) (texts []string) {
		for _, m := range s.take(c, n) {
			require.NoError(t, c.Forward(t.Context(), s.group, m))
			texts = append(texts, string(m.GetBody()))
		}
		return texts
	}
	left := func(n int64) {
		awaitGroup(t, b, s.group, "the count of dead letters", func(g api.GroupDetail) bool { return g.DeadLetters == n })
	}
	for dead := range int64(5) { // one at a time, as copies that are made at once have no order
		kill(1)
		left(dead + 1)
	}
	table := a.CLI(t, "dlq", "list", s.group, "--limit", "3")
	assert.Contains(t, table, `"\x1b[2J3"`, "a body cannot steer the terminal")
	assert.Contains(t, table, "3 of 5 shown")

	a.CLI(t, "dlq", "redrive", s.group, "--id", ids[1], "--yes")
	refused(t, at(b), 3, "still to be redriven", "dlq", "redrive", s.group, "--id", ids[1], "--yes")
	again := s.take(c, 1)
	assert.Equal(t, ids[1], again[0].GetSystemProperties().GetMessageId())
	assert.Equal(t, s.topic, again[0].GetTopic().GetName())
	assert.EqualValues(t, 1, again[0].GetSystemProperties().GetDeliveryAttempt())
	awaitState(t, a, ids[1], s.group, api.StateLeased)
	assert.Contains(t, b.CLI(t, "dlq", "redrive", s.group, "--limit", "1", "--yes"), "1 redriven, 3 left")
	assert.Contains(t, b.Log(), `result="1 redriven, 3 left"`)
	assert.Equal(t, []string{"1"}, bodies(s.take(c, 1)))

	// These die again while the redrive runs, which must end all the same.
	start, done := time.Now(), make(chan result)
	go func() { done <- gantry(t, "", at(a), "dlq", "redrive", s.group, "--rate", "2", "--yes") }()
	assert.Equal(t, []string{"\x1b[2J3", "4", "5"}, append(kill(1), kill(2)...))
	redrive := <-done
	assert.Contains(t, redrive.stdout, "3 redriven, 0 left")
	assert.Contains(t, redrive.stderr, "1 redriven, 2 left")
	assert.GreaterOrEqual(t, time.Since(start), time.Second)
	left(3)
	bystander.expectNothing(c)
}

func apply(t *testing.T, a, b *lab.Gantry) {
	topic, name := lab.Name("topic"), lab.Name("group")
	manifest := func(queues int, settings string) string {
		return writeFile(t, fmt.Sprintf("\ufefftopics:\r\n- {name: %s, queues: %d}\r\ngroups:\r\n- {name: %s, %s}\r\n", topic, queues, name, settings))
	}
	refused(t, at(a), 2, "max-retry", "apply", "-f", manifest(1, "max-retry: 3"))
	refused(t, at(a), 2, "group "+name+": invalid park-limit", "apply", "-f", manifest(1, "park-limit: 0"))
	assert.Contains(t, a.CLI(t, "apply", "-f", manifest(1, "order: fifo"), "--dry-run"), "group "+name+" created: order=fifo")
	refused(t, at(a), 3, "no such topic", "topic", "describe", topic)

	a.CLI(t, "apply", "-f", manifest(1, "order: fifo, paused: true"))
	changes := ask[[]api.Change](t, b, "apply", "-f", manifest(2, "start: 2026-05-01T12:00:00+02:00, backoff: '1s, 1m'"))
	assert.Equal(t, "updated", changes[0].Action)
	assert.Equal(t, "order=auto backoff=1s,1m start=2026-05-01T10:00:00Z", changes[1].Detail, "what is left out is the default, but a pause stays")
}

func repin(t *testing.T, a, b *lab.Gantry) {
	s, c := newStream(t, a), lab.Dial(t, b.Addr)
	s.send(c, "key", "1")
	held := s.take(c, 1)
	a.CLI(t, "topic", "set", s.topic, "--queues", "2")
	assert.Regexp(t, `broker-a +0 .* yes .*\nbroker-a +1 .* no `, a.CLI(t, "topic", "describe", s.topic))

	started := ask[api.Repin](t, a, "topic", "repin", s.topic, "--yes")
	assert.Equal(t, api.RepinDraining, started.State)
	assert.Equal(t, []api.RepinBacklog{{Name: s.group, Backlog: 1}}, started.Groups)
	require.NoError(t, c.Ack(t.Context(), s.group, held...))
	// Waiting takes a quarter of a minute, for sends that may be under way.
	assert.Contains(t, b.CLI(t, "topic", "repin", s.topic, "--yes", lab.Size("--force", "--wait")), "use all its 2 queues")
}

func timedMessage(t *testing.T, a, b *lab.Gantry) {
	s := newStream(t, a)
	s.expectNothing(lab.Dial(t, b.Addr))
	id := strings.TrimSpace(b.CLI(t, "send", s.topic, "later", "--delay", "1h"))
	awaitState(t, a, id, s.group, api.StatePending)
}
