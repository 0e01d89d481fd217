package legacy

import (
	"context"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"gantry/lease"
	"gantry/storage/remoting"
)

// stall is a lease engine and a log that, once set, keep their callers until the test ends.
type stall struct {
	Leases
	slog.Handler
	set     atomic.Bool
	reached chan struct{}
	once    sync.Once
	over    <-chan struct{}
}

func (s *stall) hold() {
	if s.set.Load() {
		s.once.Do(func() { close(s.reached) })
		<-s.over
	}
}

func (s *stall) Members(_ context.Context, group string) ([]lease.Member, error) {
	if group == "slow" {
		s.hold()
	}
	return nil, nil
}

func (*stall) Enabled(context.Context, slog.Level) bool { return true }

func (s *stall) Handle(context.Context, slog.Record) error {
	s.hold()
	return nil
}

// Connections share event loops, where one that waits in place would stop the others.
func TestAConnectionThatWaitsHoldsUpNoOther(t *testing.T) {
	for name, req := range map[string]*remoting.Command{
		"for its group's mode":     remoting.NewRequest(remoting.ReqPull, pullFields("slow"), nil),
		"for its group's members":  remoting.NewRequest(remoting.ReqConsumerConnections, remoting.Fields{"consumerGroup": "slow"}, nil),
		"for the log":              remoting.NewRequest(remoting.ReqUpdateBrokerConfig, nil, nil),
		"for memory for its frame": remoting.NewRequest(remoting.ReqSendV2, sendFields(), make([]byte, 2*readBufferSize)),
	} {
		t.Run(name, func(t *testing.T) {
			env := startBrokers(t, 1)
			slow := &stall{Handler: slog.DiscardHandler, reached: make(chan struct{}), over: t.Context().Done()}
			env.Log = slog.New(slow)
			in := start(t, env, Config{Leases: slow})
			address := in.route()["broker-a"]
			var clients []client
			for range 1 + runtime.GOMAXPROCS(0) { // some on every loop
				clients = append(clients, dial(t, address))
				clients[len(clients)-1].ok(remoting.ReqSendV2, sendFields(), []byte("x"))
			}

			slow.set.Store(true)
			if len(req.Body) > 0 {
				require.True(t, in.largeFrames.TryAcquire(largeFrameBudget))
				defer in.largeFrames.Release(largeFrameBudget)
				// A semaphore with a waiter gives out nothing, not even zero.
				go func() {
					for t.Context().Err() == nil && in.largeFrames.TryAcquire(0) {
						time.Sleep(glance)
					}
					slow.hold()
				}()
			}
			go clients[0].Call(t.Context(), req) //nolint:errcheck // it is never answered
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			select {
			case <-slow.reached:
			case <-ctx.Done():
				t.Fatal("the request does not wait")
			}
			for _, c := range clients[1:] {
				reply, err := c.Call(ctx, remoting.NewRequest(remoting.ReqPull, pullFields("quick"), nil))
				require.NoError(t, err)
				require.NoError(t, reply.Err())
			}
		})
	}
}
