package moe_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ep"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/internal/harness"
	"github.com/warpbell/warpbell/internal/harness/cluster"
	"github.com/warpbell/warpbell/internal/harness/cluster/clustertest"
	"github.com/warpbell/warpbell/internal/harness/workload"
	"github.com/warpbell/warpbell/internal/numfmt"
)

// Rank 0 has the largest batch that one launch lays out, and rank 1 the smallest that takes two.
func TestLayoutIsTheSameInOneLaunchAndInTwo(t *testing.T) {
	s := shape{Nodes: 2, RanksPerNode: 1, Hidden: 8, Experts: 12, TopK: 11, Tuning: ep.Config{SMs: 2}}
	limit := abi.Shape{Nodes: s.Nodes, RanksPerNode: s.RanksPerNode, Experts: s.Experts, TopK: s.TopK}.OneLaunchBelow()
	require.Equal(t, 65, limit)
	s.inEachLayout(t, func(t *testing.T, s shape) {
		b := s.batch(t, 1, workload.Traffic{Masked: 0.8}, func(r ep.Rank) int { return limit - 1 + int(r) })
		clustertest.OnEachGPU(t, func(t *testing.T, g cluster.GPU) {
			tr := s.open(t, on(g), s.plan(t, b, harness.Options{Gains: s.gains()})).Trips[0]
			passes(t.Context(), t, tr)
			for _, side := range tr.Sides {
				last := side.Routing.Tokens - 1 // a token of the last block, which the first must report
				at := side.Routing.Indices.Add(int64(8 * last * s.TopK))
				require.NoError(t, side.Stream.Upload(t.Context(), at, numfmt.Bytes([]int64{12})))
				require.NoError(t, side.Run(t.Context(), (*harness.Side).Layout))
				_, err := side.Handle.Counts(t.Context(), side.Stream)
				var refused *ep.RefusedError
				require.ErrorAs(t, err, &refused)
				require.Equal(t, last, refused.Token)
			}
		})
	})
}
