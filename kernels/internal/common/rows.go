package common

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// FanOutByRegisters writes a row to an address in each active lane. It is for a narrow row that TMA cannot move,
// because its size is not a multiple of 16 bytes.
func (k *Context) FanOutByRegisters(row ptxgen.Global, bytes int, active ptxgen.Pred, to ptxgen.Global) {
	unit := RowUnit(bytes)
	k.EachLane(active, func(lane ptxgen.U32) {
		warp.Copy(k.Builder, warp.PtrFrom(to, lane), row, k.U32(bytes/unit), unit)
	})
}

// RowUnit is the widest access, up to a vector, that is aligned in every row of that size.
func RowUnit(rowBytes int) int { return min(abi.VectorBytes, rowBytes&-rowBytes) }

// UsedBytes is how much of a dispatch's message this call fills from a byte on, in whole vectors. The scales come last,
// and their number depends on the call.
func (k *Context) UsedBytes(m abi.Message, from int) ptxgen.U32 {
	const spare = abi.VectorBytes - 1
	scales := k.ScaleWords().MulN(abi.SizeOf[ptxgen.U32]())
	return scales.AddN(m.Scales.Start - from + spare).AndN(abi.None - spare)
}

// Scales is a row's scales in registers: lane l has words l, l+32, and so on. It is empty for a format with none.
type Scales []ptxgen.U32

// EachScale runs f for each register of a row's Scales, with the lane's byte offset among the words.
func (k *Context) EachScale(f func(i int, offset ptxgen.U64, inside ptxgen.Access)) {
	for i := range abi.CeilDiv(k.Variant.Format.ScaleWords(k.Shape.Hidden), ptxgen.WarpSize) {
		word := k.Lane().AddN(i * ptxgen.WarpSize)
		f(i, word.MulN(abi.SizeOf[ptxgen.U32]()).U64(), ptxgen.When(word.Lt(k.ScaleWords())))
	}
}

// LoadScales reads a row's scales.
func (k *Context) LoadScales(from abi.Words) (scales Scales) {
	k.EachScale(func(_ int, offset ptxgen.U64, inside ptxgen.Access) {
		scales = append(scales, from.Add(offset).LoadU32(inside))
	})
	return scales
}

// StoreScales writes them, each word stride words after the last.
func (k *Context) StoreScales(to abi.Words, stride int, scales Scales) {
	k.EachScale(func(i int, offset ptxgen.U64, inside ptxgen.Access) {
		to.Add(offset.MulN(stride)).Store(scales[i], inside)
	})
}
