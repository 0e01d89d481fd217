package redisconn

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// maxPipelined bounds the calls that wait for a slow Redis, those whose callers have given up included.
const maxPipelined = 1 << 16

// RunPipelined runs a script on one key, in one round trip with the other calls that came during the last. The script
// must bear being repeated, and may still run after ctx has ended.
func (c *Client) RunPipelined(ctx context.Context, script *redis.Script, key string, args ...any) ([]string, error) {
	cmd := redis.NewStringSliceCmd(ctx, append([]any{"evalsha", script.Hash(), 1, key}, args...)...)
	cmd.SetFirstKeyPos(3)
	switch err := c.pipeline.Submit(ctx, cmd).WaitContext(ctx); {
	case redis.HasErrorPrefix(err, "NOSCRIPT"):
		return script.Eval(ctx, c, []string{key}, args...).StringSlice()
	case err != nil:
		return nil, err
	}
	return cmd.Val(), nil
}
