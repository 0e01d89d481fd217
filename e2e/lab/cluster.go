package lab

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// A Line is a RocketMQ release.
type Line string

// The two releases that Gantry is tested against.
const (
	V4 Line = "4.9.7"
	V5 Line = "5.5.1"
)

// Lines lists both.
var Lines = []Line{V4, V5}

// ClusterName is the brokerClusterName of every broker.
const ClusterName = "DefaultCluster"

func (l Line) jars() Maven {
	artifacts := []string{"namesrv", "broker", "tools"}
	if l == V5 {
		artifacts = append(artifacts, "proxy")
	}
	var m Maven
	for _, artifact := range artifacts {
		m = append(m, "org.apache.rocketmq:rocketmq-"+artifact+":"+string(l))
	}
	return m
}

// Settings are the keys and values of a server's properties file.
type Settings map[string]string

func merge(layers ...Settings) Settings {
	merged := Settings{}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	return merged
}

// cheapJVM trades top speed for a quick start and little background work.
var cheapJVM = []string{"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:ActiveProcessorCount=2"}

// cheapBroker goes with cheapJVM, on which a 5.x broker would spend a third of a core on scanning its timer wheel for
// changes every second.
var cheapBroker = Settings{"timerFlushIntervalMs": "60000"}

// brokerDefaults keep the store small, and keep a busy test machine from looking like an overloaded broker.
var brokerDefaults = Settings{
	"brokerClusterName":           ClusterName,
	"brokerIP1":                   "127.0.0.1",
	"brokerIP2":                   "127.0.0.1",
	"mappedFileSizeCommitLog":     "67108864",
	"mappedFileSizeConsumeQueue":  "2000000",
	"mappedFileSizeTimerLog":      "5200000",
	"maxHashSlotNum":              "100000",
	"maxIndexNum":                 "400000",
	"pullMessageThreadPoolNums":   "4",
	"waitTimeMillsInSendQueue":    "10000",
	"osPageCacheBusyTimeOutMills": "10000",
	"registerNameServerPeriod":    "10000",
}

// ClusterConfig describes a cluster. Only Line is required.
type ClusterConfig struct {
	Line        Line
	NameServers int // default 1
	Brokers     int // masters without replicas, named broker-a onwards; default 1, negative for none

	NameServer Settings          // added to every name server's settings
	Broker     Settings          // added to every broker's settings
	Files      map[string]string // written below every server's ROCKETMQ_HOME, by relative path
	JVM        []string          // replaces the brokers' cheap JVM flags

	// TLS is offered beside plaintext. Without it a cheap JVM is spared making keys, which is most of its start.
	TLS bool
	// Admin switches on the line's access control (ACL 1.0 or 2.0) with this account as its administrator.
	Admin *Account
	// Controller runs a controller in the name server, for [Cluster.AddControlled]. It needs 5.x.
	Controller bool
}

// A Cluster is real RocketMQ name servers and brokers.
type Cluster struct {
	ClusterConfig
	Names   []*NameServer
	Servers []*Broker // masters and replicas, in the order they were added

	controllerAddr string
}

// A NameServer is one name server process.
type NameServer struct {
	*Process
	Addr string
}

// A Broker is one broker process.
type Broker struct {
	*Process
	Name string // brokerName, which replicas share
	Addr string
}

// StartCluster starts a cluster that ends with the test, and waits until its brokers have registered.
func StartCluster(t testing.TB, cfg ClusterConfig) *Cluster {
	t.Helper()
	c := NewCluster(t, cfg)
	c.Start(t)
	return c
}

// NewCluster reserves a cluster's addresses without starting it.
func NewCluster(t testing.TB, cfg ClusterConfig) *Cluster {
	t.Helper()
	if !isolated {
		t.Fatal("lab: RocketMQ listens on every interface, so it runs only under the interop build tag and lab.Main")
	}
	c := &Cluster{ClusterConfig: cfg}
	for range cmp.Or(cfg.NameServers, 1) {
		c.newNameServer(t)
	}
	for range cmp.Or(cfg.Brokers, 1) {
		c.newBroker(t, nil)
	}
	return c
}

// Start starts the servers of a cluster made by [NewCluster].
func (c *Cluster) Start(t testing.TB) {
	t.Helper()
	startAll(t, c.Names)
	startAll(t, c.Servers)
}

func startAll[P interface {
	Launch(testing.TB)
	WaitReady(testing.TB)
}](t testing.TB, processes []P) {
	t.Helper()
	for _, p := range processes {
		p.Launch(t)
	}
	for _, p := range processes {
		p.WaitReady(t)
	}
}

// Namesrv is the name server list as RocketMQ writes it, joined by semicolons.
func (c *Cluster) Namesrv() string {
	var addrs []string
	for _, ns := range c.Names {
		addrs = append(addrs, ns.Addr)
	}
	return strings.Join(addrs, ";")
}

// AddBrokers starts one broker for each set of extra settings, all at once. One without a brokerName gets a new one.
func (c *Cluster) AddBrokers(t testing.TB, each ...Settings) []*Broker {
	t.Helper()
	var added []*Broker
	for _, settings := range each {
		added = append(added, c.newBroker(t, settings))
	}
	startAll(t, added)
	return added
}

