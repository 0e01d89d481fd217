package lease

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"gantry/lease/group"
	"gantry/otel"
	"gantry/storage"
	"gantry/storage/catalog"
	"gantry/storage/redisconn"
)

// DefaultCacheSize is the default of Config.CacheSize.
const DefaultCacheSize = 64 << 20

// Config is what an Engine works with.
type Config struct {
	Cluster *storage.Cluster
	Redis   *redisconn.Client
	Catalog *catalog.Catalog
	Groups  *group.Store
	// Instance is the name under which operators see this instance.
	Instance string
	// CacheSize bounds the bytes of messages kept for delivery, and again those read ahead.
	CacheSize int64
	Logger    *slog.Logger
}

// Engine leases the messages of all groups that this instance's clients ask for. It is safe for concurrent use.
type Engine struct {
	cluster  *storage.Cluster
	redis    redis.UniversalClient
	prefix   string
	catalog  *catalog.Catalog
	settings *group.Store
	log      *slog.Logger
	name     string
	// id is new at each start: it names this instance's wake-up channel and its place in the fleet.
	id        string
	source    *source
	headStart time.Duration

	// ctx ends with Run. Work that outlives a caller runs under it.
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	// queues counts the queues of all groups in use, and readAhead the bytes read for them and not yet admitted.
	queues, readAhead atomic.Int64
	readAheadLimit    int64

	// troubledAt is when a connection to Redis last broke, in Unix nanoseconds.
	troubledAt atomic.Int64

	internal sync.Map // group name → *group.Settings

	mu     sync.RWMutex
	groups map[string]*consumerGroup
}

// New returns an Engine. Calls work at once; Run must run for wake-ups from other instances.
func New(cfg Config) *Engine {
	e := &Engine{
		cluster: cfg.Cluster, redis: cfg.Redis.UniversalClient, prefix: cfg.Redis.Prefix, catalog: cfg.Catalog, settings: cfg.Groups,
		log: cmp.Or(cfg.Logger, slog.Default()), name: cfg.Instance, id: randomToken(), headStart: defaultHeadStart,
		readAheadLimit: cmp.Or(cfg.CacheSize, DefaultCacheSize), groups: map[string]*consumerGroup{},
	}
	e.ctx, e.stop = context.WithCancel(context.Background())
	e.source = newSource(e.ctx, cfg.Cluster, e.readAheadLimit, newWatches(e.redis, e.prefix), e.adoptReset)
	return e
}

// Run serves until ctx ends, then hands back what was not delivered and commits.
func (e *Engine) Run(ctx context.Context) error {
	defer otel.Observe(e.reportGauges)()
	watches := e.source.watches
	e.workers.Go(func() { watches.run(ctx) })
	wakeUps := e.redis.Subscribe(ctx, e.channelPrefix()+e.id, watches.channel)
	defer context.AfterFunc(ctx, func() { _ = wakeUps.Close() })() // closing only fails if it is closed
	subscribed := false
	for event := range wakeUps.ChannelWithSubscriptions() {
		switch event := event.(type) {
		case *redis.Subscription:
			if event.Channel != watches.channel {
				continue
			}
			if subscribed {
				e.noteTrouble()
				watches.distrust()
			}
			subscribed = true
		case *redis.Message:
			if event.Channel == watches.channel {
				watches.hear(event.Payload)
			} else if len(event.Payload) > tokenLength {
				if g := e.running(event.Payload[tokenLength:]); g != nil {
					g.wake(event.Payload[:tokenLength])
				}
			}
		}
	}

	last, cancel := context.WithTimeout(e.ctx, 2*time.Second)
	defer cancel()
	var finishing sync.WaitGroup
	for _, g := range e.runningGroups() {
		finishing.Go(func() { g.finish(last) })
	}
	finishing.Wait()
	e.mu.Lock()
	e.stop()
	e.mu.Unlock()
	e.workers.Wait()
	return nil
}

func (e *Engine) noteTrouble() { e.troubledAt.Store(time.Now().UnixNano()) }

// Define gives one of Gantry's own groups fixed settings. Such a group has no retry topic and no legacy clients.
func (e *Engine) Define(name string, settings group.Settings) {
	e.internal.Store(name, &settings)
}

func (e *Engine) settingsOf(ctx context.Context, name string) (*group.Settings, error) {
	if settings, ok := e.internal.Load(name); ok {
		return settings.(*group.Settings), nil
	}
	return e.settings.Get(ctx, name)
}

func (e *Engine) channelPrefix() string { return e.prefix + "wake:" }

func (e *Engine) store(group string) *store { return newStore(e.redis, e.prefix, group) }

func (e *Engine) running(name string) *consumerGroup {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.groups[name]
}

func (e *Engine) runningGroups() []*consumerGroup {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return slices.Collect(maps.Values(e.groups))
}

// use returns the group, started if need be, and its settings. The caller releases it.
func (e *Engine) use(ctx context.Context, name string) (*consumerGroup, *group.Settings, error) {
	settings, err := e.settingsOf(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	e.mu.RLock()
	g := e.groups[name]
	if g != nil {
		g.users.Add(1)
	}
	e.mu.RUnlock()
	if g == nil {
		if g, err = e.start(name, settings); err != nil {
			return nil, nil, err
		}
	}
	if g.settings.Load() != settings {
		g.settings.Store(settings)
	}
	return g, settings, nil
}

func (e *Engine) start(name string, settings *group.Settings) (*consumerGroup, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return nil, storeError(e.ctx.Err())
	}
	g := e.groups[name]
	if g == nil {
		g = newConsumerGroup(e, name, settings)
		e.groups[g.name] = g
		e.workers.Go(g.work)
		e.workers.Go(g.maintain)
	}
	g.users.Add(1)
	return g, nil
}

// retire stops a group, unless a call is using it and force is not set.
func (e *Engine) retire(g *consumerGroup, force bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.groups[g.name] == g && (force || g.users.Load() == 0) {
		delete(e.groups, g.name)
		g.stop()
	}
}
