package redisconn

import (
	"context"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var echoScript = redis.NewScript(`if ARGV[1] == '7' then return redis.error_reply('ERR seven') end return {KEYS[1], ARGV[1]}`)

func TestPipelinedCallsGetTheirOwnAnswers(t *testing.T) {
	client, err := Open(Config{URL: "redis://" + miniredis.RunT(t).Addr() + "?timeout=1m"})
	require.NoError(t, err)
	defer client.Close()
	for range 2 { // the script is unknown, then known
		var calls sync.WaitGroup
		for i := range 50 {
			calls.Go(func() {
				name := strconv.Itoa(i)
				reply, err := client.RunPipelined(t.Context(), echoScript, "key"+name, name)
				if i == 7 {
					assert.ErrorContains(t, err, "seven")
				} else if assert.NoError(t, err) {
					assert.Equal(t, []string{"key" + name, name}, reply)
				}
			})
		}
		calls.Wait()
	}
}

func TestPipelinedCallEndsWithItsContext(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	client, err := Open(Config{URL: "redis://" + silent.Addr().String() + "?timeout=1m"})
	require.NoError(t, err)
	defer client.Close()
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = client.RunPipelined(ctx, echoScript, "key", "1")
	require.Equal(t, context.DeadlineExceeded, err) //nolint:testifylint // the socket's own timeout would match ErrorIs
}
