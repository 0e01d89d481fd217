package lease

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"gantry/lease/group"
	"gantry/storage/remoting"
)

// What one step may ask of Redis, so that no script call blocks it for long.
const (
	maxVerdicts  = 256
	maxSweep     = 128
	maxOffered   = 512
	maxReceivers = 64
	maxTopics    = 16
)

// replyKept is how long Redis keeps an instance's last reply. A running group makes a step every few seconds.
const replyKept = 30 * time.Second

var turns atomic.Int64

// nextTurn has a fixed width, so that turns compare as text.
func nextTurn() string { return strconv.FormatInt(1<<60+turns.Add(1), 32) }

// stepInput is the argument of lua/step.lua.
type stepInput struct {
	Group    string `json:"group"`
	Instance string `json:"instance"`
	Call     string `json:"call"`
	// Turn rises with each step of the instance. Answered is the latest one whose reply Redis should still have.
	Turn     string `json:"turn"`
	Answered string `json:"answered,omitempty"`
	Channel  string `json:"channel"`
	Policy   policy `json:"policy"`
	// Sweep is how many expired messages to deal with.
	Sweep int `json:"sweep"`
	// OnlyVerdicts lets a step whose verdicts are all simple end early, with a Brief reply.
	OnlyVerdicts bool           `json:"onlyVerdicts,omitempty"`
	Verdicts     []string       `json:"verdicts,omitempty"`
	Retries      []offer        `json:"retries,omitempty"`
	Topics       []topicRequest `json:"topics,omitempty"`
}

type policy struct {
	Attempts  int   `json:"attempts"`
	Discard   bool  `json:"discard,omitempty"`
	StepAside bool  `json:"stepAside,omitempty"`
	Hold      int64 `json:"hold"`
	ParkLimit int   `json:"parkLimit"`
}

func policyOf(s *group.Settings) policy {
	return policy{s.MaxAttempts(), s.Discard, s.StepAside, s.LongestHold.Milliseconds(), s.ParkLimit}
}

type topicRequest struct {
	Topic  string `json:"topic"`
	Filter string `json:"filter"`
	// Backlog says that the instance knows of more messages than it offers.
	Backlog   bool           `json:"backlog,omitempty"`
	Offers    []offer        `json:"offers,omitempty"`
	Receivers []receiverSpec `json:"receivers,omitempty"`
	// Unlisted counts the waiting receivers behind those listed.
	Unlisted int `json:"unlisted"`
}

type receiverSpec struct {
	Holder   string `json:"holder"`
	Delivery string `json:"delivery"`
	Max      int    `json:"max"`
	Ms       int64  `json:"ms,omitempty"`
	Push     bool   `json:"push,omitempty"`
	Runs     bool   `json:"runs,omitempty"`
	// Again says that the delivery id may name a batch that the holder was given before.
	Again bool `json:"again,omitempty"`
}

// offer is what matched the filter in [From, Next) of one queue. Keys and Retries, if set, parallel IDs.
type offer struct {
	Epoch string `json:"epoch"`
	From  int64  `json:"from"`
	Next  int64  `json:"next"`
	Mark  mark   `json:"mark,omitzero"`
	// Dense says that every offset is a message without a key. IDs are then left out.
	Dense   bool        `json:"dense,omitempty"`
	IDs     []messageID `json:"ids,omitempty"`
	Keys    []string    `json:"keys,omitempty"`
	Retries []retry     `json:"retries,omitempty"`
}

func (o *offer) count() int {
	if o.Dense {
		return int(o.Next - o.From)
	}
	return len(o.IDs)
}

// compact leaves out what the range alone says.
func (o *offer) compact() {
	if o.Keys == nil && o.Retries == nil && int64(len(o.IDs)) == o.Next-o.From {
		o.Dense, o.IDs = true, nil
	}
}

// retry is what a copy in a retry topic says of the message it stands for.
type retry struct {
	Topic   string `json:"topic,omitempty"`
	Attempt int    `json:"attempt"`
	Due     int64  `json:"due"`
}