func (c *Cluster) newNameServer(t testing.TB) {
	t.Helper()
	port := Ports(1)
	ns := &NameServer{Process: newProcess(t, "namesrv"), Addr: loopback(port)}
	settings := merge(Settings{"listenPort": strconv.Itoa(port)}, c.controllerSettings(), c.NameServer)
	ns.Args = c.java(t, ns.Dir, c.cheapServer(), "namesrv.NamesrvStartup", "-c", writeSettings(t, ns.Dir, settings))
	ns.ready = func() error {
		_, err := c.Call(ns.Addr, codeClusterInfo, nil, nil)
		return err
	}
	c.Names = append(c.Names, ns)
}

// ReplaceEmpty kills the name server and starts one at the same address that has lost its key-value store. Brokers
// register with it within ten seconds: see [Broker.WaitReady].
func (ns *NameServer) ReplaceEmpty(t testing.TB) {
	t.Helper()
	ns.Kill()
	must(t, os.RemoveAll(filepath.Join(ns.Dir, "namesrv")))
	ns.Start(t)
}

func (c *Cluster) newBroker(t testing.TB, extra Settings) *Broker {
	t.Helper()
	// A broker also listens two ports below its own, and one above.
	port := Ports(4) + 2
	b := &Broker{Process: newProcess(t, "broker"), Addr: loopback(port)}
	jvm, defaults := c.JVM, brokerDefaults
	if jvm == nil {
		jvm, defaults = c.cheapServer(), merge(defaults, cheapBroker)
	}
	settings := merge(defaults, Settings{
		"brokerName":       c.nextBrokerName(),
		"namesrvAddr":      c.Namesrv(),
		"listenPort":       strconv.Itoa(port),
		"haListenPort":     strconv.Itoa(port + 1),
		"storePathRootDir": filepath.Join(b.Dir, "store"),
	}, c.aclSettings(), c.Broker, extra)
	b.Name = settings["brokerName"]
	b.Args = c.java(t, b.Dir, jvm, "broker.BrokerStartup", "-c", writeSettings(t, b.Dir, settings))
	b.ready = func() error { return c.registered(b) }
	c.Servers = append(c.Servers, b)
	return b
}

func (c *Cluster) cheapServer() []string {
	if c.TLS {
		return cheapJVM
	}
	return append(slices.Clip(cheapJVM), "-Dtls.server.mode=disabled")
}

func (c *Cluster) nextBrokerName() string {
	taken := map[string]bool{}
	for _, b := range c.Servers {
		taken[b.Name] = true
	}
	return fmt.Sprintf("broker-%c", 'a'+len(taken))
}

func writeSettings(t testing.TB, dir string, settings Settings) string {
	t.Helper()
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&text, "%s=%s\n", key, settings[key])
	}
	path := filepath.Join(dir, "server.properties")
	writeFile(t, path, text.String())
	return path
}

// logback sends a 4.x server's errors to its output, less those about clients that left. A 5.x
// server keeps its own logs under its directory.
const logback = `<configuration>
<appender name="out" class="ch.qos.logback.core.ConsoleAppender"><encoder><pattern>%d %p %m%n</pattern></encoder></appender>
<logger name="RocketmqBroker" level="OFF"/><logger name="RocketmqRemoting" level="OFF"/>
<root level="ERROR"><appender-ref ref="out"/></root>
</configuration>`

// java prepares home as a ROCKETMQ_HOME and returns the command that runs one of RocketMQ's main classes in it.
func (c *Cluster) java(t testing.TB, home string, jvm []string, class string, args ...string) []string {
	t.Helper()
	for _, program := range []string{"namesrv", "broker", "tools"} {
		writeFile(t, filepath.Join(home, "conf", "logback_"+program+".xml"), logback)
	}
	for path, text := range merge(c.aclFiles(), c.Files) {
		writeFile(t, filepath.Join(home, path), text)
	}
	return slices.Concat([]string{"java"}, jvm, JavaOpens, []string{
		"-XX:-UsePerfData", "-Drocketmq.home.dir=" + home, "-Duser.home=" + home, "-Djava.io.tmpdir=" + home,
		"-cp", c.Line.jars().Classpath(), "org.apache.rocketmq." + class,
	}, args)
}

// JavaOpens are the flags that RocketMQ's servers and 4.x clients need on JDK 17.
var JavaOpens = []string{
	"--add-opens=java.base/java.lang=ALL-UNNAMED",
	"--add-opens=java.base/java.nio=ALL-UNNAMED",
	"--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
	"--add-opens=java.base/jdk.internal.ref=ALL-UNNAMED",
}

type sharedCluster struct {
	sync.Mutex
	cluster *Cluster
}

var sharedClusters = map[Line]*sharedCluster{V4: {}, V5: {}}

// SharedCluster returns a cluster with one broker and TLS that starts at first use and serves all the package's tests.
// Tests that stop or add servers need their own.
func SharedCluster(t testing.TB, line Line) *Cluster {
	t.Helper()
	shared := sharedClusters[line]
	shared.Lock()
	defer shared.Unlock()
	if shared.cluster == nil {
		shared.cluster = StartCluster(otherCleanup{t, func(func()) {}}, ClusterConfig{Line: line, TLS: true})
	}
	return shared.cluster
}

// KeptBy is t, except that the processes started with it last until owner, a test above t, ends.
func KeptBy(owner, t testing.TB) testing.TB { return otherCleanup{t, owner.Cleanup} }

type otherCleanup struct {
	testing.TB
	cleanup func(func())
}

func (o otherCleanup) Cleanup(f func()) { o.cleanup(f) }

func (s *sharedCluster) stop() {
	if s.cluster != nil {
		s.cluster.Servers[0].Kill()
		s.cluster.Names[0].Kill()
	}
}
