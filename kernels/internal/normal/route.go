package normal

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
)

// routeOf is the route whose entries were loaded in the lanes of the top-k.
func (k *kernel) routeOf(loaded ptxgen.U32) abi.Route {
	return abi.Route{Bins: k.bins, Entry: k.OrNone(loaded)}
}

// loadRoute reads a route that has no stream positions.
func (k *kernel) loadRoute(at abi.Words) abi.Route {
	return k.routeOf(at.At(k.Lane()).Load(ptxgen.When(k.InTopK())))
}

// hop is a lane's share of a token's way over the network.
type hop struct {
	active        ptxgen.Pred // in one lane for each other node that the token reaches
	node, slot    ptxgen.U32  // slot is the token's index in its chunk
	opens, closes ptxgen.Pred // the token is the first, or the last, of its chunk
}

// ownRoute reads the route of one of this rank's tokens.
func (k *kernel) ownRoute(token ptxgen.U32) (abi.Route, hop) {
	s := k.Shape
	words := k.mem.Handle.Routes.At(k.Handle, token).At(k.Lane()).Load(ptxgen.When(k.InTopK()))
	r := k.routeOf(words[0])
	position := k.OrNone(words[1])
	if s.Nodes == 1 {
		return r, hop{}
	}
	h := hop{node: r.Rank().DivN(s.RanksPerNode), slot: position.RemN(s.ChunkTokens)}
	h.active = position.NeN(abi.None).And(h.node.Ne(k.Node))
	length := k.mem.Record.Streams.At(k.mem.Handle.Records.At(k.Handle, h.node), k.Channel).Load(ptxgen.When(h.active))
	h.opens = h.active.And(h.slot.EqN(0))
	h.closes = h.active.And(h.slot.EqN(s.ChunkTokens - 1).Or(position.AddN(1).Eq(length)))
	return r, h
}

// forwardedRoute is where the handle keeps the route of a token that came from another node.
func (k *kernel) forwardedRoute(node, position ptxgen.U32) abi.Words {
	routes := k.mem.Handle.Forwarded.At(k.Handle, position.MulN(k.Shape.Channels()).Add(k.Channel))
	return routes.Row(amongOthers(node, k.Node), k.Shape.TopK)
}

// destination is a row on this node in each active lane.
type destination struct {
	active     ptxgen.Pred
	local, row ptxgen.U32 // the rank's index on the node, and the row there
}

// destinations finds the rows on this node of a token whose source is on the given node.
func (k *kernel) destinations(r abi.Route, source ptxgen.U32) destination {
	bin := r.Bin().Sub(k.Node.MulN(k.bins.PerNode))
	active := r.Valid().And(bin.LtN(k.bins.PerNode))
	base := k.tables.bases.At(source.MulN(k.bins.PerNode).Add(bin)).Load(ptxgen.When(active))
	return destination{active: active, local: k.bins.RankOf(bin), row: base.Add(r.Place())}
}

// run is how a token's destinations lie among the lanes. Those on one rank are neighbours.
type run struct {
	first         ptxgen.Pred // in the first lane of each rank
	ordinal, rows ptxgen.U32  // of the lane among its rank's, and how many those are
}

func (k *kernel) runsOf(at destination) run {
	if k.Shape.RowsOnARank() == 1 {
		return run{first: at.active, ordinal: k.U32(0), rows: k.U32(1)}
	}
	local := ptxgen.Select(at.active, at.local, k.U32(abi.None))
	starts := k.Lane().EqN(0).Or(local.FromBelow(1).Ne(local))
	start := k.latest(starts)
	next := k.Lane().AddN(1)
	end := next.Add(starts.Ballot().Shr(next).TrailingZeros()).MinN(ptxgen.WarpSize)
	return run{first: at.active.And(starts), ordinal: k.Lane().Sub(start), rows: end.Sub(start)}
}

// latest is the highest lane up to this one where p holds, if there is one.
func (k *kernel) latest(p ptxgen.Pred) ptxgen.U32 {
	return k.Lane().Sub(p.Ballot().Shl(k.U32(ptxgen.WarpSize - 1).Sub(k.Lane())).LeadingZeros())
}

// where keeps the destinations in the lanes where p holds.
func (d destination) where(p ptxgen.Pred) destination {
	d.active = d.active.And(p)
	return d
}

// routeIf starts to load the route of one of this rank's tokens, if p holds, and returns a function for it.
func (k *kernel) routeIf(p ptxgen.Pred, token ptxgen.U32) func() abi.Route {
	entry := k.mem.Handle.Routes.At(k.Handle, token).At(k.Lane()).LoadU32(ptxgen.When(p.And(k.InTopK())))
	return func() abi.Route { return k.routeOf(entry) }
}
