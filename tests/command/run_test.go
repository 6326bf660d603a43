package command

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRunWithNoFlagsSaysWhatRan(t *testing.T) {
	text := succeeds(t, "run")
	for _, words := range []string{"emulated", "loopback", "2 nodes x 4 ranks", "registered", "from the routing", `from\to`, "bit-exact", "OK"} {
		assert.Contains(t, text, words)
	}
}

func TestRunReportsTheFlagsThatItWasGiven(t *testing.T) {
	r := reports(t, "run --gpu emu --nic loopback --mode normal --qp-plan per-sm --doorbell each --timeout 1m"+
		" --sms 3 --chunk-tokens 2 --ring-chunks 3 --queue-depth 128 --dtype fp8 --memory ordinary"+tiny)
	assert.Equal(t, []string{"emu", "loopback", "fp8", "ordinary"}, []string{r.GPU, r.NIC, r.DType, r.Memory})
	assert.Equal(t, []int{2, 2, 8, 64, 8, 2}, []int{r.Nodes, r.RanksPerNode, r.Tokens, r.Hidden, r.Experts, r.TopK})
	assert.Equal(t, []int{3, 2, 3, 128, 6}, []int{r.SMs, r.ChunkTokens, r.RingChunks, r.QueueDepth, r.QPCount})
	assert.True(t, r.Emulated)
	assert.Equal(t, r.Traffic.Rows*64, r.Checks.DispatchElements)
	assert.Equal(t, 4*8*64, r.Checks.Cast.Elements)
	assert.Equal(t, 4*8*64, r.Checks.Combine.Elements)
	assert.InDelta(t, 0.75, r.Checks.Cast.Ratio, 0.25)
}

func TestOneNodeUsesNoNIC(t *testing.T) {
	r := reports(t, "run --nic loopback --nodes 1 --tokens 4 --hidden 8")
	assert.Equal(t, "none", r.NIC)
	assert.Equal(t, 4, r.RanksPerNode)
	assert.Zero(t, r.QPCount+r.Traffic.NetworkTokens)
}

func TestTheDigestFollowsTheBatchAlone(t *testing.T) {
	digest := func(flags string) string { return reports(t, "run "+flags+tiny).Checks.Digest }
	base := digest("")
	for _, same := range []string{"--memory ordinary", "--sms 1", "--iters 3", "--one-launch"} {
		assert.Equal(t, base, digest(same), same)
	}
	seen := map[string]bool{base: true}
	for _, other := range []string{"--seed 2", "--dtype fp8", "--dtype fp8 --round-scale", "--skew 3", "--masked 0.5"} {
		d := digest(other)
		assert.NotContains(t, seen, d, other)
		seen[d] = true
	}
}

func TestJobsWithNoRowsPass(t *testing.T) {
	for _, flag := range []string{" --tokens 0", " --masked 1"} {
		assert.Zero(t, reports(t, "run"+tiny+flag).Traffic.Rows)
	}
}

func TestLoadsSteerTheRouting(t *testing.T) {
	path := filepath.Join(t.TempDir(), "loads.json")
	require.NoError(t, os.WriteFile(path, []byte(`{"layers": {"7": [0, 0, 0, 0, 5, 9, 0, 0]}}`), 0o600))
	assert.Equal(t, []int{0, 0, 32, 0}, reports(t, "run"+tiny, "--loads", path+":layers/7").Traffic.RowsByRank)
}

func TestManyRanksGetASummaryForAMatrix(t *testing.T) {
	text := succeeds(t, "run --nodes 1 --ranks-per-node 17 --tokens 2 --hidden 8 --sms 1")
	assert.Contains(t, text, "a rank receives")
	assert.NotContains(t, text, `from\to`)
}

func TestShowPlan(t *testing.T) {
	text := succeeds(t, "run --show-plan --sms 1"+tiny)
	assert.Regexp(t, `rank 3: 2 queue pairs\n.*\n0 +0 +sender +1\n1 +0 +forwarder +1\n`, text)
}

func TestBenchTimesAndChecksEveryCase(t *testing.T) {
	r := reports(t, "bench --iters 3"+tiny)
	assert.True(t, r.VirtualClock)
	var cases []string
	for _, c := range r.Cases {
		cases = append(cases, c.DType+" "+c.Memory)
		assert.Equal(t, reports(t, "run"+tiny, "--dtype", c.DType).Checks, c.Checks)
		for _, step := range []map[string]float64{c.Layout, c.Dispatch, c.Combine} {
			assert.Positive(t, step["min_us"])
			assert.IsNonDecreasing(t, []float64{step["min_us"], step["median_us"], step["max_us"]})
			assert.NotContains(t, step, "time_over_floor")
		}
	}
	assert.Equal(t, []string{"bf16 registered", "bf16 ordinary", "fp8 registered", "fp8 ordinary"}, cases)
}

func TestBenchOnTheEmulatorClaimsNoSpeed(t *testing.T) {
	text := succeeds(t, "bench --dtype fp8 --memory ordinary"+tiny)
	assert.Contains(t, text, "mean nothing for hardware")
	assert.Regexp(t, `fp8 +ordinary +layout`, text)
	assert.NotRegexp(t, `floor|bf16|registered`, text)
}
