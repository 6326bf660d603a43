package normal

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// Combine generates a variant of combine.
func Combine(s abi.Shape, v abi.Variant) (*ptxgen.Kernel, error) {
	r := roles{
		combines: true, reducesLocally: s.LocalReduce && s.Expanded, msg: s.CombineMessage(), piece: s.PieceMessage(),
		workers: abi.WorkerWarps, open: (*kernel).openCombine, worker: combineWorker,
	}
	switch {
	case r.reducesLocally:
		r.copyWarp = (*kernel).pushSums
	case v.Ordinary:
		r.copyWarp = (*kernel).pushPieces
	default:
		return build(s, v, r)
	}
	r.stagingSlots, r.openRequests = abi.StagingSlots, 1
	r.workers, r.copyWarps = s.StagingWorkers(), abi.MaxCopyWarps
	if s.Nodes > 1 {
		r.copyWarps /= 2 // the workers need the registers
	} else if r.reducesLocally && !v.Ordinary { // few rows are staged, so the L2 cache has room for both slots
		r.openRequests = abi.StagingSlots
	}
	return build(s, v, r)
}

// combiner is a worker of combine.
type combiner struct {
	*kernel
	w        warp.Waiter
	pipeline common.Pipeline
	stage    stage
	// askedAhead holds once requests run ahead of the sums. On one node they do so from one token to the next.
	askedAhead ptxgen.Var[ptxgen.Pred]
}

// combineWorker waits for no other node before its first row: a forwarder sends a chunk on each ring while the senders
// hear the job's verdict.
func combineWorker(k *kernel, opened ptxgen.Pred) {
	budget := k.rowBudget() - k.copyBudget()
	shape := common.PipelineShape{Warps: k.workers, Budget: budget, Stages: k.stagesOf(k.workers)}
	pipeline := common.NewPipeline(k.Builder, k.Warp, shape.ForSums(k.summedBytes(), k.sumVectors()))
	work := func(p ptxgen.Pred, role func(combiner)) {
		k.If(p, func() {
			k.Watchdog.Guard(k.Builder, func(w warp.Waiter) {
				asked := ptxgen.NewVar(k.Bool(false))
				role(combiner{kernel: k, w: w, pipeline: pipeline, stage: k.newStage(), askedAhead: asked})
			})
		})
	}
	if k.Shape.Nodes == 1 {
		work(opened, combiner.gather)
		return
	}
	accepted := func() ptxgen.Pred { return k.jobVerdict().Refused().Not().All() }
	senders, workers := k.NewBarrier(k.Shape.Senders()), k.NewBarrier(abi.WorkerWarps)
	k.byRole(func() {
		k.hearJob(k.tables.verdict)
		senders.Sync()   // warp 0's verdict, before the other senders read it
		workers.Arrive() // and before the forwarders do
		work(opened.And(accepted()), combiner.gather)
	}, func() {
		k.startStreams()
		stop, goes := ptxgen.NewVar(k.U32(k.Shape.ChunkTokens)), ptxgen.NewVar(opened)
		k.Loop(func(done ptxgen.Exit) {
			work(goes.Get(), func(c combiner) { c.forward(stop.Get()) })
			done.If(stop.Get().EqN(abi.None))
			workers.Sync()
			stop.Set(k.U32(abi.None))
			goes.Set(opened.And(accepted()).And(k.Watchdog.Aborted(k.Builder).Not()))
		})
	})
}

// summedBytes is the most of a row that a worker sums in one go.
func (k *kernel) summedBytes() int {
	if k.copyWarps > 0 {
		return k.piece.RowBytes
	}
	return k.msg.RowBytes
}

// sumVectors is the longest step that a worker has the registers for. On several nodes it keeps two sums of each
// column.
func (k *kernel) sumVectors() int {
	if k.Shape.Nodes > 1 || k.workers+k.copyWarps > abi.WorkerWarps {
		return 2
	}
	return common.MostVectors
}

