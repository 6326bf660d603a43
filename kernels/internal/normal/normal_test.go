package normal_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/kerneltest"
	"github.com/warpbell/warpbell/kernels/internal/layout"
	"github.com/warpbell/warpbell/kernels/internal/normal"
)

var (
	dispatch = abi.Variant{Op: abi.Dispatch, Ordinary: true}
	combine  = abi.Variant{Op: abi.Combine, Ordinary: true}
)

// laidOut has three tokens, of which the second chooses no expert.
func laidOut(t *testing.T, expanded bool) *kerneltest.Rank {
	r := kerneltest.New(t, expanded)
	args := r.Layout(2, 3, 1, -1, -1, -1, 3)
	r.Run(layout.Count, abi.Variant{Op: abi.LayoutCount}, args)
	r.Call.Tokens, r.Call.TokenData = 3, r.Rows(1, 2, 3)
	r.Call.Capacity, r.Call.RowData = 4, r.Rows(9, 9, 9, 9)
	return r
}

func TestEachLayoutPlacesItsRowsAndSumsThemBack(t *testing.T) {
	for expanded, want := range map[bool][2][]float32{
		false: {{1, 3, 9, 9}, {1, 0, 3}},
		true:  {{1, 0, 1, 3}, {2, 0, 3}},
	} {
		r := laidOut(t, expanded)
		r.Run(normal.Dispatch, dispatch, r.Call.AppendArgs(nil))
		assert.Equal(t, want[0], r.Values(r.Call.RowData, 4))
		r.Run(normal.Combine, combine, r.Call.AppendArgs(nil))
		assert.Equal(t, want[1], r.Values(r.Call.TokenData, 3))
		assert.Zero(t, abi.TakeVerdict(r.Status))
	}
}

func TestTheHandshakeRefusesBeforeAnyRowMoves(t *testing.T) {
	for want, spoil := range map[abi.Refusal]func(*abi.Call){
		abi.NoRoom:     func(c *abi.Call) { c.Capacity = 1 },
		abi.NotLaidOut: func(c *abi.Call) { c.Owner++ },
		abi.Outgrown:   func(c *abi.Call) { c.Tokens = 2 },
	} {
		r := laidOut(t, false)
		spoil(&r.Call)
		r.Run(normal.Dispatch, dispatch, r.Call.AppendArgs(nil))
		assert.Equal(t, want, abi.TakeVerdict(r.Status).Refusal)
		assert.Equal(t, []float32{9, 9, 9, 9}, r.Values(r.Call.RowData, 4))
	}
}