// stepReply is the result of lua/step.lua.
type stepReply struct {
	// Missing says that the state is gone, and nothing was done.
	Missing bool `json:"missing"`
	// Brief says that only Accepted is set.
	Brief bool `json:"brief"`
	// LostWrites says that Redis does not know of the Answered step.
	LostWrites bool `json:"lostWrites"`
	// Generation changes with every new epoch.
	Generation string `json:"generation"`
	// Accepted has a 1 or 0 for each verdict.
	Accepted string        `json:"accepted"`
	Topics   []topicAnswer `json:"topics"`
	Queues   []queueAnswer `json:"queues"`
	Moves    []move        `json:"moves"`
	// Woken and Discarded hold digests of topics: where messages became ready, and one for each that was dropped.
	Woken     []string `json:"woken"`
	Discarded []string `json:"discarded"`
	// Due is in how many milliseconds the next step should be made. Again asks for one at once.
	Due   int64 `json:"due"`
	Again bool  `json:"again"`
}

type topicAnswer struct {
	// Stale says that the group has another filter by now.
	Stale  bool    `json:"stale"`
	Grants []grant `json:"grants"`
	// Ready counts the messages left for the next receivers. Yielded says that they are another instance's turn.
	Ready   int  `json:"ready"`
	Yielded bool `json:"yielded"`
	// Waiting counts this instance's receivers that could have taken more.
	Waiting int `json:"waiting"`
	// Rank is this instance's place among the Peers that are working through a backlog.
	Rank  int `json:"rank"`
	Peers int `json:"peers"`
}

// grant is what the receiver at position Receiver got, or word that it holds enough.
type grant struct {
	Receiver int `json:"receiver"`
	// Span is the first of Size consecutive messages on their first attempt. IDs, back to back, are the others.
	Span     messageID `json:"span"`
	Size     int       `json:"size"`
	IDs      string    `json:"ids"`
	Attempts []int     `json:"attempts"`
	Capped   bool      `json:"capped"`
}

// leased is one message of a grant.
type leased struct {
	id      messageID
	attempt int
	record  *remoting.Record // if the step had it at hand
}

func (g *grant) messages() []leased {
	messages := make([]leased, 0, g.Size+len(g.Attempts))
	if g.Size > 0 {
		for epoch, offset := g.Span.epoch(), g.Span.offset(); len(messages) < g.Size; offset++ {
			messages = append(messages, leased{id: newMessageID(epoch, offset), attempt: 1})
		}
	}
	for i, attempt := range g.Attempts {
		messages = append(messages, leased{id: messageID(g.IDs[i*idLength : (i+1)*idLength]), attempt: attempt})
	}
	return messages
}

type queueAnswer struct {
	Epoch   string `json:"epoch"`
	Retired bool   `json:"retired"`
	Cursor  int64  `json:"cursor"`
	Parked  int64  `json:"parked"`
	Mark    mark   `json:"mark"`
	// Found says that the offer had a message that needs no parking.
	Found bool `json:"found"`
	// Full says that a cap kept the offer, or part of it, out.
	Full bool `json:"full"`
}

// move asks this instance to copy a message, and then to ack it with the step's call id as the delivery id.
type move struct {
	ID      messageID `json:"id"`
	State   string    `json:"state"`
	Attempt int       `json:"attempt"`
	// Due is when a retry is due by Redis's clock, and Wait how many milliseconds off that is.
	Due  int64 `json:"due"`
	Wait int64 `json:"wait"`
}

func (s *store) step(ctx context.Context, input *stepInput) (*stepReply, error) {
	var reply stepReply
	sent, verdicts := *input, pack(input.Verdicts)
	sent.Verdicts = verdicts.entries
	err := decodeReply(s.run(ctx, s.stepScript, "reply:"+input.Instance, &sent), &reply)
	reply.Accepted = verdicts.unpack(reply.Accepted)
	return &reply, err
}
