package common

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
)

// NaNWord is NaN as a float32, and as two BF16.
const NaNWord = 0x7fff7fff

// ClaimedTokens is how many tokens the output of a combine has, even a refused one, given its handle's claim. The host
// knows that only if the handle has none. A captured call has no room for more than the host saw then.
func (k *Context) ClaimedTokens(claim abi.Array[abi.Pair]) ptxgen.U32 {
	words := claim.In(k.Handle).Load()
	tokens, owner := words[0], words[1]
	return ptxgen.Select(owner.Eq(k.Owner), tokens.Min(k.Claimed.Max(k.Tokens)), k.Claimed)
}

// Span is some bytes of a BF16 row. Both ends are multiples of a vector.
type Span struct {
	From, To ptxgen.U32
	More     ptxgen.Pred // from EachSpan: the next token has a span in the same run
}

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
		s := Span{From: k.U32(0), To: k.U32(rowBytes)}
		if units > 1 {
			s = Span{From: next.Get().Sub(first).MulN(unit), To: end.Sub(first).MinN(units).MulN(unit).MinN(rowBytes)}
		}
		s.More = first.AddN(units).Lt(end)
		f(token, s)
		next.Set(first.AddN(units))
	})
}

// FillNaN has the warp fill a part of one token of combine's output.
func (k *Context) FillNaN(token ptxgen.U32, s Span) {
	nan := k.U32(NaNWord)
	k.If(Present(k.TokenData), func() {
		row := k.TokenData.Index(token, k.Shape.WideRowBytes())
		k.For(s.From.Add(k.Lane().MulN(abi.VectorBytes)), s.To, k.U32(abi.WarpBytes), func(at ptxgen.U32) {
			abi.As[abi.Quad](row.Add(at.U64())).Store(abi.Quad{nan, nan, nan, nan})
		})
	})
}
