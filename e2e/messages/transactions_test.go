//go:build interop

package messages_test

import (
	"sync"
	"testing"
	"time"

	rmq "github.com/apache/rocketmq-clients/golang/v5"
	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"gantry/e2e/lab"
)

const (
	commit   = v2.TransactionResolution_COMMIT
	rollback = v2.TransactionResolution_ROLLBACK
	// severalChecks is how long a stray copy would take to show.
	severalChecks = 4 * time.Second
)

func (f *fleet) endsApplyOnce(t *testing.T) {
	topic, other, a, b := f.topic(t, 2), f.topic(t, 1), lab.Dial(t, f.a.Addr), lab.Dial(t, f.b.Addr)
	in := f.consume(t, f.group(t), topic)
	committed, rolledBack, open := send(t, a, lab.Half(topic, "committed")), send(t, a, lab.Half(topic, "rolled back")), send(t, a, lab.Half(topic, "open"))
	var ends sync.WaitGroup
	for _, c := range []*lab.Client{b, a, b, a} {
		ends.Go(func() { assert.NoError(t, c.End(t.Context(), topic, committed, commit)) })
		ends.Go(func() { assert.NoError(t, c.End(t.Context(), topic, rolledBack, rollback)) })
	}
	ends.Wait()
	require.Equal(t, v2.Code_BAD_REQUEST, lab.Code(b.End(t.Context(), topic, committed, rollback)))
	require.Equal(t, v2.Code_BAD_REQUEST, lab.Code(b.End(t.Context(), topic, rolledBack, commit)))
	require.Equal(t, v2.Code_INVALID_TRANSACTION_ID, lab.Code(b.End(t.Context(), other, open, commit)))
	require.Equal(t, v2.MessageType_TRANSACTION, in.await("committed").GetSystemProperties().GetMessageType())
	time.Sleep(severalChecks)
	require.Equal(t, []int{1, 0, 0}, []int{len(in.get("committed")), len(in.get("rolled back")), len(in.get("open"))})
}

func (f *fleet) checker(t *testing.T, topic string, check func(body string) rmq.TransactionResolution) {
	lab.Producer(t, f.b.Addr, topic, rmq.WithTransactionChecker(&rmq.TransactionChecker{
		Check: func(m *rmq.MessageView) rmq.TransactionResolution { return check(string(m.GetBody())) },
	}))
}

// orphanReachesAnIdleProducer has the checker on another instance than the sender, and it never sends anything.
func (f *fleet) orphanReachesAnIdleProducer(t *testing.T) {
	topic, a := f.topic(t, 1), lab.Dial(t, f.a.Addr)
	in := f.consume(t, f.group(t), topic)
	send(t, a, lab.Half(topic, "refused"))
	send(t, a, lab.Half(topic, "wanted"))
	var asked sync.Map
	f.checker(t, topic, func(body string) rmq.TransactionResolution {
		if asked.Store(body, true); body == "wanted" {
			return rmq.COMMIT
		}
		return rmq.ROLLBACK
	})
	in.await("wanted")
	require.Eventually(t, func() bool { _, ok := asked.Load("refused"); return ok }, lab.Patience, 20*time.Millisecond)
	time.Sleep(severalChecks)
	require.Equal(t, []int{1, 0}, []int{len(in.get("wanted")), len(in.get("refused"))})
}

// lateCommitDeliversOnce ends the first copy of a half message that checks have moved, after its immunity is over,
// while the checker commits the last.
func (f *fleet) lateCommitDeliversOnce(t *testing.T) {
	topic, a := f.topic(t, 1), lab.Dial(t, f.a.Addr)
	in := f.consume(t, f.group(t), topic)
	checked, ended := make(chan struct{}), make(chan struct{})
	noteCheck := sync.OnceFunc(func() { close(checked) })
	f.checker(t, topic, func(string) rmq.TransactionResolution {
		noteCheck()
		select {
		case <-ended:
		case <-t.Context().Done():
		}
		return rmq.COMMIT
	})
	m := lab.Half(topic, "late")
	m.SystemProperties.OrphanedTransactionRecoveryDuration = durationpb.New(2 * time.Second)
	sent := send(t, a, m)
	select {
	case <-checked:
	case <-time.After(lab.Patience):
		t.Fatal("no check came")
	}
	require.NoError(t, a.End(t.Context(), topic, sent, commit))
	close(ended)
	in.await("late")
	time.Sleep(severalChecks)
	require.Len(t, in.get("late"), 1)
}
