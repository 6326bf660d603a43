package conformance_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/conformance"
	"github.com/warpbell/warpbell/verbs/soft"
)

func openSoft() (verbs.Device, error) { return soft.Open(soft.Options{}) }

func TestSoftPassesEveryCase(t *testing.T) {
	for name, mtu := range map[string]int{"largest MTU": 0, "Ethernet's MTU": 1024} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cases := conformance.Cases(func() (verbs.Device, error) { return soft.Open(soft.Options{MTU: mtu}) })
			report, err := conformance.Run(t.Context(), cases, conformance.Options{})
			require.NoError(t, err)
			require.Len(t, report.Cases, len(cases))
			for _, r := range report.Cases {
				assert.Equal(t, conformance.Passed, r.Outcome, "%s: %s", r.Name, r.Reason)
			}
		})
	}
}

func TestNamesAndRulesAreDistinct(t *testing.T) {
	cases := conformance.Cases(openSoft)
	assert.GreaterOrEqual(t, len(cases), 120)
	seen := map[string]bool{}
	for _, c := range cases {
		assert.Regexp(t, `^[a-z-]+/[a-z-]+$`, c.Name)
		assert.Regexp(t, `^[A-Z].*\.$`, c.Rule)
		assert.False(t, seen[c.Name] || seen[c.Rule], "%s repeats a name or a rule", c.Name)
		seen[c.Name], seen[c.Rule] = true, true
	}
	conformance.Differences(func(driver, name, reason string) {
		assert.True(t, seen[name], "%s's difference %q names no case", driver, name)
		assert.NotEmpty(t, reason, name)
	})
}

func TestADeviceThatDoesNotOpenFailsEveryCase(t *testing.T) {
	cases := conformance.Cases(func() (verbs.Device, error) { return nil, errors.New("unplugged") })
	report, err := conformance.Run(t.Context(), cases, conformance.Options{})
	require.NoError(t, err)
	assert.Equal(t, len(cases), report.Failed)
	assert.Equal(t, "opening the device: unplugged", report.Cases[0].Reason)
}
