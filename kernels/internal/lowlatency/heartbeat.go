package lowlatency

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// A rank can die when only some peers have heard it. Those go on to the next call, and would mask the others, which are
// still waiting for it. So a rank that is held up in a call sends heartbeats, and is not masked while they come.

// heartbeatsPerMask is how many go out in the time after which a silent rank is masked.
const heartbeatsPerMask = 4

// withHeartbeats has the work warps run work. With masking, the remaining warp sends heartbeats until that is done.
func (k *kernel) withHeartbeats(work func()) {
	if !k.masking {
		work()
		return
	}
	k.IfElse(k.Warp.LtN(k.workWarps), func() {
		work()
		k.work.Sync()
		k.finished.Store(k.U32(1), ptxgen.Relaxed(ptxgen.CTA), ptxgen.When(k.Thread().EqN(0)))
	}, k.sendHeartbeats)
}

// sendHeartbeats never waits for a peer, so a lost one delays no other's heartbeat.
func (k *kernel) sendHeartbeats() {
	k.Comment("heartbeat")
	leader := k.IsLeader()
	k.Loop(func(finished ptxgen.Exit) {
		next := ptxgen.NewVar(k.Now().Add(k.MaskAfter.DivN(heartbeatsPerMask)).AddN(1))
		k.PollUntil(next, func(due ptxgen.Exit) {
			finished.If(k.finished.Load(ptxgen.Relaxed(ptxgen.CTA), ptxgen.When(leader)).NeN(0).Any())
			due.If(k.Now().Ge(next.Get()).Any())
		})
		k.UnlessAborted(func(w warp.Waiter) {
			k.eachPeer(k.U32(0), 1, func(peer ptxgen.U32) {
				k.unlessMasked(w, peer, func(w warp.Waiter) {
					k.byPath(peer, func() {
						k.arenaOf(peer, leader).Add(k.ownSlotHere().heartbeat()).
							Store(next.Get(), ptxgen.Relaxed(ptxgen.Sys), ptxgen.When(leader))
					}, func() {
						k.Table.Direct(peer).TryPost(w, ibgda.Signal(k.ownSlotAt(peer).heartbeat(), k.U64(1)))
					})
				})
			})
		})
	})
}

// heartbeatOf is a number that changes with each heartbeat of the lane's peer. It orders no data.
func (k *kernel) heartbeatOf(peer ptxgen.U32, active ptxgen.Pred) ptxgen.U64 {
	return k.from(peer, sourceSlot.heartbeat).LoadU64(ptxgen.Relaxed(ptxgen.Sys), ptxgen.When(active))
}
