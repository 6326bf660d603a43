package moe_test

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ep"
	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/internal/harness"
	"github.com/warpbell/warpbell/internal/harness/cluster"
	"github.com/warpbell/warpbell/internal/harness/cluster/clustertest"
	"github.com/warpbell/warpbell/internal/harness/harnesstest"
	"github.com/warpbell/warpbell/internal/harness/workload"
	"github.com/warpbell/warpbell/internal/numfmt"
)

func requirePoison(t *testing.T, side *harness.Side, at gpu.Ptr, size int) {
	t.Helper()
	got := make([]byte, size)
	require.NoError(t, side.Stream.Download(t.Context(), got, at))
	require.Equal(t, size, bytes.Count(got, []byte{harness.Poison}), "bytes left alone on rank %d", side.ID)
}

// requireUntouched checks that a BF16 dispatch and combine wrote nothing.
func requireUntouched(t *testing.T, tr *harness.RoundTrip) {
	t.Helper()
	hidden, topK, slots := tr.Plan.Batch.Hidden, tr.Plan.Batch.Topology.TopK, tr.Plan.RowSlots()
	for _, side := range tr.Sides {
		rows, tokens := tr.Plan.Rows(side.ID), tr.Plan.Tokens(side.ID)
		requirePoison(t, side, side.Received.Data, rows*2*hidden)
		requirePoison(t, side, side.Received.Indices, rows*8*slots)
		requirePoison(t, side, side.Received.Weights, rows*4*slots)
		requirePoison(t, side, side.Combined.Data, tokens*2*hidden)
		requirePoison(t, side, side.Combined.Weights, tokens*4*topK)
	}
}

// requireRefusedEverywhere checks that every rank got the same refusal.
func requireRefusedEverywhere(t *testing.T, errs []error, kind error, culprit ep.Rank, text string) {
	t.Helper()
	var refused *ep.RefusedError
	for r, err := range errs {
		require.ErrorIs(t, err, kind, "on rank %d", r)
		require.ErrorContains(t, err, text)
		require.EqualError(t, err, errs[0].Error())
		require.ErrorAs(t, err, &refused)
		require.Equal(t, culprit, refused.Rank)
	}
}

func TestBadInputIsRefusedOnEveryRankAndWritesNothing(t *testing.T) {
	harnesstest.SkipIfShort(t)
	shape{Nodes: 3, RanksPerNode: 2, Hidden: 64, Experts: 12, TopK: 3}.inEachLayout(t, badInput)
}

func badInput(t *testing.T, s shape) {
	const tokens, culprit = 40, 3
	b := s.batch(t, 1, workload.Traffic{}, every(tokens))
	indices := func(token int, values ...int64) func(*testing.T, *harness.Side) {
		return func(t *testing.T, side *harness.Side) {
			require.NoError(t, side.Stream.Upload(t.Context(), side.Routing.Indices.Add(int64(8*token*s.TopK)), numfmt.Bytes(values)))
		}
	}
	change := func(f func(*harness.Side)) func(*testing.T, *harness.Side) {
		return func(_ *testing.T, side *harness.Side) { f(side) }
	}
	cases := []struct {
		name  string
		spoil func(*testing.T, *harness.Side)
		kind  error
		text  string
	}{
		{"index past the end", indices(39, 0, 1, 12), ep.ErrIndexRange, "token 39 has index 12"},
		{"index below -1", indices(0, -2), ep.ErrIndexRange, "token 0 has index -2"},
		{"index that is valid only in 32 bits", indices(5, 1<<32+1, 2, 3), ep.ErrIndexRange, "token 5 has index 4294967297"},
		{"first of two bad tokens", indices(19, 1, 2, 99, 77), ep.ErrIndexRange, "token 19 has index 99"},
		{"repeated expert", indices(17, 4, -1, 4), ep.ErrRepeatedExpert, "token 17 names expert 4 twice"},
		{"too many tokens", change(func(s *harness.Side) { s.Routing.Tokens++ }), ep.ErrTooManyTokens, "has 41 and the cap is 40"},
		{"negative tokens", change(func(s *harness.Side) { s.Routing.Tokens = -1 }), ep.ErrArgument, "Routing.Tokens is out of range"},
		{"negative alignment", change(func(s *harness.Side) { s.Handle.ExpertAlignment = -1 }), ep.ErrArgument, "Handle.ExpertAlignment is out of range"},
		{"one row too few", change(func(s *harness.Side) { s.Received.Capacity-- }), ep.ErrNoRoom, "Rows.Capacity is"},
		{"no data", change(func(s *harness.Side) { s.Sent.Data = 0 }), ep.ErrArgument, "Tokens.Data is 0"},
		{"misaligned rows", change(func(s *harness.Side) { s.Received.Data += 2 }), ep.ErrArgument, "Rows.Data is not aligned"},
		{"scales with BF16", change(func(s *harness.Side) { s.Sent.Scales = s.Sent.Data }), ep.ErrArgument, "Tokens.Scales is set"},
		{"ordinary memory passed as registered", change(func(s *harness.Side) { s.Received.Memory, s.Received.Data = ep.Registered, s.Combined.Data }),
			ep.ErrArgument, "Rows.Data does not lie within"},
		{"one rank without weights", change(func(s *harness.Side) { s.Sent.Weights = 0 }), ep.ErrMismatch, "without weights while rank 0"},
	}
	clustertest.OnEachGPU(t, func(t *testing.T, g cluster.GPU) {
		for _, memory := range []ep.Memory{ep.Registered, ep.Ordinary} {
			tr := s.open(t, on(g), s.plan(t, b, harness.Options{Memory: memory, ExpertAlignment: 4})).Trips[0]
			for _, c := range cases {
				t.Run(memory.String()+"/"+c.name, func(t *testing.T) {
					side := tr.Sides[culprit]
					good := *side
					c.spoil(t, side)
					errs := tr.Cluster.Errors(func(r *cluster.Rank) error { return tr.Sides[r.ID].Run(t.Context(), harness.Round...) })
					*side, side.Handle.ExpertAlignment = good, tr.Plan.Options.ExpertAlignment
					indices(0, b.Inputs[culprit].Indices...)(t, side)

					requireRefusedEverywhere(t, errs, c.kind, culprit, c.text)
					requireUntouched(t, tr)
				})
			}
			passes(t.Context(), t, tr) // the buffers have come to no harm
		}
	})
}

