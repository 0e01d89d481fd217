package legacy

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"gantry/lease"
	"gantry/storage/embedded/embeddedtest"
	"gantry/storage/remoting"
)

func TestRepliesNameGantryAndRequestsArriveUnchanged(t *testing.T) {
	t.Parallel()
	env := startBrokers(t, 2)
	in := start(t, env, Config{})
	signer := remoting.Credentials{AccessKey: "someone", SecretKey: "a secret"}
	env.Intercept(func(c embeddedtest.Call) *remoting.Command {
		assert.Equal(t, remoting.Signature(c.Command, signer.SecretKey), c.Fields[remoting.FieldSignature])
		assert.Equal(t, c.Fields["n"], c.Server)
		return c.Serve()
	}, remoting.ReqSendV2, remoting.ReqSendBatch)

	entry := remoting.AppendBatchEntry(nil, remoting.BatchEntry{Body: []byte("batched")})
	for name, address := range in.route() {
		standIn := netip.MustParseAddrPort(address)
		require.True(t, in.ports.ports.advertises(int(standIn.Port())))
		main, vip := dial(t, address), dial(t, netip.AddrPortFrom(standIn.Addr(), standIn.Port()-vipDistance).String())
		var ids []string
		for i, req := range []*remoting.Command{
			remoting.NewRequest(remoting.ReqSendV2, sendFields("n", name), bytes.Repeat([]byte("large"), 200_000)),
			remoting.NewRequest(remoting.ReqSendBatch, sendFields("n", name, "m", "true"), bytes.Repeat(entry, 2)),
		} {
			req.JSON = i == 0
			reply, err := vip.Call(t.Context(), signer.Sign(req))
			require.NoError(t, err)
			require.NoError(t, reply.Err())
			ids = append(ids, strings.Split(reply.Fields["msgId"], ",")...)
		}
		require.Len(t, ids, 3)
		for _, id := range ids {
			host, offset, err := remoting.ParseOffsetID(id)
			require.NoError(t, err)
			require.Equal(t, standIn, host)
			record, err := remoting.DecodeRecord(main.ok(remoting.ReqViewMessage, remoting.Fields{"offset": remoting.Itoa(offset)}, nil).Body)
			require.NoError(t, err)
			require.Equal(t, id, record.OffsetID())
		}
		records, err := remoting.DecodeRecords(main.ok(remoting.ReqPull, pullFields("readers"), nil).Body)
		require.NoError(t, err)
		require.Equal(t, ids[0], records[0].OffsetID())
		require.Equal(t, remoting.BodyCRC(records[0].Body), records[0].BodyCRC)
	}
}

func TestPipelinedRequestsAndRefusalsKeepTheirFrames(t *testing.T) {
	t.Parallel()
	c := start(t, startBrokers(t, 1), Config{}).broker()
	var senders sync.WaitGroup
	for i := range 16 {
		senders.Go(func() {
			for j := range 20 {
				body := bytes.Repeat([]byte{byte(i)}, 1+i*j*j*20)
				reply, err := c.Call(t.Context(), remoting.NewRequest(remoting.ReqSendV2, sendFields(), body))
				if !assert.NoError(t, err) || !assert.NoError(t, reply.Err()) {
					return
				}
				_, offset, _ := remoting.ParseOffsetID(reply.Fields["msgId"])
				record, _ := remoting.DecodeRecord(c.call(remoting.ReqViewMessage, remoting.Fields{"offset": remoting.Itoa(offset)}, nil).Body)
				assert.True(t, bytes.Equal(body, record.Body))
				assert.Equal(t, remoting.RespUnsupported, c.call(remoting.ReqUpdateBrokerConfig, nil, body).Code)
			}
		})
	}
	senders.Wait()
}

