package legacy

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"gantry/storage/remoting"
	"gantry/storage/socket"
)

// TestPumpKeepsEveryFrameHoweverItArrives sends frames around the size of each buffer, cut at random places, through a
// filter that keeps, patches, drops and replaces them.
func TestPumpKeepsEveryFrameHoweverItArrives(t *testing.T) {
	const keep, patch, drop, replace = 0, 1, 2, 3
	encode := func(code int, body []byte) []byte {
		frame, err := (&remoting.Command{Code: code, Body: body}).AppendFrame(nil)
		require.NoError(t, err)
		return frame
	}
	replacement, overhead := encode(keep, make([]byte, 300)), len(encode(keep, nil))
	pass := func(_ context.Context, frame remoting.Frame) (remoting.Frame, error) {
		cmd, err := frame.Decode()
		switch {
		case err != nil || cmd.Code == drop:
			return nil, err
		case cmd.Code == replace:
			return replacement, nil
		case cmd.Code == patch:
			cmd.Body[0]++
		}
		return frame, nil
	}
	for seed := range uint64(8) {
		source := rand.NewChaCha8([32]byte{byte(seed)})
		random := rand.New(source)
		var sent, want []byte
		for range 40 {
			size := []int{100, 100, 100, brokerBufferSize, readBufferSize, 200 << 10, bulkSize}[random.IntN(7)] + random.IntN(3) - 1
			code, body := random.IntN(4), make([]byte, size-overhead)
			_, _ = source.Read(body)
			switch sent = append(sent, encode(code, body)...); code {
			case keep:
				want = append(want, encode(code, body)...)
			case patch:
				body[0]++
				want = append(want, encode(code, body)...)
			case replace:
				want = append(want, replacement...)
			}
		}

		sender, in := net.Pipe()
		out, receiver := net.Pipe()
		from := newWire(socket.NewStream(in), brokerBufferSize, nil)
		if seed%2 == 1 {
			from = newWire(socket.NewStream(in), readBufferSize, semaphore.NewWeighted(2*bulkSize))
		}
		go func() {
			defer sender.Close()
			for len(sent) > 0 {
				n, _ := sender.Write(sent[:min(len(sent), 1+random.IntN(1<<random.IntN(21)))])
				sent = sent[n:]
			}
		}()
		ended := make(chan error, 1)
		go func() {
			defer out.Close()
			ended <- from.pump(t.Context(), newWire(socket.NewStream(out), brokerBufferSize, nil), pass)
		}()
		got, err := io.ReadAll(receiver)
		require.NoError(t, err)
		require.ErrorIs(t, <-ended, io.EOF)
		require.True(t, string(want) == string(got), "seed %d: %d bytes arrived of %d", seed, len(got), len(want))
	}
}
