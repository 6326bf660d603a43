// Package lowlatency generates dispatch and combine for decoding. A call has no handshake, and two phases:
//
//  1. Send leaves each peer a routing header in the mailbox that the peer keeps for this rank, and raises a flag there.
//     It waits for no other rank. Inter-node peers get their rows before that, by RDMA writes on one QP each, or on
//     several with a flag for each. Intra-node peers are reached over NVLink, and each block tells them itself when
//     its share of the rows is there.
//  2. Receive waits for every rank's flag. The headers bring all ranks to one verdict, and each then writes its own
//     outputs.
//
// A launch does either phase or both. Peers are divided among the blocks. Each call slot counts its own epochs.
package lowlatency

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// kernel is what every warp knows.
type kernel struct {
	*common.Context
	abi.LowParams
	mem     *abi.LowMemory
	masking bool

	sound      ptxgen.Pred            // nothing had failed when the block started; the same in all its warps
	generation ptxgen.U32             // of the arena
	buffer     ptxgen.U32             // the call's copy of staging
	failed     abi.Shared[ptxgen.U32] // not zero if a warp of the block gave up listening
	finished   abi.Shared[ptxgen.U32] // not zero once the work warps are done
	workWarps  int                    // all but the one that sends heartbeats
	work       ptxgen.Barrier         // of the work warps
}

// phases is what a block's work warps do. Receive runs once every rank is heard, with their verdict.
type phases struct {
	send    func()
	receive func(v abi.VerdictWords)
	failed  func() // if set, runs last in a call that was refused or has failed so far
}

func build(s abi.Shape, v abi.Variant, warps int, prepare func(*kernel) phases) (*ptxgen.Kernel, error) {
	return ptxgen.Build(v.String(), warps*ptxgen.WarpSize, func(b *ptxgen.Builder) {
		k := &kernel{Context: common.New(b, s, v), masking: s.LowLatency.Masking, workWarps: s.WorkWarps(warps)}
		k.DeclareLow(b)
		k.mem = &k.Memory.Low
		k.failed = abi.NewShared[ptxgen.U32](b, 1)
		k.finished = abi.NewShared[ptxgen.U32](b, 1)
		k.work = k.NewBarrier(k.workWarps)

		received := k.mem.Arena.Epochs.At(k.Arena, k.ownBlock())
		k.Epoch = received.Load().AddN(1)
		k.generation = k.Generation()
		k.buffer = k.CallSlot.MulN(abi.BuffersPerCallSlot).Add(k.Epoch.U32().RemN(abi.BuffersPerCallSlot))
		k.If(k.Thread().EqN(0), func() {
			k.failed.Store(k.U32(0))
			k.finished.Store(k.U32(0))
		})
		p := prepare(k)
		aborted := abi.NewShared[ptxgen.U32](b, 1)
		k.If(k.Warp.EqN(0), func() { aborted.Store(k.Watchdog.Aborted(b).U32(), k.ByLeader()) })
		k.SyncBlock()
		k.sound = aborted.Load().EqN(0).All()

		k.withHeartbeats(func() { k.run(p) })
		k.Finish(func() { received.Store(k.Epoch, ptxgen.When(k.Does(abi.Receive))) })
	})
}

func (k *kernel) run(p phases) {
	k.If(k.Does(abi.Send), p.send)
	k.If(k.Does(abi.Receive), func() {
		refused := ptxgen.NewVar(k.Bool(false))
		k.If(k.listen(), func() {
			v := k.jobVerdict()
			refused.Set(v.Refused())
			k.If(v.Refused().And(k.Block().EqN(0)).And(k.Thread().EqN(0)), func() { k.Report(v) })
			p.receive(v)
		})
		// The next call of this slot overwrites what the NIC reads.
		k.eachInterNodePeer(func(w warp.Waiter, peer ptxgen.U32) {
			k.Table.Direct(peer).EachStripe(func(qp ibgda.Queue, _ ptxgen.U32) { qp.Quiet(w, k.IsLeader()) })
		})
		if p.failed != nil {
			k.work.Sync() // any warp's failure, before all look for one
			k.If(refused.Get().Or(k.Watchdog.Aborted(k.Builder)), p.failed)
		}
	})
}

func (k *kernel) workThreads() int { return k.workWarps * ptxgen.WarpSize }

// ifSound is UnlessAborted for work that does no harm after a failure in this call, and saves the load. All warps
// decide alike, so no flag is raised for rows that a warp has left out.
func (k *kernel) ifSound(body func(w warp.Waiter)) {
	k.If(k.sound, func() { k.Watchdog.Guard(k.Builder, body) })
}

// ownBlock numbers this block among those of all call slots.
func (k *kernel) ownBlock() ptxgen.U32 { return k.CallSlot.MulN(k.Shape.SMs).Add(k.Block()) }

// spread shares 0..n-1 among the work warps of every block, and gives a warp 32 of its share at a time.
func (k *kernel) spread(n ptxgen.U32, f func(i ptxgen.U32, inside ptxgen.Pred)) {
	all := k.Shape.SMs * k.workWarps
	k.For(k.GridWarp(), n, k.U32(all*ptxgen.WarpSize), func(first ptxgen.U32) {
		i := first.Add(k.Lane().MulN(all))
		f(i, i.Lt(n))
	})
}

// announce has warp 0 tell the rank's other blocks that this one has come this far. A barrier must precede it.
func (k *kernel) announce(flags abi.Flags) {
	k.If(k.Warp.EqN(0), func() {
		k.UnlessAborted(func(warp.Waiter) {
			// Pairs with the acquire in awaitBlocks.
			flags.At(k.Arena, k.ownBlock()).Store(k.Epoch, ptxgen.Release(ptxgen.GPU), k.ByLeader())
		})
	})
}

// patient is for waiting on this rank's own warps. It outlasts all that those may wait for, so that their waits
// fail first and name the rank at fault.
func (k *kernel) patient(w warp.Waiter) warp.Waiter {
	return w.Patient(4 * abi.CeilDiv(k.Shape.Ranks(), k.Shape.SMs))
}

// awaitBlocks waits for every block's announce.
func (k *kernel) awaitBlocks(w warp.Waiter, flags abi.Flags) {
	k.Across(k.Shape.SMs, func(block ptxgen.U32, active ptxgen.Pred) {
		k.patient(w).AtLeast(flags.At(k.Arena, k.CallSlot.MulN(k.Shape.SMs).Add(block)).Ptr, ptxgen.GPU, active,
			k.Flag(abi.WaitBlocks, k.Rank))
	})
}
