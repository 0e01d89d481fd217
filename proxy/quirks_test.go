package proxy

import (
	"testing"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"github.com/stretchr/testify/require"

	"gantry/lease/group"
)

func fifoOrder(p *group.Patch) { p.Order = new(group.FIFO) }

func TestQuirks(t *testing.T) {
	f := newFleet(t)
	addr := f.serve(Config{}).addr
	sdk := func(t *testing.T, language string) *testClient { return dial(t, addr).with("x-mq-language", language) }
	run := func(name string, test func(t *testing.T)) {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t) })
	}

	run("digest", func(t *testing.T) {
		topic := f.topic()
		requireOK(t, sdk(t, "").send(newMessage(topic, "c"))) // Its CRC32 starts with a zero.
		for language, want := range map[string]*v2.Digest{
			"JAVA":   {Type: v2.DigestType_CRC32, Checksum: "6B9DF6F"},
			"GO":     {Type: v2.DigestType_CRC32, Checksum: "6B9DF6F"},
			"PYTHON": {Type: v2.DigestType_CRC32, Checksum: "06B9DF6F"},
			"HTTP":   {Type: v2.DigestType_CRC32, Checksum: "112844655"},
			"DOTNET": {Type: v2.DigestType_MD5, Checksum: "4A8A08F09D37B73795649038408B5F33"},
		} {
			got := sdk(t, language).receiveOne(simpleReceive(f.group(), topic, 0)).GetSystemProperties().GetBodyDigest()
			require.Equal(t, want.GetType(), got.GetType(), language)
			require.Equal(t, want.GetChecksum(), got.GetChecksum(), language)
		}
	})
	run("emptyPushIsOK", func(t *testing.T) {
		topic, name := f.topic(), f.group()
		requireStatus(t, sdk(t, "GO").receive(pushReceive(name, topic, 0)).Status, v2.Code_OK, "")
		requireStatus(t, sdk(t, "GO").receive(simpleReceive(name, topic, 0)).Status, v2.Code_MESSAGE_NOT_FOUND, "")
		requireStatus(t, sdk(t, "CPP").receive(pushReceive(name, topic, 0)).Status, v2.Code_MESSAGE_NOT_FOUND, "")
	})
	run("singleFIFO, and no runs for push consumers", func(t *testing.T) {
		topic := f.topic()
		var batch []*v2.Message
		for _, key := range []string{"a", "a", "b"} {
			m := newMessage(topic, key)
			m.SystemProperties.MessageGroup = &key
			batch = append(batch, m)
		}
		requireOK(t, sdk(t, "").send(batch...))
		require.Len(t, sdk(t, "CPP").receive(pushReceive(f.group(fifoOrder), topic, patience)).messages, 1)
		require.Len(t, sdk(t, "GO").receive(pushReceive(f.group(fifoOrder), topic, patience)).messages, 2)
		require.Len(t, sdk(t, "GO").receive(simpleReceive(f.group(fifoOrder), topic, patience)).messages, 3)
	})
	run("exponentialOnly and firstSettingsDelay", func(t *testing.T) {
		name, began := f.group(), time.Now()
		policy := must(sdk(t, "HTTP").announce(consumerOf(name)).Recv()).GetSettings().GetBackoffPolicy()
		require.GreaterOrEqual(t, time.Since(began), 500*time.Millisecond)
		require.EqualValues(t, 17, policy.GetMaxAttempts())
		require.Equal(t, time.Second, policy.GetExponentialBackoff().GetInitial().AsDuration())
	})
	run("routeDelay", func(t *testing.T) {
		c, topic := sdk(t, "PYTHON"), f.topic()
		for range 2 { // the second has its connection and a cached route
			began := time.Now()
			require.NotEmpty(t, c.route(topic).GetMessageQueues())
			require.GreaterOrEqual(t, time.Since(began), 25*time.Millisecond)
		}
	})
	run("millisAsSeconds", func(t *testing.T) {
		for release, want := range map[string]int64{"1.0.8": 1000, "1.0.10": 1, "1.1.0": 1} {
			reply := must(sdk(t, "HTTP").with("x-mq-client-version", release).announce(consumerOf("any")).Recv())
			require.Equal(t, want, reply.GetSettings().GetBackoffPolicy().GetExponentialBackoff().GetInitial().GetSeconds(), release)
		}
	})
	run("noDeliveryFrame", func(t *testing.T) {
		topic := f.topic()
		requireOK(t, sdk(t, "").send(newMessage(topic, "body")))
		require.False(t, sdk(t, "RUST").receive(simpleReceive(f.group(), topic, patience)).deliveryFrame)
		require.True(t, sdk(t, "JAVA").receive(simpleReceive(f.group(), topic, patience)).deliveryFrame)
	})
	run("a push consumer's error comes late", func(t *testing.T) {
		began := time.Now()
		requireStatus(t, sdk(t, "RUST").receive(pushReceive("missing", "missing", 0)).Status, v2.Code_CONSUMER_GROUP_NOT_FOUND, "")
		require.GreaterOrEqual(t, time.Since(began), pushErrorDelay)
	})
}
