package normal

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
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
					k.Across(k.Shape.RanksPerNode, func(local ptxgen.U32, active ptxgen.Pred) {
						k.takeTargets(w, local, active)
					})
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
		k.eachOtherNode(func(node ptxgen.U32, active ptxgen.Pred) {
			k.Table.Queue(ibgda.Sender, node).Check(w, active)
		})
	})
}

// judgeHeads returns the first refusal among some ranks, or the first way in which one differs from the lowest. Want
// of room comes last, because the wrong handle can cause it.
func (k *kernel) judgeHeads(w warp.Waiter, lowest ptxgen.U32, ranks int) abi.VerdictWords {
	refusal, cramped := k.NewFirstRefusal(), k.NewFirstRefusal()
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
		own := abi.VerdictWords(words)
		if k.combines { // against a dispatch, a combine differs anyway
			k.If(own.Refused().Any(), func() { cramped.Add(own) })
		}
		own[0] = own[0].Mul(own.Is(abi.NoRoom).Not().U32())
		refusal.Add(own.
			Or(abi.RefuseIf(differs[0], abi.CallsDiffer, source, model[0].Get(), its[0].U64())).
			Or(abi.RefuseIf(differs[1].Or(differs[2]), abi.HandlesDiffer, source, k.U32(0), k.U64(0))))
	})
	return refusal.Get().Or(cramped.Get())
}
