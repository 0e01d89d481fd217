// Package redisconn opens the fleet's Redis from one URL.
package redisconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"gantry/otel"
	"gantry/storage/socket"
)

// DefaultFleet is the fleet of an instance that names none.
const DefaultFleet = "default"

var fleetName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// Config configures a Client.
type Config struct {
	// URL is one of
	//
	//	redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]
	//	redis+sentinel://[[USER]:PASSWORD@]HOST[:PORT][,HOST[:PORT]...]/MASTER[/DB]
	//	redis+cluster://[[USER]:PASSWORD@]HOST[:PORT][,HOST[:PORT]...]
	//
	// with rediss in place of redis for TLS. Its options are tls_ca, tls_cert,
	// tls_key (files), tls_server_name, sentinel_username, sentinel_password,
	// timeout and pool_size.
	URL string
	// Password replaces the URL's, which keeps it off the command line.
	Password string
	// Fleet keeps apart several fleets that share a Redis (default "default").
	Fleet string
}

// Client is a Redis client that knows its fleet.
type Client struct {
	redis.UniversalClient
	Fleet string
	// Prefix starts every key and channel of the fleet: "gantry:FLEET:". It has
	// no hash tag.
	Prefix string
	// Address is the URL without credentials and options, fit for logs.
	Address string

	pipeline *redis.AutoPipeliner
}

// Open returns a client, which connects on first use. Errors quote no secret.
func Open(config Config) (*Client, error) {
	fleet := cmp.Or(config.Fleet, DefaultFleet)
	if !fleetName.MatchString(fleet) {
		return nil, fmt.Errorf("fleet name %q must be 1 to 64 letters, digits, '-' or '_'", fleet)
	}
	target, err := parseURL(config.URL)
	if err != nil {
		return nil, fmt.Errorf("redis URL: %w", err)
	}
	options := &target.options
	options.Password = cmp.Or(config.Password, options.Password)

	// Callers retry with what they know; a long wait here would only hide an outage.
	options.ReadTimeout = cmp.Or(options.ReadTimeout, 2*time.Second)
	options.WriteTimeout, options.DialTimeout, options.PoolTimeout = options.ReadTimeout, options.ReadTimeout, options.ReadTimeout
	options.MaxRetries, options.DialerRetries = 1, 1
	options.ContextTimeoutEnabled = true
	options.PoolSize = cmp.Or(options.PoolSize, 64)
	options.DisableIdentity = true
	options.Dialer = func(ctx context.Context, _, addr string) (net.Conn, error) {
		return socket.Dial(ctx, addr, options.DialTimeout, options.TLSConfig)
	}
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}

	quietLibrary()
	client := newClient(options)
	client.AddHook(otel.RedisHook{})
	pipeline, err := client.AsyncAutoPipelineWithOptions(&redis.AutoPipelineOptions{MaxQueuedCommands: maxPipelined})
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return &Client{UniversalClient: client, Fleet: fleet, Prefix: "gantry:" + fleet + ":", Address: target.address, pipeline: pipeline}, nil
}

func newClient(options *redis.UniversalOptions) redis.UniversalClient {
	if !options.IsClusterMode {
		return redis.NewUniversalClient(options)
	}
	cluster := options.Cluster()
	cluster.MaxRetries = 0 // following redirects retries too
	// A dead master sends no redirect, so only this brings news of its successor.
	cluster.ClusterStateReloadInterval = time.Second
	return redis.NewClusterClient(cluster)
}

// quietLibrary turns go-redis's line per failed dial into debug output.
var quietLibrary = sync.OnceFunc(func() { redis.SetLogger(debugLogger{}) })

type debugLogger struct{}

func (debugLogger) Printf(ctx context.Context, format string, args ...any) {
	slog.DebugContext(ctx, "redis client", "detail", fmt.Sprintf(format, args...))
}
