package legacy

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"gantry/lease"
	"gantry/storage/embedded"
	"gantry/storage/embedded/embeddedtest"
	"gantry/storage/remoting"
)

const (
	topic    = "orders"
	patience = 30 * time.Second
	glance   = 10 * time.Millisecond
)

// roster stands for the lease engine's list of v5 consumers.
type roster struct {
	mu      sync.Mutex
	members map[string][]lease.Member
	noted   []string
}

func (r *roster) set(group string, members ...lease.Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.members = map[string][]lease.Member{group: members}
}

func (r *roster) Members(_ context.Context, group string) ([]lease.Member, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.members[group], nil
}

func (*roster) Subscriptions(context.Context, string) ([]lease.Subscription, error) {
	return []lease.Subscription{{Topic: topic, Kind: "TAG", Expression: "paid"}}, nil
}

func (r *roster) NoteLegacy(_ context.Context, group string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.noted = append(r.noted, group)
	return nil
}

func (r *roster) wasNoted(group string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(r.noted, group)
}

// instance is a running relay.
type instance struct {
	*Relay
	t      testing.TB
	leases *roster
	stop   func()
}

func startBrokers(t testing.TB, count int) *embeddedtest.Env {
	env := embeddedtest.Start(t, embedded.Config{Brokers: count})
	env.Topic(topic, 1)
	return env
}

func start(t testing.TB, env *embeddedtest.Env, cfg Config) *instance {
	facade, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	clients, leases := env.NewClients(), new(roster)
	cfg.Cluster, cfg.Catalog, cfg.Leases, cfg.Drain = clients.Cluster, clients.Catalog, cmp.Or[Leases](cfg.Leases, leases), time.Millisecond
	relay, err := New(cfg, facade, env.Log)
	require.NoError(t, err)
	return &instance{relay, t, leases, embeddedtest.Run(t, relay.Run)}
}

// freeRange finds ports for a test that sets them.
func freeRange(t testing.TB, size int) PortRange {
	listeners, bound, err := bindPorts(Config{}, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	// The block's first port stays taken, so that other searches pass it over.
	t.Cleanup(func() { closeAll(listeners[:1]) })
	closeAll(listeners[1:])
	return PortRange{bound.First + 4, bound.First + 4 + size - 1}
}

type client struct {
	*remoting.Conn
	t testing.TB
}

func dialRaw(t testing.TB, address string) net.Conn {
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func dial(t testing.TB, address string) client {
	return client{remoting.NewConn(dialRaw(t, address), remoting.ConnConfig{}), t}
}

func (c client) call(code int, fields remoting.Fields, body []byte) *remoting.Command {
	c.t.Helper()
	reply, err := c.Call(c.t.Context(), remoting.NewRequest(code, fields, body))
	require.NoError(c.t, err)
	return reply
}

func (c client) ok(code int, fields remoting.Fields, body []byte) *remoting.Command {
	c.t.Helper()
	reply := c.call(code, fields, body)
	require.NoError(c.t, reply.Err())
	return reply
}

func (c client) requireClosed() {
	c.t.Helper()
	select {
	case <-c.Done():
	case <-time.After(patience):
		c.t.Fatal("the connection stays open")
	}
}

func (in *instance) nameServer() client { return dial(in.t, in.facade.Addr().String()) }

// route returns the address that the facade gives for each broker name.
func (in *instance) route() map[string]string {
	in.t.Helper()
	addresses := map[string]string{}
	for _, b := range brokersIn(in.nameServer().ok(remoting.ReqRoute, remoting.Fields{"topic": topic}, nil).Body) {
		addresses[b.Name] = b.Address
	}
	return addresses
}

func (in *instance) broker() client { return dial(in.t, in.route()["broker-a"]) }

func sendFields(more ...string) remoting.Fields {
	fields := remoting.Fields{"a": "producers", "b": topic, "c": "TBW102", "d": "4", "e": "0", "f": "0", "g": "1", "h": "0"}
	for pair := range slices.Chunk(more, 2) {
		fields[pair[0]] = pair[1]
	}
	return fields
}

func pullFields(group string) remoting.Fields {
	return remoting.Fields{
		"consumerGroup": group, "topic": topic, "queueId": "0", "queueOffset": "0", "maxMsgNums": "32", "sysFlag": "4",
		"commitOffset": "0", "suspendTimeoutMillis": "0", "subscription": "*", "subVersion": "0",
	}
}

func heartbeat(t testing.TB, clientID string, groups ...string) []byte {
	beat := remoting.Heartbeat{ClientID: clientID, Producers: []remoting.ProducerData{{Group: innerProducer}}}
	for _, group := range groups {
		beat.Consumers = append(beat.Consumers, remoting.ConsumerData{Group: group, MessageModel: "CLUSTERING"})
	}
	body, err := remoting.MarshalJSON(beat)
	require.NoError(t, err)
	return body
}
