package lowlatency

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// result is a row of the experts' output in each active lane, from the handle's list.
type result struct{ index, returnSlot ptxgen.U32 }

func (c combiner) result(source, i ptxgen.U32, active ptxgen.Pred) result {
	words := c.mem.Handle.List.At(c.Handle, source).At(i).Load(ptxgen.When(active))
	return result{index: words[0], returnSlot: words[1]}
}

// returner is a warp of combine's send.
type returner struct {
	combiner
	verdict abi.VerdictWords // this rank's own
}

// send returns rows to their sources. Those on other nodes go first, since they have the longest way.
func (c combiner) send() {
	dispatched := c.batch.stamp.NeN(0).And(c.batch.owner.Eq(c.Owner)).And(c.batch.generation.Eq(c.generation))
	r := returner{combiner: c, verdict: c.CheckBatch(c.batch.tokens, dispatched, abi.NotDispatched)}
	if !c.masking {
		r.notifyNode()
	}
	if c.Shape.Nodes > 1 {
		c.UnlessAborted(r.postRows)
		c.work.Sync() // every warp's posts, before the signals that must follow them
		c.eachInterNodePeer(func(w warp.Waiter, peer ptxgen.U32) {
			c.writeSignature(c.headerFor(peer), r.verdict, c.batch.stamp)
			c.signalInterNode(w, peer, c.mem.Header.Chosen.Start)
		})
	}
	if c.pulls {
		return
	}
	pieces := r.mostRows().MulN(r.pushedSources() * r.pieces())
	c.ifSound(func(warp.Waiter) { r.pushRows(pieces) })
	c.work.Sync() // every warp's rows, before the flags
	if c.masking {
		c.announce(c.mem.Arena.Staged)
		r.notifyNode()
	} else {
		c.tellRows(c.Block().Lt(pieces))
	}
}

// pushedSources is how many ranks of the node get their rows pushed. With local reduction this rank is among them.
func (r returner) pushedSources() int {
	if r.Shape.LocalReduce {
		return r.Shape.RanksPerNode
	}
	return r.Shape.RanksPerNode - 1
}

// rowsFrom is how many rows a source has in the list, in active lanes. A refused call has none.
func (r returner) rowsFrom(source ptxgen.U32, active ptxgen.Pred) ptxgen.U32 {
	return r.mem.Handle.Rows.At(r.Handle, source).Load(ptxgen.When(active)).Mul(r.verdict.Refused().Not().U32())
}

// mostRows is the most of any source on this node.
func (r returner) mostRows() ptxgen.U32 {
	most := ptxgen.NewVar(r.U32(0))
	r.Across(r.Shape.RanksPerNode, func(local ptxgen.U32, active ptxgen.Pred) {
		most.Set(most.Get().Max(r.rowsFrom(r.RankOf(r.Node, local), active)))
	})
	return most.Get().Reduce(ptxgen.Max)
}

// pieceBytes is how much of a row one warp pushes. Sums differ in their number of terms, so they are cut, and every
// warp gets about the same work.
func (r returner) pieceBytes() int {
	if r.Shape.LocalReduce {
		return r.pipeline.Stages * r.pipeline.Step
	}
	return r.rowBytes
}

func (r returner) pieces() int { return abi.CeilDiv(r.rowBytes, r.pieceBytes()) }

// copyRows copies a span of each active lane's result to that span of the row at the lane's address.
func (r returner) copyRows(of result, active ptxgen.Pred, to ptxgen.Global, span common.Span) {
	to, rows := to.Add(span.From.U64()), r.Rows.Data.Add(span.From.U64())
	bytes := span.To.Sub(span.From)
	if r.Shape.LocalReduce {
		r.sumRows(of, active, to, rows, bytes)
		return
	}
	r.pipeline.CopyEach(active, to, rows.Index(of.index, r.rowBytes), bytes, func() {})
}

// notifyNode tells each intra-node peer where the rows are that it reads in place, and raises its flag.
func (r returner) notifyNode() {
	r.ifSound(func(w warp.Waiter) {
		// The last warps have the fewest rows to push.
		r.eachPeer(r.U32(r.workWarps-1).Sub(r.Warp), r.workWarps, func(peer ptxgen.U32) {
			r.If(r.onThisNode(peer), func() {
				r.unlessMasked(w, peer, func(warp.Waiter) {
					r.If(r.inPlace(peer), func() { r.writePlaces(peer) })
					r.writeSignature(r.headerFor(peer), r.verdict, r.batch.stamp)
				})
				if r.masking {
					r.awaitBlocks(w, r.mem.Arena.Staged)
				}
				r.unlessMasked(w, peer, func(warp.Waiter) { r.signalIntraNode(peer) })
			})
		})
	})
}