// eachSpan runs f for a sender's share of that many tokens. On several nodes that is its channel, whose rings carry
// whole rows. On one, a sender may have a part of a token.
func (k *kernel) eachSpan(tokens ptxgen.U32, f func(token ptxgen.U32, span common.Span)) {
	unit := common.MostVectors * abi.WarpBytes
	switch {
	case k.Shape.Nodes > 1:
		unit = k.msg.RowBytes
	case k.copyWarps > 0:
		unit = k.piece.RowBytes
	}
	k.EachSpan(tokens, k.Block().MulN(k.senders()).Add(k.Warp), k.Shape.SMs*k.senders(), unit, f)
}

func (k *kernel) senders() int { return min(k.workers, k.Shape.Senders()) }

// gather sums each token from its rows on this node and one partial sum from each other node.
func (c combiner) gather() {
	s := c.Shape
	c.eachSpan(c.batch(abi.BatchTokens), func(index ptxgen.U32, span common.Span) {
		r, h := c.ownRoute(index)
		at := c.destinations(r, c.Node)
		out := output{
			data:    c.TokenData.Index(index, c.msg.RowBytes),
			weights: c.TokenWeights.Row(index, s.TopK),
			token:   &index,
			slot: func() ptxgen.U32 {
				return c.mem.Handle.Experts.At(c.Handle, index).At(c.Lane()).Load(ptxgen.When(c.InTopK()))
			},
		}
		c.withWeights(span, func() { c.layout.clearUnusedWeights(out, r) })
		if s.Nodes == 1 {
			c.sumRows(out, span, at)
			c.askedAhead.Set(c.Bool(true))
			return
		}
		c.eachRing(h, h.opens, func(r ring, _ ptxgen.U32) { r.await(c.w, r.arrival()) })
		c.FenceAsyncGlobal() // the acquire of the chunk, before TMA reads it
		partial := c.ringTo(ibgda.Sender, h.node).incoming(h.slot, h.active)
		lastHere := c.termsAt(at).active.Ballot().Shr(c.Lane()).EqN(1)
		remote := terms{
			active: h.active, data: partial, weights: c.msg.Weights.In(partial),
			groupEnds: new(h.active.Or(lastHere).Ballot()),
		}
		c.withWeights(span, func() { c.layout.passRemoteWeights(out, remote, r, at) })
		c.sumRows(out, span, at, remote)
		c.eachRing(h, h.closes, func(r ring, _ ptxgen.U32) { r.release(c.w) })
	})
}

// forward sums this node's rows for the tokens that came from other nodes, and sends the sums back.
func (c combiner) forward(stop ptxgen.U32) {
	c.eachChunk(c.w, stop, ring.room, func(r ring, first, tokens ptxgen.U32) {
		r.reclaim(c.w)
		c.For(c.U32(0), tokens, c.U32(1), func(i ptxgen.U32) {
			message := r.outgoing(i, c.Bool(true))
			at := c.destinations(c.loadRoute(c.forwardedRoute(r.remote, first.Add(i))), r.remote)
			out := output{data: message, weights: c.msg.Weights.In(message), slot: c.Lane}
			c.sumRows(out, c.WholeRow(), at)
		})
		r.send(c.w, tokens)
	})
}

// withWeights runs f if the call has weights. They go with the start of a row.
func (k *kernel) withWeights(span common.Span, f func()) { k.If(k.Weighted().And(span.From.EqN(0)), f) }

// fillIfFailed has each sender fill its share of the tokens with NaN, if the call was refused or has failed so far. A
// block that gets here before another fails has whole sums.
func (k *kernel) fillIfFailed() {
	k.SyncBlock() // any warp's failure, before all look for one
	failed := k.jobVerdict().Refused().Or(k.Watchdog.Aborted(k.Builder))
	k.If(failed.And(k.Warp.LtN(k.senders())), func() {
		weighted := k.InTopK().And(common.Present(k.TokenWeights.Ptr))
		k.eachSpan(k.ClaimedTokens(k.mem.Handle.Claim), func(token ptxgen.U32, span common.Span) {
			k.FillNaN(token, span)
			k.TokenWeights.Row(token, k.Shape.TopK).At(k.Lane()).
				Store(k.U32(common.NaNWord), ptxgen.When(weighted.And(span.From.EqN(0))))
		})
	})
}
