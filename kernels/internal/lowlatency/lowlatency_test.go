package lowlatency

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/internal/numfmt"
	"github.com/warpbell/warpbell/kernels/internal/kerneltest"
)

func TestRowsGoToTheirExpertsAndComeBackWeighted(t *testing.T) {
	r := kerneltest.New(t, false)
	call := abi.LowCall{
		Call: r.Call, Phase: abi.Send | abi.Receive,
		Indices: kerneltest.Upload[int32](r, 3, 1, -1, -1, -1, 3), IndexBytes: 4,
		Counts: kerneltest.Upload[int32](r, 9, 9, 9, 9),
	}
	call.Tokens, call.TokenData = 3, r.Rows(1, 2, 3)
	call.RowData = r.Rows(slices.Repeat([]float32{9}, 16)...)
	r.Run(Dispatch, abi.Variant{Op: abi.LowDispatch}, call.AppendArgs(nil))
	assert.Equal(t, []int32{0, 1, 0, 2}, kerneltest.Download[int32](r, call.Counts, 4))
	assert.Equal(t, []float32{9, 9, 9, 9, 1, 9, 9, 9, 9, 9, 9, 9, 1, 3, 9, 9}, r.Values(call.RowData, 16))

	call.TokenWeights = kerneltest.Upload[float32](r, 2, 4, 8, 8, 8, 0.5)
	for _, call.Phase = range []abi.Phase{abi.Send, abi.Receive} {
		r.Run(Combine, abi.Variant{Op: abi.LowCombine, Ordinary: true}, call.AppendArgs(nil))
	}
	assert.Equal(t, []float32{6, 0, 1.5}, r.Values(call.TokenData, 3))
	assert.Zero(t, abi.TakeVerdict(r.Status))
}

func TestABlocksFlagIsComparedAcrossTheWrapOfItsEpoch(t *testing.T) {
	for _, epoch := range []uint64{1, 1<<31 - 1, 1 << 31, 1<<32 - 1, 1 << 32, 1<<32 + 1} {
		for _, flag := range []uint64{epoch - 1, epoch, epoch + 1} {
			r := kerneltest.New(t, false)
			arena := &r.Memory.Low.Arena
			kerneltest.Store(r, arena.Epochs.Host(r.Call.Arena), epoch-1, epoch-1)
			call := abi.LowCall{Call: r.Call, Phase: abi.Send, IndexBytes: 4, Counts: kerneltest.Upload[int32](r, 0, 0, 0, 0)}
			r.Run(Dispatch, abi.Variant{Op: abi.LowDispatch}, call.AppendArgs(nil))
			kerneltest.Store(r, arena.Delivered.Host(r.Call.Arena), uint32(epoch), uint32(flag))
			call.Phase = abi.Receive
			r.Run(Dispatch, abi.Variant{Op: abi.LowDispatch}, call.AppendArgs(nil))

			failure, failed := abi.ReadFailure(r.Status)
			if assert.Equal(t, flag < epoch, failed, "epoch %#x, flag %#x", epoch, flag) && failed {
				assert.Equal(t, abi.WaitSend, failure.Reason)
				assert.Equal(t, []uint64{epoch, flag}, []uint64{failure.Want, failure.Seen})
			}
		}
	}
}

func TestEveryFormatWithScalesHasAnEncoder(t *testing.T) {
	for f := range numfmt.Formats {
		assert.Equal(t, f.Scaled(), encoders[f.Spec().FileType] != nil, f)
	}
}