func (r returner) writePlaces(peer ptxgen.U32) {
	const inFlight = 8
	arena := r.arenaOf(peer, r.Bool(true))
	end := r.rowsFrom(peer, r.Bool(true))
	r.For(r.Lane(), end, r.U32(inFlight*ptxgen.WarpSize), func(first ptxgen.U32) {
		var rows [inFlight]result
		inside := func(i int) ptxgen.Pred { return first.AddN(i * ptxgen.WarpSize).Lt(end) }
		for i := range rows {
			rows[i] = r.result(peer, first.AddN(i*ptxgen.WarpSize), inside(i))
		}
		for i, row := range rows {
			r.mem.Arena.Places.At(arena, r.ownSlotHere().returnIndex(row.returnSlot)).
				Store(row.index, ptxgen.When(inside(i)))
		}
	})
}

// pushRows copies the rows of the node's ranks to their return slots. It takes the ranks in turn, up to that many
// pieces of the places in their lists.
func (r returner) pushRows(pieces ptxgen.U32) {
	sources := max(1, r.pushedSources())
	r.spread(pieces, func(piece ptxgen.U32, inside ptxgen.Pred) {
		i, from := piece.DivN(r.pieces()), piece.RemN(r.pieces()).MulN(r.pieceBytes())
		source := r.RankOf(r.Node, i.RemN(sources).Add(r.Local).AddN(1).RemN(r.Shape.RanksPerNode))
		nth := i.DivN(sources)
		row := r.result(source, nth, inside)
		active := r.unmasked(source, nth.Lt(r.rowsFrom(source, inside)))
		to := r.arenaOf(source, inside).Add(r.ownSlotHere().returned(row.returnSlot))
		r.copyRows(row, active, to, common.Span{From: from, To: from.AddN(r.pieceBytes()).MinN(r.rowBytes)})
	})
	r.pipeline.Settle()
}

// postRows sends the rows of the block's inter-node peers. Warps take batches in turn. Each copies its batch to its own
// part of the window, which is all that the NIC can read, and posts it under one doorbell.
func (r returner) postRows(w warp.Waiter) {
	batch, warps := r.Shape.BatchRows(), r.workWarps
	out := r.mem.Window.RowsOut.Offset(r.ownBlock().MulN(warps).Add(r.Warp).MulN(batch).Add(r.Lane()))
	next := ptxgen.NewVar(r.Warp) // the warp's next batch, counted from the first of the peer at hand
	lastPeer := ptxgen.NewVar(r.Rank)
	ticket := ptxgen.NewVar(r.U64(0))
	post := func(peer, first, end ptxgen.U32) {
		r.If(ticket.Get().NeN(0), func() {
			r.unlessMasked(w, lastPeer.Get(), func(w warp.Waiter) {
				r.Table.Direct(lastPeer.Get()).Stripe(r.Warp).Await(w, ticket.Get())
			})
			r.FenceAsyncGlobal() // the NIC's reads of the last batch, before TMA overwrites it
		})
		r.unlessMasked(w, peer, func(w warp.Waiter) {
			i := first.Add(r.Lane())
			active := r.Lane().LtN(batch).And(i.Lt(end))
			row := r.result(peer, i, active)
			if r.Shape.LocalReduce {
				active = row.index.NeN(0)
			}
			r.copyRows(row, active, r.Window.Add(out), r.WholeRow())
			r.pipeline.Settle()
			lastPeer.Set(peer)
			ticket.Set(r.Table.Direct(peer).Stripe(r.Warp).
				PostEach(w, active, ibgda.Put(r.ownSlotAt(peer).returned(row.returnSlot), out, r.U32(r.rowBytes))))
		})
	}
	r.eachPeer(r.U32(0), 1, func(peer ptxgen.U32) {
		r.If(r.onThisNode(peer).Not(), func() {
			end := r.rowsFrom(peer, r.Bool(true))
			r.For(next.Get().MulN(batch), end, r.U32(warps*batch), func(first ptxgen.U32) {
				post(peer, first, end)
			})
			batches := end.AddN(batch - 1).DivN(batch)
			next.Set(next.Get().AddN(warps).Sub(batches.RemN(warps)).RemN(warps))
		})
	})
}
