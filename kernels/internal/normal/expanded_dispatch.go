package normal

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
)

// laneWeight is that of the lane's entry of the route, whose top-k slot the handle has in place of an expert.
func (expanded) laneWeight(t token) ptxgen.U32 { return t.weight.FromLane(t.expert) }

func (expanded) forRows(t token, entry ptxgen.U32) token {
	t.weight = t.weight.FromLane(entry)
	return t
}

func (k expanded) toRows(at destination, to abi.RowTensors) sink {
	s := sink{active: at.active, data: to.Data.Index(at.row, k.msg.RowBytes), reread: k.Bool(false)}
	if k.duplicates() {
		shared, r := k.sharedRanks(at)
		s.reread = shared.active.And(r.first)
		s.active = at.active.Xor(shared.active).Or(s.reread)
	}
	if k.Variant.Format.Scaled() {
		scales := k.rowScales(to, at.row)
		s.byWarp = func(t token, lane ptxgen.U32) { k.storeScales(scales.fromLane(lane), t.scales) }
	}
	s.byLane = func(t token) {
		to.Weights.At(at.row).Store(t.weight, ptxgen.When(at.active.And(k.Weighted())))
		k.storeSource(t, at, to)
	}
	return s
}

// completeRows writes what a rank knows of its rows from the counts alone, and so need not cross a link.
func (k expanded) completeRows() {
	k.If(common.Present(k.Rows.Indices.Ptr), k.writeIndices)
	k.padGroups()
}

// writeIndices gives each row the index of its group. Workers take groups in turn.
func (k expanded) writeIndices() {
	k.For(k.GridWarp(), k.U32(k.bins.Groups), k.U32(k.allWorkers()), func(expert ptxgen.U32) {
		before := k.tables.groupEnds.At(expert.SubN(1)).Load(ptxgen.When(expert.NeN(0)))
		start := alignRows(before, k.batch(abi.BatchSlack))
		k.For(start.Add(k.Lane()), k.tables.groupEnds.At(expert).Load(), k.U32(ptxgen.WarpSize), func(row ptxgen.U32) {
			k.Rows.Indices.At(row).Store(expert.S64())
		})
	})
}

// padGroups clears the rows that round each group up. A worker takes those whose numbers are its own, modulo all.
func (k expanded) padGroups() {
	workers, slack := k.allWorkers(), k.batch(abi.BatchSlack)
	k.Across(k.bins.Groups, func(expert ptxgen.U32, active ptxgen.Pred) {
		used := k.tables.groupEnds.At(expert).Load(ptxgen.When(active))
		end := alignRows(used, slack)
		first := used.Add(k.workerIndex(k.Warp).AddN(workers).Sub(used.RemN(workers)).RemN(workers))
		k.EachLane(first.Lt(end), func(lane ptxgen.U32) {
			k.For(first.FromLane(lane), end.FromLane(lane), k.U32(workers), k.clearRow)
		})
	})
}

func (k expanded) clearRow(row ptxgen.U32) {
	zero, leader, to := k.U32(0), k.IsLeader(), k.Rows
	zeros := []ptxgen.U32{zero, zero, zero, zero}[:common.RowUnit(k.msg.RowBytes)/abi.SizeOf[ptxgen.U32]()]
	data := abi.As[ptxgen.U32](to.Data.Index(row, k.msg.RowBytes))
	stores := k.msg.RowBytes / (len(zeros) * abi.SizeOf[ptxgen.U32]())
	k.For(k.Lane(), k.U32(stores), k.U32(ptxgen.WarpSize), func(i ptxgen.U32) {
		data.Row(i, len(zeros)).StoreVec(zeros)
	})
	k.EachScale(func(_ int, offset ptxgen.U64, inside ptxgen.Access) {
		k.rowScales(to, row).word(offset).Store(zero, inside)
	})
	to.Indices.At(row).Store(k.S64(-1), ptxgen.When(leader.And(common.Present(to.Indices.Ptr))))
	to.Weights.At(row).Store(zero, ptxgen.When(leader.And(k.Weighted())))
	if k.writesSources() {
		none := abi.Pair{k.U32(abi.None), k.U32(abi.None)}
		to.Sources.At(row).Store(none, ptxgen.When(leader.And(common.Present(to.Sources.Ptr))))
	}
}
