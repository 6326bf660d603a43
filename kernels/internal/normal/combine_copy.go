package normal

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// With local reduction, a token's rows on one rank are one term of its sum. Where there are several, a copy warp of that
// rank sums them into the first one's staged message, whatever the kind of memory. A lone row is its own sum, and takes
// the way that it would without local reduction. Each row's weight still has a message to itself.

// termsAt keeps the destinations that stand for a term of the sum.
func (k *kernel) termsAt(at destination) destination {
	if k.reducesLocally {
		return k.layout.firstOnEachRank(at)
	}
	return at
}

// splitRows parts the rows that the worker reads in place from those that need a copy warp. With local reduction, the
// first lane of each rank also gets the number of rows there.
func (c combiner) splitRows(at destination) (inPlace, staged destination, rows ptxgen.U32) {
	inPlace, staged = c.stage.split(at)
	if !c.reducesLocally {
		return inPlace, staged, c.U32(0)
	}
	first := c.termsAt(at).active
	follows := at.active.Xor(first).Ballot()
	rows = follows.Shr(c.Lane().AddN(1)).Not().TrailingZeros().AddN(1)
	lone := first.And(rows.EqN(1))
	if c.Variant.Ordinary {
		lone = lone.And(inPlace.active)
	}
	inPlace.active, staged.active = lone, at.active.Xor(lone)
	return inPlace, staged, rows
}

// tensorsInPlace is the row tensors of destinations that the worker reads in place.
func (c combiner) tensorsInPlace(at destination) abi.RowTensors {
	if c.Variant.Ordinary {
		return c.Rows
	}
	return c.tensorsOf(at)
}

// eachRowToCopy has a copy warp make the sums that its jobs ask for, and run f for the rows that are only to be copied.
func (k *kernel) eachRowToCopy(j copyJob, f func(copyJob)) {
	if !k.reducesLocally {
		k.layout.eachChainedRow(j, f)
		return
	}
	lone := j
	lone.active = j.active.And(j.rows.EqN(1))
	if k.Variant.Ordinary {
		f(lone)
	}
	k.EachLane(j.active.Xor(lone.active), func(lane ptxgen.U32) {
		k.sumChain(warp.PtrFrom(j.message, lane), j.row.FromLane(lane), j.from.FromLane(lane), j.rows.FromLane(lane))
	})
}

// sumChain sums a piece of that many rows into a message. Lane i has row i, which the message before its own names.
func (k *kernel) sumChain(first ptxgen.Global, firstRow, from, rows ptxgen.U32) {
	active := k.Lane().Lt(rows)
	message := first.Index(k.Lane(), k.staged.Bytes)
	next := k.staged.Next.In(message).Load(ptxgen.When(active)).FromBelow(1)
	chain := k.rowsAt(destination{active: active, row: ptxgen.Select(k.Lane().EqN(0), firstRow, next)}, k.Rows)
	k.stageWeights(copyJob{active: active, message: message, from: from}, chain.weights)
	k.reduce(sum{
		terms: chain,
		most:  min(k.Shape.TopK, k.bins.PerRank*k.bins.RowsOfAToken),
		few:   true,
		data:  ptxgen.GlobalAt(first.Addr().Sub(from.U64())), // where the row would start if all of it were staged
	}, from, k.staged.RowBytes)
}