func TestOnlyListedRequestsPass(t *testing.T) {
	t.Parallel()
	env := startBrokers(t, 1)
	safe, open := start(t, env, Config{}), start(t, env, Config{AllowAdmin: true})

	never := []int{remoting.ReqRegisterBroker, remoting.ReqUnregisterBroker, 322, 318, remoting.ReqUpdateBrokerConfig, 200050}
	for _, c := range []client{open.nameServer(), open.broker()} {
		for _, code := range never {
			require.Contains(t, c.call(code, nil, nil).Remark, "never relayed")
		}
	}
	require.Zero(t, env.Count(never...))

	topicFields := remoting.Fields{"topic": "new", "readQueueNums": "1", "writeQueueNums": "1", "perm": "6"}
	require.Contains(t, safe.broker().call(remoting.ReqPutTopic, topicFields, nil).Remark, "--legacy-allow-admin")
	open.broker().ok(remoting.ReqPutTopic, topicFields, nil)

	entry := remoting.Fields{"namespace": "ORDER_TOPIC_CONFIG", "key": "k", "value": "v"}
	require.Contains(t, safe.nameServer().call(remoting.ReqPutKV, entry, nil).Remark, "--legacy-allow-admin")
	open.nameServer().ok(remoting.ReqPutKV, entry, nil)
	require.Equal(t, "v", safe.nameServer().ok(remoting.ReqGetKV, entry, nil).Fields["value"])
	entry["namespace"] = "GANTRY_default"
	require.Contains(t, open.nameServer().call(remoting.ReqPutKV, entry, nil).Remark, "Gantry's catalog")

	require.Contains(t, safe.broker().call(remoting.ReqSendV2, sendFields("n", "broker-z"), []byte("x")).Remark, "refresh the route")
	require.Contains(t, open.broker().call(remoting.ReqSendV2, sendFields("b", "GANTRY_TIMER"), []byte("x")).Remark, "Gantry's own")
	require.Contains(t, open.broker().call(remoting.ReqPull, remoting.Fields{"topic": "GANTRY_TIMER_2"}, nil).Remark, "Gantry's own")
	require.Zero(t, env.Count(remoting.ReqSendV2, remoting.ReqPull))
}

func jsonFrame(header string) []byte {
	frame := binary.BigEndian.AppendUint32(nil, uint32(len(header)+4))
	return append(binary.BigEndian.AppendUint32(frame, uint32(len(header))), header...)
}

func TestBadFramesEndTheConnection(t *testing.T) {
	t.Parallel()
	env := startBrokers(t, 1)
	in := start(t, env, Config{})
	for name, frame := range map[string][]byte{
		"PROXY header":   []byte("PROXY TCP4 10.0.0.1 10.0.0.2 1 2\r\n"),
		"over 16 MiB":    {1, 0, 0, 1, 0, 0, 0, 0},
		"not JSON":       jsonFrame(`{code:310}`),
		"code twice":     jsonFrame(`{"code":25,"code":310}`),
		"other case":     jsonFrame(`{"code":310,"Code":25}`),
		"underscore":     jsonFrame(`{"code":310,"_code":25}`),
		"escaped":        jsonFrame(`{"code":310,"c\u006fde":25}`),
		"hidden request": jsonFrame(`{"code":25,"flag":1,"FLAG":0}`),
		"quoted code":    jsonFrame(`{"code":"310"}`),
	} {
		conn := dialRaw(t, in.route()["broker-a"])
		_, err := conn.Write(frame)
		require.NoError(t, err)
		_, err = remoting.ReadFrame(bufio.NewReader(conn))
		require.ErrorIs(t, err, io.EOF, name)
	}
	require.Zero(t, env.Count(remoting.ReqSendV2, remoting.ReqUpdateBrokerConfig))
	in.broker().ok(remoting.ReqSendV2, sendFields(), []byte("still served"))
}

func TestABrokerThatTrustsGantrysAddressIsNotRelayedTo(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ whitelisted, refusal string }{
		"global":  {"", "a global whitelist"},
		"account": {"someone", "the whitelist of the account someone"},
		"nobody":  {"another", ""},
	} {
		t.Run(name, func(t *testing.T) {
			env := startBrokers(t, 1)
			env.Intercept(func(call embeddedtest.Call) *remoting.Command {
				if call.Fields[remoting.FieldAccessKey] == c.whitelisted {
					return remoting.OK(nil, []byte("brokerName=broker-a\naclEnable=true\n"))
				}
				return remoting.Errorf(remoting.RespError, "AclException")
			}, remoting.ReqBrokerConfig)
			fields := sendFields(remoting.FieldAccessKey, "someone")
			reply := start(t, env, Config{}).broker().call(remoting.ReqSendV2, fields, []byte("x"))
			require.Equal(t, c.refusal == "", reply.Code == remoting.RespOK)
			require.Contains(t, reply.Remark, c.refusal)
			start(t, env, Config{AllowUnsigned: true}).broker().ok(remoting.ReqSendV2, fields, []byte("x"))
		})
	}
}

