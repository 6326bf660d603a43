package lowlatency

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// Within a node the header's flag does not wait for the rows. Each block tells every rank of the node itself that its
// share is staged or returned, so the two fences overlap, and a receiver reads the headers meanwhile. With masking a
// rank is in a call wholly or not at all, so one flag covers all.

// rowsFlag is one of those flags in an arena. i counts the blocks of the node.
func (k *kernel) rowsFlag(arena ptxgen.Global, i ptxgen.U32) abi.Global[ptxgen.U64] {
	return k.mem.Arena.Delivered.At(arena, k.CallSlot.MulN(k.Shape.RanksPerNode*k.Shape.SMs).Add(i))
}

// tellRows has warp 1 raise the block's flags. A barrier must precede it. A block that had no rows saves the fence.
func (k *kernel) tellRows(hadRows ptxgen.Pred) {
	k.If(k.Warp.EqN(1), func() {
		k.ifSound(func(warp.Waiter) {
			k.If(hadRows, func() { k.Fence(ptxgen.Sys) }) // the block's rows, before the flags that awaitRows acquires
			k.Across(k.Shape.RanksPerNode, func(local ptxgen.U32, active ptxgen.Pred) {
				k.rowsFlag(k.PeerArena(local, active), k.Local.MulN(k.Shape.SMs).Add(k.Block())).
					Store(k.Epoch, ptxgen.Relaxed(ptxgen.Sys), ptxgen.When(active))
			})
		})
	})
}

// awaitRows waits for the flags of every block of the node. Only a call that no rank refuses has them all.
func (k *kernel) awaitRows(w warp.Waiter) {
	flags := k.Shape.RanksPerNode * k.Shape.SMs
	loads := min(4, abi.CeilDiv(flags, ptxgen.WarpSize))
	k.For(k.U32(0), k.U32(flags), k.U32(loads*ptxgen.WarpSize), func(first ptxgen.U32) {
		w.Until(func() (ptxgen.Pred, warp.Cause) {
			why := k.Flag(abi.WaitSend, k.Rank)
			why.Seen = k.Epoch
			for j := range loads {
				i := first.Add(k.Lane()).AddN(j * ptxgen.WarpSize).MinN(flags - 1)
				seen := k.rowsFlag(k.Arena, i).Load(common.PollOrder(j == loads-1))
				why.Peer = ptxgen.Select(seen.Lt(why.Seen), k.RankOf(k.Node, i.DivN(k.Shape.SMs)), why.Peer)
				why.Seen = why.Seen.Min(seen)
			}
			return why.Seen.Lt(why.Want), why
		})
	})
}
