package normal

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// fetchBudget is the shared memory of the copy warps, with ordinary memory. They move several rows for each one that the
// workers do, and over a longer way.
func (k *kernel) fetchBudget() int { return k.rowBudget() * 17 / 32 }

// fetchTokens is a copy warp that copies staged tokens into this rank's ordinary memory.
func (k *kernel) fetchTokens() {
	relaxed := ptxgen.Relaxed(ptxgen.Sys)
	rowsOf := func(j copyJob, first ptxgen.U32) sink {
		return k.layout.toRows(destination{active: k.lanesOf(j, first), local: k.Local, row: j.Row}, k.Rows)
	}
	if k.msg.RowBytes%ptxgen.BulkAlign != 0 { // such rows go through registers
		k.serve(relaxed, func(j copyJob) {
			k.EachLane(j.first(), func(lane ptxgen.U32) {
				k.deliver(warp.Copier{}, k.layout.forRows(k.tokenIn(warp.PtrFrom(j.slot, lane)), j.Index), rowsOf(j, lane))
			})
		})
		return
	}
	shape := common.PipelineShape{
		Warps: k.copyWarps, Budget: k.fetchBudget(), Stages: 2, Tail: k.msg.Bytes - k.msg.RowBytes,
	}
	pipeline := common.NewPipeline(k.Builder, k.copyWarpIndex(), shape.Cut(k.msg.RowBytes))
	k.serve(relaxed, func(j copyJob) {
		const spare = ptxgen.BulkAlign - 1
		scales := k.ScaleWords().MulN(abi.SizeOf[ptxgen.U32]())
		tail := scales.AddN(k.msg.Scales.Start - k.msg.RowBytes + spare).AndN(abi.None - spare)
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

// In the expanded layout a token can have several rows on one rank, yet its data crosses NVLink once. With registered
// memory the worker writes the first, and has that rank duplicate it at once, while it is still in the L2 cache.

// duplicates reports whether the kernel does that.
func (k *kernel) duplicates() bool { return k.copyWarps > 0 && !k.Variant.Ordinary }

// sharedRanks keeps the destinations on other ranks that have several.
func (k *kernel) sharedRanks(at destination) (destination, run) {
	r := k.runsOf(at)
	return at.where(at.local.Ne(k.Local).And(r.rows.GtN(1))), r
}

func (d dispatcher) askForDuplicates(at destination) {
	shared, _ := d.sharedRanks(at)
	d.If(shared.active.Any(), func() {
		d.stage.nextSlot(d.w)
		d.copier.Settle()
		d.Comment("staged")
		d.stage.ask(shared, ptxgen.Release(ptxgen.Sys), d.U32(0), d.U32(0))
	})
}

// duplicateRows is a copy warp that copies each token's first row to its others. It goes through registers, because a
// bulk copy would queue behind the stores of all workers.
func (k *kernel) duplicateRows() {
	k.serve(ptxgen.Relaxed(ptxgen.Sys), func(j copyJob) {
		row := k.Rows.Data.Index(j.Row, k.msg.RowBytes)
		k.EachLane(j.first(), func(first ptxgen.U32) {
			others := k.lanesOf(j, first).And(j.ordinal.NeN(0))
			scales := k.loadScales(k.rowScales(k.Rows, j.Row.FromLane(first)))
			k.copyToEach(others, row, warp.PtrFrom(row, first))
			if k.Variant.Format.Scaled() {
				k.EachLane(others, func(lane ptxgen.U32) { k.storeScales(k.rowScales(k.Rows, j.Row.FromLane(lane)), scales) })
			}
		})
	})
}

// copyToEach reads a row once into registers, and writes it to an address in each active lane.
func (k *kernel) copyToEach(active ptxgen.Pred, to, from ptxgen.Global) {
	const inFlight = 10 // the most that fit the registers
	unit := common.RowUnit(k.msg.RowBytes)
	stride := unit * ptxgen.WarpSize
	loads := make([][]ptxgen.U32, min(inFlight, abi.CeilDiv(k.msg.RowBytes, stride)))
	k.For(k.U32(0), k.U32(k.msg.RowBytes), k.U32(len(loads)*stride), func(start ptxgen.U32) {
		at := start.Add(k.Lane().MulN(unit))
		inside := func(i int) ptxgen.Access { return ptxgen.When(at.AddN(i * stride).LtN(k.msg.RowBytes)) }
		for i := range loads {
			loads[i] = from.Add(at.U64()).AddN(i*stride).LoadVec(unit/abi.SizeOf[ptxgen.U32](), inside(i), ptxgen.EvictFirst())
		}
		k.EachLane(active, func(lane ptxgen.U32) {
			first := warp.PtrFrom(to, lane).Add(at.U64())
			for i, words := range loads {
				first.AddN(i*stride).StoreVec(words, inside(i), ptxgen.EvictFirst())
			}
		})
	})
}
