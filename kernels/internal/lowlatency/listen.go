package lowlatency

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// listen waits, with all work warps, until every rank has sent the call or is masked. It reports whether the block
// may go on.
//
// Without masking each block watches every flag. With it all blocks must agree on who is absent, so each decides
// for its own peers, and then waits for the others.
func (k *kernel) listen() ptxgen.Pred {
	ranks := k.Shape.Ranks()
	k.Comment("listen")
	k.If(k.Warp.LtN(abi.CeilDiv(ranks, ptxgen.WarpSize)), func() {
		k.orFail(func(w warp.Waiter) {
			k.For(k.Warp.MulN(ptxgen.WarpSize), k.U32(ranks), k.U32(k.workThreads()), func(first ptxgen.U32) {
				peer := first.Add(k.Lane())
				k.listenTo(w, peer.MinN(ranks-1), peer.LtN(ranks))
			})
		})
	})
	if k.masking {
		k.work.Sync() // every warp's absentees, before warp 0 announces them
		k.announce(k.mem.Arena.Listened)
		k.If(k.Warp.EqN(0), func() { k.orFail(func(w warp.Waiter) { k.awaitBlocks(w, k.mem.Arena.Listened) }) })
	}
	k.work.Sync() // those warps' acquires, before all warps read what came
	return k.failed.Load().EqN(0).All()
}

// orFail runs body under the watchdog, and tells the block if that did not reach its end.
func (k *kernel) orFail(body func(w warp.Waiter)) {
	through := ptxgen.NewVar(k.Bool(false))
	k.ifSound(func(w warp.Waiter) {
		body(w)
		through.Set(k.Bool(true))
	})
	k.failed.Store(k.U32(1), ptxgen.Relaxed(ptxgen.CTA), ptxgen.When(through.Get().Not().And(k.IsLeader())))
}

// listenTo waits for the peer of each active lane, and accounts for the time if the peer is this block's.
func (k *kernel) listenTo(w warp.Waiter, peer ptxgen.U32, active ptxgen.Pred) {
	owned := active.And(k.owns(peer))
	flag := k.from(peer, sourceSlot.heard)
	if k.masking {
		// A rank cannot go on without itself.
		k.patient(w).AtLeast(flag, ptxgen.GPU, owned.And(peer.Eq(k.Rank)), k.Flag(abi.WaitBlocks, peer))
	}
	start := k.Now()
	waited := ptxgen.NewVar(k.U64(0))
	missing := ptxgen.NewVar(k.Bool(false))
	look := func(watched ptxgen.Pred) (ptxgen.Pred, warp.Cause) {
		why := k.Flag(abi.WaitSend, peer)
		why.Seen = flag.LoadU64(ptxgen.Acquire(ptxgen.Sys), ptxgen.When(watched))
		why.Seen = k.onAllStripes(why.Seen, flag, peer, watched)
		k.If(missing.Get(), func() { waited.Set(k.Now().Sub(start)) })
		missing.Set(watched.And(why.Seen.Lt(why.Want)))
		return missing.Get(), why
	}

	if k.masking {
		k.maskLate(peer, owned, start, look)
	} else {
		if k.Shape.Nodes > 1 {
			w = w.Checking(func() {
				k.Table.Direct(peer).EachStripe(func(qp ibgda.Queue, _ ptxgen.U32) {
					qp.Check(w, owned.And(k.onThisNode(peer).Not()))
				})
			})
		}
		w.Until(func() (ptxgen.Pred, warp.Cause) { return look(active) })
	}
	addToStat(k.WaitPerRank, peer, waited.Get(), owned)
}

// onAllStripes lowers what a peer's first flag holds to the least of its flags. A signal covers only its own stripe, so
// a peer on another node raises one for each.
func (k *kernel) onAllStripes(seen ptxgen.U64, flag ptxgen.Global, peer ptxgen.U32, active ptxgen.Pred) ptxgen.U64 {
	for stripe := 1; stripe < k.mem.Window.Stripes && k.Shape.Nodes > 1; stripe++ {
		striped := active.And(k.onThisNode(peer).Not())
		next := flag.AddN(stripe*abi.SizeOf[ptxgen.U64]()).LoadU64(ptxgen.Acquire(ptxgen.Sys), ptxgen.When(striped))
		seen = ptxgen.Select(striped, seen.Min(next), seen)
	}
	return seen
}

// addToStat adds to element i of one of the caller's statistics, if it keeps that one.
func addToStat(sums abi.Global[ptxgen.U64], i ptxgen.U32, n ptxgen.U64, active ptxgen.Pred) {
	ptxgen.Atomic(sums.At(i).Ptr, ptxgen.Sum, n,
		ptxgen.Relaxed(ptxgen.GPU), ptxgen.When(active.And(common.Present(sums.Ptr))))
}
