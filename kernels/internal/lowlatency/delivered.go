package lowlatency

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// Within a node the header's flag does not wait for the rows. Each block tells every rank of the node itself that its
// share is staged or returned, so the two fences overlap, and a receiver reads the headers meanwhile. With masking a
// rank is in a call wholly or not at all, so one flag covers all.

// rowsFlag is one of those flags in an arena. i counts the blocks of the node.
func (k *kernel) rowsFlag(arena ptxgen.Global, i ptxgen.U32) abi.Words {
	return k.mem.Arena.Delivered.At(arena, k.CallSlot).At(i)
}

// tellRows has warp 1 raise the block's flags. A barrier must precede it. A block that had no rows saves the fence.
func (k *kernel) tellRows(hadRows ptxgen.Pred) {
	k.If(k.Warp.EqN(1), func() {
		k.ifSound(func(warp.Waiter) {
			k.If(hadRows, func() { k.Fence(ptxgen.Sys) }) // the block's rows, before the flags that awaitRows acquires
			k.Across(k.Shape.RanksPerNode, func(local ptxgen.U32, active ptxgen.Pred) {
				k.rowsFlag(k.PeerArena(local, active), k.Local.MulN(k.Shape.SMs).Add(k.Block())).
					Store(k.Epoch.U32(), ptxgen.Relaxed(ptxgen.Sys), ptxgen.When(active))
			})
		})
	})
}

// awaitRows waits for the flags of every block of the node. Only a call that no rank refuses has them all. A lane
// acquires a vector of them at once, because each acquire holds up the loads after it.
func (k *kernel) awaitRows(w warp.Waiter) {
	flags := k.Shape.RanksPerNode * k.Shape.SMs
	k.Across(abi.CeilDiv(flags, abi.VectorWords), func(vector ptxgen.U32, active ptxgen.Pred) {
		first := vector.MulN(abi.VectorWords)
		w.Until(func() (ptxgen.Pred, warp.Cause) {
			epochs := k.rowsFlag(k.Arena, first).LoadVec(abi.VectorWords, ptxgen.Acquire(ptxgen.Sys), ptxgen.When(active))
			behind, block := k.S32(0), first
			for j, epoch := range epochs {
				calls := k.Epoch.U32().Sub(epoch).S32() // negative if the block is ahead
				later := first.AddN(j).LtN(flags).And(calls.Gt(behind))
				behind, block = ptxgen.Select(later, calls, behind), ptxgen.Select(later, first.AddN(j), block)
			}
			why := k.Flag(abi.WaitSend, k.RankOf(k.Node, block.DivN(k.Shape.SMs)))
			why.Seen = k.Epoch.Sub(behind.U32().U64())
			return behind.GtN(0), why
		})
	})
}
