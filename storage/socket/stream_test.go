package socket

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const patience = time.Minute

// TestMain leaves one loop, which all the streams then share.
func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(2)
	m.Run()
}

// end is a stream and the connection of its peer.
type end struct {
	Stream
	peer *net.TCPConn
}

type opener func(t *testing.T) (a, b end)

func connect(t *testing.T) (net.Conn, *net.TCPConn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	conn, err := Dial(t.Context(), listener.Addr().String(), patience, nil)
	require.NoError(t, err)
	peer, err := listener.Accept()
	require.NoError(t, err)
	require.NoError(t, peer.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { _, _ = conn.Close(), peer.Close() })
	return conn, peer.(*net.TCPConn)
}

func open(t *testing.T, wrap func(net.Conn) net.Conn) (a, b end) {
	connA, peerA := connect(t)
	connB, peerB := connect(t)
	streamA, streamB, err := Pair(wrap(connA), connB)
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = streamA.Close(), streamB.Close() })
	return end{streamA, peerA}, end{streamB, peerB}
}

func openPlain(t *testing.T) (a, b end) { return open(t, func(c net.Conn) net.Conn { return c }) }

func openWrapped(t *testing.T) (a, b end) {
	return open(t, func(c net.Conn) net.Conn { return struct{ net.Conn }{c} })
}

func eachKind(t *testing.T, test func(*testing.T, opener)) {
	t.Run("plain", func(t *testing.T) { test(t, openPlain) })
	t.Run("wrapped", func(t *testing.T) { test(t, openWrapped) })
}

func (e end) serve(reader func(context.Context) error) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- e.Serve(context.Background(), reader) }()
	return ended
}

// copyTo sends on what it reads, into a buffer of the size that prepare returns.
func (e end) copyTo(dst end, prepare func(context.Context) int) <-chan error {
	return e.serve(func(ctx context.Context) error {
		for buffer := []byte(nil); ; {
			size := prepare(ctx)
			buffer = slices.Grow(buffer, size)
			n, err := e.Read(buffer[:size])
			if err == nil {
				err = dst.Send(ctx, buffer[:n], patience)
			}
			if err != nil {
				return err
			}
		}
	})
}

func largeReads(context.Context) int { return 1 << 20 }

func outcome(t *testing.T, ended <-chan error) error {
	t.Helper()
	select {
	case err := <-ended:
		return err
	case <-time.After(patience):
		t.Fatal("it has not ended")
		return nil
	}
}

func requireEchoes(t *testing.T, peer net.Conn) {
	t.Helper()
	for i := range byte(100) {
		_, err := peer.Write([]byte{i})
		require.NoError(t, err)
		got := []byte{0}
		_, err = peer.Read(got)
		require.NoError(t, err)
		require.Equal(t, i, got[0])
	}
}

// The end of the input follows the last bytes at once, so both often come in one event.
func TestStreamsCarryEveryByteAndThenTheEnd(t *testing.T) {
	eachKind(t, func(t *testing.T, open opener) {
		var all sync.WaitGroup
		for seed := range byte(24) {
			a, b := open(t)
			for way, ends := range [][2]end{{a, b}, {b, a}} {
				from, to := ends[0], ends[1]
				source := rand.NewChaCha8([32]byte{seed, byte(way)})
				writes, reads := rand.New(source), rand.New(rand.NewPCG(uint64(seed), uint64(way)))
				sent := make([]byte, 1+writes.IntN(1<<seed))
				_, _ = source.Read(sent)
				ended := from.copyTo(to, func(ctx context.Context) int {
					switch reads.IntN(8) {
					case 0:
						LeaveLoop(ctx)
					case 1:
						from.Await()
					}
					return 1 << reads.IntN(21)
				})
				all.Go(func() {
					for rest := sent; len(rest) > 0; {
						n, err := from.peer.Write(rest[:min(len(rest), 1<<writes.IntN(20))])
						if rest = rest[n:]; !assert.NoError(t, err) {
							return
						}
					}
					assert.NoError(t, from.peer.CloseWrite())
				})
				all.Go(func() {
					got := make([]byte, len(sent))
					_, err := io.ReadFull(to.peer, got)
					assert.NoError(t, err)
					assert.True(t, bytes.Equal(sent, got), "seed %d", seed)
				})
				defer func() { assert.ErrorIs(t, outcome(t, ended), io.EOF) }()
			}
		}
		all.Wait()
	})
}

