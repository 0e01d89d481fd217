package socket

import (
	"context"
	"io"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOnlyPlainPairsShareALoopAndCloseLeavesIt(t *testing.T) {
	a, b := openWrapped(t)
	require.IsType(t, &connStream{}, a.Stream)
	require.IsType(t, &connStream{}, b.Stream)

	a, b = openPlain(t)
	l := a.Stream.(*loopStream).loop
	require.Same(t, l, b.Stream.(*loopStream).loop)
	require.Len(t, l.streams, 2)
	require.NoError(t, a.Close())
	require.NoError(t, b.Close())
	require.Empty(t, l.streams)
}

func TestALoopThatFallsBehindStillServesEveryReader(t *testing.T) {
	holder, _ := openPlain(t)
	held, release := make(chan error), make(chan struct{})
	var crowd []end
	holder.serve(func(context.Context) error {
		_, err := holder.Read([]byte{0})
		close(held)
		<-release // on the loop, so that events pile up
		return err
	})
	for range len(loop{}.events) {
		a, b := openPlain(t)
		a.copyTo(a, func(context.Context) int { return 2 })
		b.copyTo(b, func(context.Context) int { return 2 })
		crowd = append(crowd, a, b)
	}
	requireEchoes(t, crowd[len(crowd)-1].peer)
	_, err := holder.peer.Write([]byte{0})
	require.NoError(t, err)
	require.NoError(t, outcome(t, held))
	for _, e := range crowd {
		_, err := e.peer.Write([]byte{0})
		require.NoError(t, err)
	}
	close(release)
	for _, e := range crowd {
		_, err := e.peer.Read([]byte{0})
		require.NoError(t, err)
	}
}

func TestNoInputIsMissedBetweenBusyAndQuietSpells(t *testing.T) {
	a, _ := openPlain(t)
	a.copyTo(a, largeReads)
	for pause := time.Duration(0); pause < 3*slice; pause += slice / 8 {
		for began := time.Now(); time.Since(began) < 4*slice; {
			requireEchoes(t, a.peer)
		}
		time.Sleep(pause)
	}
}

func TestAProcessorIsSpareOnlyWhileNoOtherGoroutineWantsOne(t *testing.T) {
	for began := time.Now(); !processorsToSpare(); time.Sleep(time.Millisecond) {
		require.Less(t, time.Since(began), patience)
	}
	go func() {
		for t.Context().Err() == nil {
			runtime.Gosched()
		}
	}()
	for began := time.Now(); processorsToSpare(); time.Sleep(time.Millisecond) {
		require.Less(t, time.Since(began), patience)
	}
}

// A read stops short at TCP's urgent mark, though more has arrived.
func TestInputBehindAnUrgentByteIsRead(t *testing.T) {
	a, _ := openPlain(t)
	raw, err := a.peer.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { err = unix.Send(int(fd), []byte("before!"), unix.MSG_OOB) }))
	require.NoError(t, err)
	_, err = a.peer.Write([]byte(" after"))
	require.NoError(t, err)
	time.Sleep(20 * time.Millisecond) // for the loop to take all the events

	got := make([]byte, len("before after"))
	require.NoError(t, outcome(t, a.serve(func(context.Context) error {
		_, err := io.ReadFull(a, got)
		return err
	})))
	require.Equal(t, "before after", string(got))
}
