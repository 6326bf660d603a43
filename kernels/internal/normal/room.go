package normal

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// checkRoom places the rows of one rank of the node, and refuses the call if they are more than it has room for.
func (k *kernel) checkRoom(w warp.Waiter, local ptxgen.U32) abi.VerdictWords {
	rank := k.RankOf(k.Node, local)
	limits := k.awaitHead(w, rank, k.IsLeader(), abi.HeadCapacity, 2)
	capacity, slack := limits[0].FromLaneN(0), limits[1].FromLaneN(0)
	rows := k.layout.placeOn(w, local, slack)
	k.tables.rows.Store(rows.U32(), ptxgen.When(k.IsLeader().And(local.Eq(k.Local))))
	return abi.RefuseIf(rows.Gt(capacity.U64()), abi.NoRoom, rank, capacity, rows)
}

// judgeRooms returns the job's verdict on a dispatch whose heads agree.
func (k *kernel) judgeRooms(w warp.Waiter) abi.VerdictWords {
	refusal := k.NewFirstRefusal()
	k.Across(k.Shape.RanksPerNode, func(local ptxgen.U32, active ptxgen.Pred) {
		refusal.Add(k.tables.rooms.At(local).Load(ptxgen.When(active)))
	})
	if k.Shape.Nodes == 1 {
		return refusal.Get()
	}
	w = k.checkingPosts(w)
	job := k.NewFirstRefusal()
	fits, small := k.checkLimits(w)
	k.IfElse(fits, func() { job.Add(refusal.Get()) }, func() {
		w.FailIf(k.Watchdog.Aborted(k.Builder), k.Flag(abi.WaitVerdict, k.Rank)) // so that Unfinished goes nowhere
		k.swapVerdicts(w, refusal.Get(), job)
	})
	return job.Get().Or(small)
}

// checkLimits reports whether every rank would have room even if all tokens of the job came to it. It refuses a handle
// that is smaller than the largest batch, since that must hold the routes of the tokens that its rank forwards.
func (k *kernel) checkLimits(w warp.Waiter) (fits ptxgen.Pred, small abi.VerdictWords) {
	all, most := ptxgen.NewVar(k.U32(0)), ptxgen.NewVar(k.U32(0))
	k.Across(k.Shape.Ranks(), func(source ptxgen.U32, active ptxgen.Pred) {
		tokens := k.awaitWord(w, recordWord{source, k.U32(abi.HeadTokens), active})
		all.Set(all.Get().Add(tokens.Reduce(ptxgen.Sum)))
		most.Set(most.Get().Max(tokens.Reduce(ptxgen.Max)))
	})
	tight := ptxgen.NewVar(k.Bool(false))
	refusal := k.NewFirstRefusal()
	k.Across(k.Shape.Ranks(), func(rank ptxgen.U32, active ptxgen.Pred) {
		limits := k.awaitHead(w, rank, active, abi.HeadCapacity, abi.HeadStrides-abi.HeadCapacity)
		capacity, slack, room := limits[0], limits[1], limits[2]
		padding := ptxgen.MulWide(slack, k.U32(k.bins.Groups))
		worst := ptxgen.MulWide(all.Get(), k.U32(k.Shape.RowsOnARank())).Add(padding)
		tight.Set(tight.Get().Or(active.And(worst.Gt(capacity.U64()))))
		outgrown := active.And(most.Get().Gt(room)).And(k.CountOnly().Not())
		refusal.Add(abi.RefuseIf(outgrown, abi.SmallHandle, rank, room, most.Get().U64()))
	})
	return tight.Get().Any().Not(), refusal.Get()
}

// swapVerdicts has block 0 send this node's verdict to the others, and adds those of all nodes to job.
func (k *kernel) swapVerdicts(w warp.Waiter, own abi.VerdictWords, job common.FirstRefusal) {
	window := &k.mem.Window
	k.If(k.Block().EqN(0), func() {
		k.forOtherNodes(func(node ptxgen.U32) {
			k.Table.Queue(ibgda.Sender, node).Post(w,
				ibgda.PutInline(window.Verdicts.Offset(k.Node), own[:]...),
				ibgda.Signal(window.VerdictsCome.Offset(k.Node), k.U64(1)))
		})
	})
	swaps := k.mem.Arena.Swaps.At(k.Arena, k.Block())
	swap := swaps.Load().AddN(1)
	k.eachOtherNode(func(node ptxgen.U32, active ptxgen.Pred) {
		w.AtLeast(window.VerdictsCome.At(k.Window, node).Ptr, ptxgen.Sys, active,
			warp.Cause{Reason: abi.WaitVerdict, Peer: k.RankOf(node, k.Local), Want: swap})
	})
	swaps.Store(swap, k.ByLeader())
	k.Across(k.Shape.Nodes, func(node ptxgen.U32, active ptxgen.Pred) {
		theirs := window.Verdicts.At(k.Window, node).Load(ptxgen.When(active))
		job.Add(abi.SelectVerdict(node.Eq(k.Node), own, theirs))
	})
}
