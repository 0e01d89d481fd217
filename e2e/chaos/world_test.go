//go:build interop

// Package chaos checks the promises under a seeded schedule of faults. With the chaos or accept build tag the runs
// have their full size; flags such as -seed and -faults go after -args.
package chaos

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"gantry/e2e/faults/rig"
	"gantry/e2e/lab"
	"gantry/lease/group"
)

var line = flag.String("line", string(lab.V4), "RocketMQ release: 4.9.7 or 5.5.1")

func TestMain(m *testing.M) { lab.Main(m) }

// A world is three instances, two brokers, two name servers and a Redis, all joined by wires, under every kind of
// traffic.
type world struct {
	*testing.T
	*rig.Fleet
	cluster *lab.Cluster
	redis   *lab.Redis

	redisWire, balancer    *rig.Wire
	nameWires, brokerWires []*rig.Wire

	flows  []*rig.Flow
	v5     []rig.Traffic // the flows and the SDK clients
	legacy []rig.Traffic
}

// newWorld starts traffic of about this many messages a second.
func newWorld(t *testing.T, rate int) *world {
	w := &world{T: t, redis: lab.StartRedis(t), cluster: lab.StartCluster(t, lab.ClusterConfig{
		Line: lab.Line(*line), Brokers: 2, NameServers: 2,
		// Timers are flushed as on a stock broker, since that decides what a crash does to them.
		Broker: lab.Settings{"transactionCheckInterval": "3000", "transactionCheckMax": "1000", "timerFlushIntervalMs": "1000"},
	})}
	w.redisWire = rig.NewWire(t, w.redis.Addr)
	w.nameWires, w.brokerWires = rig.Reroute(t, w.cluster)
	var nameServers []string
	for _, wire := range w.nameWires {
		nameServers = append(nameServers, wire.Addr)
	}
	w.Fleet = rig.StartFleet(t, rig.FleetConfig{Namesrv: strings.Join(nameServers, ","), Redis: "redis://" + w.redisWire.Addr, Instances: 3, Legacy: rig.Full})
	w.balancer = rig.NewWire(t, w.Addrs()...)

	minor := max(rate/25, 20)
	for _, config := range []rig.FlowConfig{
		{Name: "unordered", Rate: rate / 2},
		{Name: "keyed", Rate: rate / 6, Keys: 400},
		{Name: "fifo", Rate: rate / 6, Keys: 80, Order: group.FIFO},
		{Name: "timed", Rate: minor, Timed: true},
	} {
		flow := w.StartFlow(t, config)
		w.flows, w.v5 = append(w.flows, flow), append(w.v5, flow)
	}
	w.v5 = append(w.v5, w.StartSDK(t, w.balancer.Addr, minor), w.StartTransactions(t, w.balancer.Addr, minor))
	if rig.Full { // after a fault its clients wait for their own 30 s timers
		w.legacy = append(w.legacy, w.StartLegacy(t, minor))
	}
	rig.AwaitService(t, w.all()...)
	return w
}

func (w *world) all() []rig.Traffic { return slices.Concat(w.v5, w.legacy) }

func (w *world) sent() (n int) {
	for _, traffic := range w.all() {
		n += traffic.Sent()
	}
	return n
}

func (w *world) finish() {
	for _, traffic := range w.all() {
		traffic.Finish(w.T)
	}
}
