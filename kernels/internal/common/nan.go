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
