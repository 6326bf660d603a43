package lab_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ep"
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ibgda/loopback"
	"github.com/warpbell/warpbell/internal/harness"
	"github.com/warpbell/warpbell/internal/harness/cluster"
	"github.com/warpbell/warpbell/internal/harness/cluster/clustertest"
	"github.com/warpbell/warpbell/internal/harness/harnesstest"
	"github.com/warpbell/warpbell/internal/harness/timing"
	"github.com/warpbell/warpbell/internal/harness/workload"
)

// timeCalls is the emulator's times for a verified job of two ranks, in which each warp has at most one token.
func timeCalls(t *testing.T, o harness.Options, nodes int, tuning ep.Config) harness.Timings {
	shape := harnesstest.Shape{Nodes: nodes, RanksPerNode: 2 / nodes, Hidden: 8, Experts: 4, TopK: 4, Tuning: tuning}
	shape.Tuning.SMs = 1
	plan := harnesstest.Plan(t, shape.Batch(t, 1, workload.Traffic{}, harnesstest.Every(1)), o)
	trip := shape.Open(t, harnesstest.On(cluster.Emu), plan).Trips[0]
	timer, err := timing.NewTimer(trip.Cluster)
	require.NoError(t, err)
	times, err := trip.Measure(t.Context(), timer, 1, func(int) {})
	require.NoError(t, err)
	harnesstest.Verified(t.Context(), t, trip)
	return times
}

const near, far = 50 * time.Microsecond, 250 * time.Microsecond

// assertSerial holds the growth of each call's time from near to far against how many latencies it has in a row.
func assertSerial(t *testing.T, before, after harness.Timings, dispatch, combine float64) {
	growth := func(before, after timing.Timing) float64 {
		return float64(after.Median-before.Median) / float64(far-near)
	}
	assert.InDelta(t, dispatch, growth(before.Dispatch, after.Dispatch), 0.24, "dispatch")
	assert.InDelta(t, combine, growth(before.Combine, after.Combine), 0.24, "combine")
}

// The counts are those of docs/peer-latency.md.
func TestSerialRoundTripsOfEachCall(t *testing.T) {
	for name, c := range map[string]struct {
		harness.Options
		dispatch, combine float64
	}{
		"normal, registered":      {harness.Options{Memory: ep.Registered}, 2, 2},
		"normal, ordinary":        {harness.Options{}, 3.5, 3},
		"expanded, registered":    {harness.Options{Expanded: true, Memory: ep.Registered}, 3.5, 2},
		"expanded, ordinary":      {harness.Options{Expanded: true}, 3.5, 3},
		"low latency, registered": {harness.Options{LowLatency: true, Memory: ep.Registered}, 2.5, 3},
		"low latency, ordinary":   {harness.Options{LowLatency: true}, 2.5, 2.5},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			at := func(d time.Duration) harness.Timings { return timeCalls(t, c.Options, 1, ep.Config{PeerLatency: d}) }
			assertSerial(t, at(near), at(far), c.dispatch, c.combine)
		})
	}
}

// So are these.
func TestSerialNetworkCrossingsOfEachCall(t *testing.T) {
	for name, c := range map[string]struct {
		harness.Options
		dispatch, combine float64
	}{
		"normal":                      {harness.Options{}, 4, 3},
		"normal, room for all tokens": {harness.Options{Expanded: true, SpareRows: 8}, 4, 3},
		"normal, less room":           {harness.Options{Expanded: true, ExpertAlignment: 2}, 5, 3},
		"low latency":                 {harness.Options{LowLatency: true}, 2, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			at := func(d time.Duration) harness.Timings {
				return timeCalls(t, c.Options, 2, ep.Config{Engines: []ibgda.Driver{loopback.Driver{Link: loopback.Link{Latency: d}}}})
			}
			assertSerial(t, at(near), at(far), c.dispatch, c.combine)
		})
	}
}

func TestEveryPathVerifiesUnderTheModel(t *testing.T) {
	clustertest.OnEachGPU(t, func(t *testing.T, gpu cluster.GPU) {
		for name, tuning := range map[string]ep.Config{
			"plain":           {},
			"local reduction": {LocalReduce: true, StridedScales: true, RowSources: true},
			"masking":         {LowLatency: ep.LowLatencyConfig{MaskAfter: 10 * time.Second}},
		} {
			for _, o := range []harness.Options{{Expanded: tuning.LocalReduce}, {LowLatency: true}} {
				if !o.LowLatency && name == "masking" {
					continue
				}
				t.Run(fmt.Sprintf("%s/low-latency=%v", name, o.LowLatency), func(t *testing.T) {
					tuning.SMs, tuning.PeerLatency = 1, time.Microsecond
					shape := harnesstest.Shape{Nodes: 2, RanksPerNode: 2, Hidden: 136, Experts: 8, TopK: 4, Tuning: tuning}
					batch := shape.Batch(t, 1, workload.Traffic{}, harnesstest.Every(5))
					o.DType = ep.FP8
					ordinary := harnesstest.Plan(t, batch, o)
					o.Memory = ep.Registered
					for _, trip := range shape.Open(t, harnesstest.On(gpu), ordinary, harnesstest.Plan(t, batch, o)).Trips {
						harnesstest.Passes(t.Context(), t, trip)
					}
				})
			}
		}
	})
}
