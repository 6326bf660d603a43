package normal

import (
	"slices"

	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// A record goes to each rank of a node as 64-bit words, each with a value in its low half and the call's epoch in its
// high half. A reader waits for the very words that it needs, so there is no flag and no fence, and the record takes
// half a round trip. That a word has come also shows that its sender's earlier kernels are over, and all that they
// wrote is in memory.
//
// To another node a record goes by RDMA, to the rank of the same index there, which passes it on in that way.

// head is the words of this rank's head that the kernel has, by their place.
type head map[int]ptxgen.U32

func (h head) set(first int, words ...ptxgen.U32) {
	for i, word := range words {
		h[first+i] = word
	}
}

// ownHead is what this rank says of the call, but for where its rows are.
func (k *kernel) ownHead() head {
	h := &k.mem.Handle
	stamp := h.Stamp.In(k.Handle).Load()
	batch := abi.As[abi.Quad](h.Batch.In(k.Handle).Ptr).Load()
	ofLayout := h.Verdict.In(k.Handle).Load()
	ofLayout[0] = ofLayout[0].Or(k.Rank.Mul(ofLayout.Refused().U32())) // layout does not know its rank
	v := k.CheckBatch(batch[abi.BatchTokens], batch[abi.BatchOwner].Eq(k.Owner), abi.NotLaidOut).Or(ofLayout)

	words := head{abi.HeadSignature: k.Signature}
	words.set(abi.HeadStamp, stamp[:]...)
	if k.combines {
		undispatched := stamp[0].EqN(0)
		if k.Shape.NaNOnRefusal { // the rows are then not those of the caller's last dispatch
			undispatched = undispatched.Or(h.Refused.In(k.Handle).Load().NeN(0))
		}
		rows := h.Placed.In(k.Handle).Load()
		v = v.Or(abi.RefuseIf(undispatched, abi.NotDispatched, k.Rank, k.U32(0), k.U64(0))).
			Or(abi.RefuseIf(rows.Gt(k.Capacity), abi.NoRoom, k.Rank, k.Capacity, rows.U64()))
	} else {
		words.set(abi.HeadTokens, batch[abi.BatchTokens], k.Capacity, batch[abi.BatchSlack], batch[abi.BatchRoom])
	}
	words.set(abi.HeadVerdict, v[:]...)
	return words
}

// targetWords is the part of a head that says where the registered rows are.
func (k *kernel) targetWords() (first, words int) {
	first = abi.HeadTensors
	if k.strided() {
		first = abi.HeadStrides
	}
	return first, abi.HeadTensors + 2*k.rowTensors() - first
}

// addTargets adds that part.
func (k *kernel) addTargets(h head) {
	if k.strided() {
		h.set(abi.HeadStrides, k.Rows.Strides[:]...)
	}
	for i, t := range k.Rows.All(k.writesSources()) {
		offset := ptxgen.Select(common.Present(*t), t.Addr().Sub(k.Arena.Addr()), k.U64(0))
		h.set(abi.HeadTensors+2*i, offset.U32(), offset.ShrN(32).U32())
	}
}

// inLanes gives lane i word i, and returns a bit for each word that there is.
func (k *kernel) inLanes(h head) (value ptxgen.U32, present int) {
	value = k.U32(0)
	for i := range abi.HeadWords {
		if word, has := h[i]; has {
			value = ptxgen.Select(k.Lane().EqN(i), word, value)
			present |= 1 << i
		}
	}
	return value, present
}

// sendRecord sends this rank's record to the other nodes and to the ranks of its own. Only block 0 sends heads, so it
// may change the handle once it is past a barrier.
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
		k.Table.Queue(ibgda.Sender, node).Post(w,
			ibgda.Put(window.RecordsIn.Offset(k.ofThisCall(k.Node, k.Shape.Nodes)), window.RecordsOut.Offset(node), k.U32(bytes)),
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
	w.AtLeast(window.RecordsCome.At(k.Window, node).Ptr, ptxgen.Sys, active, k.Flag(abi.WaitRecord, k.RankOf(node, k.Local)))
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
	count := word.SubN(record.Counts.Word())
	if k.Shape.Expanded { // rows are placed by the counts for experts
		needed = needed.Or(count.Eq(local))
	} else {
		needed = needed.Or(count.LtN(k.Shape.RanksPerNode))
	}
	first, experts := k.layout.expertWords(local)
	isExpert := word.SubN(record.Experts.Word()).LtN(experts)
	return ptxgen.Select(isExpert, word.Add(first), word), needed.Or(isExpert)
}

// recordWord is a word of a source's record in each active lane.
type recordWord struct {
	source, word ptxgen.U32
	active       ptxgen.Pred
}

func (k *kernel) wordIn(arena ptxgen.Global, r recordWord) abi.Global[ptxgen.U64] {
	return k.mem.Arena.Records.At(arena, k.ofThisCall(r.source, k.Shape.Ranks())).At(r.word)
}

func (k *kernel) sendWord(local ptxgen.U32, r recordWord, value ptxgen.U32) {
	k.wordIn(k.PeerArena(local, k.Bool(true)), r).
		Store(ptxgen.Join(value, k.Epoch.U32()), ptxgen.Relaxed(ptxgen.Sys), ptxgen.When(r.active))
}

// awaitWords waits for some words, all at once, and returns their values. Those are 0 in lanes that are not active.
func (k *kernel) awaitWords(w warp.Waiter, words ...recordWord) (values []ptxgen.U32) {
	seen := make([]ptxgen.Var[ptxgen.U32], len(words))
	for i := range seen {
		seen[i] = ptxgen.NewVar(k.U32(0))
	}
	w.Until(func() (ptxgen.Pred, warp.Cause) {
		waiting, why := k.Bool(false), k.Flag(abi.WaitRecord, words[0].source)
		why.Seen = k.Epoch.SubN(1) // the last call could not end without it
		for i, r := range slices.Backward(words) {
			word := k.wordIn(k.Arena, r).Load(common.PollOrder(i == 0), ptxgen.When(r.active))
			seen[i].Set(word.U32())
			missing := r.active.And(word.ShrN(32).U32().Ne(k.Epoch.U32()))
			waiting = waiting.Or(missing)
			why.Peer = ptxgen.Select(missing, r.source, why.Peer)
		}
		return waiting, why
	})
	for _, v := range seen {
		values = append(values, v.Get())
	}
	return values
}

func (k *kernel) awaitWord(w warp.Waiter, r recordWord) ptxgen.U32 { return k.awaitWords(w, r)[0] }

// awaitHead is awaitWords for n words of a head.
func (k *kernel) awaitHead(w warp.Waiter, source ptxgen.U32, active ptxgen.Pred, first, n int) []ptxgen.U32 {
	words := make([]recordWord, n)
	for i := range words {
		words[i] = recordWord{source, k.U32(first + i), active}
	}
	return k.awaitWords(w, words...)
}
