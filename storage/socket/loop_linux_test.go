package socket

import (
	"context"
	"io"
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

func TestNoInputIsMissedBetweenBusyAndQuietSpells(t *testing.T) {
	a, _ := openPlain(t)
	a.copyTo(a, largeReads)
	for pause := time.Duration(0); pause < 3*slice; pause += slice / 8 {
		requireEchoes(t, a.peer)
		time.Sleep(pause)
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
	time.Sleep(3 * slice) // for the loop to take all the events

	got := make([]byte, len("before after"))
	require.NoError(t, outcome(t, a.serve(func(context.Context) error {
		_, err := io.ReadFull(a, got)
		return err
	})))
	require.Equal(t, "before after", string(got))
}
