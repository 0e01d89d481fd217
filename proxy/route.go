package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"

	"gantry/lease/group"
	"gantry/proxy/accounts"
	"gantry/storage"
	"gantry/storage/remoting"
)

const (
	autoCreatedQueues = 8
	// Every queue of a route repeats the endpoints, so their size is bounded.
	maxAddresses = 32
	maxHostName  = 255
)

// route returns a topic's route, and creates the topic if the server may.
func (c *call) route(topic string) (*storage.Route, error) {
	s := c.server
	route, err := s.Cluster.Route(c.ctx, topic)
	if s.AutoCreate && errors.Is(err, storage.ErrNoTopic) && !strings.HasPrefix(topic, "%") {
		_, err, _ = s.creating.Do(topic, func() (any, error) {
			return nil, s.Cluster.EnsureTopic(context.WithoutCancel(c.ctx), topic, autoCreatedQueues)
		})
		if err == nil {
			route, err = s.Cluster.Route(c.ctx, topic)
		}
	}
	return route, explainMissingTopic(err, topic)
}

// groupSettings returns a group's settings, and creates the group if the server may.
func (c *call) groupSettings(name string) (*group.Settings, error) {
	if c.server.AutoCreate {
		return c.server.Groups.Ensure(c.ctx, name, group.Patch{})
	}
	settings, err := c.server.Groups.Get(c.ctx, name)
	return settings, explainMissingGroup(err, name)
}

// queryRoute lists a topic's queues, each as a master's and each at Gantry's address. A queue whose master is down
// stays writable: clients keep a route for 30 s, and Gantry picks the queue anyway.
func (c *call) queryRoute(request *v2.QueryRouteRequest) (*v2.QueryRouteResponse, error) {
	topic, err := c.topicName(resourceOf(request.GetTopic()), accounts.Publish|accounts.Subscribe)
	if err != nil {
		return nil, err
	}
	endpoints, err := c.endpoints(request.GetEndpoints())
	if err != nil {
		return nil, err
	}
	route, err := c.route(topic)
	if err != nil {
		return nil, err
	}
	types := acceptedTypes(c.server.topicTypes.of(c, route))
	reply := &v2.QueryRouteResponse{Status: statusOK}
	for _, b := range route.Brokers {
		broker := &v2.Broker{Name: b.Name, Endpoints: endpoints}
		for id := range max(b.ReadQueues, b.WriteQueues) {
			reply.MessageQueues = append(reply.MessageQueues, &v2.MessageQueue{
				Topic: request.GetTopic(), Id: int32(id), Broker: broker, AcceptMessageTypes: types,
				Permission: permission(b.Perm&remoting.PermRead != 0 && id < b.ReadQueues, b.Perm&remoting.PermWrite != 0 && id < b.WriteQueues),
			})
		}
	}
	c.pause(c.quirks().routeDelay)
	return reply, nil
}

func permission(read, write bool) v2.Permission {
	switch {
	case read && write:
		return v2.Permission_READ_WRITE
	case read:
		return v2.Permission_READ
	case write:
		return v2.Permission_WRITE
	default:
		return v2.Permission_NONE
	}
}

// queryAssignment gives every push consumer one entry that stands for the whole topic. A poll serves all queues,
// and an entry that changed with the brokers would only restart it.
func (c *call) queryAssignment(request *v2.QueryAssignmentRequest) (*v2.QueryAssignmentResponse, error) {
	name, err := c.groupName(resourceOf(request.GetGroup()))
	if err != nil {
		return nil, err
	}
	topic, err := c.topicName(resourceOf(request.GetTopic()), accounts.Subscribe)
	if err != nil {
		return nil, err
	}
	endpoints, err := c.endpoints(request.GetEndpoints())
	if err != nil {
		return nil, err
	}
	if _, err := c.groupSettings(name); err != nil {
		return nil, err
	}
	if _, err := c.route(topic); err != nil {
		return nil, err
	}
	return &v2.QueryAssignmentResponse{Status: statusOK, Assignments: []*v2.Assignment{{MessageQueue: &v2.MessageQueue{
		Topic: request.GetTopic(), Permission: v2.Permission_READ_WRITE, AcceptMessageTypes: acceptedTypes(0),
		Broker: &v2.Broker{Name: "gantry", Endpoints: endpoints},
	}}}}, nil
}

// endpoints is where the client should send its next calls: where it sent this one, which is the only address known
// to work through its NAT or balancer.
func (c *call) endpoints(dialled *v2.Endpoints) (*v2.Endpoints, error) {
	if c.server.advertised != nil {
		return c.server.advertised, nil
	}
	addresses := dialled.GetAddresses()
	if len(addresses) == 0 {
		endpoints, err := parseEndpoints(c.first(":authority"))
		if err != nil {
			return nil, refuse(v2.Code_ILLEGAL_ACCESS_POINT, "the request names no endpoints")
		}
		return endpoints, nil
	}
	if len(addresses) > maxAddresses {
		return nil, refuse(v2.Code_ILLEGAL_ACCESS_POINT, "the request names %d addresses and the limit is %d", len(addresses), maxAddresses)
	}
	echo := &v2.Endpoints{Scheme: dialled.GetScheme()}
	for _, a := range addresses {
		if a.GetHost() == "" || len(a.GetHost()) > maxHostName {
			return nil, refuse(v2.Code_ILLEGAL_ACCESS_POINT, "an endpoint's host must have 1 to %d bytes", maxHostName)
		}
		echo.Addresses = append(echo.Addresses, &v2.Address{Host: a.GetHost(), Port: a.GetPort()})
	}
	if echo.Scheme == v2.AddressScheme_ADDRESS_SCHEME_UNSPECIFIED {
		echo.Scheme = schemeOf(addresses[0].GetHost())
	}
	return echo, nil
}

func parseEndpoints(address string) (*v2.Endpoints, error) {
	host, portText, _ := net.SplitHostPort(address)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 || host == "" || len(host) > maxHostName {
		return nil, fmt.Errorf("%q is not HOST:PORT", address)
	}
	return &v2.Endpoints{Scheme: schemeOf(host), Addresses: []*v2.Address{{Host: host, Port: int32(port)}}}, nil
}

func schemeOf(host string) v2.AddressScheme {
	switch ip, err := netip.ParseAddr(host); {
	case err != nil:
		return v2.AddressScheme_DOMAIN_NAME
	case ip.Is4():
		return v2.AddressScheme_IPv4
	default:
		return v2.AddressScheme_IPv6
	}
}