func TestABadIndexIsReportedWithItsValueAndLeavesDestinationsAlone(t *testing.T) {
	p := plan(t, twoNodes.batch(t, 1, workload.Traffic{}, every(10)), harness.Options{Int32: true})
	clustertest.OnEachGPU(t, func(t *testing.T, g cluster.GPU) {
		tr := twoNodes.open(t, on(g), p).Trips[0]
		side := tr.Sides[2]
		require.NoError(t, side.Stream.Upload(t.Context(), side.Routing.Indices.Add(4*7*3), binary.LittleEndian.AppendUint32(nil, 1<<31)))
		require.NoError(t, tr.Run(t.Context(), (*harness.Side).Poison, (*harness.Side).Layout))
		_, err := side.Handle.Counts(t.Context(), side.Stream)
		requireRefusedEverywhere(t, []error{err}, ep.ErrIndexRange, 2, "from 0 to 7")
		var refused *ep.RefusedError
		require.ErrorAs(t, err, &refused)
		require.Equal(t, 7, refused.Token)
		require.Equal(t, int64(-1<<31), refused.Value)
		requirePoison(t, side, side.Routing.Destinations, 10*4)
	})
}

func TestTheWrongHandleIsNamedBeforeTheRoomThatItNeeds(t *testing.T) {
	s := twoNodes
	small := plan(t, s.batch(t, 1, workload.Traffic{}, every(2)), harness.Options{})
	large := plan(t, s.batch(t, 2, workload.Traffic{}, every(20)), harness.Options{})
	j := s.open(t, on(cluster.Emu), small, large)
	for _, tr := range j.Trips {
		passes(t.Context(), t, tr)
	}
	j.Trips[0].Sides[1].Handle = j.Trips[1].Sides[1].Handle
	errs := j.Errors(func(r *cluster.Rank) error { return j.Trips[0].Sides[r.ID].Run(t.Context(), (*harness.Side).Combine) })
	requireRefusedEverywhere(t, errs, ep.ErrMismatch, 1, "handle")
}

