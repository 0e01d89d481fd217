package api

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// MaxListed is the highest limit of a list of keys or dead letters, and of one step of a redrive.
const MaxListed = 1000

// Message is a stored record.
type Message struct {
	ID string `json:"id"`
	Queue
	Offset     int64             `json:"offset"`
	Stored     time.Time         `json:"stored"`
	Tag        string            `json:"tag,omitempty"`
	Key        string            `json:"key,omitempty"` // its message group
	Properties map[string]string `json:"properties,omitempty"`
	// OriginTopic is where a retry or dead letter came from.
	OriginTopic string `json:"origin_topic,omitempty"`
	Size        int    `json:"size"`
	// Body is the beginning of the body if that is text. Otherwise BodyBase64 is.
	Body       string `json:"body,omitempty"`
	BodyBase64 []byte `json:"body_base64,omitempty"`
}

// MessageReport says where a message is.
type MessageReport struct {
	ID string `json:"id"`
	// Copies are the records with this id, the oldest first: the original, then any retries and dead letters.
	Copies []Message      `json:"copies"`
	Groups []MessageState `json:"groups"`
}

// MessageState is what one group has done with a message.
type MessageState struct {
	Group string `json:"group"`
	// State is one of the State constants.
	State   string `json:"state"`
	Holder  string `json:"holder,omitempty"`
	Attempt int    `json:"attempt,omitempty"`
	// Until is the end of the lease, or the time of the retry.
	Until time.Time `json:"until,omitzero"`
}

// The states of a message in a group.
const (
	StatePending = "pending" // it waits for its time, or for its transaction to commit
	StateUnread  = "unread"  // the group has not come to it
	StateReady   = "ready"   // it goes to the next consumer that asks
	StateLeased  = "leased"  // a consumer has it
	StateWaiting = "waiting" // it failed and waits for its next attempt
	StateParked  = "parked"  // it waits behind an earlier message of its key
	StateMoving  = "moving"  // it is being copied to the retry or dead-letter topic
	StateDone    = "done"    // acked, filtered out, discarded, or before the group's start
	StateDead    = "dead"    // it is in the dead-letter topic
)

// DeadLetters is the beginning of a group's dead letters that have not been redriven.
type DeadLetters struct {
	Total    int64     `json:"total"`
	Messages []Message `json:"messages"`
}

// RedriveRequest asks for one step of a redrive.
type RedriveRequest struct {
	// Limit is the most messages to move in this step.
	Limit int `json:"limit"`
	// ID picks one message.
	ID string `json:"id,omitempty"`
	// Until is the Until of the first step's answer. It keeps a message that dies again out of this redrive.
	Until map[string]int64 `json:"until,omitempty"`
}

// Redrive is the outcome of one step of a redrive.
type Redrive struct {
	Moved     int64            `json:"moved"`
	Remaining int64            `json:"remaining"`
	Until     map[string]int64 `json:"until,omitempty"`
}

func (r Redrive) String() string { return fmt.Sprintf("%d redriven, %d left", r.Moved, r.Remaining) }

// Message finds a message by the id that its producer was given. An empty topic searches all.
func (c *Client) Message(ctx context.Context, id, topic string) (MessageReport, error) {
	query := url.Values{"id": {id}, "topic": {topic}}
	return call[MessageReport](ctx, c, http.MethodGet, path("message")+"?"+query.Encode(), nil)
}

// DeadLetters lists up to limit of a group's dead letters.
func (c *Client) DeadLetters(ctx context.Context, name string, limit int) (DeadLetters, error) {
	query := url.Values{"limit": {strconv.Itoa(limit)}}
	return call[DeadLetters](ctx, c, http.MethodGet, path("groups", name, "dead-letters")+"?"+query.Encode(), nil)
}

// Redrive gives some dead letters back to their group, and to no other.
func (c *Client) Redrive(ctx context.Context, name string, req RedriveRequest) (Redrive, error) {
	return call[Redrive](ctx, c, http.MethodPost, path("groups", name, "redrive"), req)
}

// RedriveAll redrives the dead letters that are there when it starts, or the first limit of them if limit is not
// zero, at no more than rate a second. It reports the totals after each step. If it is interrupted, another call goes on
// where it stopped.
func (c *Client) RedriveAll(ctx context.Context, name string, rate, limit int, report func(Redrive)) (Redrive, error) {
	var total Redrive
	req := RedriveRequest{Limit: min(max(rate/2, 1), MaxListed)}
	for start := time.Now(); ; {
		if limit > 0 {
			req.Limit = min(req.Limit, limit-int(total.Moved))
		}
		step, err := c.Redrive(ctx, name, req)
		if err != nil {
			return total, fmt.Errorf("after %d messages: %w", total.Moved, err)
		}
		total.Moved, total.Remaining, req.Until = total.Moved+step.Moved, step.Remaining, step.Until
		if step.Remaining == 0 || limit > 0 && total.Moved >= int64(limit) {
			return total, nil
		}
		report(total)
		select {
		case <-time.After(time.Until(start.Add(time.Duration(total.Moved) * time.Second / time.Duration(rate)))):
		case <-ctx.Done():
			return total, fmt.Errorf("interrupted after %d messages", total.Moved)
		}
	}
}
