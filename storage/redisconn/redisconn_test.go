package redisconn

import (
	"crypto/tls"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

func TestURLForms(t *testing.T) {
	for url, want := range map[string]redis.UniversalOptions{
		"redis://host":                 {Addrs: []string{"host:6379"}},
		" redis://[::1]/2\r\n":         {Addrs: []string{"[::1]:6379"}, DB: 2},
		"redis://secret@host:1":        {Addrs: []string{"host:1"}, Password: "secret"},
		"redis://me:p@ss+%2F:x@host:1": {Addrs: []string{"host:1"}, Username: "me", Password: "p@ss+/:x"},
		"redis+cluster://a:1, b:2":     {Addrs: []string{"a:1", "b:2"}, IsClusterMode: true},
		"redis+sentinel://:data@a,b:2/main/3?sentinel_password=watch": {
			Addrs: []string{"a:26379", "b:2"}, MasterName: "main", DB: 3, Password: "data", SentinelPassword: "watch",
		},
	} {
		got, err := parseURL(url)
		require.NoError(t, err, url)
		require.Equal(t, want, got.options, url)
		require.NotContains(t, got.address, "@")
	}
}

func TestBadURLsNameTheCauseButNoSecret(t *testing.T) {
	for url, cause := range map[string]string{
		"host:6379":                          "want redis://",
		"redis://:secret/x@host":             "percent-encode",
		"redis://me:secret#x@host":           "percent-encode",
		"redis://me:secret?x@host":           "percent-encode",
		"redis://me:1?secret@host":           "unknown option",
		"redis://me:secret%zz@host":          "bad escape",
		"redis://:secret@a,b":                "several hosts",
		"redis+sentinel://:secret@a":         "master's name",
		"redis+cluster://:secret@a/1":        "only database 0",
		"redis://:secret@a?tls_ca=ca.pem":    "with rediss",
		"rediss://:secret@a?tls_ca=none.pem": "none.pem",
		"redis://:secret@a?timeout=5":        "duration",
	} {
		_, err := Open(Config{URL: url})
		require.ErrorContains(t, err, cause, url)
		require.NotContains(t, err.Error(), "secret", url)
	}
	_, err := Open(Config{URL: "redis://host", Fleet: "a}b"})
	require.ErrorContains(t, err, "fleet name")
}

func TestTLSAndPassword(t *testing.T) {
	issuer := httptest.NewTLSServer(nil)
	issuer.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}), 0o600))
	server, err := miniredis.RunTLS(&tls.Config{Certificates: issuer.TLS.Certificates})
	require.NoError(t, err)
	defer server.Close()
	server.RequireAuth("secret")

	ping := func(config Config) error {
		client, err := Open(config)
		require.NoError(t, err)
		defer client.Close()
		_, err = client.RunPipelined(t.Context(), echoScript, "key", "1")
		require.Equal(t, err == nil, client.Ping(t.Context()).Err() == nil, "the pipeline connects like other calls")
		return err
	}
	url := "rediss://" + server.Addr() + "?timeout=1m"
	require.NoError(t, ping(Config{URL: url + "&tls_ca=" + ca, Password: "secret"}))
	require.ErrorContains(t, ping(Config{URL: url + "&tls_ca=" + ca}), "NOAUTH")
	require.ErrorContains(t, ping(Config{URL: url, Password: "secret"}), "certificate")
}

func FuzzURL(f *testing.F) {
	f.Add("redis+sentinel://u:p@a:1,[::1]/main/3?timeout=1s&pool_size=4")
	f.Fuzz(func(t *testing.T, url string) {
		if got, err := parseURL(url); err == nil {
			require.NotEmpty(t, got.options.Addrs)
			require.NotContains(t, got.address, "@")
		}
	})
}