func TestALeasedGroupRefusesLegacyConsumersAndListsItsOwn(t *testing.T) {
	t.Parallel()
	env := startBrokers(t, 1)
	in := start(t, env, Config{})
	in.leases.set("leased", lease.Member{Client: lease.Client{ID: "v5-client", Language: "GOLANG", Push: true}})
	c := in.broker()
	c.ok(remoting.ReqSendV2, sendFields(), []byte("x"))

	for _, reply := range []*remoting.Command{
		c.call(remoting.ReqHeartbeat, nil, heartbeat(t, "old", "leased")),
		c.call(remoting.ReqPull, pullFields("leased"), nil),
		c.call(remoting.ReqUpdateOffset, pullFields("leased"), nil),
		c.call(remoting.ReqSendBack, remoting.Fields{"group": "leased"}, nil),
		c.call(remoting.ReqLockQueues, nil, []byte(`{"consumerGroup":"leased"}`)),
	} {
		require.Equal(t, remoting.RespNoPermission, reply.Code)
		require.Contains(t, reply.Remark, "group leased is leased")
	}

	var list remoting.ConsumerConnections
	require.NoError(t, remoting.UnmarshalJSON(c.ok(remoting.ReqConsumerConnections, pullFields("leased"), nil).Body, &list))
	require.Equal(t, []remoting.Connection{{ClientID: "v5-client", Language: "GO", Version: firstV5Version}}, list.Connections)
	require.Equal(t, "paid", list.Subscriptions[topic].Expression)

	// The same process's other groups go on.
	c.ok(remoting.ReqHeartbeat, nil, heartbeat(t, "old", "leased", "classic"))
	c.ok(remoting.ReqPull, pullFields("classic"), nil)
	require.Eventually(t, func() bool { return in.leases.wasNoted("classic") }, patience, glance)
	require.False(t, in.leases.wasNoted("leased"))

	in.leases.set("leased")
	require.Eventually(t, func() bool { return c.call(remoting.ReqPull, pullFields("leased"), nil).Err() == nil }, patience, glance)
}

func TestBothSidesEndTogetherAndConsumersNameTheirQueues(t *testing.T) {
	t.Parallel()
	env := startBrokers(t, 1)
	in := start(t, env, Config{})
	const info = `{"mqTable":{{"brokerName":"broker-a","queueId":0,"topic":"orders"}:{"droped":false},` +
		`{"brokerName":"broker-a","queueId":1,"topic":"orders"}:{"droped":true}}}`
	owner := client{remoting.NewConn(dialRaw(t, in.route()["broker-a"]), remoting.ConnConfig{
		Handler: func(context.Context, *remoting.Conn, *remoting.Command) *remoting.Command {
			return remoting.OK(nil, []byte(info))
		},
	}), t}
	mute := in.broker()
	owner.ok(remoting.ReqHeartbeat, nil, heartbeat(t, "a", "classic"))
	mute.ok(remoting.ReqHeartbeat, nil, heartbeat(t, "b", "classic"))
	want := []Consumer{{"a", []remoting.MessageQueue{{BrokerName: "broker-a", Topic: topic}}}, {ID: "b"}}
	listed := func(c *assert.CollectT) {
		consumers, err := Consumers(t.Context(), env.Cluster, "classic")
		require.NoError(c, err)
		require.Equal(c, want, consumers)
	}
	require.EventuallyWithT(t, listed, patience, glance)

	mute.Close()
	want = want[:1]
	require.EventuallyWithT(t, listed, patience, glance)
	env.StopBrokers()
	owner.requireClosed()
}

func TestAClientWithTwoConnectionsIsListedOnce(t *testing.T) {
	t.Parallel()
	env := startBrokers(t, 1)
	env.Intercept(func(embeddedtest.Call) *remoting.Command {
		return remoting.OK(nil, []byte(`{"consumerIdList":["a","b","a"]}`))
	}, remoting.ReqConsumerList)
	reply := start(t, env, Config{}).broker().ok(remoting.ReqConsumerList, pullFields("classic"), nil)
	require.JSONEq(t, `{"consumerIdList":["a","b"]}`, string(reply.Body))
}

