package normal

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// openDispatch brings every block of the job to one verdict, and fills the tables. Whether a rank has room for its rows
// only its own node can tell, so the nodes may have to swap verdicts, which crosses the network a second time.
func (k *kernel) openDispatch() ptxgen.Pred {
	t := k.tables
	k.sendRecord()
	k.hearNode()
	if k.Shape.Nodes > 1 {
		k.If(k.Warp.LtN(k.Shape.Senders()), func() { k.hearJob(t.agreed) })
	}
	k.SyncBlock() // warp 0's verdict, before all warps read it

	k.Comment("handshake: places")
	agreed := t.agreed.Load()
	k.If(agreed.Refused().Not(), func() {
		k.For(k.Warp, k.U32(k.Shape.RanksPerNode), k.U32(k.Threads()/ptxgen.WarpSize), func(local ptxgen.U32) {
			k.decide(t.rooms.At(local), func(w warp.Waiter) abi.VerdictWords { return k.checkRoom(w, local) })
		})
	})
	k.SyncBlock() // those warps' tables, before all warps read them

	k.If(k.Warp.EqN(0), func() {
		t.verdict.Store(agreed, k.ByLeader())
		k.If(agreed.Refused().Not(), func() { k.decide(t.verdict, k.judgeRooms) })
	})
	k.SyncBlock() // as the first
	return t.verdict.Load().Refused().Not().All()
}

// openCombine brings the blocks of the node to one verdict, and fills the tables. The other nodes are heard later.
func (k *kernel) openCombine() ptxgen.Pred {
	k.sendRecord()
	k.loadBases()
	k.hearNode()
	k.SyncBlock() // the tables, before all warps read them
	return k.tables.agreed.Load().Refused().Not().All()
}

// decide has a warp store the verdict that f returns, or Unfinished if one of its waits fails.
func (k *kernel) decide(into abi.Shared[abi.VerdictWords], f func(w warp.Waiter) abi.VerdictWords) {
	into.Store(abi.RefuseIf(k.Bool(true), abi.Unfinished, k.Rank, k.U32(0), k.U64(0)), k.ByLeader())
	k.Watchdog.Guard(k.Builder, func(w warp.Waiter) { into.Store(f(w), k.ByLeader()) })
	k.SyncWarp()
}

// hearNode has warp 0 judge the heads of this node's ranks, and take their targets. These come before the others',
// because if one is missing, so are the records that it passes on.
func (k *kernel) hearNode() {
	k.If(k.Warp.EqN(0), func() {
		k.decide(k.tables.agreed, func(w warp.Waiter) abi.VerdictWords {
			v := k.judgeHeads(w, k.RankOf(k.Node, k.U32(0)), k.Shape.RanksPerNode)
			if !k.Variant.Ordinary {
				k.If(v.Refused().Not(), func() {
					k.Across(k.Shape.RanksPerNode, func(local ptxgen.U32, active ptxgen.Pred) { k.takeTargets(w, local, active) })
				})
			}
			return v
		})
	})
}

// hearJob has the senders pass on the other nodes' records, and warp 0 judge the heads of all ranks.
func (k *kernel) hearJob(into abi.Shared[abi.VerdictWords]) {
	k.UnlessAborted(func(w warp.Waiter) { k.relayRecords(k.checkingPosts(w)) })
	k.If(k.Warp.EqN(0), func() {
		ofNode := k.tables.agreed.Load() // which says more only if it is Unfinished
		k.SyncWarp()
		k.decide(into, func(w warp.Waiter) abi.VerdictWords {
			return k.judgeHeads(k.checkingPosts(w), k.U32(0), k.Shape.Ranks()).Or(ofNode)
		})
	})
}

// checkingPosts is w for a wait on other nodes, which must not take a failed post of the handshake for a slow peer.
func (k *kernel) checkingPosts(w warp.Waiter) warp.Waiter {
	return w.Checking(func() {
		k.eachOtherNode(func(node ptxgen.U32, active ptxgen.Pred) { k.Table.Queue(ibgda.Sender, node).Check(w, active) })
	})
}

// judgeHeads returns the first refusal among some ranks, or the first way in which one differs from the lowest.
func (k *kernel) judgeHeads(w warp.Waiter, lowest ptxgen.U32, ranks int) abi.VerdictWords {
	refusal := k.NewFirstRefusal()
	var model [abi.HeadTokens - abi.HeadSignature]ptxgen.Var[ptxgen.U32]
	for i := range model {
		model[i] = ptxgen.NewVar(k.U32(0))
	}
	k.Across(ranks, func(i ptxgen.U32, active ptxgen.Pred) {
		source := lowest.Add(i)
		words := k.awaitHead(w, source, active, abi.HeadVerdict, abi.HeadTokens)
		its := words[abi.HeadSignature:]
		var differs [len(model)]ptxgen.Pred
		for j, m := range model {
			m.Set(ptxgen.Select(i.LtN(ptxgen.WarpSize), its[j].FromLaneN(0), m.Get()))
			differs[j] = active.And(its[j].Ne(m.Get()))
		}
		refusal.Add(abi.VerdictWords(words).
			Or(abi.RefuseIf(differs[0], abi.CallsDiffer, source, model[0].Get(), its[0].U64())).
			Or(abi.RefuseIf(differs[1].Or(differs[2]), abi.HandlesDiffer, source, k.U32(0), k.U64(0))))
	})
	return refusal.Get()
}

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
		worst := ptxgen.MulWide(all.Get(), k.U32(k.Shape.RowsOnARank())).Add(ptxgen.MulWide(slack, k.U32(k.bins.Groups)))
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

// jobVerdict is the job's last word. Combine on one node needs no more than the heads.
func (k *kernel) jobVerdict() abi.VerdictWords {
	if k.combines && k.Shape.Nodes == 1 {
		return k.tables.agreed.Load()
	}
	return k.tables.verdict.Load()
}

// conclude is a worker's last step. Block 0's first leaves the verdict for the host.
func (k *kernel) conclude() {
	v := k.jobVerdict()
	if k.Shape.Nodes > 1 {
		k.If(v.Refused().All(), func() { k.UnlessAborted(k.skipChunks) })
	}
	k.If(k.Block().EqN(0).And(k.Warp.EqN(0)), func() {
		k.UnlessAborted(func(w warp.Waiter) {
			k.If(v.Refused().And(k.IsLeader()), func() { k.Report(v) })
			if !k.combines {
				k.saveOutcome(w, v)
			}
			k.quiet(w, ibgda.Sender) // if a record was lost, this says so while the forwarders wait in vain
		})
	})
}
