package common

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// FanOutByRegisters writes a row to an address in each active lane. It is for a narrow row that TMA cannot move, because
// its size is not a multiple of 16 bytes.
func (k *Context) FanOutByRegisters(row ptxgen.Global, bytes int, active ptxgen.Pred, to ptxgen.Global) {
	unit := RowUnit(bytes)
	k.EachLane(active, func(lane ptxgen.U32) {
		warp.Copy(k.Builder, warp.PtrFrom(to, lane), row, k.U32(bytes/unit), unit)
	})
}

// RowUnit is the widest access, up to a vector, that is aligned in every row of that size.
func RowUnit(rowBytes int) int { return min(abi.VectorBytes, rowBytes&-rowBytes) }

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

// Widen turns words of two BF16 values into floats.
func Widen(words []ptxgen.U32) (values []ptxgen.F32) {
	for _, w := range words {
		lo, hi := ptxgen.UnpackBF16(w)
		values = append(values, lo, hi)
	}
	return values
}

// VectorChannels is how many BF16 values a vector holds.
const VectorChannels = 2 * abi.VectorWords

// MostVectors is the longest step of a sum that fits the 128 registers of a block of 16 warps.
const MostVectors = 7

// Step is the part of a BF16 row that a warp has in registers at once: some vectors in each lane, 32 vectors apart.
type Step struct {
	at, end ptxgen.U32 // the lane's first byte, and the byte at which the step ends at the latest
	vectors int
}

// NewStep is the step of that many bytes from a start on.
func (k *Context) NewStep(start, end ptxgen.U32, bytes int) Step {
	return Step{at: start.Add(k.Lane().MulN(abi.VectorBytes)), end: end, vectors: bytes / abi.WarpBytes}
}

// Values is how many a lane has.
func (s Step) Values() int { return s.vectors * VectorChannels }

func (s Step) vector(row ptxgen.Global, u int) (at ptxgen.Global, inside ptxgen.Pred) {
	return row.Add(s.at.U64()).AddN(u * abi.WarpBytes), s.at.AddN(u * abi.WarpBytes).Lt(s.end)
}

// Load reads the step of a row, if there holds.
func (s Step) Load(row ptxgen.Global, there ptxgen.Pred, how ...ptxgen.Access) (words []ptxgen.U32) {
	for u := range s.vectors {
		at, inside := s.vector(row, u)
		access := []ptxgen.Access{ptxgen.When(there.And(inside)), ptxgen.NoAllocate()}
		words = append(words, at.LoadVec(abi.VectorWords, append(access, how...)...)...)
	}
	return words
}

// Store rounds sums to BF16, and writes them to the step of a row.
func (s Step) Store(row ptxgen.Global, sums []ptxgen.Var[ptxgen.F32], how ...ptxgen.Access) {
	for u := range s.vectors {
		words := make([]ptxgen.U32, abi.VectorWords)
		for i := range words {
			pair := sums[u*VectorChannels+2*i:]
			words[i] = ptxgen.PackBF16(pair[0].Get(), pair[1].Get())
		}
		at, inside := s.vector(row, u)
		at.StoreVec(words, append(how, ptxgen.When(inside))...)
	}
}

// NewSums is n sums that start at zero.
func (k *Context) NewSums(n int) []ptxgen.Var[ptxgen.F32] {
	sums := make([]ptxgen.Var[ptxgen.F32], n)
	for i := range sums {
		sums[i] = ptxgen.NewVar(k.F32(0))
	}
	return sums
}
