package lowlatency_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warpbell/warpbell/ep"
	"github.com/warpbell/warpbell/internal/harness"
	"github.com/warpbell/warpbell/internal/harness/cluster"
	"github.com/warpbell/warpbell/internal/harness/cluster/clustertest"
	"github.com/warpbell/warpbell/internal/harness/harnesstest"
	"github.com/warpbell/warpbell/internal/harness/workload"
	"github.com/warpbell/warpbell/internal/numfmt"
)

func TestShapesAtTheLimits(t *testing.T) {
	harnesstest.SkipIfShort(t)
	for name, c := range map[string]struct {
		shape
		tokens int
	}{
		"one node":     {shape{Nodes: 1, RanksPerNode: 2, Hidden: 256, Experts: 4, TopK: 2}, 5},
		"hidden 8":     {shape{Nodes: 2, RanksPerNode: 2, Hidden: 8, Experts: 8, TopK: 3}, 9},
		"hidden 2888":  {shape{Nodes: 2, RanksPerNode: 2, Hidden: 2888, Experts: 8, TopK: 3}, 5},
		"hidden 32768": {shape{Nodes: 2, RanksPerNode: 2, Hidden: 32768, Experts: 8, TopK: 3}, 2},
		"4096 experts": {shape{Nodes: 2, RanksPerNode: 2, Hidden: 16, Experts: 4096, TopK: 32}, 5},
	} {
		t.Run(name, func(t *testing.T) {
			clustertest.OnEachGPU(t, func(t *testing.T, gpu cluster.GPU) {
				c.passesEachWay(t, on(gpu), c.batch(t, 1, workload.Traffic{Masked: 0.1}, every(c.tokens)))
			})
		})
	}
}

// Scales then go by tiles of 128 tokens and 8 words. These are two tiles each way, of which the second are short.
func TestScalesOfManyRowsForAnExpert(t *testing.T) {
	harnesstest.SkipIfShort(t)
	s := shape{Nodes: 2, RanksPerNode: 1, Hidden: 1160, Experts: 10, TopK: 2}
	b := s.batch(t, 1, workload.Traffic{Masked: 0.1}, func(r ep.Rank) int { return []int{170, 40}[r] })
	clustertest.OnEachGPU(t, func(t *testing.T, gpu cluster.GPU) { s.passesEachWay(t, on(gpu), b) })
}

func TestTheMostTokens(t *testing.T) {
	harnesstest.SkipIfShort(t)
	s := shape{Nodes: 2, RanksPerNode: 1, Hidden: 8, Experts: 4, TopK: 2}
	b := s.batch(t, 1, workload.Traffic{Masked: 0.1}, func(r ep.Rank) int { return []int{4096, 3}[r] })
	clustertest.OnEachGPU(t, func(t *testing.T, gpu cluster.GPU) {
		passes(t.Context(), t, s.open(t, on(gpu), plan(t, b, harness.Options{DType: ep.FP8, Gains: s.gains()})).Trips[0])
	})
}

func TestOneExpertCanFillAllItsRows(t *testing.T) {
	harnesstest.SkipIfShort(t)
	s := shape{Nodes: 2, RanksPerNode: 2, Hidden: 136, Experts: 8, TopK: 2}
	b := s.batch(t, 1, workload.Traffic{Loads: []float64{0, 0, 0, 0, 0, 0, 1, 1}}, every(35))
	assert.Equal(t, []int32{4 * 35, 4 * 35}, plan(t, b, harness.Options{}).Routing.ExpertCounts(3, 1))
	clustertest.OnEachGPU(t, func(t *testing.T, gpu cluster.GPU) { s.passesEachWay(t, on(gpu), b) })
}

func TestEveryBF16ValueTravels(t *testing.T) {
	harnesstest.SkipIfShort(t)
	s := shape{Nodes: 2, RanksPerNode: 1, Hidden: 2048, Experts: 4, TopK: 2}
	b := s.batch(t, 1, workload.Traffic{}, every(32))
	for i := range 1 << 16 {
		// Groups of near values on one rank, and of all magnitudes on the other.
		b.Inputs[0].X[i], b.Inputs[1].X[i] = numfmt.BF16(i), numfmt.BF16(i*509)
	}
	clustertest.OnEachGPU(t, func(t *testing.T, gpu cluster.GPU) { s.passesEachWay(t, on(gpu), b) })
}

// The large terms cancel, so which small ones survive depends on their slots. An unused slot's weight must not be read.
func TestCombineAddsInSlotOrder(t *testing.T) {
	weights := []float32{0.3, 1 << 26, 0.7, float32(math.NaN()), -1 << 26, 0.11}
	for _, nodes := range []int{1, 3} {
		s := shape{Nodes: nodes, RanksPerNode: 2, Hidden: 64, Experts: 12, TopK: len(weights)}
		b := s.batch(t, 1, workload.Traffic{}, every(9))
		for r := range b.Inputs {
			b.Inputs[r].Weights = slices.Repeat(weights, 9)
			for token := range 9 {
				b.Inputs[r].Indices[token*s.TopK+3] = -1
			}
		}
		t.Run(fmt.Sprintf("%d nodes", nodes), func(t *testing.T) {
			clustertest.OnEachGPU(t, func(t *testing.T, gpu cluster.GPU) {
				j := s.open(t, on(gpu), plan(t, b, harness.Options{Memory: ep.Registered}), plan(t, b, harness.Options{Memory: ep.Ordinary}))
				for _, tr := range j.Trips {
					assert.Zero(t, passes(t.Context(), t, tr).Combine.NonFinite)
				}
			})
		})
	}
}

func TestBitsDependOnTheBatchAlone(t *testing.T) {
	harnesstest.SkipIfShort(t)
	digests := func(t *testing.T, gpu cluster.GPU, nodes, sms int) []uint32 {
		s, o := shape{Nodes: nodes, RanksPerNode: 4 / nodes, Hidden: 648, Experts: 12, TopK: 5, Tuning: ep.Config{SMs: sms}}, on(gpu)
		o.Seed = uint64(sms)
		return s.passesEachWay(t, o, s.batch(t, 1, workload.Traffic{}, every(11)))
	}
	want := digests(t, cluster.Emu, 1, 1)
	clustertest.OnEachGPU(t, func(t *testing.T, gpu cluster.GPU) {
		assert.Equal(t, want, digests(t, gpu, 2, 3))
		assert.Equal(t, want, digests(t, gpu, 4, 2))
	})
}

// This is what a profiler runs to see every kernel of the mode.
func TestOneLaunchOnACardGivesTheSameBits(t *testing.T) {
	clustertest.NeedCard(t)
	fused := on(cluster.CUDA)
	fused.OneLaunch = true
	for _, s := range []shape{{1, 2, 7168, 16, 8, ep.Config{SMs: 2}}, {2, 2, 2888, 16, 8, ep.Config{SMs: 2}}, masking(2, 2)} {
		if s.Tuning.LowLatency.MaskAfter != 0 {
			s.Tuning.LowLatency.MaskAfter = fused.Timeout
		}
		b := s.batch(t, 1, workload.Traffic{}, every(9))
		assert.Equal(t, s.passesEachWay(t, on(cluster.Emu), b), s.passesEachWay(t, fused, b))
	}
}
