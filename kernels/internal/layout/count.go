package layout

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
)

// tally is a block's counters in shared memory.
type tally struct {
	channels abi.Shared[ptxgen.U32] // [warp][rank, then node]
	experts  abi.Shared[ptxgen.U32]
	fault    abi.Shared[ptxgen.U32]
}

// choice is one of a token's top-k slots in each lane.
type choice struct {
	chosen       ptxgen.Pred // the slot names an expert
	expert, rank ptxgen.U32  // or abi.None
	firstOfRank  ptxgen.Pred // no earlier slot has the same rank
	firstOfNode  func() ptxgen.Pred
}

// count checks a channel's indices and writes its routes.
func (k *kernel) count() {
	s, h := k.shape, &k.mem.Handle
	width := k.firstExpertCounter()
	counters := s.Senders()*width + s.Experts
	all := abi.NewShared[ptxgen.U32](k.Builder, counters)
	t := tally{channels: all, experts: all.AtN(s.Senders() * width), fault: abi.NewShared[ptxgen.U32](k.Builder, 1)}

	// Each token's indices are fetched one iteration ahead.
	inTopK := k.Lane().LtN(s.TopK)
	fetch := func(token ptxgen.U32) ptxgen.S64 { return k.index(token, k.Lane(), inTopK.And(token.Lt(k.end))) }
	next := ptxgen.NewVar(fetch(k.first))

	k.eachThread(counters, func(i ptxgen.U32) { all.At(i).Store(k.U32(0)) })
	k.If(k.Thread().EqN(0), func() { t.fault.Store(k.U32(abi.None)) })
	k.binning.clearCounters()
	small := k.Tokens.LtN(s.OneLaunchBelow())
	var whole recount
	if s.OneLaunchBelow() > 0 {
		whole = k.newRecount(t)
	}
	k.SyncBlock()

	k.For(k.first, k.end, k.U32(1), func(token ptxgen.U32) {
		index := ptxgen.Select(inTopK, next.Get(), k.S64(-1))
		next.Set(fetch(token.AddN(1)))
		c := k.check(t, token, k.Lane(), index)
		k.add(t.experts.At(c.expert), c.chosen)
		k.route(t, token, c)
	})
	if s.OneLaunchBelow() > 0 {
		k.If(small, whole.run)
	}
	k.SyncBlock()

	sums := h.BlockCounts.At(k.Handle, k.Block())
	k.eachThread(width, func(i ptxgen.U32) { sums.At(i).Store(k.sumChannels(t, i)) })
	k.eachThread(s.Experts, func(e ptxgen.U32) {
		sums.AtN(width).At(e).Store(t.experts.At(e).Load())
		k.binning.expertSummed(e)
	})
	k.If(k.Thread().EqN(0), func() { h.BlockFaults.At(k.Handle, k.Block()).Store(t.fault.Load()) })
	if s.OneLaunchBelow() > 0 {
		k.If(small, func() { k.place(whole.sums()) })
	}
}

// check takes a slot of a token's indices in each lane, and records the first that is bad. A token's slots are in
// neighbouring lanes.
func (k *kernel) check(t tally, token, slot ptxgen.U32, index ptxgen.S64) choice {
	s := k.shape
	chosen := index.U64().LtN(s.Experts)
	expert := ptxgen.Select(chosen, index.U32(), k.U32(abi.None))
	rank := ptxgen.Select(chosen, expert.DivN(s.LocalExperts()), k.U32(abi.None))

	asEarlier := func(v ptxgen.U32) ptxgen.Pred {
		same := k.Bool(false)
		for back := 1; back < s.TopK; back++ {
			same = same.Or(slot.GeN(back).And(v.FromBelow(back).Eq(v)))
		}
		return same
	}
	repeated := k.Bool(false)
	if !s.AllowRepeats {
		repeated = chosen.And(asEarlier(expert))
	}
	fault := token.ShlN(faultTokenShift).Or(slot.ShlN(1)).Or(repeated.U32())
	bad := repeated.Or(chosen.Not().And(index.NeN(-1)))
	ptxgen.Atomic(t.fault.Ptr, ptxgen.Min, fault, ptxgen.Relaxed(ptxgen.CTA), ptxgen.When(bad))
	return choice{
		chosen: chosen, expert: expert, rank: rank, firstOfRank: chosen.And(asEarlier(rank).Not()),
		firstOfNode: func() ptxgen.Pred { return chosen.And(asEarlier(rank.DivN(s.RanksPerNode)).Not()) },
	}
}

// add counts one in each active lane.
func (k *kernel) add(counter abi.Shared[ptxgen.U32], active ptxgen.Pred) {
	ptxgen.Atomic(counter.Ptr, ptxgen.Sum, k.U32(1), ptxgen.Relaxed(ptxgen.CTA), ptxgen.When(active))
}

// route writes a token's route.
func (k *kernel) route(t tally, token ptxgen.U32, c choice) {
	s, h := k.shape, &k.mem.Handle

	// Sort the lanes that have a row by bin, ahead of the others. The lowest bin of a node stands for the node.
	key := ptxgen.Select(c.firstOfRank, c.rank, k.Lane().AddN(abi.MaxRanks))
	key, firstOfNode, keysPerNode := k.binning.sortKey(c, key)
	node := c.rank.DivN(s.RanksPerNode)
	order := k.U32(0)
	for slot := range s.TopK {
		other := key.FromLaneN(slot)
		below := other.Lt(key)
		order = order.Add(below.U32())
		firstOfNode = firstOfNode.And(below.And(other.Ge(node.MulN(keysPerNode))).Not())
	}

	mine := t.channels.Row(k.warp, k.firstExpertCounter())
	increment := func(counter ptxgen.U32, active ptxgen.Pred) (before ptxgen.U32) {
		at := mine.At(counter)
		before = at.Load(ptxgen.When(active))
		at.Store(before.AddN(1), ptxgen.When(active))
		return before
	}
	// Both layouts count the tokens for each rank.
	entry := c.rank.ShlN(abi.RankPlaceBits).Or(increment(c.rank, c.firstOfRank))
	entry = k.binning.entry(c, ptxgen.Select(c.firstOfRank, entry, k.U32(abi.None)))
	position := ptxgen.Select(firstOfNode, increment(node.AddN(k.firstNodeCounter()), firstOfNode), k.U32(abi.None))
	k.SyncWarp() // these counts, before other lanes increment them for the next token

	inTopK := ptxgen.When(k.Lane().LtN(s.TopK))
	h.Routes.At(k.Handle, token).At(order).Store(abi.Pair{entry, position}, inTopK)
	at, word := k.binning.expertWord(c, order)
	h.Experts.At(k.Handle, token).At(at).Store(word, inTopK)
}

// sumChannels adds up counter i over the block's channels. On the way it records where each channel starts for a
// rank, or how long its stream to a node is.
func (k *kernel) sumChannels(t tally, i ptxgen.U32) ptxgen.U32 {
	s := k.shape
	ofRank := i.LtN(k.firstNodeCounter())
	sum := k.U32(0)
	for w := range s.Senders() {
		channel := k.Block().MulN(s.Senders()).AddN(w)
		count := t.channels.AtN(w * k.firstExpertCounter()).At(i).Load()
		k.binning.rankSummed(channel, i, sum, ofRank)
		if s.Nodes > 1 {
			record := k.mem.Handle.Records.At(k.Handle, i.SubN(k.firstNodeCounter()))
			k.mem.Record.Streams.At(record, channel).Store(count, ptxgen.When(ofRank.Not()))
		}
		sum = sum.Add(count)
	}
	return sum
}
