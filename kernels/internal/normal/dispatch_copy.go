package normal

import (
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// fetchBudget is the shared memory of the copy warps, with ordinary memory. They move several rows for each one that
// the workers do, and over a longer way.
func (k *kernel) fetchBudget() int { return k.rowBudget() * 11 / 16 }

// fetchTokens is a copy warp that copies staged tokens into this rank's ordinary memory.
func (k *kernel) fetchTokens() {
	relaxed := ptxgen.Relaxed(ptxgen.Sys)
	rowsOf := func(j copyJob, first ptxgen.U32) sink {
		return k.layout.toRows(destination{active: k.lanesOf(j, first), local: k.Local, row: j.Row}, k.Rows)
	}
	if !k.msg.FitsTMA() {
		k.serve(relaxed, func(j copyJob) {
			k.EachLane(j.first(), func(lane ptxgen.U32) {
				t := k.layout.forRows(k.tokenIn(warp.PtrFrom(j.slot, lane)), j.Index)
				k.deliver(warp.Copier{}, t, rowsOf(j, lane))
			})
		})
		return
	}
	shape := common.PipelineShape{
		Warps: k.copyWarps, Budget: k.fetchBudget(), Stages: 2, Tail: k.msg.Bytes - k.msg.RowBytes,
	}
	if shape.Cut(k.msg.RowBytes).Step < k.msg.RowBytes { // longer copies gain more than a second stage does
		shape.Stages = 1
	}
	pipeline := common.NewPipeline(k.Builder, k.copyWarpIndex(), shape.Cut(k.msg.RowBytes))
	k.serve(relaxed, func(j copyJob) {
		tail := k.UsedBytes(k.msg, k.msg.RowBytes)
		feed := pipeline.Start(common.Sources{
			Active: j.first(), At: j.slot, Bytes: k.U32(k.msg.RowBytes), Ends: &j.active, Tail: &tail,
		})
		k.EachLane(j.first(), func(lane ptxgen.U32) { k.storeFetched(feed, rowsOf(j, lane), j.Index) })
	})
	k.BulkWait(0)
}

// storeFetched takes one token from a feed, and writes it to its rows. A lane has the row of an entry of the route.
func (k *kernel) storeFetched(feed common.Feed, rows sink, entry ptxgen.U32) {
	rowBytes := k.msg.RowBytes
	last := (rowBytes - 1) / feed.Step * feed.Step
	k.For(k.U32(0), k.U32(rowBytes), k.U32(feed.Step), func(at ptxgen.U32) {
		feed.Take(func(slot ptxgen.Shared) {
			k.If(rows.active, func() {
				k.BulkStore(rows.data.Add(at.U64()), slot, k.U32(rowBytes).Sub(at).MinN(feed.Step), ptxgen.EvictFirst())
			})
			k.BulkCommit()
			k.If(at.EqN(last), func() { k.storeTail(k.layout.forRows(tailOf(k, slot.AddN(-last)), entry), rows) })
		})
	})
}
