package proxy

import (
	"context"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/tap"

	"gantry/otel"
	"gantry/proxy/accounts"
)

const maxClientID = 255

// call is one RPC in progress, and who makes it. All that Gantry knows of a client comes from here and from the
// request, so that any instance can serve any call.
type call struct {
	ctx      context.Context
	server   *Server
	header   metadata.MD
	clientID string
	account  *accounts.Account // Set by admit.
	began    time.Time

	memory  reservation
	request mem.Buffer

	// Room for what every call needs, so that it is allocated at one go.
	frameHeader [5]byte
	reply       encoded
	replyParts  [1]mem.Buffer
}

type headerKey struct{}

// keepHeader lets calls read their metadata in place: the metadata package hands out only copies.
func keepHeader(ctx context.Context, info *tap.Info) (context.Context, error) {
	return context.WithValue(ctx, headerKey{}, info.Header), nil
}

func (s *Server) begin(ctx context.Context) *call {
	c := &call{ctx: ctx, server: s, began: time.Now()}
	c.header, _ = ctx.Value(headerKey{}).(metadata.MD)
	c.clientID = c.first("x-mq-client-id")
	return c
}

func (c *call) end(method string, code v2.Code) {
	if c.request != nil {
		c.request.Free()
	}
	c.memory.release()
	otel.RequestDuration.With(method, codeName(code)).Observe(time.Since(c.began))
}

// first returns a header's first value: the Go SDK repeats every header when it retries a send.
func (c *call) first(name string) string {
	if values := c.header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func (c *call) quirks() quirks { return quirksByLanguage[c.first("x-mq-language")] }

// admit checks the call's signature and client id.
func (c *call) admit() (err error) {
	if store := c.server.Accounts; store != nil {
		if c.account, err = store.Authenticate(c.first("authorization"), c.first("x-mq-date-time")); err != nil {
			return refuse(v2.Code_UNAUTHORIZED, "%v", err)
		}
	}
	switch {
	case c.clientID == "":
		return refuse(v2.Code_CLIENT_ID_REQUIRED, "the call has no x-mq-client-id header")
	case len(c.clientID) > maxClientID || !plainText(c.clientID):
		return refuse(v2.Code_CLIENT_ID_REQUIRED, "the client id must be text of at most %d bytes", maxClientID)
	}
	return nil
}

// pause holds a reply back, but not until near the caller's deadline nor during a shutdown.
func (c *call) pause(delay time.Duration) {
	if deadline, ok := c.ctx.Deadline(); ok {
		delay = min(delay, time.Until(deadline)/2)
	}
	select {
	case <-time.After(delay):
	case <-c.ctx.Done():
	case <-c.server.draining.Done():
	}
}
