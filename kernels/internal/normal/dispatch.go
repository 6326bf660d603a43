package normal

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// Dispatch generates a variant of dispatch.
func Dispatch(s abi.Shape, v abi.Variant) (*ptxgen.Kernel, error) {
	r := roles{
		msg: s.DispatchMessage(v.Format), workers: abi.WorkerWarps,
		open: (*kernel).openDispatch, worker: dispatchWorker,
	}
	switch {
	case v.Ordinary:
		r.copyWarps, r.copyWarp = abi.MaxCopyWarps, (*kernel).fetchTokens
	case s.RowsOnARank() > 1 && s.RanksPerNode > 1:
		r.copyWarps, r.copyWarp = abi.MaxCopyWarps, (*kernel).duplicateRows
	default:
		return build(s, v, r)
	}
	r.stagingSlots = 1
	if tokensInFlight(s, v) > abi.WorkerWarps*3/2 {
		r.stagingSlots = abi.StagingSlots
	}
	r.openRequests = r.stagingSlots
	return build(s, v, r)
}

// tokensInFlight is how many a block with copy warps should work on at once, so that those find what they read in the
// L2 cache. With ordinary memory that is the staged tokens. Otherwise all of a token's rows pass through on the way.
func tokensInFlight(s abi.Shape, v abi.Variant) int {
	const fewest = 4
	rows := 4
	if !v.Ordinary {
		rows = 2 * s.TopK
	}
	return max(fewest, s.BlockCacheBytes()/rows/s.DispatchMessage(v.Format).Bytes)
}

// dispatcher is a worker of dispatch.
type dispatcher struct {
	*kernel
	w      warp.Waiter
	copier warp.Copier
	stage  stage
}

func dispatchWorker(k *kernel, opened ptxgen.Pred) {
	budget := k.rowBudget()
	if k.Variant.Ordinary {
		budget -= k.fetchBudget()
	}
	copier := warp.NewCopier(k.Builder, k.Warp, abi.WorkerWarps, budget, k.msg.RowBytes)
	k.If(opened, func() {
		k.Watchdog.Guard(k.Builder, func(w warp.Waiter) {
			d := dispatcher{kernel: k, w: w, copier: copier, stage: k.newStage()}
			k.If(k.CountOnly().Not(), func() {
				k.byRole(d.send, d.forward)
				k.markUnusedRows()
				k.layout.completeRows()
			})
			k.layout.countExpertRows(w)
			if k.copyWarps > 0 {
				d.stage.awaitAll(w)
			}
		})
	})
	copier.Settle()
}

// eachToken runs f for a sender's tokens. On several nodes they are its channel's. On one, senders take tokens in turn,
// so that rows which are neighbours are written at about the same time.
func (k *kernel) eachToken(f func(token ptxgen.U32)) {
	s, tokens := k.Shape, k.batch(abi.BatchTokens)
	if s.Nodes > 1 {
		k.For(s.ChannelStart(k.Channel, tokens), s.ChannelStart(k.Channel.AddN(1), tokens), k.U32(1), f)
		return
	}
	senders := k.U32(k.workers)
	if k.copyWarps > 0 { // a short call needs all of them, and fits the cache
		senders = ptxgen.Select(tokens.LeN(k.allWorkers()), senders, senders.MinN(tokensInFlight(s, k.Variant)))
	}
	// Warp 0 has other work, so it comes last.
	turn := k.U32(k.workers - 1).Sub(k.Warp)
	k.For(turn.MulN(s.SMs).Add(k.Block()), tokens.Mul(turn.Lt(senders).U32()), senders.MulN(s.SMs), f)
}

// send reads each of its tokens once, for its rows on this node and for a ring to each other node.
func (d dispatcher) send() {
	d.eachToken(func(index ptxgen.U32) {
		r, h := d.ownRoute(index)
		t := d.ownToken(index, r)
		d.If(r.Valid().Any(), func() {
			if d.Shape.Nodes == 1 {
				d.place(t, d.Node)
				return
			}
			d.eachRing(h, h.opens, func(r ring, _ ptxgen.U32) {
				r.reclaim(d.w)
				r.await(d.w, r.room())
				d.FenceAsyncGlobal() // the NIC's reads of the slot, before TMA overwrites it
			})
			d.place(t, d.Node, d.toMessages(h.active, d.ringTo(ibgda.Sender, h.node).outgoing(h.slot, h.active)))
			d.eachRing(h, h.closes, func(r ring, slot ptxgen.U32) {
				d.copier.Settle()
				r.send(d.w, slot.AddN(1))
			})
		})
	})
}

// forward places the tokens that come from other nodes, and keeps their routes for combine.
func (d dispatcher) forward() {
	d.saveStreams(d.w)
	d.startStreams()
	d.eachChunk(d.w, d.U32(abi.None), ring.arrival, func(r ring, first, tokens ptxgen.U32) {
		d.FenceAsyncGlobal() // the acquire of the chunk, before TMA reads it
		d.For(d.U32(0), tokens, d.U32(1), func(i ptxgen.U32) {
			t := d.tokenIn(r.incoming(i, d.Bool(true)))
			d.forwardedRoute(r.remote, first.Add(i)).At(d.Lane()).Store(t.route.Entry, ptxgen.When(d.InTopK()))
			d.place(t, r.remote)
		})
		r.release(d.w)
	})
}

// place gets a token from a source on the given node to its rows on this one, and to any further sinks.
func (d dispatcher) place(t token, source ptxgen.U32, further ...sink) {
	at := d.destinations(t.route, source)
	if !d.Variant.Ordinary {
		d.deliver(d.copier, t, append(further, d.layout.toRows(at, d.tensorsOf(at)))...)
		if d.duplicates() {
			d.askForDuplicates(at)
		}
		return
	}
	// The token is staged once, however many ranks then read it.
	own, others := d.split(at)
	d.stage.nextSlot(d.w)
	d.FenceAsyncGlobal() // the copy warps' reads of the slot, before TMA overwrites it
	staging := d.toMessages(d.Lane().Eq(warp.First(others.active)), d.stage.current())
	d.deliver(d.copier, t, append(further, d.layout.toRows(own, d.Rows), staging)...)
	d.copier.Settle()
	d.stage.ask(others, ptxgen.Release(ptxgen.Sys), d.Lane(), d.U32(0))
}

// markUnusedRows gives the rows that nobody fills indices of -1, so that a caller can do without the count.
func (k *kernel) markUnusedRows() {
	slots, indices := k.bins.RowSlots, k.Rows.Indices
	k.If(common.Present(indices.Ptr), func() {
		perWarp := ptxgen.WarpSize / slots
		first := k.tables.rows.Load().Add(k.workerIndex(k.Warp).MulN(perWarp))
		k.For(first, k.Capacity, k.U32(k.allWorkers()*perWarp), func(row ptxgen.U32) {
			inside := k.Lane().Lt(k.Capacity.Sub(row).MinN(perWarp).MulN(slots))
			indices.Row(row, slots).At(k.Lane()).Store(k.S64(-1), ptxgen.When(inside))
		})
	})
}
