package lease

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"time"

	"golang.org/x/time/rate"

	"gantry/lease/group"
	"gantry/storage"
)

const (
	commitEvery = time.Second
	// An audit looks for what changed on the brokers: routes, resets, legacy clients. It takes a request per queue,
	// so an instance with many queues spaces its audits out.
	auditEvery    = 2 * time.Second
	auditPerQueue = 20 * time.Millisecond
	// Every few audits also read one record per queue, and look for leftover retry topics.
	deepAuditEvery = 3
	// A group, or a subscription, that nobody has used for this long is dropped from the instance.
	retireAfter = 2 * time.Minute
)

// maintain does a group's upkeep until the group is retired.
func (g *consumerGroup) maintain() {
	ticks := time.NewTicker(commitEvery)
	defer ticks.Stop()
	usedAt, auditedAt, audits := time.Now(), time.Now(), 0
	// Groups that started together drift apart.
	jitter := 0.8 + 0.2*rand.Float64()
	warnings := rate.Sometimes{Interval: time.Minute}
	for {
		var err error
		select {
		case <-g.ctx.Done():
			return
		case <-g.resyncs:
			err = g.connectAll(g.ctx, true)
		case now := <-ticks.C:
			if g.used.Swap(false) || g.users.Load() > 0 {
				usedAt = now
			}
			if !g.tend() || now.Sub(usedAt) > retireAfter {
				g.engine.retire(g, now.Sub(usedAt) <= retireAfter)
				continue
			}
			interval := max(auditEvery, time.Duration(g.engine.queues.Load())*auditPerQueue)
			if now.Sub(auditedAt).Seconds() >= interval.Seconds()*jitter {
				err = g.audit(g.ctx, audits%deepAuditEvery == 0)
				auditedAt, audits = now, audits+1
			} else if g.progressed.Load() {
				err = ignore(g.commitProgress(g.ctx, false), errLocked)
			}
		}
		if ignore(err, errSuspect) != nil && g.ctx.Err() == nil {
			warnings.Do(func() { g.log.Warn("upkeep failed; trying again", "error", err) })
		}
	}
}

// tend does the upkeep that needs no request. It returns false if the group has been deleted.
func (g *consumerGroup) tend() bool {
	settings, err := g.engine.settingsOf(g.ctx, g.name)
	if errors.Is(err, group.ErrNotFound) {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil {
		g.settings.Store(settings)
	}
	if settings = g.settings.Load(); settings != g.tended {
		g.tended = settings
		g.scheduleWaiting()
	}
	for _, s := range g.subscriptions {
		maps.DeleteFunc(s.joined, func(_ string, at time.Time) bool { return time.Since(at) > joinedFor })
		if len(s.receivers) == 0 && len(s.joined) == 0 && time.Since(s.wantedAt) > retireAfter {
			g.unsubscribe(s, outcome{retry: true})
		}
		s.tend()
		s.early.tend()
	}
	g.retries.tend()
	return true
}

func (g *consumerGroup) commitProgress(ctx context.Context, all bool) error {
	g.progressed.Store(false)
	_, err := g.commit(ctx, commitPass{all: all})
	if err != nil {
		g.progressed.Store(true)
	}
	return err
}

func (g *consumerGroup) audit(ctx context.Context, deep bool) error {
	_, _, failure := g.lookForLegacy(ctx)
	if deep {
		err := g.verifyAll(ctx)
		_, pruning := g.store.members(ctx, &membersInput{Operation: "prune"})
		failure = errors.Join(failure, err, pruning)
	}
	err := g.commitProgress(ctx, true)
	g.mu.Lock()
	// A step ends the leases that have run out, even if no receiver waits here.
	g.stepDue = true
	g.kick()
	g.mu.Unlock()
	return errors.Join(failure, ignore(err, errLocked), g.connectAll(ctx, deep))
}

// verifyAll checks the mark of each queue, since a poll that waits at the end of a queue that has been created
// again hears nothing of it.
func (g *consumerGroup) verifyAll(ctx context.Context) error {
	state, err := g.store.survey(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, lockTime)
	defer cancel()
	return inParallel(len(state.queues), func(i int) error {
		s := state.queues[i]
		if s.Mark == (mark{}) {
			return nil
		}
		p, err := g.engine.source.await(ctx, storage.PullRequest{Group: g.readAs(), Queue: s.queue, Offset: s.Mark.Offset, Max: 1})
		if err != nil || stillHolds(p, s.Mark) {
			return ignore(err, storage.ErrNoTopic)
		}
		return ignore(g.verify(ctx, s.queue, s.epoch, s.Mark, true), errOffsetsReused)
	})
}

func ignore(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