func TestShutdownAnswersSendsInFlight(t *testing.T) {
	t.Parallel()
	env := startBrokers(t, 1)
	in := start(t, env, Config{})
	c := in.broker()
	var stopping sync.WaitGroup
	defer stopping.Wait()
	env.Intercept(embeddedtest.First(1, func(call embeddedtest.Call) *remoting.Command {
		stopping.Go(in.stop)
		assert.Eventually(t, func() bool {
			return strings.Contains(c.call(remoting.ReqSendV2, sendFields(), []byte("late")).Remark, "stopping")
		}, patience, glance)
		return call.Serve()
	}), remoting.ReqSendV2)
	c.ok(remoting.ReqSendV2, sendFields(), []byte("in flight"))
	c.requireClosed()
}

func TestTLS(t *testing.T) {
	t.Parallel()
	certified := httptest.NewTLSServer(nil)
	defer certified.Close()
	in := start(t, startBrokers(t, 1), Config{TLS: &tls.Config{Certificates: certified.TLS.Certificates}, RequireTLS: true})
	secure := func(address string) client {
		return client{remoting.NewConn(tls.Client(dialRaw(t, address), &tls.Config{InsecureSkipVerify: true}), remoting.ConnConfig{}), t}
	}
	address := brokersIn(secure(in.facade.Addr().String()).ok(remoting.ReqClusterInfo, nil, nil).Body)[0].Address
	secure(address).ok(remoting.ReqSendV2, sendFields(), []byte("x"))
	for _, plain := range []client{in.nameServer(), dial(t, address)} {
		_, err := plain.Call(t.Context(), remoting.NewRequest(remoting.ReqClusterInfo, nil, nil))
		require.ErrorIs(t, err, remoting.ErrClosed)
	}
}

func TestConnectionLimit(t *testing.T) {
	t.Parallel()
	in := start(t, startBrokers(t, 1), Config{MaxConnections: 1})
	first := in.nameServer()
	first.ok(remoting.ReqClusterInfo, nil, nil)
	in.nameServer().requireClosed()
	first.ok(remoting.ReqClusterInfo, nil, nil)
}

func TestBadSettings(t *testing.T) {
	t.Parallel()
	facade, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer facade.Close()
	taken := int(addrPortOf(facade.Addr()).Port())
	for want, cfg := range map[string]Config{
		"without a port":   {Advertise: "gantry:9876"},
		"clients can dial": {Advertise: "0.0.0.0"},
		"such as 12002":    {Pins: map[string]int{"b:1": 12000}},
		"HOST:PORT":        {Pins: map[string]int{"broker-a": 12002}},
		"pinned to both":   {Pins: map[string]int{"a:1": 12002, "b:1": 12002}},
		"already in use":   {Ports: PortRange{taken, taken + 3}},
	} {
		_, err := New(cfg, facade, nil)
		require.ErrorContains(t, err, want)
	}
	for _, text := range []string{"", "12000", "12000-12001", "9-2", "0-3", "65533-65536", "1-4096", "a-b"} {
		require.Error(t, new(PortRange).Set(text), text)
	}
}

func BenchmarkFilters(b *testing.B) {
	in := start(b, startBrokers(b, 1), Config{})
	slot, err := in.ports.resolve(b.Context(), int(netip.MustParseAddrPort(in.route()["broker-a"]).Port()))
	require.NoError(b, err)
	s := &session{relay: in.Relay, slot: slot, host: hostOf("", netip.MustParseAddr("10.0.0.1")), pending: map[int32]call{}}
	req := remoting.NewRequest(remoting.ReqSendV2, sendFields("i", "UNIQ_KEY\x017F0000010001\x02WAIT\x01true\x02", "j", "0", "k", "false"), make([]byte, 1024))
	req.JSON = true
	request, _ := req.AppendFrame(nil)
	id := remoting.OffsetID(netip.MustParseAddrPort(slot.Address), 1)
	reply, _ := remoting.OK(remoting.Fields{"msgId": id, "queueId": "0", "queueOffset": "1", "MSG_REGION": "r"}, nil).Answering(req).AppendFrame(nil)
	b.ReportAllocs()
	for b.Loop() {
		_, _ = s.fromClient(b.Context(), request)
		_, _ = s.fromBroker(b.Context(), reply)
	}
}
