package proxy

import (
	"maps"
	"slices"
	"sync"
	"time"

	"gantry/lease"
)

const receiptWait = lease.PushLease / 2

// receipts holds the push replies of one connection that are written, but not yet known to have arrived. Only one
// that has arrived may be renewed: its consumer would otherwise hold, for hours, messages that it has never seen.
// The proof is the consumer's next poll on this connection, or that the connection lasts.
type receipts struct {
	leases *lease.Engine

	mu      sync.Mutex
	awaited map[poller][]*receipt
	closed  bool
}

// poller makes one poll at a time.
type poller struct{ client, topic string }

type receipt struct {
	deliveries []lease.Delivery
	timer      *time.Timer
}

// await is called when a reply has been written, and before its stream ends.
func (r *receipts) await(from poller, deliveries []lease.Delivery) {
	for i, d := range deliveries {
		deliveries[i] = lease.Delivery{Handle: d.Handle} // lets go of the body
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.awaited[from] = append(r.awaited[from], &receipt{deliveries, time.AfterFunc(receiptWait, func() { r.confirm(from) })})
	}
}

func (r *receipts) confirm(from poller) {
	r.mu.Lock()
	arrived := r.awaited[from]
	delete(r.awaited, from)
	r.mu.Unlock()
	r.settle(arrived, true)
}

// close leaves what is awaited to run out, unless the connection has ended in good order.
func (r *receipts) close(orderly bool) {
	r.mu.Lock()
	left := slices.Concat(slices.Collect(maps.Values(r.awaited))...)
	r.awaited, r.closed = nil, true
	r.mu.Unlock()
	r.settle(left, orderly)
}

func (r *receipts) settle(all []*receipt, arrived bool) {
	for _, receipt := range all {
		if receipt.timer.Stop(); arrived {
			r.leases.Delivered(receipt.deliveries)
		}
	}
}
