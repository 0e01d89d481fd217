package rig

import (
	"bufio"
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"gantry/e2e/lab"
	"gantry/storage/remoting"
)

// A Wire is a TCP relay that can be made to misbehave. With several backends it is a round-robin balancer.
type Wire struct {
	Addr string

	backends atomic.Pointer[[]string]
	turn     atomic.Int64
	delay    atomic.Int64
	mute     atomic.Bool
	conns    sync.Map // a client's connection to its backend's address
	// renames, if set, replace addresses in replies, which must then be remoting frames.
	renames map[string]string
}

// NewWire listens on an address of its own until the test ends.
func NewWire(t testing.TB, backends ...string) *Wire {
	return newWire(t, lab.FreeAddr(), nil, backends)
}

// Reroute puts wires before all of a cluster's servers. Routes read through the first result name the second.
func Reroute(t testing.TB, c *lab.Cluster) (nameServers, brokers []*Wire) {
	renames := map[string]string{}
	for _, b := range c.Servers {
		w := NewWire(t, b.Addr)
		require.Len(t, w.Addr, len(b.Addr), "renaming must keep a frame's length")
		brokers, renames[b.Addr] = append(brokers, w), w.Addr
	}
	for _, ns := range c.Names {
		nameServers = append(nameServers, newWire(t, lab.FreeAddr(), renames, []string{ns.Addr}))
	}
	return nameServers, brokers
}

func newWire(t testing.TB, addr string, renames map[string]string, backends []string) *Wire {
	listener, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	w := &Wire{Addr: listener.Addr().String(), renames: renames}
	w.SetBackends(backends...)
	t.Cleanup(func() {
		_ = listener.Close()
		w.Cut()
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go w.serve(client)
		}
	}()
	return w
}

// SetBackends says where new connections go.
func (w *Wire) SetBackends(addrs ...string) { w.backends.Store(&addrs) }

// Delay holds up everything that passes, in each direction.
func (w *Wire) Delay(d time.Duration) { w.delay.Store(int64(d)) }

// Cut closes the present connections.
func (w *Wire) Cut() {
	for client := range w.conns.Range {
		_ = client.(net.Conn).Close()
	}
}

// DropReplies lets requests take effect but discards their replies meanwhile, then cuts the connections.
func (w *Wire) DropReplies(meanwhile func()) {
	w.mute.Store(true)
	meanwhile()
	w.Cut()
	w.mute.Store(false)
}

// Connections counts the open connections to a backend.
func (w *Wire) Connections(backend string) (n int) {
	for _, addr := range w.conns.Range {
		if addr == backend {
			n++
		}
	}
	return n
}

func (w *Wire) serve(client net.Conn) {
	defer func() { _ = client.Close() }()
	backends, first := *w.backends.Load(), int(w.turn.Add(1))
	for i := range backends {
		addr := backends[(first+i)%len(backends)]
		server, err := net.Dial("tcp", addr)
		if err != nil {
			continue
		}
		w.conns.Store(client, addr)
		go w.pump(server, chunks(client), false)
		if w.renames != nil {
			w.pump(client, w.renamedFrames(server), true)
		} else {
			w.pump(client, chunks(server), true)
		}
		w.conns.Delete(client)
		return
	}
}

func (w *Wire) pump(to net.Conn, read func() ([]byte, error), replies bool) {
	defer func() { _ = to.Close() }()
	// Once bytes are missing from a stream, nothing after them may pass.
	for broken := false; ; {
		data, err := read()
		if err != nil {
			return
		}
		time.Sleep(time.Duration(w.delay.Load()))
		muted := replies && w.mute.Load()
		if broken = broken || muted; !broken {
			_, err = to.Write(data)
		}
		if err != nil || broken && !muted {
			return
		}
	}
}

func chunks(from net.Conn) func() ([]byte, error) {
	buf := make([]byte, 64<<10)
	return func() ([]byte, error) {
		n, err := from.Read(buf)
		return buf[:n], err
	}
}

func (w *Wire) renamedFrames(from net.Conn) func() ([]byte, error) {
	in := bufio.NewReader(from)
	return func() ([]byte, error) {
		frame, err := remoting.ReadFrame(in)
		for old, renamed := range w.renames {
			frame = bytes.ReplaceAll(frame, []byte(old), []byte(renamed))
		}
		return frame, err
	}
}
