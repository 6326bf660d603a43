package common

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
)

// Span is some bytes of a BF16 row. Both ends are multiples of a vector.
type Span struct {
	From, To ptxgen.U32
	RunEnd   ptxgen.U32 // from EachSpan: where its run ends, in units from the start of this row
}

// WholeRow is the span of all of one.
func (k *Context) WholeRow() Span { return Span{From: k.U32(0), To: k.U32(k.Shape.WideRowBytes())} }

// EachSpan cuts the rows of some tokens into units of that many bytes, and shares them out in equal runs. It runs f for
// each token in one of the runs, with the part of its row that the run has. So even a few tokens keep all warps busy.
// It takes more tokens than the shape allows.
func (k *Context) EachSpan(tokens, share ptxgen.U32, shares, unit int, f func(token ptxgen.U32, s Span)) {
	rowBytes := k.Shape.WideRowBytes()
	units := abi.CeilDiv(rowBytes, unit)
	start := func(share ptxgen.U32) ptxgen.U32 { return ptxgen.MulWide(share, tokens.MulN(units)).DivN(shares).U32() }
	next, end := ptxgen.NewVar(start(share)), start(share.AddN(1))
	k.Loop(func(finished ptxgen.Exit) {
		finished.If(next.Get().Ge(end))
		token := next.Get().DivN(units)
		first := token.MulN(units)
		s := k.WholeRow()
		if units > 1 {
			s = Span{From: next.Get().Sub(first).MulN(unit), To: end.Sub(first).MinN(units).MulN(unit).MinN(rowBytes)}
		}
		s.RunEnd = end.Sub(first)
		f(token, s)
		next.Set(first.AddN(units))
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