func TestSendsDoNotMix(t *testing.T) {
	const senders, size = 4, 8 << 20 // more than a socket holds
	eachKind(t, func(t *testing.T, open opener) {
		a, _ := open(t)
		var sending sync.WaitGroup
		defer sending.Wait()
		for i := range byte(senders) {
			sending.Go(func() { assert.NoError(t, a.Send(t.Context(), bytes.Repeat([]byte{i}, size), patience)) })
		}
		got := make([]byte, size)
		for range senders {
			_, err := io.ReadFull(a.peer, got)
			require.NoError(t, err)
			require.Equal(t, size, bytes.Count(got, got[:1]))
		}
	})
}

func TestASendToAPeerThatDoesNotReadTimesOut(t *testing.T) {
	eachKind(t, func(t *testing.T, open opener) {
		a, _ := open(t)
		require.ErrorIs(t, a.Send(t.Context(), make([]byte, 64<<20), 20*time.Millisecond), os.ErrDeadlineExceeded)
	})
}

func TestClosingEitherEndFreesReaderAndSender(t *testing.T) {
	eachKind(t, func(t *testing.T, open opener) {
		closed, reset := open(t)
		for _, e := range []end{closed, reset} {
			reading, sending := e.copyTo(e, largeReads), make(chan error, 1)
			requireEchoes(t, e.peer)
			go func() { sending <- e.Send(t.Context(), make([]byte, 64<<20), 2*patience) }()
			_, err := e.peer.Read([]byte{0})
			require.NoError(t, err)
			if e == reset {
				require.NoError(t, e.peer.Close())
				require.Error(t, outcome(t, reading))
				require.Error(t, outcome(t, sending))
				continue
			}
			require.NoError(t, e.Close())
			require.ErrorIs(t, outcome(t, reading), net.ErrClosed)
			require.ErrorIs(t, outcome(t, sending), net.ErrClosed)
			_, err = io.Copy(io.Discard, e.peer)
			require.NoError(t, err, "the peer sees the end")
		}
	})
}

func TestNoReaderHoldsUpTheOthers(t *testing.T) {
	// Each trouble calls began once the others would be stuck behind it.
	for name, trouble := range map[string]func(ctx context.Context, from, to end, began func(), over <-chan struct{}){
		"it waits": func(ctx context.Context, _, _ end, began func(), over <-chan struct{}) {
			began()
			LeaveLoop(ctx)
			<-over
		},
		"its peer does not read": func(ctx context.Context, _, to end, began func(), _ <-chan struct{}) {
			began()
			_ = to.Send(ctx, make([]byte, 64<<20), 2*patience)
		},
		"another sender is stuck": func(ctx context.Context, _, to end, began func(), _ <-chan struct{}) {
			go to.Send(context.Background(), make([]byte, 64<<20), 2*patience) //nolint:errcheck // ends with the test
			_, _ = to.peer.Read([]byte{0})
			began()
			_ = to.Send(ctx, []byte{0}, 2*patience)
		},
		"its input never ends": func(_ context.Context, from, _ end, began func(), _ <-chan struct{}) {
			began()
			for err := error(nil); err == nil; {
				_, _ = from.peer.Write([]byte{0})
				_, err = from.Read([]byte{0})
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			bystander, _ := openPlain(t)
			bystander.copyTo(bystander, largeReads)
			requireEchoes(t, bystander.peer)

			from, to := openPlain(t)
			waiting, began := make(chan error), make(chan error)
			from.serve(func(ctx context.Context) error {
				close(waiting)
				_, err := from.Read([]byte{0})
				trouble(ctx, from, to, func() { close(began) }, t.Context().Done())
				return err
			})
			require.NoError(t, outcome(t, waiting))
			requireEchoes(t, bystander.peer) // by which time the reader has paused, so that the loop resumes it
			_, err := from.peer.Write(make([]byte, 100))
			require.NoError(t, err)
			require.NoError(t, outcome(t, began))
			requireEchoes(t, bystander.peer)
		})
	}
}
