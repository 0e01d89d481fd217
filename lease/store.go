package lease

import (
	"context"

	"fmt"
	"strings"

	"github.com/goccy/go-json"
	"github.com/redis/go-redis/v9"
)

// The last parts of a group's key names, in the order of the scripts' KEYS.
const (
	keyState = iota
	keyMessages
	keySpans
	keyKeyed
	keyOpen
	keyDue
	keyReady
	keyHeld
	keyMembers
	keyNotes
)

var keyNames = [...]string{"state", "messages", "spans", "keyed", "open", "due", "ready", "held", "members", "notes"}

// store is one group's state in Redis.
type store struct {
	redis  redis.UniversalClient
	prefix string
	keys   []string
	// stepScript is a field so that tests can set its clock.
	stepScript *redis.Script
}

func newStore(client redis.UniversalClient, fleetPrefix, group string) *store {
	s := &store{redis: client, prefix: fleetPrefix + "group:{" + group + "}:", stepScript: stepScript}
	for _, name := range keyNames {
		s.keys = append(s.keys, s.prefix+name)
	}
	return s
}

// run calls a script with the group's keys and one more, and input as JSON.
func (s *store) run(ctx context.Context, script *redis.Script, extraKey string, input any) *redis.Cmd {
	return script.Run(ctx, s.redis, append(s.keys[:len(s.keys):len(s.keys)], s.prefix+extraKey), jsonText(input))
}

func decodeReply(cmd *redis.Cmd, reply any) error {
	text, err := cmd.Text()
	if err != nil {
		return storeError(err)
	}
	return json.Unmarshal([]byte(text), reply)
}

// storeError translates what Redis answered. It keeps nil.
func storeError(err error) error {
	if err == nil {
		return nil
	}
	if _, rest, found := strings.Cut(err.Error(), "GANTRY_FORMAT "); found {
		format, _, _ := strings.Cut(rest, " ")
		return newerFormat(strings.TrimSpace(format))
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

const stateFormat = "1"

func newerFormat(format string) error {
	return fmt.Errorf("%w: it is %.16q and this release knows %q; upgrade this instance", ErrNewerFormat, format, stateFormat)
}

func jsonText(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // only given strings and integers
	}
	return string(text)
}
