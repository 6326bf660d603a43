package normal

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// postApart posts a chunk on the ring's queue pair, and its signal on that of the SM's other role or on the next stripe.
func (r ring) postApart(w warp.Waiter, requests ...ibgda.Request) ptxgen.U64 {
	other := r.Table.Queue(ibgda.Forwarder-r.role, r.remote)
	if planted("signal-stripe") {
		other = r.qp().Stripe(r.Channel.AddN(1))
	} else if !planted("signal-apart") {
		return r.qp().Post(w, requests...)
	}
	ticket := r.qp().Post(w, requests[0])
	other.Post(w, requests[1])
	return ticket
}

// takeMore has a forwarder go on with every further chunk that a ring's counter allows, as DeepEP's coordinator did.
// Every lane loads the counter. One lane's value says how much to do, and another's how much was done.
func (k *kernel) takeMore(r ring, gateOf func(ring) gate, first, end ptxgen.U32, f func(r ring, first, tokens ptxgen.U32)) (done ptxgen.U32) {
	if !planted("lane-tail") && !planted("broadcast-tail") {
		return first
	}
	g, size := gateOf(r), k.Shape.ChunkTokens
	tail := g.counter.LoadU64(ptxgen.Acquire(ptxgen.Sys))
	k.SyncWarp()
	if planted("broadcast-tail") {
		tail = tail.FromLaneN(0)
	}
	chunks := tail.AddN(1).Max(g.why.Want).Sub(g.why.Want).U32()
	upTo := first.Add(chunks.MulN(size)).Min(end)
	k.For(first, upTo.FromLaneN(0), k.U32(size), func(at ptxgen.U32) { f(r, at, end.Sub(at).MinN(size)) })
	return upTo.FromLaneN(ptxgen.WarpSize - 1)
}

// zeroRings has dispatch start every ring's counts afresh, if that is what is planted. With one block it is safe once
// every node has been heard in this call, and so has drained its queues, if the nodes then swap verdicts.
func (k *kernel) zeroRings(when string) {
	if !planted(when) {
		return
	}
	warp.Across(k.Builder, k.Shape.Channels()*k.Shape.Nodes, func(i ptxgen.U32, inside ptxgen.Pred) {
		state := k.mem.Arena.Rings.At(k.Arena, i)
		for _, count := range []abi.Global[ptxgen.U64]{abi.RingSent.In(state), abi.RingTaken.In(state), k.mem.Window.Full.At(k.Window, i), k.mem.Window.Credits.At(k.Window, i)} {
			count.Store(k.U64(0), ptxgen.Relaxed(ptxgen.Sys), ptxgen.When(inside.And(k.Warp.EqN(0))))
		}
	})
	k.SyncWarp()
}
