package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"gantry/fifo"
	"gantry/lease"
	"gantry/lease/group"
	"gantry/legacy"
	"gantry/otel"
	"gantry/proxy"
	"gantry/proxy/accounts"
	"gantry/proxy/admin"
	"gantry/proxy/admin/api"
	"gantry/proxy/send"
	"gantry/proxy/timer"
	"gantry/proxy/txn"
	"gantry/storage"
	"gantry/storage/catalog"
	"gantry/storage/redisconn"
)

// off is the address of a listener that is not wanted.
const off = "off"

// instance is a Gantry process being put together.
type instance struct {
	options
	log    *slog.Logger
	stages *stages
	// listeners and addresses are by role: grpc, admin and legacy.
	listeners map[string]net.Listener
	addresses map[string]string
}

// newInstance checks the settings and opens the listeners.
func newInstance(cmd *cobra.Command, o options) (*instance, error) {
	log, err := otel.NewLogger(cmd.ErrOrStderr(), o.logFormat, o.logLevel)
	if err == nil {
		err = o.admin.Access.Validate()
	}
	if err != nil {
		return nil, usageErrorf("%v", err)
	}
	slog.SetDefault(log)
	if unknown := unknownVariables(cmd.Root()); len(unknown) > 0 {
		log.Warn("these variables name no setting", "variables", strings.Join(unknown, " "))
	}
	in := &instance{options: o, log: log, stages: newStages(), listeners: map[string]net.Listener{}, addresses: map[string]string{}}
	for _, l := range []struct{ role, flag, address string }{
		{"grpc", "listen", o.listen}, {"admin", "admin-listen", o.adminListen}, {"legacy", "legacy-listen", o.legacyListen},
	} {
		if l.role == "legacy" && (l.address == off || l.address == "") {
			continue
		}
		address, err := net.ResolveTCPAddr("tcp", l.address)
		if err != nil || l.address == "" {
			return nil, usageErrorf("--%s %q: want HOST:PORT, such as 127.0.0.1:8081", l.flag, l.address)
		}
		if l.role != "admin" && !address.IP.IsLoopback() && o.accountsFile == "" && !o.allowAnonymous {
			return nil, usageErrorf("--%s %s is beyond loopback, where anyone who reaches it could send and receive: "+
				"give --accounts FILE, or --allow-anonymous if the network is trusted", l.flag, l.address)
		}
		listener, err := net.ListenTCP("tcp", address)
		if err != nil {
			return nil, fmt.Errorf("--%s: %w", l.flag, err)
		}
		in.listeners[l.role], in.addresses[l.role] = listener, listener.Addr().String()
	}
	return in, nil
}

// run serves until ctx ends, and then drains. It calls ready once the dependencies have been reached.
func (in *instance) run(ctx context.Context, ready func()) error {
	defer in.stages.stop()
	in.tuneCollector()
	operator, err := in.wire(ctx)
	if err != nil {
		return usageErrorf("%v", err)
	}
	if err := in.writePorts(); err != nil {
		return err
	}
	in.log.Info("listening", "version", buildVersion(), "grpc", in.addresses["grpc"], "admin", in.addresses["admin"], "legacy", in.addresses["legacy"])
	for starting := operator.Ready(); ; {
		select {
		case <-starting:
			starting = nil
			ready()
		case err := <-in.stages.failed:
			return err
		case <-ctx.Done():
			in.log.Info("draining")
			operator.Drain()
			time.Sleep(in.drainDelay)
			return nil
		}
	}
}

