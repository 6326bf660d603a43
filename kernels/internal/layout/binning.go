package layout

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// binning is all in which the two row layouts differ here: whether a bin is a rank or an expert.
type binning interface {
	// clearCounters zeroes those that the block does not keep in shared memory.
	clearCounters()
	// sortKey orders a token's slots by bin, given their order by rank. hasRow holds for a slot that becomes a row.
	sortKey(c choice, ofRank ptxgen.U32) (key ptxgen.U32, hasRow ptxgen.Pred, keysPerNode int)
	// entry is a slot's entry of the route, given the one for its rank.
	entry(c choice, ofRank ptxgen.U32) ptxgen.U32
	// expertWord is what the handle's Experts keeps of a slot that is sorted to order, and where.
	expertWord(c choice, order ptxgen.U32) (at, word ptxgen.U32)
	// rankSummed and expertSummed fill the handle's ChannelBases. The first is given what earlier channels send.
	rankSummed(channel, rank, earlier ptxgen.U32, active ptxgen.Pred)
	expertSummed(expert ptxgen.U32)
	// binOf is a slot's bin, and whether the slot becomes a row.
	binOf(c choice) (bin ptxgen.U32, hasRow ptxgen.Pred)
	// counter is a bin's among a block's.
	counter(bin ptxgen.U32) ptxgen.U32
}

type byRank struct{ *kernel }

func (byRank) clearCounters() {}

func (k byRank) sortKey(c choice, ofRank ptxgen.U32) (ptxgen.U32, ptxgen.Pred, int) {
	return ofRank, c.firstOfRank, k.shape.RanksPerNode
}

func (byRank) entry(_ choice, ofRank ptxgen.U32) ptxgen.U32 { return ofRank }

func (k byRank) expertWord(c choice, _ ptxgen.U32) (at, word ptxgen.U32) { return k.Lane(), c.expert }

func (k byRank) rankSummed(channel, rank, earlier ptxgen.U32, active ptxgen.Pred) {
	k.channelBase(channel, rank).Store(earlier, ptxgen.When(active))
}

func (byRank) expertSummed(ptxgen.U32) {}

func (byRank) binOf(c choice) (ptxgen.U32, ptxgen.Pred) { return c.rank, c.firstOfRank }

func (byRank) counter(bin ptxgen.U32) ptxgen.U32 { return bin }

// byExpert is the expanded layout. It counts in the handle's ChannelBases, because shared memory has no room for a
// counter for each channel and expert.
type byExpert struct{ *kernel }

func (k byExpert) clearCounters() {
	warp.Across(k.Builder, k.shape.Experts, func(e ptxgen.U32, inside ptxgen.Pred) {
		k.channelBase(k.channel, e).Store(k.U32(0), ptxgen.When(inside))
	})
}

func (k byExpert) sortKey(c choice, _ ptxgen.U32) (ptxgen.U32, ptxgen.Pred, int) {
	bin := c.expert.MinN(abi.MaxExperts)
	if k.shape.LocalReduce { // a rank sums its rows in slot order
		bin = c.rank.MinN(abi.MaxRanks).MulN(k.shape.LocalExperts())
	}
	key := bin.MulN(abi.MaxTopK).Add(k.Lane())
	return key, c.chosen, k.shape.Bins().PerNode * abi.MaxTopK
}

func (k byExpert) entry(c choice, _ ptxgen.U32) ptxgen.U32 {
	counter := k.channelBase(k.channel, c.expert)
	place := ptxgen.Atomic(counter.Ptr, ptxgen.Sum, k.U32(1), ptxgen.Relaxed(ptxgen.CTA), ptxgen.When(c.chosen))
	if k.shape.AllowRepeats {
		place = k.inSlotOrder(c.expert, place)
	}
	return ptxgen.Select(c.chosen, c.expert.ShlN(k.shape.Bins().PlaceBits).Or(place), k.U32(abi.None))
}

// inSlotOrder deals out again the places of the lanes that have one expert. An atomic serves them in any order.
func (k byExpert) inSlotOrder(expert, place ptxgen.U32) ptxgen.U32 {
	lowest, earlier := place, k.U32(0)
	for slot := range k.shape.TopK {
		same := expert.FromLaneN(slot).Eq(expert)
		lowest = ptxgen.Select(same, lowest.Min(place.FromLaneN(slot)), lowest)
		earlier = earlier.Add(same.And(k.Lane().GtN(slot)).U32())
	}
	return lowest.Add(earlier)
}

func (k byExpert) expertWord(_ choice, order ptxgen.U32) (at, word ptxgen.U32) {
	return order, k.Lane()
}

func (byExpert) rankSummed(_, _, _ ptxgen.U32, _ ptxgen.Pred) {}

// expertSummed turns each channel's count for an expert into the sum of the block's earlier channels.
func (k byExpert) expertSummed(expert ptxgen.U32) {
	first := k.channelBase(k.Block().MulN(k.shape.Senders()), expert)
	width := k.mem.Handle.ChannelBases.Width()
	sums := []ptxgen.U32{k.U32(0)}
	for w := range k.shape.Senders() - 1 {
		sums = append(sums, sums[w].Add(first.AtN(w*width).Load()))
	}
	for w, sum := range sums {
		first.AtN(w * width).Store(sum)
	}
}

func (byExpert) binOf(c choice) (ptxgen.U32, ptxgen.Pred) { return c.expert, c.chosen }

func (k byExpert) counter(bin ptxgen.U32) ptxgen.U32 { return bin.AddN(k.firstExpertCounter()) }
