//go:build interop

package faults

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"gantry/e2e/lab"
	"gantry/storage"
	"gantry/storage/remoting"
)

// The least rights that serve existing topics and groups, for ACL 1.0 and 2.0.
const (
	plainAccounts = `accounts:
- {accessKey: administrator, secretKey: admin-secret, admin: true}
- {accessKey: gantry-user, secretKey: gantry-secret, defaultTopicPerm: PUB|SUB, defaultGroupPerm: SUB}
`
	servingPolicy = `{"subject": "User:gantry-user", "policies": [{"policyType": "Custom", "entries": [
		{"resource": "Topic:*", "actions": ["Pub", "Sub", "Get", "List"], "decision": "Allow"},
		{"resource": "Group:*", "actions": ["Sub", "Get", "List"], "decision": "Allow"},
		{"resource": "Cluster:DefaultCluster", "actions": ["Get"], "decision": "Allow"}]}]}`
)

var (
	administrator = remoting.Credentials{AccessKey: "administrator", SecretKey: "admin-secret"}
	leastRights   = remoting.Credentials{AccessKey: "gantry-user", SecretKey: "gantry-secret"}
)

func startGuarded(t *testing.T, line lab.Line) (*lab.Cluster, *storage.Cluster) {
	t.Helper()
	cluster := lab.StartCluster(t, lab.ClusterConfig{
		Line:  line,
		TLS:   true,
		Admin: &lab.Account{Key: administrator.AccessKey, Secret: administrator.SecretKey},
		Files: map[string]string{"conf/plain_acl.yml": plainAccounts},
	})
	admin := connect(t, cluster, storage.Config{Credentials: administrator})
	if line == lab.V5 {
		const createUser, createACL = 3001, 3006
		broker := cluster.Servers[0].Name
		_, err := admin.Call(t.Context(), broker, createUser, remoting.Fields{"username": "gantry-user"},
			[]byte(`{"username": "gantry-user", "password": "gantry-secret", "userType": "Normal"}`))
		require.NoError(t, err)
		_, err = admin.Call(t.Context(), broker, createACL, remoting.Fields{"subject": "User:gantry-user"}, []byte(servingPolicy))
		require.NoError(t, err)
	}
	return cluster, admin
}

func TestBrokerAccessControl(t *testing.T) {
	onBothLines(t, func(t *testing.T, line lab.Line) {
		ctx := t.Context()
		cluster, admin := startGuarded(t, line)
		q, group := newQueue(t, admin)
		retry, dead := q, q
		retry.Topic, dead.Topic = remoting.RetryPrefix+group, remoting.DLQPrefix+group
		require.NoError(t, admin.EnsureTopic(ctx, retry.Topic, 1))
		require.NoError(t, admin.EnsureTopic(ctx, dead.Topic, 1))

		for _, wrong := range []remoting.Credentials{{}, {AccessKey: "gantry-user", SecretKey: "mistyped-secret"}} {
			client := connect(t, cluster, storage.Config{Credentials: wrong})
			require.ErrorIs(t, client.Check(ctx), storage.ErrDenied)
			_, err := client.Send(ctx, q, message("m", ""))
			require.ErrorIs(t, err, storage.ErrDenied)
			require.True(t, storage.NotStored(err))
			require.NotContains(t, err.Error(), "mistyped-secret")
		}

		client := connect(t, cluster, storage.Config{Credentials: leastRights})
		allowed := func(_ any, err error) { t.Helper(); require.NoError(t, err) }
		require.NoError(t, client.Check(ctx))
		allowed(client.SendBatch(ctx, q, []*storage.Message{message("a", ""), message("b", "")}))
		allowed(client.Send(ctx, retry, message("c", "")))
		allowed(client.Send(ctx, dead, message("d", "")))
		allowed(client.Pull(ctx, storage.PullRequest{Group: group, Queue: q}))
		require.NoError(t, client.Commit(ctx, group, q, 0))
		_, stored, err := client.CommittedOffset(ctx, group, q)
		require.NoError(t, err)
		require.True(t, stored)
		allowed(client.OffsetAt(ctx, group, q, time.Now()))
		allowed(client.Consumers(ctx, q.Broker, group))
		allowed(client.Groups(ctx))
		allowed(client.Topics(ctx))
		allowed(client.Lookup(ctx, q.Topic, "a"))
		allowed(client.RecordAt(ctx, q.Broker, q.Topic, 0))
		require.NoError(t, client.EnsureTopic(ctx, dead.Topic, 1))
		require.ErrorIs(t, client.PutTopic(ctx, storage.NewTopic("another", 1)), storage.ErrDenied)

		// The same rights serve a whole instance, here with TLS to the brokers and a password for Redis.
		redis := lab.StartRedis(t, "--requirepass", "redis-secret")
		g := lab.Serve(t, cluster, "redis://:redis-secret@"+redis.Addr, "--broker-timeout", "30s", "--log-level", "debug",
			"--broker-tls-insecure", "--broker-access-key", leastRights.AccessKey, "--broker-secret-key", leastRights.SecretKey)
		served := oneQueue{lab.Dial(t, g.Addr), t, lab.Receive{Group: group, Topic: q.Topic, Wait: time.Second}}
		for i := range 3 { // the later ones end a parked poll
			served.roundTrip(i)
		}
		require.NotContains(t, g.Log(), "-secret")
	})
}
