//go:build !interop

package operator

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"gantry/e2e/lab"
)

// TestDataOfFormat1OpensWhole starts on the store and catalog that the first release wrote. Never write those files
// anew: a change that breaks this test needs a migration.
func TestDataOfFormat1OpensWhole(t *testing.T) {
	t.Parallel()
	g := lab.NewDev(t)
	require.NoError(t, os.CopyFS(filepath.Join(g.Dir, "data"), os.DirFS("testdata/format1")))
	g.Start(t)
	settings, err := os.ReadFile("testdata/format1/export.yaml")
	require.NoError(t, err)
	require.Equal(t, string(settings), g.CLI(t, "export"))

	g.CLI(t, "send", "orders", "newest", "--message-group", "customer")
	require.Equal(t, "old 1\nold 2\nnew\nnewest\n", g.CLI(t, "receive", "orders", "--group", "shipping", "--count", "4", "--wait", "1m"))
	require.Contains(t, g.CLI(t, "receive", "orders", "--group", "billing", "--count", "1", "--wait", "1m", "--json"),
		`"tag":"paid","message_group":"customer","properties":{"colour":"blue"}`, "this group had acked the old ones")
}
