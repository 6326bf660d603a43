package normal

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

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
				k.EachLane(others, func(lane ptxgen.U32) {
					k.storeScales(k.rowScales(k.Rows, j.Row.FromLane(lane)), scales)
				})
			}
		})
	})
}

// copyToEach reads a row once into registers, and writes it to an address in each active lane.
func (k *kernel) copyToEach(active ptxgen.Pred, to, from ptxgen.Global) {
	const inFlight = 10 // the most that fit the registers
	unit := common.RowUnit(k.msg.RowBytes)
	words := unit / abi.SizeOf[ptxgen.U32]()
	stride := unit * ptxgen.WarpSize
	loads := make([][]ptxgen.U32, min(inFlight, abi.CeilDiv(k.msg.RowBytes, stride)))
	k.For(k.U32(0), k.U32(k.msg.RowBytes), k.U32(len(loads)*stride), func(start ptxgen.U32) {
		at := start.Add(k.Lane().MulN(unit))
		inside := func(i int) ptxgen.Access { return ptxgen.When(at.AddN(i * stride).LtN(k.msg.RowBytes)) }
		for i := range loads {
			loads[i] = from.Add(at.U64()).AddN(i*stride).LoadVec(words, inside(i), ptxgen.EvictFirst())
		}
		k.EachLane(active, func(lane ptxgen.U32) {
			first := warp.PtrFrom(to, lane).Add(at.U64())
			for i, loaded := range loads {
				first.AddN(i*stride).StoreVec(loaded, inside(i), ptxgen.EvictFirst())
			}
		})
	})
}
