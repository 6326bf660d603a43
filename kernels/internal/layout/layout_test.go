package layout_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/kerneltest"
	"github.com/warpbell/warpbell/kernels/internal/layout"
)

func run(t *testing.T, expanded bool, indices ...int64) *kerneltest.Rank {
	r := kerneltest.New(t, expanded)
	args := r.Layout(1, indices...)
	r.Run(layout.Count, abi.Variant{Op: abi.LayoutCount}, args)
	return r
}

func TestRoutesAreSortedByBinAndCountEarlierTokens(t *testing.T) {
	const none, expert = abi.None, 1 << 20
	for expanded, want := range map[bool][]uint32{
		false: {0, none, none, none, 1, none},
		true:  {1 * expert, 3 * expert, none, none, 3*expert + 1, none},
	} {
		r := run(t, expanded, 3, 1, -1, -1, -1, 3)
		counts := r.Counts()
		assert.Equal(t, []int{2}, counts.PerRank)
		assert.Equal(t, []int{0, 1, 0, 2}, counts.PerExpert)
		routes, topK := r.Memory.Normal.Handle.Routes, r.Shape.TopK
		for i, entry := range want {
			route := routes.Host(r.Call.Handle).Add(int64(i / topK * routes.Stride))
			got := kerneltest.Download[uint32](r, route, 2*topK)
			assert.Equal(t, entry, got[i%topK*2], "entry %d, expanded %v", i, expanded)
		}
	}
}

func TestTheFirstBadIndexIsRecorded(t *testing.T) {
	assert.Equal(t, abi.Verdict{Refusal: abi.RepeatedExpert, Detail: 1, Value: 2},
		run(t, false, 0, 1, 2, 2, 4, 0).Counts().Verdict)
	assert.Equal(t, abi.Verdict{Refusal: abi.IndexOutOfRange, Value: -2}, run(t, true, 0, -2, 2, 2).Counts().Verdict)
}
