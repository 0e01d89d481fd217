// Package lease balances a group's messages, not its queues, among consumers.
//
// An Engine reads queues from the brokers and admits what it read to the group's state in Redis, where a script
// leases each message to one receiver. Instances hold only caches, so any of them serves any call.
// docs/architecture.md describes the mechanisms and the stored format.
package lease

import (
	"errors"
	"time"

	"gantry/storage"
	"gantry/storage/filter"
	"gantry/storage/remoting"
)

var (
	// ErrStale refuses a handle whose delivery is over: the message was settled, went out again, or was reset.
	ErrStale = errors.New("the receipt handle is no longer valid: the message was settled or delivered again")
	// ErrBadHandle refuses text that is no receipt handle of Gantry's.
	ErrBadHandle = errors.New("malformed receipt handle")
	// ErrFilterConflict refuses a filter that differs from the one of another live client of the group.
	ErrFilterConflict = errors.New("conflicting filters")
	// ErrLegacyGroup refuses to lease a group that legacy clients hold.
	ErrLegacyGroup = errors.New("legacy consumers hold the group")
	// ErrTooMany refuses a client past MaxMembers.
	ErrTooMany = errors.New("too many consumers")
	// ErrUnavailable wraps a failure of Redis. The call can be repeated.
	ErrUnavailable = errors.New("the lease store is unavailable")
	// ErrNewerFormat refuses state that a later release wrote.
	ErrNewerFormat = errors.New("the group's state has a newer format")
	// ErrNotFound means that an operator named a key, client or subscription that the group does not have.
	ErrNotFound = errors.New("not found")
	// ErrOwnRetryTopic refuses a group's subscription to its own retry topic, which it drains anyway.
	ErrOwnRetryTopic = errors.New("a group cannot subscribe to its own retry topic")
)

const (
	// MaxBatch is the most messages that one Receive returns.
	MaxBatch = 32
	// MaxMembers is the most live consumers of one group.
	MaxMembers = 50_000
	// PushLease is how long a push consumer's lease runs before it must be renewed.
	PushLease = 10 * time.Second
)

// Client is a consumer. Only ID identifies it; the rest is shown to operators.
type Client struct {
	ID       string `json:"id"`
	Language string `json:"language,omitempty"`
	Version  string `json:"version,omitempty"`
	Address  string `json:"address,omitempty"`
	// Push says that the server renews the client's leases while it lives.
	Push bool `json:"push,omitempty"`
}

// ReceiveRequest asks for messages of any queue of a topic.
type ReceiveRequest struct {
	Group, Topic string
	Client       Client
	// Filter is nil for all messages.
	Filter *filter.Filter
	// Max is cut to MaxBatch.
	Max int
	// Invisible is the length of the lease. Push consumers have none of their own.
	Invisible time.Duration
	// Wait is how long to wait for a first message. Even without it, the queues are looked at.
	Wait time.Duration
	// Runs allows several messages of one key in the batch, if the group's order is FIFO.
	Runs bool
	// AttemptID names a push consumer's request: repeated, it gets the same batch.
	AttemptID string
}

// Delivery is one message under a lease.
type Delivery struct {
	// Record is shared: do not change it. For a retry it is the copy in the retry topic.
	Record *remoting.Record
	// Body is the record's body, inflated.
	Body []byte
	// Queue is where Record is stored.
	Queue  storage.Queue
	Handle Handle
}
