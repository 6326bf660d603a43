package moe_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/warpbell/warpbell/ep"
	"github.com/warpbell/warpbell/internal/harness"
	"github.com/warpbell/warpbell/internal/harness/cluster"
	"github.com/warpbell/warpbell/internal/harness/cluster/clustertest"
	"github.com/warpbell/warpbell/internal/harness/workload"
	"github.com/warpbell/warpbell/internal/numfmt"
)

var expanded = shape{Nodes: 2, RanksPerNode: 2, Hidden: 136, Experts: 16, TopK: 6, Tuning: ep.Config{Expanded: true}}

func TestKernelsCanReadTheGroups(t *testing.T) {
	p := expanded.plan(t, expanded.batch(t, 1, workload.Traffic{}, every(20)), harness.Options{ExpertAlignment: 16})
	clustertest.OnEachGPU(t, func(t *testing.T, g cluster.GPU) {
		tr := expanded.open(t, on(g), p).Trips[0]
		passes(t.Context(), t, tr) // which holds the host's groups against the reference
		for _, side := range tr.Sides {
			counts, err := side.Handle.Counts(t.Context(), side.Stream)
			require.NoError(t, err)
			var want []int32
			for _, group := range counts.Groups {
				want = append(want, int32(group.Start), int32(group.Rows))
			}
			got := make([]int32, 2*expanded.Experts/expanded.ranks())
			require.NoError(t, side.Stream.Download(t.Context(), numfmt.Bytes(got), side.Handle.DeviceGroups()))
			require.Equal(t, want, got)
		}
	})
}

func TestExpandedRegisteredRowsNeedNoIndices(t *testing.T) {
	p := expanded.plan(t, expanded.batch(t, 1, workload.Traffic{}, every(20)), harness.Options{Memory: ep.Registered})
	clustertest.OnEachGPU(t, func(t *testing.T, g cluster.GPU) {
		tr := expanded.open(t, on(g), p).Trips[0]
		withoutIndices := func(s *harness.Side) error {
			rows := s.Received
			rows.Indices = 0
			return errors.Join(
				s.Stream.Fill(rows.Data, harness.Poison, int64(2*expanded.Hidden*rows.Capacity)),
				s.Buffer.Dispatch(s.Stream, s.Handle, s.Sent, rows))
		}
		require.NoError(t, tr.Run(t.Context(), harness.Round...))
		require.NoError(t, tr.Run(t.Context(), withoutIndices))
		_, err := tr.VerifyDispatch(t.Context())
		require.NoError(t, err)
	})
}

// 4096 groups of 2^20 rows are 2^32, which is 0 in 32 bits.
func TestPaddingPastThirtyTwoBitsIsRefused(t *testing.T) {
	s := shape{Nodes: 1, RanksPerNode: 1, Hidden: 8, Experts: 4096, TopK: 32, Tuning: ep.Config{Expanded: true}}
	b := s.batch(t, 1, workload.Traffic{}, every(s.Experts/s.TopK))
	for i := range b.Inputs[0].Indices {
		b.Inputs[0].Indices[i] = int64(i)
	}
	clustertest.OnEachGPU(t, func(t *testing.T, g cluster.GPU) {
		tr := s.open(t, on(g), s.plan(t, b, harness.Options{})).Trips[0]
		tr.Sides[0].Handle.ExpertAlignment = 1 << 20
		requireRefusedEverywhere(t, []error{tr.Run(t.Context(), harness.Round...)}, ep.ErrNoRoom, 0, "needs 4294967296 rows")
		requireUntouched(t, tr)
	})
}

func TestMaxRowsHoldsAnyBatch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawShape(t)
		s.Hidden = 8
		p := drawPlan(t, s)
		for r := range ep.Rank(s.ranks()) {
			require.LessOrEqual(t, p.Rows(r), p.Config(r).MaxRows(s.ranks(), p.Options.ExpertAlignment))
		}
	})

	// Six tokens of top-2 can give three experts 5, 5 and 2 rows; of top-3, each 6.
	c := ep.Config{MaxTokens: 3, Experts: 6, TopK: 2}
	require.Equal(t, 6, c.MaxRows(2, 4))
	c.Expanded = true
	require.Equal(t, 12, c.MaxRows(2, 0))
	require.Equal(t, 8+8+4, c.MaxRows(2, 4))
	c.TopK = 3
	require.Equal(t, 8+8+8, c.MaxRows(2, 4))
}

// Every token chooses the four experts of rank 0, so the rows that are repeated and the padding lie past 4 GiB.
func TestExpandedRowsPastFourGibibytesOnACard(t *testing.T) {
	clustertest.NeedCard(t)
	s := shape{Nodes: 1, RanksPerNode: 2, Hidden: 32768, Experts: 8, TopK: 4, Tuning: ep.Config{Expanded: true}}
	b := s.batch(t, 1, workload.Traffic{Loads: []float64{1, 1, 1, 1, 0, 0, 0, 0}}, every(8250))
	for _, memory := range []ep.Memory{ep.Registered, ep.Ordinary} {
		p := s.plan(t, b, harness.Options{Memory: memory, ExpertAlignment: 128})
		require.Greater(t, p.Rows(0)*2*s.Hidden, 1<<32)
		passes(t.Context(), t, s.open(t, on(cluster.CUDA), p).Trips[0])
	}
}
