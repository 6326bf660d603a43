package normal

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// sendRecord sends this rank's record to the other nodes and to the ranks of its own. To another node it goes by RDMA,
// to the rank of the same index, which passes it on. Only block 0 sends heads, so it may change the handle once it is
// past a barrier.
func (k *kernel) sendRecord() {
	h := k.ownHead()
	if !k.Variant.Ordinary {
		k.addTargets(h)
	}
	own, present := k.inLanes(h)
	k.UnlessAborted(func(w warp.Waiter) {
		if k.Shape.Nodes > 1 {
			k.If(k.Block().EqN(0).And(k.Warp.LtN(k.Shape.Senders())), func() { k.postRecords(w, own) })
		}
		record := k.mem.Handle.Records.At(k.Handle, k.Node)
		warps := k.Threads() / ptxgen.WarpSize
		k.For(k.Block(), k.U32(k.recordParts()), k.U32(k.Shape.SMs), func(part ptxgen.U32) {
			// The first warps have other work in the handshake.
			k.For(k.U32(warps-1).Sub(k.Warp), k.U32(k.Shape.RanksPerNode), k.U32(warps), func(local ptxgen.U32) {
				word, active := k.wordOf(part, local, present)
				inHead := word.LtN(abi.HeadWords)
				count := abi.As[ptxgen.U32](record).At(word).Load(ptxgen.When(active.And(inHead.Not())))
				k.sendWord(local, recordWord{k.Rank, word, active}, ptxgen.Select(inHead, own, count))
			})
		})
	})
}

// postRecords has a sender of block 0 post the records for its share of the other nodes.
func (k *kernel) postRecords(w warp.Waiter, own ptxgen.U32) {
	const unit = abi.VectorBytes
	window, record := &k.mem.Window, &k.mem.Record
	k.For(k.Warp, k.U32(k.Shape.Nodes-1), k.U32(k.Shape.Senders()), func(i ptxgen.U32) {
		node := k.otherNode(i)
		out := window.RecordsOut.At(k.Window, node)
		record.Head.At(out, k.Lane()).Store(own, ptxgen.When(k.Lane().LtN(abi.HeadWords)))
		bytes := abi.AlignUp(abi.HeadTokens*abi.SizeOf[ptxgen.U32](), unit)
		if !k.combines {
			bytes = record.Bytes
			counts := record.Counts.Region
			from := k.mem.Handle.Records.At(k.Handle, node)
			warp.Copy(k.Builder, counts.In(out), counts.In(from), k.U32((bytes-counts.Start)/unit), unit)
		}
		there := window.RecordsIn.Offset(k.ofThisCall(k.Node, k.Shape.Nodes))
		k.Table.Queue(ibgda.Sender, node).Post(w,
			ibgda.Put(there, window.RecordsOut.Offset(node), k.U32(bytes)),
			ibgda.Signal(window.RecordsCome.Offset(k.Node), k.U64(1)))
	})
}

// relayRecords has the senders pass the other nodes' records on to the ranks of this one. Each goes through the nodes
// in rising order, so that the first record that a rank misses is that of a missing rank.
func (k *kernel) relayRecords(w warp.Waiter) {
	s, parts := k.Shape, k.recordParts()
	present := 1<<abi.HeadStrides - 1
	if k.combines {
		present = 1<<abi.HeadTokens - 1
	}
	k.For(k.Block(), k.U32((s.Nodes-1)*parts), k.U32(s.SMs), func(i ptxgen.U32) {
		node := k.otherNode(i.DivN(parts))
		k.For(k.Warp, k.U32(s.RanksPerNode), k.U32(s.Senders()), func(local ptxgen.U32) {
			record := k.awaitNodeRecord(w, node, k.IsLeader())
			word, active := k.wordOf(i.RemN(parts), local, present)
			value := abi.As[ptxgen.U32](record).At(word).Load(ptxgen.When(active))
			k.sendWord(local, recordWord{k.RankOf(node, k.Local), word, active}, value)
		})
	})
}

// awaitNodeRecord waits for the record from another node, and returns where it is in the window.
func (k *kernel) awaitNodeRecord(w warp.Waiter, node ptxgen.U32, active ptxgen.Pred) ptxgen.Global {
	window := &k.mem.Window
	why := k.Flag(abi.WaitRecord, k.RankOf(node, k.Local))
	w.AtLeast(window.RecordsCome.At(k.Window, node).Ptr, ptxgen.Sys, active, why)
	return window.RecordsIn.At(k.Window, k.ofThisCall(node, k.Shape.Nodes))
}

// ofThisCall numbers one of n records among those of all copies.
func (k *kernel) ofThisCall(i ptxgen.U32, n int) ptxgen.U32 {
	return k.Epoch.U32().RemN(abi.RecordCopies).MulN(n).Add(i)
}

// recordParts is how many times a warp sends 32 words to give one rank a record.
func (k *kernel) recordParts() int {
	if k.combines {
		return 1
	}
	_, experts := k.layout.expertWords(k.Local)
	return abi.CeilDiv(k.mem.Record.Experts.Word()+experts, ptxgen.WarpSize)
}

// wordOf is the lane's word in one of those parts, and whether a rank needs it. present has a bit for each of the head.
func (k *kernel) wordOf(part, local ptxgen.U32, present int) (word ptxgen.U32, needed ptxgen.Pred) {
	record := &k.mem.Record
	word = part.MulN(ptxgen.WarpSize).Add(k.Lane())
	needed = k.U32(present).Shr(word).AndN(1).NeN(0)
	if k.combines {
		return word, needed
	}
	needed = needed.Or(k.layout.needsCount(local, word.SubN(record.Counts.Word())))
	first, experts := k.layout.expertWords(local)
	isExpert := word.SubN(record.Experts.Word()).LtN(experts)
	return ptxgen.Select(isExpert, word.Add(first), word), needed.Or(isExpert)
}