func TestRanksOutOfStepAreRefused(t *testing.T) {
	s := twoNodes
	first := plan(t, s.batch(t, 1, workload.Traffic{}, every(10)), harness.Options{Memory: ep.Registered, SpareRows: 50})
	second := plan(t, s.batch(t, 2, workload.Traffic{}, every(10)), harness.Options{Memory: ep.Registered})
	clustertest.OnEachGPU(t, func(t *testing.T, g cluster.GPU) {
		j := s.open(t, on(g), first, second)
		tr := j.Trips[0]
		// Rank 1 takes its own step while the others combine.
		but := func(odd harness.Step) []error {
			return j.Errors(func(r *cluster.Rank) error {
				if r.ID == 1 {
					return tr.Sides[1].Run(t.Context(), odd)
				}
				return tr.Sides[r.ID].Run(t.Context(), (*harness.Side).Combine)
			})
		}
		combineWith := func(h *ep.Handle) harness.Step {
			return func(s *harness.Side) error { return s.Buffer.Combine(s.Stream, h, s.Returned, s.Combined) }
		}

		requireRefusedEverywhere(t, but((*harness.Side).Combine), ep.ErrArgument, 0, "has had no Layout")
		require.NoError(t, tr.Run(t.Context(), (*harness.Side).Layout))
		requireRefusedEverywhere(t, but((*harness.Side).Combine), ep.ErrArgument, 0, "needs a handle that a dispatch has used")

		passes(t.Context(), t, tr)
		passes(t.Context(), t, j.Trips[1])
		requireRefusedEverywhere(t, but((*harness.Side).Dispatch), ep.ErrMismatch, 1, "called dispatch_bf16_registered with weights while rank 0 called combine_registered")
		requireRefusedEverywhere(t, but(combineWith(j.Trips[1].Sides[1].Handle)), ep.ErrMismatch, 1, "not of the same batch")
		requireRefusedEverywhere(t, but(combineWith(tr.Sides[0].Handle)), ep.ErrArgument, 1, "not from this buffer")
		requireRefusedEverywhere(t, but(func(s *harness.Side) error {
			return s.Buffer.Combine(s.Stream, s.Handle, s.Returned, s.Combined, s.Sent.Data, s.Sent.Data, s.Sent.Data)
		}), ep.ErrArgument, 1, "combine takes two")
		requireRefusedEverywhere(t, but(func(s *harness.Side) error {
			fp8, out := s.Returned, s.Combined
			fp8.DType, fp8.Scales, out.Scales = ep.FP8, fp8.Data, out.Data
			return s.Buffer.Combine(s.Stream, s.Handle, fp8, out)
		}), ep.ErrArgument, 1, "must be BF16 in combine")
		requireRefusedEverywhere(t, but(combineWith(nil)), ep.ErrArgument, 1, "not from this buffer")
		requireRefusedEverywhere(t, but(func(s *harness.Side) error {
			short := s.Returned
			short.Capacity = 1
			return s.Buffer.Combine(s.Stream, s.Handle, short, s.Combined)
		}), ep.ErrNoRoom, 1, "Rows.Capacity is 1")
		require.NoError(t, tr.Run(t.Context(), (*harness.Side).Dispatch))
		verified(t.Context(), t, tr)
	})
}

func TestAHandleNeverShowsAnEarlierBatchsCounts(t *testing.T) {
	harnesstest.SkipIfShort(t)
	twoNodes.inEachLayout(t, noStaleCounts)
}

func noStaleCounts(t *testing.T, s shape) {
	p := s.plan(t, s.batch(t, 1, workload.Traffic{}, every(30)), harness.Options{})
	clustertest.OnEachGPU(t, func(t *testing.T, g cluster.GPU) {
		tr := s.open(t, on(g), p).Trips[0]
		requireNothingReceived := func() {
			for _, side := range tr.Sides {
				rows, perExpert := side.Handle.DeviceCounts()
				counts := []gpu.Ptr{rows, perExpert, perExpert.Add(4)}
				if groups := side.Handle.DeviceGroups(); s.Tuning.Expanded {
					counts = append(counts, groups.Add(4), groups.Add(8), groups.Add(12))
				}
				for _, at := range counts {
					count := []int32{-1}
					require.NoError(t, side.Stream.Download(t.Context(), numfmt.Bytes(count), at))
					require.Zero(t, count[0])
				}
			}
		}
		passes(t.Context(), t, tr)
		require.NoError(t, tr.Run(t.Context(), (*harness.Side).Layout))
		requireNothingReceived()

		passes(t.Context(), t, tr)
		tr.Sides[3].Received.Capacity--
		requireRefusedEverywhere(t, tr.Cluster.Errors(func(r *cluster.Rank) error {
			side := tr.Sides[r.ID]
			if err := side.Dispatch(); err != nil {
				return err
			}
			_, err := side.Handle.Counts(t.Context(), side.Stream)
			return err
		}), ep.ErrNoRoom, 3, "Rows.Capacity is")
		requireNothingReceived()
	})
}
