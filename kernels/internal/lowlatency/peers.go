package lowlatency

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// eachPeer shares the block's peers among some warps, of which this is the one with that index. See [ibgda.DirectSM].
func (k *kernel) eachPeer(index ptxgen.U32, warps int, f func(peer ptxgen.U32)) {
	s := k.Shape
	k.For(index.MulN(s.SMs).Add(k.Block()), k.U32(s.Ranks()), k.U32(warps*s.SMs), func(sum ptxgen.U32) {
		f(sum.AddN(s.Ranks()).Sub(k.Rank).RemN(s.Ranks()))
	})
}

// owns holds for the peers of this block.
func (k *kernel) owns(peer ptxgen.U32) ptxgen.Pred {
	return peer.Add(k.Rank).RemN(k.Shape.Ranks()).RemN(k.Shape.SMs).Eq(k.Block())
}

func (k *kernel) onThisNode(rank ptxgen.U32) ptxgen.Pred {
	return rank.DivN(k.Shape.RanksPerNode).Eq(k.Node)
}

// byPath runs one of two functions, for a peer that is the same in the whole warp.
func (k *kernel) byPath(peer ptxgen.U32, intraNode, interNode func()) {
	if k.Shape.Nodes == 1 {
		intraNode()
		return
	}
	k.IfElse(k.onThisNode(peer), intraNode, interNode)
}

// eachInterNodePeer is eachPeer, among all work warps, for those on other nodes that are not masked.
func (k *kernel) eachInterNodePeer(f func(w warp.Waiter, peer ptxgen.U32)) {
	if k.Shape.Nodes == 1 {
		return
	}
	k.UnlessAborted(func(w warp.Waiter) {
		k.eachPeer(k.Warp, k.workWarps, func(peer ptxgen.U32) {
			k.If(k.onThisNode(peer).Not(), func() { k.unlessMasked(w, peer, func(w warp.Waiter) { f(w, peer) }) })
		})
	})
}

// arenaOf is the arena of a rank of this node, in active lanes.
func (k *kernel) arenaOf(rank ptxgen.U32, active ptxgen.Pred) ptxgen.Global {
	return k.PeerArena(rank.RemN(k.Shape.RanksPerNode), active)
}

// signalInterNode sends a peer that many bytes of its header, and then tells it that all is there.
func (k *kernel) signalInterNode(w warp.Waiter, peer ptxgen.U32, headerBytes int) {
	qp, there := k.Table.Direct(peer), k.ownSlotAt(peer)
	k.signalFurtherStripes(w, qp, there)
	put := ibgda.Put(there.header(), k.headerOut(peer), k.U32(headerBytes))
	raise := ibgda.Signal(there.heard(), k.U64(1))
	if !k.masking {
		qp.Post(w, put, raise)
		return
	}
	// What the NIC has yet to read when a peer is masked gets overwritten, so no signal may be queued behind it.
	qp.Await(w, qp.Post(w, put))
	qp.Post(w, raise)
}

// signalFurtherStripes raises the flag of every stripe but the first, each behind that stripe's rows.
func (k *kernel) signalFurtherStripes(w warp.Waiter, first ibgda.Queue, there sourceSlot) {
	if there.box.Stripes == 1 {
		return
	}
	k.For(k.U32(1), k.U32(there.box.Stripes), k.U32(1), func(stripe ptxgen.U32) {
		qp := first.Stripe(stripe)
		if k.masking {
			qp.Quiet(w, k.IsLeader()) // as for the first
		}
		qp.Post(w, ibgda.Signal(there.heardOn(stripe), k.U64(1)))
	})
}

// signalIntraNode tells a peer that all is there.
func (k *kernel) signalIntraNode(peer ptxgen.U32) {
	k.SyncWarp() // every lane's part of the header, before the leader's release, which pairs with the acquire in listen
	k.arenaOf(peer, k.Bool(true)).Add(k.ownSlotHere().heard()).Store(k.Epoch, ptxgen.Release(ptxgen.Sys), k.ByLeader())
}
