package strategies_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/internal/harness/harnesstest"
)

// verdict is the JSON of lab check.
type verdict struct {
	OK      bool
	Passed  int
	Failure *struct {
		Seed               uint64
		Job, Cause, Replay string
		Events             []string
	}
}

// wrongOrStuck is what a fault in a protocol above the queues can lead to. A message that is read before it has arrived
// can also name a row that is not there.
const wrongOrStuck = "wrong result|timeout|out of bounds.*(normal/rowlayout|warp/copier).go"

var faults = []struct {
	about, name, flags, cause string
	// The control is the same code where it does no harm, which shows that the fault is what the checker found.
	control, controlFlags string
}{
	{"two SMs ring one QP with no lock between them", "lock-of-one-sm", "--mode normal --doorbell batch:1 --qp-plan per-peer", "doorbell goes backwards",
		"lock-of-one-sm", "--mode normal --doorbell batch:1 --qp-plan per-channel"},
	{"no fence between request and doorbell", "no-fence", "--light", "unfinished request.*no fence", "", ""},
	{"a signal on another QP than its data", "signal-apart", "--mode normal", wrongOrStuck, "signal-apart", "--mode normal --qp-plan per-channel"},
	{"by default: a signal on another stripe than its chunk", "signal-stripe", "--seeds 60 --mode normal --qp-plan striped:2", wrongOrStuck,
		"signal-stripe", "--qp-plan per-sm"},
	{"by default: a signal on another stripe than its rows", "signal-stripe", "--seeds 60 --mode low-latency --qp-plan striped:2", wrongOrStuck,
		"signal-stripe", "--qp-plan per-sm"},
	{"by default: SM 2 posts to the QP of SM 0", "two-sms", "--seeds 60 --mode normal", "not the owner", "two-sms", "--sms 2"},
	{"each lane loads a tail", "lane-tail", "--mode normal", wrongOrStuck, "broadcast-tail", "--mode normal"},
	// With the default rings only about one seed in 30 finds this, and a change to a kernel could lose all of 200.
	{"counters are zeroed while a credit is in flight", "zero-at-once", "--mode normal --sms 1 --ring-chunks 1 --queue-depth 16", wrongOrStuck,
		"zero-once-drained", "--mode normal"},
	{"no check for room in the ring", "no-room-check", "", "ring overrun", "", ""},
	{"no fence of the async proxy", "no-proxy-fence", "--mode low-latency", "wrong result", "", ""},
}

func TestPlantedFaultsAreCaughtAndReplay(t *testing.T) {
	harnesstest.SkipIfShort(t)
	command := buildPlanted(t)
	check := func(t *testing.T, planted, line string) (v verdict) {
		cmd := exec.CommandContext(t.Context(), command, strings.Fields(line+" --json")...)
		cmd.Env = append(os.Environ(), "WARPBELL_PLANTED="+planted)
		out, err := cmd.Output()
		require.NoError(t, json.Unmarshal(out, &v), "%v: %s", err, out)
		require.Equal(t, v.OK, err == nil, "%s", out)
		return v
	}
	for _, f := range faults {
		t.Run(f.about, func(t *testing.T) {
			found := check(t, f.name, "lab check --seeds 200 "+f.flags).Failure
			require.NotNil(t, found, "the search did not catch it")
			t.Logf("seed %d: %s", found.Seed, found.Cause)
			require.Regexp(t, f.cause, found.Cause)
			require.NotEmpty(t, found.Events)
			require.Equal(t, found, check(t, f.name, strings.TrimPrefix(found.Replay, "warpbell ")).Failure)

			control := strings.TrimPrefix(found.Replay, "warpbell ") + " " + f.controlFlags
			if long {
				control += " --seed 0 --seeds 200"
			}
			require.Nil(t, check(t, f.control, control).Failure)
		})
	}
}
