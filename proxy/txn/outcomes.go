package txn

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"gantry/storage/redisconn"
)

const (
	// claimTime outlasts a broker call.
	claimTime = 7 * time.Second
	// keepDecided outlasts the longest check immunity and all checks after it.
	keepDecided = 2 * time.Hour
	// keepApplied outlasts clients' retries and the check of an extra copy.
	keepApplied = 15 * time.Minute
	// redisTimeout leaves an end time to go on without Redis.
	redisTimeout = 1500 * time.Millisecond
)

var errNewerFormat = errors.New("the transaction's outcome was recorded by a newer Gantry")

type outcome string

const (
	undecided  outcome = ""
	committed  outcome = "c"
	rolledBack outcome = "r"
)

// The states that outcome.lua reports, but for "open".
const (
	claimed        = "claimed"
	claimedByOther = "other"
	applied        = "applied"
	newerFormat    = "newer"
)

// claim is the answer to asking for the right to apply an outcome.
type claim struct {
	state   string
	outcome outcome
	token   string
}

//go:embed outcome.lua
var outcomeSource string

var outcomeScript = redis.NewScript(outcomeSource)

// outcomes are kept by topic and message id, which all copies of a half message share.
type outcomes struct{ redis *redisconn.Client }

// claim records wanted unless an outcome is on record, and asks to apply whichever is.
func (o outcomes) claim(ctx context.Context, h half, wanted outcome) (claim, error) {
	return o.run(ctx, h, "claim", claim{outcome: wanted, token: strconv.FormatUint(rand.Uint64(), 36)}, keepDecided)
}

func (o outcomes) finish(ctx context.Context, h half, c claim, wasApplied bool) error {
	action, keep := "release", keepDecided
	if wasApplied {
		action, keep = "applied", keepApplied
	}
	_, err := o.run(ctx, h, action, c, keep)
	return err
}

func (o outcomes) run(ctx context.Context, h half, action string, c claim, keep time.Duration) (claim, error) {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	// Braces in a message id would only choose the key's slot, and topics have no colon.
	key := o.redis.Prefix + "txn:" + h.topic + ":" + h.messageID
	reply, err := o.redis.RunPipelined(ctx, outcomeScript, key, action, string(c.outcome), c.token, claimTime.Milliseconds(), int(keep.Seconds()))
	if err != nil {
		return c, err
	}
	if c.state, c.outcome = reply[0], outcome(reply[1]); c.state == newerFormat {
		return c, fmt.Errorf("%w: message %s", errNewerFormat, h.messageID)
	}
	return c, nil
}
