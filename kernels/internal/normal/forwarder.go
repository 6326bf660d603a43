package normal

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// startStreams readies a forwarder for eachChunk.
func (k *kernel) startStreams() {
	k.eachOtherNode(func(node ptxgen.U32, active ptxgen.Pred) {
		k.ringTo(ibgda.Forwarder, node).progress().Store(k.U32(0), ptxgen.When(active))
	})
	k.SyncWarp()
}

// saveStreams keeps in the handle how many tokens each node's record announces for a forwarder's channel.
func (k *kernel) saveStreams(w warp.Waiter) {
	k.eachOtherNode(func(node ptxgen.U32, active ptxgen.Pred) {
		record := k.awaitNodeRecord(w, node, active)
		length := k.mem.Record.Streams.At(record, k.Channel).Load(ptxgen.When(active))
		k.ringTo(ibgda.Forwarder, node).length().Store(length, ptxgen.When(active))
	})
}

// eachChunk is a forwarder's loop. It runs f once for every chunk of its channel's streams from the other nodes, with
// the chunk's first stream position and its number of tokens. It goes on from where it last stopped, and stops at a
// position. It takes whichever ring's gate is open, so a slow node holds up no other.
func (k *kernel) eachChunk(
	w warp.Waiter, stop ptxgen.U32, gateOf func(ring) gate, f func(r ring, first, tokens ptxgen.U32),
) {
	k.Loop(func(finished ptxgen.Exit) {
		open := k.awaitAnyRing(w, stop, gateOf)
		finished.If(open.Get().EqN(0).All())

		k.eachOtherNode(func(node ptxgen.U32, active ptxgen.Pred) {
			k.EachLane(active.And(open.Get().And(k.ringBit(node)).NeN(0)), func(lane ptxgen.U32) {
				r := k.ringTo(ibgda.Forwarder, node.FromLane(lane))
				first := r.progress().Load()
				tokens := r.length().Load().Sub(first).MinN(k.Shape.ChunkTokens)
				f(r, first, tokens)
				r.progress().Store(first.Add(tokens), k.ByLeader())
				k.SyncWarp() // the leader's store, before the ring's own lane reads it
			})
		})
	})
}

// awaitAnyRing waits until a ring with tokens left has its gate open, or none has any left. It returns a bit for each
// such ring in the lane that watches it.
func (k *kernel) awaitAnyRing(w warp.Waiter, stop ptxgen.U32, gateOf func(ring) gate) ptxgen.Var[ptxgen.U32] {
	open := ptxgen.NewVar(k.U32(0))
	late := ptxgen.NewVar(k.U32(abi.None))
	w.Checking(func() {
		k.eachOtherNode(func(node ptxgen.U32, active ptxgen.Pred) {
			k.ringTo(ibgda.Forwarder, node).qp().Check(w, active)
		})
	}).Until(func() (ptxgen.Pred, warp.Cause) {
		var reason warp.Reason
		want, seen := ptxgen.NewVar(k.U64(0)), ptxgen.NewVar(k.U64(0))
		k.eachOtherNode(func(node ptxgen.U32, active ptxgen.Pred) {
			r := k.ringTo(ibgda.Forwarder, node)
			g := gateOf(r)
			reason = g.why.Reason
			count := g.counter.Load(ptxgen.Acquire(ptxgen.Sys), ptxgen.When(active))
			k.If(active.And(r.progress().Load().Lt(r.length().Load().Min(stop))), func() {
				k.IfElse(count.Ge(g.why.Want), func() { open.Set(open.Get().Or(k.ringBit(node))) }, func() {
					late.Set(g.why.Peer)
					want.Set(g.why.Want)
					seen.Set(count)
				})
			})
		})
		waiting := late.Get().NeN(abi.None).And(open.Get().EqN(0).All())
		return waiting, warp.Cause{Reason: reason, Peer: late.Get(), Want: want.Get(), Seen: seen.Get()}
	})
	return open
}

// ringBit is a ring's bit in the lane that watches it. A lane watches every 32nd ring.
func (k *kernel) ringBit(node ptxgen.U32) ptxgen.U32 {
	return k.U32(1).Shl(amongOthers(node, k.Node).DivN(ptxgen.WarpSize))
}

// progress is how many tokens of the ring's stream the forwarder has handled.
func (r ring) progress() abi.Words { return abi.RingProgress.In(r.state()) }

// length is how many the stream has.
func (r ring) length() abi.Words {
	return r.mem.Handle.Streams.At(r.Handle, amongOthers(r.remote, r.Node)).At(r.Channel)
}
