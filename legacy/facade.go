package legacy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"gantry/otel"
	"gantry/storage"
	"gantry/storage/remoting"
	"gantry/storage/socket"
)

const (
	// nameServerIdle matches the time after which a real name server closes a silent connection.
	nameServerIdle = 120 * time.Second
	// maxNameServerCalls bounds the requests of one connection that are being answered.
	maxNameServerCalls = 256
	// maxNameServerFrame is far above any request that a name server is asked on a client's behalf.
	maxNameServerFrame = 64 << 10
)

// serveNameServer answers a connection to the facade. Name servers keep nothing per client, so its requests go over
// Gantry's own connections, and a name server that is down costs the client nothing.
func (r *Relay) serveNameServer(leave context.Context, conn net.Conn) error {
	ctx, cancel := context.WithCancel(leave)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	var calls errgroup.Group
	calls.SetLimit(maxNameServerCalls)
	defer calls.Wait() //nolint:errcheck // a reply fails only with its connection
	defer cancel()

	client, self := newWire(socket.NewStream(conn), readBufferSize, nil), r.hostFor(conn)
	for {
		_ = conn.SetReadDeadline(time.Now().Add(nameServerIdle))
		size, err := remoting.PeekSize(client.in)
		if err != nil {
			return err
		}
		if size := size; size > maxNameServerFrame {
			return fmt.Errorf("%w: a request of %d bytes for a name server", remoting.ErrMalformed, size)
		}
		frame, err := remoting.ReadFrame(client.in)
		if err != nil {
			return err
		}
		req, err := frame.Decode()
		if err != nil {
			return err
		}
		if req.IsResponse() {
			continue
		}
		calls.Go(func() error {
			reply, refused := r.askNameServers(ctx, req, self)
			if ctx.Err() != nil {
				return nil // the connection has ended
			}
			if refused != nil {
				r.noteRefusal(refused, conn.RemoteAddr())
				reply = refused.reply()
			}
			return client.reply(ctx, req, reply)
		})
	}
}

func (r *Relay) askNameServers(ctx context.Context, req *remoting.Command, self host) (*remoting.Command, *refusal) {
	op, refused := lookUp(nameServerOperations, req.Code, r.cfg.AllowAdmin)
	if refused != nil {
		return nil, refused
	}
	if strings.HasPrefix(strings.ToLower(req.Fields["namespace"]), catalogPrefix) {
		return nil, refuse("not_allowed", remoting.RespNoPermission, "the namespace %.127q holds Gantry's catalog", req.Fields["namespace"])
	}
	otel.LegacyRequests.With(op.name).Add(1)
	span := otel.StartRelay(op.name, "", describe(req, op))
	reply, refused := r.forward(span.Context(ctx), req, op, self)
	if refused != nil {
		span.End(refused)
		return nil, refused
	}
	span.End(failure(reply))
	return reply, nil
}

func (r *Relay) forward(ctx context.Context, req *remoting.Command, op operation, self host) (*remoting.Command, *refusal) {
	// The version stays the client's: it decides the dialect of the reply's JSON.
	upstream := *req
	upstream.Flag = 0
	if op.is(admin) {
		// Name servers do not copy from each other, and the tool believes that there is only one.
		replies, err := callNameServers(ctx, r.cfg.Cluster, &upstream)
		if err != nil {
			return nil, refuse("unreachable", remoting.RespError, "not every name server took the change: %v", err)
		}
		return replies[0], nil
	}
	reply, err := r.cfg.Cluster.CallNameServer(ctx, &upstream)
	if err != nil {
		return nil, refuse("unreachable", remoting.RespError, "no name server answers: %v", err)
	}
	if reply.Code != remoting.RespOK || !slices.Contains(addressReplies, req.Code) {
		return reply, nil
	}
	assigned, err := r.ports.assign(ctx, append(brokersIn(reply.Body), r.ports.namedIn(reply.Body)...))
	if err != nil {
		return nil, refuse("no_port", remoting.RespError, "%v", err)
	}
	standIns := make(map[string]string, len(assigned))
	for address, port := range assigned {
		standIns[address] = self.address(port)
	}
	reply.Body = replaceAddresses(reply.Body, standIns)
	return reply, nil
}

// catalogPrefix starts the name servers' namespaces that belong to Gantry.
const catalogPrefix = "gantry"

// addressReplies are the requests whose replies name brokers.
var addressReplies = []int{remoting.ReqRoute, remoting.ReqClusterInfo, remoting.ReqSystemTopics}

// brokersIn lists the masters and replicas in a route or in the cluster's description.
func brokersIn(body []byte) (brokers []broker) {
	var reply struct {
		Route   []remoting.BrokerData          `json:"brokerDatas"`
		Cluster map[string]remoting.BrokerData `json:"brokerAddrTable"`
	}
	_ = remoting.UnmarshalJSON(body, &reply) // clients cannot read a broken reply either
	for _, data := range slices.AppendSeq(reply.Route, maps.Values(reply.Cluster)) {
		for _, address := range data.Addrs {
			brokers = append(brokers, broker{data.Name, address})
		}
	}
	return brokers
}

// namedIn returns the broker that a list of system topics gives, by address alone, for the rest of them.
func (p *ports) namedIn(body []byte) []broker {
	address := gjson.GetBytes(body, "brokerAddr").Str
	if name, found := p.reported.Load(address); found {
		return []broker{{name.(string), address}}
	}
	return nil
}

// callNameServers sends a request to every name server at once. It returns the successes, and the errors of the rest.
func callNameServers(ctx context.Context, cluster *storage.Cluster, req *remoting.Command) ([]*remoting.Command, error) {
	addresses := cluster.NameServers()
	replies, errs := make([]*remoting.Command, len(addresses)), make([]error, len(addresses))
	var calls sync.WaitGroup
	for i, address := range addresses {
		calls.Go(func() {
			if replies[i], errs[i] = cluster.CallNameServerAt(ctx, address, req); errs[i] != nil {
				replies[i] = nil
			}
		})
	}
	calls.Wait()
	return slices.DeleteFunc(replies, func(reply *remoting.Command) bool { return reply == nil }), errors.Join(errs...)
}
