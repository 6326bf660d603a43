package normal

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// rowsAt is the terms at some destinations.
func (k *kernel) rowsAt(at destination, in abi.RowTensors) terms {
	return terms{
		active:  at.active,
		data:    in.Data.Index(at.row, k.msg.RowBytes),
		weights: in.Weights.Row(at.row, k.bins.RowSlots),
	}
}

// termsAt keeps the destinations that stand for a term of the sum. With local reduction, a token's rows on one rank are
// one term.
func (k *kernel) termsAt(at destination) destination {
	if k.reducesLocally {
		at.active = k.runsOf(at).first
	}
	return at
}

// staged holds for the rows that need a copy warp. The worker reads the others where they lie. With local reduction a
// lone row is its own sum, and takes the way that it would without.
func (c combiner) staged(at destination) ptxgen.Pred {
	staged := c.Bool(false)
	if c.Variant.Ordinary {
		staged = at.local.Ne(c.Local)
	}
	if c.reducesLocally {
		staged = staged.Or(c.runsOf(at).rows.GtN(1))
	}
	return at.active.And(staged)
}

// askFor asks for a piece of a token's staged rows.
func (c combiner) askFor(at destination, piece ptxgen.U32) {
	staged := c.staged(at)
	index := warp.CountBelow(c.Builder, staged)
	c.stage.ask(at.where(staged), ptxgen.Relaxed(ptxgen.Sys), index, piece)
}

// prepareRequest returns a function that asks for a piece, if the worker will sum it. Pieces count from the start of
// out's row, and on one node go on into those of the next tokens.
func (c combiner) prepareRequest(out output, span common.Span, at destination, piece ptxgen.U32) (ask func()) {
	pieces := abi.CeilDiv(c.msg.RowBytes, c.piece.RowBytes)
	if c.Shape.Nodes > 1 {
		return func() { c.If(piece.LtN(pieces), func() { c.askFor(at, piece) }) }
	}
	inRun := piece.Lt(span.RunEnd)
	route := c.routeIf(inRun, out.token.Add(piece.DivN(pieces)))
	return func() { c.If(inRun, func() { c.askFor(c.destinations(route(), c.Node), piece.RemN(pieces)) }) }
}

// sumRows writes a span of the sum of a token's rows on this node and of any further terms.
func (c combiner) sumRows(out output, span common.Span, at destination, further ...terms) {
	tensors, staged := c.Rows, at.where(c.staged(at))
	if !c.Variant.Ordinary {
		tensors = c.tensorsOf(at)
	}
	whole := c.rowsAt(at.where(staged.active.Not()), tensors).with(further...)
	if c.copyWarps == 0 {
		c.sumSpan(out, span, whole.from(span.From), at.active)
		return
	}
	// Rows are staged a piece at a time, so that they are read from the L2 cache.
	size := c.piece.RowBytes
	index := warp.CountBelow(c.Builder, staged.active)
	pushed := c.termsAt(staged).active
	c.If(c.askedAhead.Get().Not(), func() {
		first := span.From.DivN(size)
		c.askFor(at, first)
		for ahead := 1; ahead < c.openRequests; ahead++ {
			ask := c.prepareRequest(out, span, at, first.AddN(ahead))
			c.stage.nextSlot(c.w)
			ask()
		}
	})
	c.For(span.From, span.To, c.U32(size), func(from ptxgen.U32) {
		ask := c.prepareRequest(out, span, at, from.DivN(size).AddN(c.openRequests))
		message := c.stage.oldest().Index(index, c.piece.Bytes)
		c.stage.nextSlot(c.w)
		c.FenceAsyncGlobal() // the acquire of the answers, before TMA reads the pieces
		spareSlot := c.openRequests < c.stagingSlots
		if spareSlot {
			ask()
		}
		all := whole.from(from).with(terms{active: staged.active, data: message, weights: c.piece.Weights.In(message)})
		all.active = whole.active.Or(pushed)
		c.sumSpan(out, common.Span{From: from, To: from.AddN(size).Min(span.To)}, all, at.active)
		if !spareSlot {
			ask()
		}
	})
}

// sumSpan sums terms that start where the span does. here holds in the lanes that have a row on this node.
func (c combiner) sumSpan(out output, span common.Span, t terms, here ptxgen.Pred) {
	feed := c.pipeline.Start(common.Sources{
		Active: t.active, At: t.data, Bytes: span.To.Sub(span.From), Once: c.copyWarps > 0,
	})
	c.withWeights(span, func() { c.layout.passWeights(out, t, here) })
	c.reduce(feed, t, out, span)
}
