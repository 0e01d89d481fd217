package lease

import (
	"context"
	"errors"
	"slices"
	"strings"

	"gantry/storage"
)

// Forget drops all that Gantry keeps of a group that is being deleted.
func (e *Engine) Forget(ctx context.Context, groupName string) error {
	if g := e.running(groupName); g != nil {
		e.retire(g, true)
	}
	topics, err := e.startedTopics(ctx, groupName)
	if err != nil {
		return err
	}
	for _, topic := range topics {
		if err := e.catalog.Delete(ctx, startKind, groupName+"/"+topic); err != nil {
			return err
		}
	}
	return storeError(e.redis.Unlink(ctx, e.store(groupName).keys...).Err())
}

// ForgetTopic drops the queues of a deleted topic from the state of each group that consumed it.
func (e *Engine) ForgetTopic(ctx context.Context, topic string) error {
	entries, err := e.catalog.List(ctx, startKind)
	for _, entry := range entries {
		if groupName, ok := strings.CutSuffix(entry.Name, "/"+topic); ok {
			err = errors.Join(err, e.dropQueues(ctx, groupName, topic))
		}
	}
	return err
}

func (e *Engine) dropQueues(ctx context.Context, groupName, topic string) error {
	s := e.store(groupName)
	lock, err := s.lock(ctx, true)
	if err != nil {
		return err
	}
	defer s.unlock(ctx, lock)
	state, err := s.survey(ctx)
	if err != nil {
		return err
	}
	queues := slices.DeleteFunc(state.queues, func(q *queueState) bool { return q.queue.Topic != topic })
	changes := make([]queueChange, len(queues))
	err = inParallel(len(queues), func(i int) error {
		changes[i] = queueChange{Queue: queues[i].Name}
		// A 4.x broker keeps the offset, at which the group would enter a new topic of that name.
		return ignore(e.cluster.Commit(ctx, groupName, queues[i].queue, 0), storage.ErrNoTopic)
	})
	if err != nil {
		return err
	}
	if _, err := s.changeQueues(ctx, "drop", "", changes); err != nil {
		return err
	}
	return storeError(e.redis.HDel(ctx, s.keys[keyState], "v:"+digest(topic), "f:"+digest(topic)).Err())
}
