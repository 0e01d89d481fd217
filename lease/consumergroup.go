package lease

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"gantry/lease/group"
	"gantry/storage"
)

// consumerGroup is this instance's side of one group. One goroutine (work) makes its steps in Redis, so whatever
// arrives during a step shares the next. Another (maintain) commits and follows changes on the brokers.
type consumerGroup struct {
	engine   *Engine
	name     string
	internal bool
	store    *store
	log      *slog.Logger
	settings atomic.Pointer[group.Settings]

	ctx  context.Context
	stop context.CancelFunc
	// users counts the calls in progress. used says that one has ended since maintain last looked.
	users atomic.Int64
	used  atomic.Bool
	// progressed says that the lowest unsettled offset of some queue may have moved since the last commit.
	progressed     atomic.Bool
	moving         atomic.Int64
	kicks, resyncs chan struct{}
	// opening lets one caller at a time ask the brokers for start offsets or legacy clients.
	opening chan struct{}
	// These keep what can happen to every message to a log line now and then.
	goneLog, moveLog rate.Sometimes

	mu            sync.Mutex
	subscriptions map[string]*subscription // by topic
	byDigest      map[string]*subscription
	retries       *feed
	readers       map[string]*reader       // by epoch
	queues        map[string]storage.Queue // by epoch, also those that this instance does not read
	verdicts      []*verdictBatch
	// pending are the subscriptions that the next step should serve.
	pending []*subscription
	// stepDue asks for a step even if it has nothing to bring.
	stepDue bool
	alarm   *time.Timer
	alarmAt time.Time
	// answered is the turn of the last step that Redis answered.
	answered   string
	answeredAt time.Time
	// failure is why the last step failed, or nil.
	failure error
	mode    modeMemory
	// generation is that of the group's epochs in the last step, tended the settings in the last upkeep.
	generation string
	tended     *group.Settings
	// sources has, by queue, the connection over which its offset was last found in order.
	sources  map[storage.Queue]uint64
	suspects map[storage.Queue]suspect
}

func newConsumerGroup(e *Engine, name string, settings *group.Settings) *consumerGroup {
	name = strings.Clone(name)
	g := &consumerGroup{
		engine: e, name: name, store: e.store(name), log: e.log.With("group", name),
		kicks: make(chan struct{}, 1), resyncs: make(chan struct{}, 1), opening: make(chan struct{}, 1),
		subscriptions: map[string]*subscription{}, byDigest: map[string]*subscription{},
		readers: map[string]*reader{}, queues: map[string]storage.Queue{}, sources: map[storage.Queue]uint64{},
		suspects: map[storage.Queue]suspect{},
	}
	_, g.internal = e.internal.Load(name)
	g.ctx, g.stop = context.WithCancel(e.ctx)
	g.settings.Store(settings)
	g.goneLog.Interval, g.moveLog.Interval = time.Minute, time.Minute
	g.retries = &feed{group: g}
	g.alarm = time.AfterFunc(time.Hour, g.ring)
	return g
}

func (g *consumerGroup) readAs() string { return readAs(g.name, g.settings.Load()) }

func (g *consumerGroup) release() {
	if !g.used.Load() {
		g.used.Store(true)
	}
	g.users.Add(-1)
}

// exclusively runs do while no other caller is opening anything.
func (g *consumerGroup) exclusively(ctx context.Context, do func() error) error {
	select {
	case g.opening <- struct{}{}:
		defer func() { <-g.opening }()
		return do()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (g *consumerGroup) kick() { signal(g.kicks) }

// resync has the feeds connected again at once, because the group's epochs have changed.
func (g *consumerGroup) resync() { signal(g.resyncs) }

// schedule has the next step serve a subscription. The caller holds mu.
func (g *consumerGroup) schedule(s *subscription) {
	if !s.pending {
		s.pending = true
		g.pending = append(g.pending, s)
		g.kick()
	}
}

// scheduleWaiting schedules every subscription that has a receiver. The caller holds mu.
func (g *consumerGroup) scheduleWaiting() {
	for _, s := range g.subscriptions {
		if len(s.receivers) > 0 {
			g.schedule(s)
		}
	}
}

// wake is another instance's word that a topic has something for this one's receivers.
func (g *consumerGroup) wake(topicDigest string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s := g.byDigest[topicDigest]; s != nil {
		g.schedule(s)
	}
}

// alarmIn brings the alarm forward, never back: other instances rely on the time that a step announced.
// The caller holds mu.
func (g *consumerGroup) alarmIn(d time.Duration) {
	if at := time.Now().Add(d); g.alarmAt.IsZero() || at.Before(g.alarmAt) {
		g.alarmAt = at
		g.alarm.Reset(d)
	}
}

func (g *consumerGroup) ring() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.alarmAt, g.stepDue = time.Time{}, true
	g.scheduleWaiting()
	g.kick()
}

// forgetState drops all that this instance remembers of the state in Redis. Receivers subscribe again, which
// rebuilds it. The caller holds mu.
func (g *consumerGroup) forgetState() {
	for _, s := range g.subscriptions {
		g.unsubscribe(s, outcome{retry: true})
	}
	g.retries.close()
	g.retries = &feed{group: g}
	clear(g.queues)
}

// finish lets the verdicts still queued reach Redis, and commits.
func (g *consumerGroup) finish(ctx context.Context) {
	g.mu.Lock()
	for _, s := range g.subscriptions {
		s.abandon(func(*receiver) bool { return true })
	}
	var last *verdictBatch
	if n := len(g.verdicts); n > 0 {
		last = g.verdicts[n-1]
	}
	g.mu.Unlock()
	if last != nil {
		_ = last.wait(ctx) // leases that are not handed back run out
	}
	if g.progressed.Load() {
		if _, err := g.commit(ctx, commitPass{wait: true}); err != nil {
			g.log.Warn("the last commit failed; another instance will make it", "error", err)
		}
	}
}
