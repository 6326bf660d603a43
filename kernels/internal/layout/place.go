package layout

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// batchSums is what a block must know of the others' tokens.
type batchSums struct {
	earlier abi.Shared[ptxgen.U32]              // [bin] the rows that earlier blocks send there, after a barrier
	total   func(counter ptxgen.U32) ptxgen.U32 // of the batch
	fault   ptxgen.U32                          // its first bad index, or abi.None
}

// sumsOfBlocks takes them from what each block of Count left in the handle.
func (k *kernel) sumsOfBlocks() batchSums {
	bins := k.shape.Bins().Total
	earlier := abi.NewShared[ptxgen.U32](k.Builder, bins)
	k.eachThread(bins, func(bin ptxgen.U32) { earlier.At(bin).Store(k.sumBlocks(k.binning.counter(bin), k.Block())) })
	total := func(counter ptxgen.U32) ptxgen.U32 { return k.sumBlocks(counter, k.U32(k.shape.SMs)) }
	return batchSums{earlier: earlier, total: total, fault: k.firstFault()}
}

// place makes a channel's places count from the start of the batch, and writes the totals and the destinations.
func (k *kernel) place(sums batchSums) {
	s, h, bins, fault := k.shape, &k.mem.Handle, k.shape.Bins(), sums.fault
	k.SyncBlock()

	marks := common.Present(k.Destinations.Ptr).And(fault.EqN(abi.None))
	k.If(marks, func() {
		first := k.Destinations.Row(k.first, s.Ranks())
		k.For(k.Lane(), k.end.Sub(k.first).MulN(s.Ranks()), k.U32(ptxgen.WarpSize), func(i ptxgen.U32) {
			first.At(i).StoreU8(k.U32(0))
		})
	})
	k.SyncWarp() // the zeros, before other lanes' ones

	k.For(k.first.MulN(s.TopK).Add(k.Lane()), k.end.MulN(s.TopK), k.U32(ptxgen.WarpSize), func(i ptxgen.U32) {
		token := i.DivN(s.TopK)
		entry := abi.As[ptxgen.U32](h.Routes.At(k.Handle, token).At(i.RemN(s.TopK)).Ptr)
		r := abi.Route{Bins: bins, Entry: entry.Load()}
		k.If(r.Valid(), func() {
			base := h.ChannelBases.At(k.Handle, k.channel).At(r.Bin()).Load()
			entry.Store(r.Entry.Add(base).Add(sums.earlier.At(r.Bin()).Load()))
			k.Destinations.Row(token, s.Ranks()).At(r.Rank()).StoreU8(k.U32(1), ptxgen.When(marks))
		})
	})

	k.writeTotals(sums)
	k.If(k.Block().EqN(0).And(k.Thread().EqN(0)), func() { k.startBatch(fault) })
	k.If(k.channel.EqN(0), func() { common.ClearReceived(k.Builder, s, h, k.Handle) })
}

// startBatch has one thread write what later calls need to know of this batch, and forget the last one's dispatch.
func (k *kernel) startBatch(fault ptxgen.U32) {
	h, zero := &k.mem.Handle, k.U32(0)
	token := fault.ShrN(faultTokenShift)
	bad := fault.NeN(abi.None)
	index := k.index(token, fault.ShrN(1).RemN(abi.MaxTopK), bad).U64()
	v := k.Verdict.
		Or(abi.RefuseIf(bad.And(fault.AndN(1).NeN(0)), abi.RepeatedExpert, zero, token, index)).
		Or(abi.RefuseIf(bad, abi.IndexOutOfRange, zero, token, index))
	h.Verdict.In(k.Handle).Store(v)
	h.Outcome.In(k.Handle).Ptr.Store(zero)
	h.Stamp.In(k.Handle).Ptr.Store(k.U64(0))
	if k.shape.NaNOnRefusal {
		h.Claim.In(k.Handle).Store(abi.Pair{k.Claimed, k.Owner})
	}
	h.Batch.In(k.Handle).StoreVec([]ptxgen.U32{
		abi.BatchTokens: k.Tokens, abi.BatchOwner: k.Owner,
		abi.BatchSlack: k.ExpertAlignment.SubN(1), abi.BatchRoom: k.Room,
	})
}

// sumBlocks adds up counter i over the blocks below end.
func (k *kernel) sumBlocks(i, end ptxgen.U32) ptxgen.U32 {
	const inFlight = 16
	counts := k.mem.Handle.BlockCounts
	sum := ptxgen.NewVar(k.U32(0))
	k.For(k.U32(0), end, k.U32(inFlight), func(block ptxgen.U32) {
		at := counts.At(k.Handle, block).At(i)
		part := sum.Get()
		for j := range min(inFlight, k.shape.SMs) {
			part = part.Add(at.AtN(j * counts.Width()).Load(ptxgen.When(block.AddN(j).Lt(end))))
		}
		sum.Set(part)
	})
	return sum.Get()
}

func (k *kernel) firstFault() ptxgen.U32 {
	least := ptxgen.NewVar(k.U32(abi.None))
	warp.Across(k.Builder, k.shape.SMs, func(block ptxgen.U32, inside ptxgen.Pred) {
		k.If(inside, func() { least.Set(least.Get().Min(k.mem.Handle.BlockFaults.At(k.Handle, block).Load())) })
	})
	return least.Get().Reduce(ptxgen.Min)
}

// writeTotals writes each total twice: for the caller, and in the record of the node that it concerns.
func (k *kernel) writeTotals(sums batchSums) {
	s, h, record := k.shape, &k.mem.Handle, &k.mem.Record
	nodes, experts := k.firstNodeCounter(), k.firstExpertCounter()
	thread := k.Block().MulN(k.Threads()).Add(k.Thread())
	k.For(thread, k.U32(experts+s.Experts), k.U32(s.SMs*k.Threads()), func(i ptxgen.U32) {
		sum := sums.total(i)
		write := func(totals, field abi.Array[ptxgen.U32], index ptxgen.U32, perNode int) {
			totals.At(k.Handle, index).Store(sum)
			field.At(h.Records.At(k.Handle, index.DivN(perNode)), index.RemN(perNode)).Store(sum)
		}
		ofRank, ofExpert := i.LtN(nodes), i.GeN(experts)
		k.If(ofRank, func() { write(h.PerRank, record.Counts, i, s.RanksPerNode) })
		k.If(ofExpert, func() { write(h.PerExpert, record.Experts, i.SubN(experts), s.Experts/s.Nodes) })
		k.If(ofRank.Or(ofExpert).Not(), func() { h.PerNode.At(k.Handle, i.SubN(nodes)).Store(sum) })
	})
}
