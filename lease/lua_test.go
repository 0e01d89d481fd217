package lease

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestInliningReplacesOnlyUses(t *testing.T) {
	const source = `local LIMIT, KEY, max = 5, KEYS[1], math.max -- constants
local list = {}
return { max = max(LIMIT, r.max, MY_LIMIT), 'LIMIT', KEY .. list:max() } -- max`
	require.Equal(t, `
local list = {}
return { max = math.max(5, r.max, MY_LIMIT), 'LIMIT', KEYS[1] .. list:max() } -- max`, inlineConstants(source))
}
