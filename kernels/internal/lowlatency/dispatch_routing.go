package lowlatency

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
)

// badIndex stands for an index that is neither an expert nor -1.
const badIndex = abi.None - 1

// expert is a top-k slot of a token: an expert, abi.None or badIndex. It is abi.None in lanes that are not active.
func (d dispatcher) expert(token, slot ptxgen.U32, active ptxgen.Pred) ptxgen.U32 {
	index := d.Indices.Load(token.MulN(d.Shape.TopK).Add(slot), active)
	other := ptxgen.Select(active.And(index.NeN(-1)), d.U32(badIndex), d.U32(abi.None))
	return ptxgen.Select(active.And(index.U64().LtN(d.Shape.Experts)), index.U32(), other)
}

// withoutRepeats is a token's experts, one a lane, with abi.None for those that an earlier top-k slot has too. Only the
// first slot of an expert gets a row. ofFirst gives each lane a value of its expert's first slot.
func (k *kernel) withoutRepeats(expert ptxgen.U32) (distinct ptxgen.U32, ofFirst func(ptxgen.U32) ptxgen.U32) {
	if !k.Shape.AllowRepeats {
		return expert, func(v ptxgen.U32) ptxgen.U32 { return v }
	}
	first := k.Lane()
	for slot := range k.Shape.TopK - 1 {
		first = ptxgen.Select(expert.FromLaneN(slot).Eq(expert), first.MinN(slot), first)
	}
	distinct = ptxgen.Select(first.Eq(k.Lane()), expert, k.U32(abi.None))
	return distinct, func(v ptxgen.U32) ptxgen.U32 { return v.FromLane(first) }
}

// writeHeader tells a peer which tokens chose each of its experts. A lane takes a token. Every notify warp checks all
// indices, so all headers carry the same verdict.
func (d dispatcher) writeHeader(peer ptxgen.U32) {
	s, local := d.Shape, d.Shape.LocalExperts()
	header := d.headerFor(peer)
	refusal := d.NewFirstRefusal()
	next := make([]ptxgen.Var[ptxgen.U32], s.TopK)
	for slot, e := range d.expertsOf(d.Lane()) {
		next[slot] = ptxgen.NewVar(e)
	}
	d.For(d.U32(0), d.U32(s.TokenWords()), d.U32(1), func(word ptxgen.U32) {
		token := word.MulN(32).Add(d.Lane())
		following := d.expertsOf(token.AddN(32)) // on their way while these are worked on
		experts := make([]ptxgen.U32, s.TopK)
		for slot := range experts {
			experts[slot] = next[slot].Get()
		}
		d.checkIndices(refusal, token, experts)

		goes := ptxgen.NewVar(d.Bool(false))
		d.Across(local, func(expert ptxgen.U32, inside ptxgen.Pred) {
			lowest := peer.MulN(local).Add(expert.Sub(d.Lane()))
			chose := d.U32(0)
			for _, e := range experts {
				chose = chose.Or(d.U32(1).Shl(e.Sub(lowest)))
			}
			chose = chose.And(inside.Ballot())
			goes.Set(goes.Get().Or(chose.NeN(0)))
			// Transposed: a lane had the experts of its token, and gets the tokens of its expert.
			tokens := d.U32(0)
			for bit := range min(32, local) {
				tokens = ptxgen.Select(d.Lane().EqN(bit), chose.AndN(1<<bit).NeN(0).Ballot(), tokens)
			}
			d.bitmap(header, word, expert).Store(tokens, ptxgen.When(inside))
		})
		d.bitmap(header, word, d.U32(local)).Store(goes.Get().Ballot(), d.ByLeader())
		for slot, e := range following {
			next[slot].Set(e)
		}
	})
	d.writeSignature(header, d.Verdict.Or(refusal.Get()), d.U32(0))
}

// expertsOf is all slots of each lane's token.
func (d dispatcher) expertsOf(token ptxgen.U32) (experts []ptxgen.U32) {
	for slot := range d.Shape.TopK {
		experts = append(experts, d.expert(token, d.U32(slot), token.Lt(d.Tokens)))
	}
	return experts
}

// checkIndices refuses the first bad index of each lane's token.
func (d dispatcher) checkIndices(refusal common.FirstRefusal, token ptxgen.U32, experts []ptxgen.U32) {
	first := d.U32(abi.None)
	for slot, e := range experts {
		bad := e.EqN(badIndex)
		if !d.Shape.AllowRepeats {
			for _, earlier := range experts[:slot] {
				bad = bad.Or(e.Eq(earlier))
			}
		}
		first = first.Min(ptxgen.Select(bad.And(e.NeN(abi.None)), d.U32(slot), d.U32(abi.None)))
	}
	bad := first.NeN(abi.None)
	d.If(bad.Any(), func() {
		index := d.Indices.Load(token.MulN(d.Shape.TopK).Add(first), bad).U64()
		refusal.Add(abi.RefuseIf(bad.And(index.LtN(d.Shape.Experts)), abi.RepeatedExpert, d.Rank, token, index).
			Or(abi.RefuseIf(bad, abi.IndexOutOfRange, d.Rank, token, index)))
	})
}
