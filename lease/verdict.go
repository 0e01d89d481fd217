package lease

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// verdictKind names a function of the verdicts table in lua/settle.lua.
type verdictKind string

const (
	verdictAck         verdictKind = "a"
	verdictExtend      verdictKind = "e"
	verdictNack        verdictKind = "n"
	verdictRelease     verdictKind = "r"
	verdictUndelivered verdictKind = "u"
	verdictStale       verdictKind = "s"
	verdictArrived     verdictKind = "w"
	verdictForward     verdictKind = "f"
	verdictDeadLetter  verdictKind = "d"
)

func verdict(kind verdictKind, id messageID, delivery string, after time.Duration) string {
	if after <= 0 {
		return string(kind) + string(id) + delivery
	}
	return string(kind) + string(id) + delivery + strconv.FormatInt(after.Milliseconds(), 10)
}

func kindOf(entry string) verdictKind { return verdictKind(entry[:1]) }
func idOf(entry string) messageID     { return messageID(entry[1 : 1+idLength]) }

// packed is a step's verdicts as the script gets them. Acks, or arrivals, of consecutive messages of one delivery
// are one entry that ends in their number, which a span takes at the cost of one.
type packed struct {
	entries []string
	// order has the original position of each verdict. Those on one message keep their order.
	order []int
}

func pack(verdicts []string) packed {
	p := packed{order: make([]int, len(verdicts))}
	for i := range p.order {
		p.order[i] = i
	}
	slices.SortFunc(p.order, func(a, b int) int {
		if c := strings.Compare(string(idOf(verdicts[a])), string(idOf(verdicts[b]))); c != 0 {
			return c
		}
		return a - b
	})
	for rest := p.order; len(rest) > 0; {
		first, count := verdicts[rest[0]], 1
		if kind := kindOf(first); kind == verdictAck || kind == verdictArrived {
			first = first[:1+idLength+tokenLength]
			for count < min(len(rest), MaxBatch) && follows(verdicts[rest[count]], first, count) {
				count++
			}
		}
		if count > 1 {
			first += strconv.Itoa(count)
		}
		p.entries, rest = append(p.entries, first), rest[count:]
	}
	return p
}

// follows reports whether entry is the same verdict as first, on the message so many offsets later.
func follows(entry, first string, distance int) bool {
	const offsetAt, deliveryAt = 1 + tokenLength, 1 + idLength
	return entry[:offsetAt] == first[:offsetAt] && entry[deliveryAt:] == first[deliveryAt:] &&
		idOf(entry).offset() == idOf(first).offset()+int64(distance)
}

// unpack puts the script's answers, one for each verdict, back in the original order.
func (p packed) unpack(accepted string) string {
	if len(accepted) != len(p.order) {
		return ""
	}
	answers := make([]byte, len(accepted))
	for i, at := range p.order {
		answers[at] = accepted[i]
	}
	return string(answers)
}
