package lease

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
)

// The fixed widths that the scripts rely on.
const (
	tokenLength  = 8 // an epoch, a delivery id or a digest
	offsetLength = 12
	idLength     = tokenLength + offsetLength
)

// randomToken never repeats after Redis has lost writes, as a counter would.
func randomToken() string {
	var b [8]byte
	binary.LittleEndian.PutUint64(b[:], rand.Uint64())
	return base64.RawURLEncoding.EncodeToString(b[:6])
}

// digest stands in Redis for a name that clients choose: a topic, a client id, a key or a filter.
func digest(name string) string {
	sum := sha256.Sum256([]byte(name))
	return base64.RawURLEncoding.EncodeToString(sum[:6])
}

// messageID names a message within its group: the epoch of its queue, then its offset in hex.
type messageID string

func newMessageID(epoch string, offset int64) messageID {
	var id [idLength]byte
	copy(id[:], epoch)
	for i := idLength - 1; i >= tokenLength; i, offset = i-1, offset>>4 {
		id[i] = "0123456789abcdef"[offset&15]
	}
	return messageID(id[:])
}

func (id messageID) epoch() string { return string(id[:tokenLength]) }

func (id messageID) offset() int64 { return parseOffset(string(id[tokenLength:])) }

func parseOffset(hex string) int64 {
	offset, _ := strconv.ParseInt(hex, 16, 64) // only ever given what newMessageID wrote
	return offset
}

// Handle names one delivery of one message. It lasts the whole delivery, and works on every instance.
type Handle struct {
	Group, Topic string
	// Attempt counts deliveries from 1.
	Attempt int
	// Push says that the delivery went to a push consumer.
	Push bool

	id       messageID
	delivery string
}

const (
	simpleHandle = 's'
	pushHandle   = 'p'
)

// String returns the receipt handle. It holds no space, so a caller may append its own data after one.
func (h Handle) String() string {
	kind := byte(simpleHandle)
	if h.Push {
		kind = pushHandle
	}
	text := append(append(append(make([]byte, 0, 128), kind), h.id...), h.delivery...)
	text = append(strconv.AppendInt(text, int64(h.Attempt), 10), ':')
	return string(append(append(append(text, h.Group...), ':'), h.Topic...))
}

// ParseHandle reads what String wrote. A call must check that the handle's group and topic are the caller's.
func ParseHandle(text string) (Handle, error) {
	const fixed = 1 + idLength + tokenLength
	if len(text) <= fixed || text[0] != simpleHandle && text[0] != pushHandle || strings.ContainsFunc(text[:fixed], outsideTokens) {
		return Handle{}, ErrBadHandle
	}
	if strings.Trim(text[1+tokenLength:1+idLength], "0123456789abcdef") != "" {
		return Handle{}, fmt.Errorf("%w: it names no offset", ErrBadHandle)
	}
	number, names, _ := strings.Cut(text[fixed:], ":")
	attempt, err := strconv.ParseUint(number, 10, 31)
	group, topic, _ := strings.Cut(names, ":")
	if err != nil || group == "" || topic == "" {
		return Handle{}, fmt.Errorf("%w: it names no attempt, group and topic", ErrBadHandle)
	}
	return Handle{
		Group: group, Topic: topic, Attempt: int(attempt), Push: text[0] == pushHandle,
		id: messageID(text[1 : 1+idLength]), delivery: text[1+idLength : fixed],
	}, nil
}

func outsideTokens(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
}
