package lowlatency

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// With local reduction the weights travel with a token, and dispatch keeps them beside its rows. Combine's send makes
// one weighted sum for each token, and puts it in the return slot of the token's first top-k slot on that rank. No row
// is then read in place, not even by its own rank. Receive adds those sums.

// slotsHere is one of a token's top-k slots in each lane.
type slotsHere struct {
	chosen  ptxgen.Pred // its expert is on this rank
	weight  ptxgen.U32
	ofFirst func(ptxgen.U32) ptxgen.U32 // see withoutRepeats
}

// distinctSlots holds for those of the chosen slots that get a row.
func (d dispatcher) distinctSlots(slots *slotsHere, localExpert ptxgen.U32, chosen ptxgen.Pred) ptxgen.Pred {
	slots.chosen = chosen
	localExpert, slots.ofFirst = d.withoutRepeats(localExpert)
	return chosen.And(localExpert.NeN(abi.None))
}

// listTerms fills a row of the handle's Terms, given each lane's row. It returns the lane's index for the list.
func (d dispatcher) listTerms(slots slotsHere, at, row ptxgen.U32) ptxgen.U32 {
	below := warp.CountBelow(d.Builder, slots.chosen)
	term := abi.Pair{slots.ofFirst(row), slots.weight}
	d.mem.Handle.Terms.At(d.Handle, at).At(below).Store(term, ptxgen.When(slots.chosen))
	return at.ShlN(abi.TermsBits).Or(slots.chosen.Ballot().OnesCount()).Mul(below.EqN(0).U32())
}

// sumRows is copyRows for local reduction: it writes the weighted sum that each active lane's result stands for,
// over some bytes. rows is where those start in row 0.
func (r returner) sumRows(of result, active ptxgen.Pred, to, rows ptxgen.Global, bytes ptxgen.U32) {
	left := ptxgen.NewVar(of.index.AndN(1<<abi.TermsBits - 1).Mul(active.U32()))
	r.Loop(func(done ptxgen.Exit) {
		done.If(left.Get().EqN(0).All())
		terms := r.Flatten(left.Get())
		last := terms.Ordinal.AddN(1).Eq(left.Get().FromLane(terms.Owner))
		left.Set(left.Get().Mul(terms.Taken.Not().U32()))
		term := r.mem.Handle.Terms.At(r.Handle, of.index.FromLane(terms.Owner).ShrN(abi.TermsBits)).At(terms.Ordinal).
			Load(ptxgen.When(terms.Active))
		feed := r.pipeline.Start(common.Sources{
			Active: terms.Active, At: warp.PtrFrom(rows, terms.Owner).Index(term[0], r.rowBytes),
			Bytes: bytes.FromLane(terms.Owner), Ends: &last, Once: true,
		})
		r.EachLane(terms.Taken, func(owner ptxgen.U32) {
			its := terms.Active.And(terms.Owner.Eq(owner))
			r.sumFed(feed, its, term[1], warp.PtrFrom(to, owner), bytes.FromLane(owner))
		})
	})
}

// sumFed takes some bytes of each active lane's row from a feed, and writes their weighted sum.
func (r returner) sumFed(feed common.Feed, active ptxgen.Pred, weights ptxgen.U32, to ptxgen.Global, bytes ptxgen.U32) {
	r.For(r.U32(0), bytes, r.U32(feed.Step), func(at ptxgen.U32) {
		step := r.NewStep(at, bytes, feed.Step)
		sums := r.NewSums(step.Values())
		r.EachLane(active, func(lane ptxgen.U32) {
			feed.TakeValues(func(values []ptxgen.F32) { addWeighted(sums, weights.FromLane(lane), values) })
		})
		step.Store(to, sums)
	})
}

// partialSumsOf is the sum that each of a token's ranks returned, by rising rank, with a weight of one.
func (c combiner) partialSumsOf(token ptxgen.U32) weighted {
	expert := c.OrNone(c.mem.Handle.Experts.At(c.Handle, token).At(c.Lane()).Load(ptxgen.When(c.InTopK())))
	rank := expert.DivN(c.Shape.LocalExperts())
	first := c.attends(rank, expert.NeN(abi.None)).And(c.earlierOn(rank).EqN(0))
	slot := c.returnSlot(token, func() ptxgen.U32 { return c.U32(0) })
	returned := c.from(rank, func(s sourceSlot) ptxgen.U64 { return s.returned(slot) })

	key := ptxgen.Select(first, rank, c.U32(abi.None))
	order := c.U32(0)
	for other := range c.Shape.TopK {
		order = order.Add(key.FromLaneN(other).Lt(key).U32())
	}
	from := c.U32(0)
	for other := range c.Shape.TopK {
		from = ptxgen.Select(order.FromLaneN(other).Eq(c.Lane()), c.U32(other), from)
	}
	ranks := first.Ballot().OnesCount()
	there := c.Lane().Lt(ranks)
	return weighted{there: there, row: warp.PtrFrom(returned, from), weight: c.F32(1).Bits()}
}
