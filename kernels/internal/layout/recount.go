package layout

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
)

// recount is a block's own count of a whole small batch. It stands in for the sums of the other blocks.
type recount struct {
	*kernel
	tally           tally
	earlier, totals abi.Shared[ptxgen.U32] // as in batchSums
}

// newRecount zeroes the counters. A barrier must follow.
func (k *kernel) newRecount(t tally) recount {
	bins, counters := k.shape.Bins().Total, k.firstExpertCounter()+k.shape.Experts
	all := abi.NewShared[ptxgen.U32](k.Builder, bins+counters)
	k.eachThread(bins+counters, func(i ptxgen.U32) { all.At(i).Store(k.U32(0)) })
	return recount{kernel: k, tally: t, earlier: all, totals: all.AtN(bins)}
}

// run has each warp take as many tokens at a time as fit its lanes.
func (r recount) run() {
	s := r.shape
	perWarp := ptxgen.WarpSize / s.TopK
	ownFirst := s.ChannelStart(r.Block().MulN(s.Senders()), r.Tokens)
	slot := r.Lane().RemN(s.TopK)
	r.For(r.warp.MulN(perWarp), r.Tokens, r.U32(s.Senders()*perWarp), func(first ptxgen.U32) {
		token := first.Add(r.Lane().DivN(s.TopK))
		active := r.Lane().LtN(perWarp * s.TopK).And(token.Lt(r.Tokens))
		c := r.check(r.tally, token, slot, ptxgen.Select(active, r.index(token, slot, active), r.S64(-1)))
		r.add(r.totals.At(c.rank), c.firstOfRank)
		r.add(r.totals.AtN(r.firstNodeCounter()).At(c.rank.DivN(s.RanksPerNode)), c.firstOfNode())
		r.add(r.totals.AtN(r.firstExpertCounter()).At(c.expert), c.chosen)
		bin, hasRow := r.binning.binOf(c)
		r.add(r.earlier.At(bin), hasRow.And(token.Lt(ownFirst)))
	})
}

func (r recount) sums() batchSums {
	return batchSums{
		earlier: r.earlier,
		total:   func(counter ptxgen.U32) ptxgen.U32 { return r.totals.At(counter).Load() },
		fault:   r.tally.fault.Load(),
	}
}
