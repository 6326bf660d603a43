package normal

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
)

// copyJob is a request in each active lane of a copy warp. Those for the rows of one token are in neighbouring lanes.
type copyJob struct {
	abi.Request
	active  ptxgen.Pred
	ordinal ptxgen.U32    // of the row, among its token's
	slot    ptxgen.Global // the worker's staging slot
}

// first holds in the first lane of each token.
func (j copyJob) first() ptxgen.Pred { return j.active.And(j.ordinal.EqN(0)) }

// lanesOf holds in the lanes of the token that starts at one.
func (k *kernel) lanesOf(j copyJob, first ptxgen.U32) ptxgen.Pred {
	return j.active.And(k.Lane().Sub(j.ordinal).Eq(first))
}

// copyWarpIndex numbers a copy warp within its block.
func (k *kernel) copyWarpIndex() ptxgen.U32 { return k.Warp.SubN(k.workers) }

// serve is a copy warp's loop: it gives do the requests in its share of the block's inboxes, and answers them when do
// returns. It has no deadline of its own, because warp 0 ends it when the call closes or fails.
//
// order is that of the answers. They need a release only if do writes for the worker to read.
func (k *kernel) serve(order ptxgen.Access, do func(copyJob)) {
	k.Comment("copy warp")
	k.Loop(func(closed ptxgen.Exit) {
		word := ptxgen.NewVar(k.U64(0))
		i, ordinal, active := k.awaitRequests(closed, word)
		k.SyncWarp()         // each lane's acquire, before the whole warp touches that worker's slot
		k.FenceAsyncGlobal() // and before TMA does

		inbox, inInbox := k.watched(i, ordinal)
		worker, local := k.ownerOf(inbox)
		j := copyJob{Request: abi.RequestIn(word.Get()), active: active, ordinal: ordinal}
		arena := k.PeerArena(local, active)
		j.slot = k.stagingSlot(arena, worker, j.Slot)
		answer := k.answers(arena, worker).At(k.Local.MulN(k.Shape.InboxWords()).Add(inInbox))
		k.mem.Arena.Served.At(k.Arena, k.inboxWord(inbox, inInbox)).Store(j.Number, ptxgen.When(active))
		do(j)
		k.SyncWarp() // every lane's use of a slot, before the answer that frees it
		// Pairs with the acquire in nextSlot.
		answer.Store(j.Number, order, ptxgen.When(active))
	})
}

// watched is the inbox of one of the requests that can be open in a block, and the word there for one of its rows. An
// inbox's requests go to different copy warps, which evens out their work when tokens differ in their rows.
func (k *kernel) watched(i, ordinal ptxgen.U32) (inbox, word ptxgen.U32) {
	inboxes := k.Shape.RanksPerNode * k.workers
	slot := i.DivN(inboxes)
	return i.Add(slot).RemN(inboxes), slot.MulN(k.Shape.RowsOnARank()).Add(ordinal)
}

// awaitRequests waits for some requests, and loads a word of one in each active lane.
func (k *kernel) awaitRequests(
	closed ptxgen.Exit, word ptxgen.Var[ptxgen.U64],
) (i, ordinal ptxgen.U32, active ptxgen.Pred) {
	all := k.Shape.RanksPerNode * k.workers * k.openRequests
	found := ptxgen.NewVar(k.U32(abi.None))
	k.pollUnlessClosed(closed, func(some ptxgen.Exit) {
		k.Across(abi.CeilDiv(all, k.copyWarps), func(n ptxgen.U32, _ ptxgen.Pred) {
			i := n.MulN(k.copyWarps).Add(k.copyWarpIndex())
			fresh := k.loadRequest(word, k.inboxWord(k.watched(i, k.U32(0))), i.LtN(all))
			if k.combines && k.openRequests > 1 { // a call starts in slot 0, whose answers should not wait for slot 1's
				urgent := fresh.And(abi.RequestIn(word.Get()).Slot.EqN(0))
				fresh = urgent.Or(fresh.And(urgent.Any().Not()))
			}
			found.Set(ptxgen.Select(fresh, i, k.U32(abi.None)))
			some.If(fresh.Any())
		})
	})
	i, ordinal, active = found.Get(), k.U32(0), found.Get().NeN(abi.None)
	if k.Shape.RowsOnARank() == 1 {
		return i, ordinal, active
	}
	rows := k.Flatten(abi.RequestIn(word.Get()).Rows.Mul(active.U32()))
	i = i.FromLane(rows.Owner)
	word.Set(word.Get().FromLane(rows.Owner))
	further := rows.Active.And(rows.Ordinal.NeN(0))
	k.If(further.Any(), func() {
		next := ptxgen.NewVar(k.U64(0))
		k.pollUnlessClosed(closed, func(whole ptxgen.Exit) {
			whole.If(k.loadRequest(next, k.inboxWord(k.watched(i, rows.Ordinal)), further).Xor(further).Any().Not())
		})
		word.Set(ptxgen.Select(further, next.Get(), word.Get()))
	})
	return i, rows.Ordinal, rows.Active
}

// pollUnlessClosed is a Poll that takes closed once no more requests can come.
func (k *kernel) pollUnlessClosed(closed ptxgen.Exit, pass func(done ptxgen.Exit)) {
	k.Poll(func(done ptxgen.Exit) {
		closed.If(k.closed.Load(ptxgen.Relaxed(ptxgen.CTA), k.ByLeader()).NeN(0).Any())
		pass(done)
	})
}

// loadRequest loads a word of an inbox in each active lane, and reports whether it has yet to be served.
func (k *kernel) loadRequest(into ptxgen.Var[ptxgen.U64], word ptxgen.U32, active ptxgen.Pred) (fresh ptxgen.Pred) {
	a := &k.mem.Arena
	served := a.Served.At(k.Arena, word).Load(ptxgen.When(active))
	into.Set(a.Requests.At(k.Arena, word).Load(ptxgen.Acquire(ptxgen.Sys), ptxgen.When(active)))
	return abi.RequestIn(into.Get()).Number.Ne(served)
}
