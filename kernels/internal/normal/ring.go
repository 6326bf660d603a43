package normal

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// ring links a channel with the same channel on another node. It has a few slots each way, each for one chunk of
// tokens. One warp uses each way at each end. It posts chunks, or credits for chunks, on the QP of its own role.
type ring struct {
	*kernel
	role   ibgda.Role
	remote ptxgen.U32 // the other node
}

func (k *kernel) ringTo(role ibgda.Role, node ptxgen.U32) ring {
	return ring{kernel: k, role: role, remote: node}
}

func (r ring) index(node ptxgen.U32) ptxgen.U32 { return r.Channel.MulN(r.Shape.Nodes).Add(node) }

func (r ring) state() ptxgen.Global { return r.mem.Arena.Rings.At(r.Arena, r.index(r.remote)) }

// slot numbers a chunk's slot in the window of node at, among those for node with.
func (r ring) slot(chunk ptxgen.U64, at, with ptxgen.U32) ptxgen.U32 {
	link := r.Channel.MulN(r.Shape.Nodes - 1).Add(amongOthers(with, at))
	return link.MulN(r.Shape.RingChunks).Add(r.slotInRing(chunk))
}

func (r ring) slotInRing(chunk ptxgen.U64) ptxgen.U32 { return chunk.RemN(r.Shape.RingChunks).U32() }

// ticket is where the ring remembers the post that last read a chunk's slot.
func (r ring) ticket(chunk ptxgen.U64) abi.Global[ptxgen.U64] {
	return abi.RingTickets.In(r.state()).AtN(int(r.role) * r.Shape.RingChunks).At(r.slotInRing(chunk))
}

// qp is on the stripe of the channel, so that the ring's signals keep their order and stay behind their chunks.
func (r ring) qp() ibgda.Queue { return r.Table.Queue(r.role, r.remote).Stripe(r.Channel) }

// outgoing is message i of the chunk being filled, in active lanes.
func (r ring) outgoing(i ptxgen.U32, active ptxgen.Pred) ptxgen.Global {
	return r.message(r.mem.Window.ChunksOut, abi.RingSent, i, active)
}

// incoming is message i of the chunk being read, in active lanes.
func (r ring) incoming(i ptxgen.U32, active ptxgen.Pred) ptxgen.Global {
	return r.message(r.mem.Window.ChunksIn, abi.RingTaken, i, active)
}

func (r ring) message(chunks abi.Region, count abi.Flags, i ptxgen.U32, active ptxgen.Pred) ptxgen.Global {
	chunk := count.In(r.state()).Load(ptxgen.When(active))
	return chunks.At(r.Window, r.slot(chunk, r.Node, r.remote)).Index(i, r.msg.Bytes)
}

// gate is a counter that the other end raises, and the value at which this end can go on.
type gate struct {
	counter abi.Global[ptxgen.U64]
	why     warp.Cause
}

// room opens when the other end has read the chunk that last used the next outgoing slot.
func (r ring) room() gate {
	ahead := r.U64(uint64(r.Shape.RingChunks - 1))
	return r.gate(r.mem.Window.Credits, abi.WaitCredit, abi.RingSent.In(r.state()).Load().Max(ahead).Sub(ahead))
}

// arrival opens when the next incoming chunk is whole.
func (r ring) arrival() gate {
	return r.gate(r.mem.Window.Full, abi.WaitChunk, abi.RingTaken.In(r.state()).Load().AddN(1))
}

func (r ring) gate(counters abi.Flags, reason warp.Reason, want ptxgen.U64) gate {
	return gate{
		counter: counters.At(r.Window, r.index(r.remote)),
		why:     warp.Cause{Reason: reason, Peer: r.RankOf(r.remote, r.Local), Want: want},
	}
}

// await is a sender's wait. The forwarder at the other end serves whichever ring is ready, so no other ring's doorbell
// is needed. A chunk may need this ring's credits; a credit needs only a chunk that reclaim has seen complete.
func (r ring) await(w warp.Waiter, g gate) {
	leader := r.IsLeader()
	checking := w.Checking(func() {
		qp := r.qp()
		qp.Check(w, leader)
		if g.why.Reason == abi.WaitChunk {
			qp.Ring()
		}
	})
	r.Table.Unforced(func() { checking.AtLeast(g.counter.Ptr, ptxgen.Sys, leader, g.why) })
}

// reclaim waits for the CQE of the write that last read the next outgoing slot. A credit shows only that it arrived.
func (r ring) reclaim(w warp.Waiter) {
	r.qp().Await(w, r.ticket(abi.RingSent.In(r.state()).Load()).Load())
}

// send posts the chunk being filled, which has that many tokens.
func (r ring) send(w warp.Waiter, tokens ptxgen.U32) {
	window := &r.mem.Window
	chunk := abi.RingSent.In(r.state()).Load()
	ticket := r.qp().Post(w,
		ibgda.Put(
			window.ChunksIn.Offset(r.slot(chunk, r.remote, r.Node)),
			window.ChunksOut.Offset(r.slot(chunk, r.Node, r.remote)),
			tokens.MulN(r.msg.Bytes)),
		r.full())
	r.ticket(chunk).Store(ticket, r.ByLeader())
	r.advance(abi.RingSent, chunk)
}

// release sends a credit for the chunk being read.
func (r ring) release(w warp.Waiter) {
	chunk := abi.RingTaken.In(r.state()).Load()
	r.qp().Post(w, ibgda.Signal(r.mem.Window.Credits.Offset(r.index(r.Node)), r.U64(1)))
	r.advance(abi.RingTaken, chunk)
}

// skipChunks keeps the rings in step when a call is refused. A forwarder of combine may have sent its first chunk
// before it heard of that, and the other end cannot tell. So each way of each ring counts exactly one chunk, and none
// is read.
func (k *kernel) skipChunks(w warp.Waiter) {
	skip := func(role ibgda.Role, sends bool) {
		k.forOtherNodes(func(node ptxgen.U32) {
			r := k.ringTo(role, node)
			switch {
			case !sends:
				r.release(w)
			case k.combines:
				k.If(r.progress().Load().EqN(0), func() { r.sendNothing(w) })
			default:
				r.sendNothing(w)
			}
		})
	}
	k.byRole(func() { skip(ibgda.Sender, !k.combines) }, func() { skip(ibgda.Forwarder, k.combines) })
}

// sendNothing counts a chunk as sent.
func (r ring) sendNothing(w warp.Waiter) {
	chunk := abi.RingSent.In(r.state()).Load()
	r.qp().Post(w, r.full())
	r.advance(abi.RingSent, chunk)
}

// full tells the other end that one more chunk is whole.
func (r ring) full() ibgda.Request {
	return ibgda.Signal(r.mem.Window.Full.Offset(r.index(r.Node)), r.U64(1))
}

func (r ring) advance(count abi.Flags, from ptxgen.U64) {
	count.In(r.state()).Store(from.AddN(1), r.ByLeader())
	r.SyncWarp() // the leader's store, before any lane asks for the next chunk
}

// eachRing runs f in the whole warp for the sender's ring of each hop where p holds.
func (k *kernel) eachRing(h hop, p ptxgen.Pred, f func(r ring, slot ptxgen.U32)) {
	k.EachLane(p, func(lane ptxgen.U32) { f(k.ringTo(ibgda.Sender, h.node.FromLane(lane)), h.slot.FromLane(lane)) })
}
