package moe_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ep"
	"github.com/warpbell/warpbell/internal/harness"
	"github.com/warpbell/warpbell/internal/harness/cluster"
	"github.com/warpbell/warpbell/internal/harness/harnesstest"
	"github.com/warpbell/warpbell/internal/harness/workload"
)

// combineWithNoRoom has rank 0 spoil a combine. On several nodes the others have sent a chunk before they hear of that.
func combineWithNoRoom(s *harness.Side) error {
	rows := s.Returned
	if s.ID == 0 {
		rows.Capacity = 0
	}
	return s.Buffer.Combine(s.Stream, s.Handle, rows, s.Combined)
}

// The race finder has narrow rows, several nodes, an ample cache and no refusals. These jobs take the other paths.
func TestStagedPiecesAndRefusalsPassHostileSeeds(t *testing.T) {
	harnesstest.SkipIfShort(t)
	seeds := 4
	if os.Getenv("WARPBELL_LONG") != "" {
		seeds = 2000
	}
	for name, c := range map[string]struct {
		nodes, tokens    int
		expanded, reduce bool
	}{
		"one node":                   {1, 19, false, false},
		"one node, expanded":         {1, 19, true, false},
		"one node, local reduction":  {1, 11, true, true},
		"two nodes":                  {2, 5, false, false},
		"two nodes, local reduction": {2, 5, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := shape{Nodes: c.nodes, RanksPerNode: 2, Hidden: 328, Experts: 4 * c.nodes, TopK: 3}
			s.Tuning = ep.Config{SMs: 1, PieceBytes: 512, ChunkTokens: 1, Expanded: c.expanded, LocalReduce: c.reduce}
			options := cluster.Options{GPU: cluster.Emu, Hostile: true, L2Bytes: 1 << 10, Timeout: time.Minute}
			plansOf := func(seed uint64) (plans []*harness.Plan) {
				b := s.batch(t, seed, workload.Traffic{}, every(c.tokens))
				way := harness.Options{Memory: ep.Memory(seed % 2), Gains: shape{Nodes: 1, RanksPerNode: s.Experts}.gains()}
				low := way
				low.LowLatency, low.Gains = true, way.Gains[:s.Experts]
				way.SpareRows = int(seed/2%2) * 100 // with that many, the nodes swap no verdicts
				return append(plans, s.plan(t, b, way), plan(t, b, low))
			}
			s.open(t, options, plansOf(0)...) // keeps the kernels
			for seed := range uint64(seeds) {
				options.Seed = seed
				j := s.start(t.Context(), t, options, plansOf(seed)...)
				normal := j.Trips[0]
				for _, err := range j.Errors(func(r *cluster.Rank) error {
					return normal.Sides[r.ID].Run(t.Context(), (*harness.Side).Layout, (*harness.Side).Dispatch, combineWithNoRoom)
				}) {
					require.ErrorIs(t, err, ep.ErrNoRoom, "seed %d", seed)
				}
				for _, trip := range j.Trips {
					require.NoError(t, trip.Run(t.Context(), harness.Round...), "seed %d", seed)
					_, err := trip.Verify(t.Context())
					require.NoError(t, err, "seed %d", seed)
				}
				require.NoError(t, j.Close(t.Context()))
			}
		})
	}
}
