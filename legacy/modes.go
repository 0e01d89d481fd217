package legacy

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"gantry/lease"
	"gantry/storage/remoting"
	"gantry/storage/socket"
)

const (
	// modeMaxAge is how late the relay may learn that a group's v5 consumers have come or gone.
	modeMaxAge = time.Second
	// leaseTimeout is the longest that a question to Redis holds up a connection.
	leaseTimeout = 500 * time.Millisecond
	// innerProducer is the producer group that every Java client has, for sending messages back.
	innerProducer = "CLIENT_INNER_PRODUCER"
	maxGroupName  = 255
)

// Leases is what the relay needs of the [lease.Engine].
type Leases interface {
	Members(ctx context.Context, group string) ([]lease.Member, error)
	Subscriptions(ctx context.Context, group string) ([]lease.Subscription, error)
	NoteLegacy(ctx context.Context, group string) error
}

// modes is the relay's half of the rule that a group is either leased or legacy.
type modes struct {
	leases  Leases
	members memo[string, int]
	notes   memo[string, struct{}]
}

func newModes(leases Leases) *modes {
	m := &modes{leases: leases}
	m.members = memo[string, int]{maxAge: modeMaxAge, timeout: leaseTimeout,
		fetch: func(ctx context.Context, group string) (int, error) {
			members, err := leases.Members(ctx, group)
			return len(members), err
		}}
	// A client sends its heartbeat to every broker; one note is enough.
	m.notes = memo[string, struct{}]{maxAge: modeMaxAge, timeout: leaseTimeout,
		fetch: func(ctx context.Context, group string) (struct{}, error) {
			return struct{}{}, leases.NoteLegacy(ctx, group)
		}}
	return m
}

// admit refuses a group that has live v5 consumers. While Redis is down the last answer stands, and a group without
// one is let through: legacy clients must not depend on Redis.
func (m *modes) admit(ctx context.Context, group string) *refusal {
	if len(group) > maxGroupName { // no broker has such a group
		return nil
	}
	if members, _ := m.members.get(ctx, group); members > 0 {
		return refuse("leased_group", remoting.RespNoPermission, "group %s is leased: it has v5 consumers (%d), and "+
			"cannot have legacy ones too; stop those, or use another group", group, members)
	}
	return nil
}

// admitHeartbeat returns the groups that a heartbeat may claim. One heartbeat speaks for all the producers and
// consumers of a process, and is signed as a whole, so it is refused only if it has nothing but leased groups in
// it. Otherwise the client is listed in the leased group as a stray, and only its consuming is refused.
func (m *modes) admitHeartbeat(ctx context.Context, body []byte) (groups []string, refused *refusal) {
	var beat remoting.Heartbeat
	if remoting.UnmarshalJSON(body, &beat) != nil {
		return nil, nil // for the broker to judge
	}
	for _, consumer := range beat.Consumers {
		if leased := m.admit(ctx, consumer.Group); leased != nil {
			refused = leased
		} else {
			groups = append(groups, consumer.Group)
		}
	}
	produces := slices.ContainsFunc(beat.Producers, func(p remoting.ProducerData) bool { return p.Group != innerProducer })
	if produces || len(groups) > 0 {
		return groups, nil
	}
	return nil, refused
}

// noteLegacy tells the lease engine of legacy consumers sooner than it would hear of them from the brokers.
func (m *modes) noteLegacy(groups []string) {
	for _, group := range groups {
		go m.notes.get(context.Background(), group) //nolint:errcheck // the engine also asks the brokers
	}
}

// withLeasedMembers adds a group's v5 consumers to the broker's list of its connections, or returns nil if there is
// nothing to add. The broker is asked first so that it checks the caller's rights.
func (m *modes) withLeasedMembers(ctx context.Context, group string, reply *remoting.Command) *remoting.Command {
	var list remoting.ConsumerConnections
	if reply.Code != remoting.RespConsumerNotOnline &&
		(reply.Code != remoting.RespOK || remoting.UnmarshalJSON(reply.Body, &list) != nil) {
		return nil
	}
	socket.LeaveLoop(ctx)
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	members, err := m.leases.Members(ctx, group)
	if err != nil || len(members) == 0 {
		return nil
	}
	subscriptions, err := m.leases.Subscriptions(ctx, group)
	if err != nil {
		return nil
	}

	list.ConsumeType, list.MessageModel, list.ConsumeFrom = "CONSUME_ACTIVELY", "CLUSTERING", "CONSUME_FROM_LAST_OFFSET"
	for _, member := range members {
		if member.Push {
			list.ConsumeType = "CONSUME_PASSIVELY"
		}
		list.Connections = append(list.Connections, remoting.Connection{
			ClientID: member.ID, Addr: cmp.Or(member.Address, member.Instance),
			Language: remotingLanguage(member.Language), Version: firstV5Version,
		})
	}
	list.Subscriptions = map[string]remoting.Subscription{}
	for _, s := range subscriptions {
		list.Subscriptions[s.Topic] = remoting.Subscription{
			Topic: s.Topic, Expression: s.Expression, ExpressionType: s.Kind, Tags: []string{},
		}
	}
	listed := *reply
	listed.Code, listed.Remark = remoting.RespOK, ""
	if listed.Body, err = remoting.MarshalJSON(list); err != nil {
		return nil
	}
	return &listed
}

// firstV5Version is the MQVersion ordinal that tools print as V5_0_0.
const firstV5Version = 413

// remotingLanguage turns a v5 SDK's language into a name that every mqadmin knows.
func remotingLanguage(language string) string {
	switch language = strings.ToUpper(language); language {
	case "JAVA", "CPP", "PYTHON", "RUBY", "PHP", "GO":
		return language
	case "GOLANG":
		return "GO"
	case "DOT_NET", "DOTNET":
		return "DOTNET"
	}
	return "OTHER"
}
