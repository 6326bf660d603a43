package normal

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// rowLayout is all in which the two layouts of the received rows differ: [byRank] has a row for each (token, rank),
// and [expanded] one for each (token, expert). Each leaves empty the steps that only the other needs.
type rowLayout interface {
	handshakeSteps
	dispatchSteps
	combineSteps
}

type handshakeSteps interface {
	// needsCount holds if a rank of the node needs word i of a record's Counts.
	needsCount(local, i ptxgen.U32) ptxgen.Pred
	// expertWords is the part of a record's Experts that a rank of the node needs.
	expertWords(local ptxgen.U32) (first ptxgen.U32, words int)
	// placeOn has a warp fill the block's tables for one rank of the node, and returns the rows that it receives.
	placeOn(w warp.Waiter, local, slack ptxgen.U32) ptxgen.U64
}

type dispatchSteps interface {
	// countExpertRows fills the handle's ExpertRows, unless the handshake has.
	countExpertRows(w warp.Waiter)
	// laneWeight is the weight that a lane sends, given a token with one for each top-k slot.
	laneWeight(t token) ptxgen.U32
	// toRows is the sink of the final row of each destination.
	toRows(at destination, to abi.RowTensors) sink
	// forRows is a token as a copy warp needs it, whose lanes have the rows of those entries of its route.
	forRows(t token, entry ptxgen.U32) token
	// completeRows writes the parts of this rank's rows that no sender does.
	completeRows()
}

type combineSteps interface {
	// passWeights adds up the terms' weights. A layout with one weight a row instead passes that of each row on this
	// node to its slot.
	passWeights(to output, t terms, here ptxgen.Pred)
	clearUnusedWeights(to output, r abi.Route)
	passRemoteWeights(to output, remote terms, r abi.Route, here destination)
}

// byRank is the default layout. A row has the indices and weights of all the token's top-k slots.
type byRank struct{ *kernel }

func (k byRank) needsCount(_, i ptxgen.U32) ptxgen.Pred { return i.LtN(k.Shape.RanksPerNode) }

func (k byRank) expertWords(local ptxgen.U32) (ptxgen.U32, int) {
	return local.MulN(k.Shape.LocalExperts()), k.Shape.LocalExperts()
}

func (k byRank) placeOn(w warp.Waiter, local, _ ptxgen.U32) ptxgen.U64 {
	rows := ptxgen.NewVar(k.U32(0))
	k.Across(k.Shape.Ranks(), func(source ptxgen.U32, active ptxgen.Pred) {
		count := k.awaitWord(w, recordWord{source, local.AddN(k.mem.Record.Counts.Word()), active})
		k.storeBase(source, local, k.Scan(rows, count), active)
	})
	return rows.Get().U64()
}

// countExpertRows sums the sources' counts for this rank's experts, shared out among all workers.
func (k byRank) countExpertRows(w warp.Waiter) {
	s := k.Shape
	k.For(k.GridWarp(), k.U32(s.LocalExperts()), k.U32(k.allWorkers()), func(expert ptxgen.U32) {
		word := k.Local.MulN(s.LocalExperts()).Add(expert).AddN(k.mem.Record.Experts.Word())
		sum := ptxgen.NewVar(k.U32(0))
		k.Across(s.Ranks(), func(source ptxgen.U32, active ptxgen.Pred) {
			sum.Set(sum.Get().Add(k.awaitWord(w, recordWord{source, word, active})))
		})
		rows := alignRows(sum.Get().Reduce(ptxgen.Sum), k.batch(abi.BatchSlack))
		k.mem.Handle.ExpertRows.At(k.Handle, expert).Store(rows, k.ByLeader())
	})
}

func (byRank) laneWeight(t token) ptxgen.U32 { return t.weight }

func (k byRank) toRows(at destination, to abi.RowTensors) sink {
	s := k.Shape
	rows := sink{active: at.active, data: to.Data.Index(at.row, k.msg.RowBytes), reread: k.Bool(false)}
	rows.byLane = func(t token) { k.storeSource(t, at, to) }
	rows.byWarp = func(t token, lane ptxgen.U32) {
		row := at.row.FromLane(lane)
		index := t.expert.Sub(k.RankOf(k.Node, at.local.FromLane(lane)).MulN(s.LocalExperts()))
		here := index.LtN(s.LocalExperts())

		indices := common.FromLane(to.Indices, lane)
		indices.Row(row, s.TopK).At(k.Lane()).
			Store(ptxgen.Select(here, index.S64(), k.S64(-1)), ptxgen.When(k.InTopK().And(common.Present(indices.Ptr))))
		common.FromLane(to.Weights, lane).Row(row, s.TopK).At(k.Lane()).
			Store(ptxgen.Select(here, t.weight, k.U32(0)), ptxgen.When(k.InTopK().And(k.Weighted())))
		if k.Variant.Format.Scaled() {
			k.storeScales(k.rowScalesFrom(to, lane, row), t.scales)
		}
	}
	return rows
}

func (byRank) forRows(t token, _ ptxgen.U32) token { return t }

// passWeights adds them in the order of the rows, one slot a lane.
func (k byRank) passWeights(to output, t terms, _ ptxgen.Pred) {
	const inFlight = 8
	acc := k.newAccumulator(t, 1)
	left := ptxgen.NewVar(t.active.Ballot())
	k.Loop(func(done ptxgen.Exit) {
		lanes := make([]ptxgen.U32, min(inFlight, k.Shape.TopK))
		weights := make([]ptxgen.F32, len(lanes))
		for i := range lanes {
			lanes[i] = left.Get().TrailingZeros()
			there := ptxgen.When(left.Get().NeN(0).And(k.InTopK()))
			weights[i] = common.FromLane(t.weights, lanes[i]).At(k.Lane()).LoadF32(there)
			left.Set(left.Get().And(left.Get().SubN(1)))
		}
		for i, lane := range lanes {
			acc.add(lane, weights[i:i+1])
		}
		done.If(left.Get().EqN(0))
	})
	to.weights.At(k.Lane()).Ptr.Store(acc.total[0].Get(), ptxgen.When(k.InTopK()))
}

func (byRank) completeRows()                                           {}
func (byRank) clearUnusedWeights(output, abi.Route)                    {}
func (byRank) passRemoteWeights(output, terms, abi.Route, destination) {}