// wire starts the components, each after those that it uses. None waits for a server, so errors are in the settings.
func (in *instance) wire(ctx context.Context) (*admin.Server, error) {
	host, _ := os.Hostname() // only a label
	self := api.Instance{
		ID: host + "-" + strings.ToLower(rand.Text()[:6]), Host: host, Version: buildVersion(), Listen: in.addresses["grpc"], Started: time.Now().UTC(),
	}
	stopTelemetry, err := otel.Setup(ctx, otel.Config{Version: self.Version, Instance: self.ID}, in.log)
	if err != nil {
		return nil, err
	}
	in.stages.atStop(stopTelemetry)
	certificates, err := proxy.NewCertificates(in.certFile, in.keyFile, in.log)
	if err != nil {
		return nil, err
	}
	if in.accountsFile != "" {
		if in.proxy.Accounts, err = accounts.Open(in.accountsFile, in.log); err != nil {
			return nil, err
		}
		in.stages.start(in.proxy.Accounts.Run)
	}

	// Components without a Logger use the default one, which is in.log.
	cluster, err := storage.New(in.cluster)
	if err != nil {
		return nil, err
	}
	redis, err := redisconn.Open(in.redis)
	if err != nil {
		return nil, err
	}
	in.stages.atStop(func() { go redis.Close() }) // Close waits for pipelined calls, which a frozen Redis would hold past the grace
	in.stages.start(cluster.Run)
	entries := catalog.New(catalog.Config{Cluster: cluster, Redis: redis})
	groups := group.NewStore(group.Config{Cluster: cluster, Catalog: entries})
	in.stages.start(entries.Run, groups.Run)
	leases := lease.New(lease.Config{
		Cluster: cluster, Redis: redis, Catalog: entries, Groups: groups, Instance: self.ID, CacheSize: int64(in.cacheSize), Logger: in.log,
	})
	in.stages.start(leases.Run)

	placer := fifo.NewPlacer(fifo.Config{Cluster: cluster, Catalog: entries})
	sender := send.New(send.Config{Cluster: cluster, Placer: placer})
	txns := txn.New(txn.Config{Cluster: cluster, Redis: redis, Sender: sender, Instance: self.ID})
	t := in.timers
	t.Cluster, t.Redis, t.Catalog, t.Groups, t.Leases, t.Sender, t.Instance = cluster, redis, entries, groups, leases, sender, self.ID
	timers := timer.New(t)
	in.stages.start(placer.Run, txns.Run, timers.Run)

	a := in.admin
	a.Cluster, a.Redis, a.Catalog, a.Groups, a.Leases, a.Placer, a.Timers, a.Instance = cluster, redis, entries, groups, leases, placer, timers, self
	operator, adminListener := admin.New(a), in.listeners["admin"]
	if in.adminTLS {
		adminListener = tls.NewListener(adminListener, certificates.TLSConfig())
	}
	in.stages.start(func(ctx context.Context) error { return operator.Serve(ctx, adminListener) })

	p := in.proxy
	p.Cluster, p.Groups, p.Leases, p.Sender, p.Timers, p.Txns = cluster, groups, leases, sender, timers, txns
	p.TLS, p.MaxBodySize, p.MemoryBudget = certificates.TLSConfig(), int(in.maxBodySize), int64(in.memoryBudget)
	service, err := proxy.New(p, in.log)
	if err != nil {
		return nil, err
	}
	fronts := []func(context.Context) error{func(ctx context.Context) error { return service.Serve(ctx, in.listeners["grpc"]) }}
	if facade := in.listeners["legacy"]; facade != nil {
		l := in.legacy
		l.Cluster, l.Catalog, l.Leases, l.TLS, l.RequireTLS = cluster, entries, leases, certificates.TLSConfig(), p.RequireTLS
		relay, err := legacy.New(l, facade, in.log)
		if err != nil {
			return nil, err
		}
		fronts = append(fronts, relay.Run)
	}
	in.stages.start(fronts...)
	return operator, nil
}

// tuneCollector trades memory for CPU while the heap is small, within what the settings allow. GOGC and GOMEMLIMIT win.
func (in *instance) tuneCollector() {
	const overhead = 64 << 20 // connections, stacks and the runtime
	if !in.admin.Pprof {
		runtime.MemProfileRate = 0
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(200)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(in.memoryBudget + 2*in.cacheSize + overhead))
	}
}

// writePorts renames the file into place, so that a reader never sees part of it.
func (in *instance) writePorts() error {
	if in.portsFile == "" {
		return nil
	}
	text, _ := json.Marshal(in.addresses) // strings cannot fail
	if err := os.WriteFile(in.portsFile+".new", append(text, '\n'), 0o644); err != nil {
		return err
	}
	return os.Rename(in.portsFile+".new", in.portsFile)
}
