package vm_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestIBVOnSoftRoCE(t *testing.T) {
	out := guest(t).run(t, "env", "WARPBELL_GUEST=1", "guest.test", "-test.v")
	t.Log(out)
	require.Contains(t, out, "--- PASS")
	require.NotContains(t, out, "--- SKIP")
}
