package legacy

import (
	"context"
	"sync"
	"time"

	"gantry/storage/socket"
)

const (
	// maxMemoEntries bounds a memo, whose keys come from clients.
	maxMemoEntries = 10_000
	// retryAfter is the wait before a question that has never been answered is asked again.
	retryAfter = 250 * time.Millisecond
)

// memo remembers answers for a while. Only the first caller for a key waits: an old answer is used while a new one
// is fetched, and kept if that fails, so a slow Redis or broker does not slow the relay.
type memo[K comparable, V any] struct {
	maxAge, timeout time.Duration
	fetch           func(context.Context, K) (V, error)

	mu      sync.Mutex
	entries map[K]*memoEntry[V]
}

type memoEntry[V any] struct {
	first    chan struct{} // closed after the first fetch
	fetching bool
	fetched  time.Time
	known    bool
	value    V
	err      error // why it is not known
}

// get returns the answer for a key. One that has not been asked for in a long time is fetched like a new one.
func (m *memo[K, V]) get(ctx context.Context, key K) (V, error) {
	const forgetAfter = 5 // times maxAge
	m.mu.Lock()
	e := m.entries[key]
	if e != nil && e.known && time.Since(e.fetched) <= m.maxAge {
		defer m.mu.Unlock()
		return e.value, nil
	}
	if e == nil || !e.fetching && time.Since(e.fetched) > forgetAfter*m.maxAge {
		e = m.add(key, e)
	}
	if age := time.Since(e.fetched); !e.fetching && (age > m.maxAge || !e.known && age > retryAfter) {
		e.fetching = true
		go m.refresh(key, e)
	}
	m.mu.Unlock()

	select {
	case <-e.first:
	default:
		socket.LeaveLoop(ctx)
		<-e.first
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return e.value, e.err
}

func (m *memo[K, V]) add(key K, old *memoEntry[V]) *memoEntry[V] {
	if m.entries == nil {
		m.entries = map[K]*memoEntry[V]{}
	}
	for victim := range m.entries {
		if len(m.entries) < maxMemoEntries {
			break
		}
		delete(m.entries, victim)
	}
	e := &memoEntry[V]{first: make(chan struct{})}
	if old != nil {
		e.value, e.known = old.value, old.known
	}
	m.entries[key] = e
	return e
}

func (m *memo[K, V]) refresh(key K, e *memoEntry[V]) {
	ctx, cancel := context.WithTimeout(context.Background(), m.timeout)
	defer cancel()
	value, err := m.fetch(ctx, key)

	m.mu.Lock()
	defer m.mu.Unlock()
	if e.fetched.IsZero() {
		close(e.first)
	}
	e.fetching, e.fetched = false, time.Now()
	if err == nil {
		e.value, e.known, e.err = value, true, nil
	} else if !e.known {
		e.err = err
	}
}
