package instructions

import (
	"fmt"

	"github.com/warpbell/warpbell/ptxgen"
)

func (k *kernel) newMbarrier(arrivals int) ptxgen.Mbarrier {
	m := ptxgen.MbarrierAt(k.Shared(8, 8))
	k.If(k.Thread().EqN(0), func() {
		m.Init(arrivals)
		k.FenceAsyncShared()
	})
	k.SyncBlock()
	return m
}

func (k *kernel) awaitPhase(m ptxgen.Mbarrier, phase int) {
	k.await(func() ptxgen.Pred { return m.TryWait(k.U32(phase % 2)) })
}

func mbarriers(k *kernel) {
	m, cells := k.newMbarrier(k.Threads()), k.Shared(8*k.Threads(), 8)
	k.checkPred("the phase before the first is complete", m.TryWait(k.U32(1)), func(thread) bool { return true })
	k.checkPred("the first is not", m.TryWait(k.U32(0)), func(thread) bool { return false })
	for phase := range 3 {
		k.SyncBlock()
		cells.Index(k.Thread(), 8).Store(k.x.AddN(phase))
		m.Arrive(k.U32(0))
		k.awaitPhase(m, phase)
		k.checkPred(fmt.Sprint("phase ", phase, " is complete"), m.TryWait(k.U32(phase%2)), func(thread) bool { return true })
		k.check(fmt.Sprint("phase ", phase), cells.Index(k.Thread().Xor(k.U32(63)), 8).LoadU64(),
			func(t thread) uint64 { return t.atThread(t.inBlock^63).x + uint64(phase) })
	}
}

// bulkCopies sends each thread's data out to global memory in two groups, and fetches the whole block's back.
func bulkCopies(k *kernel) {
	const half = scratchBytes / 2
	size := scratchBytes * k.Threads()
	out, in, m := k.Shared(size, 128).Index(k.Thread(), scratchBytes), k.Shared(size, 128), k.newMbarrier(1)
	all := k.scratch.Index(k.Block(), size)
	mine := all.Index(k.Thread(), scratchBytes)
	for phase, how := range append(hints(), manner{name: "no hint"}) {
		for i := range scratchBytes / 8 {
			out.AddN(8 * i).Store(k.x.AddN(i + 10*phase))
		}
		k.FenceAsyncShared() // orders those stores before the copies' reads
		k.BulkStore(mine, out, k.U32(half), how.store...)
		k.BulkCommit()
		k.BulkStore(mine.AddN(half), out.AddN(half), k.U32(half), append(how.store, ptxgen.When(k.xBit(0)))...)
		k.BulkCommit()
		k.BulkWaitRead(1)
		out.Store(k.y) // the first group has let go of its source
		k.BulkWait(0)
		k.FenceAsyncGlobal() // orders the copies' writes before ordinary loads
		k.check(how.name+": stored", mine.LoadU64(ptxgen.Relaxed(ptxgen.GPU)), func(t thread) uint64 { return t.x + uint64(10*phase) })

		k.SyncBlock()
		k.If(k.Thread().EqN(0), func() {
			k.FenceAsyncShared() // orders the last phase's loads before the copies' writes
			m.Arrive(k.U32(size))
			k.BulkLoad(in, all, k.U32(16), m, how.load...)
			k.BulkLoad(in.AddN(16), all.AddN(16), k.U32(size-16), m, how.load...)
		})
		k.awaitPhase(m, phase)
		theirs := in.Index(k.Thread().Xor(k.U32(63)), scratchBytes)
		k.check(how.name+": loaded", theirs.AddN(8).LoadU64(), func(t thread) uint64 {
			return t.atThread(t.inBlock^63).x + uint64(1+10*phase)
		})
		k.check(how.name+": guarded", theirs.AddN(scratchBytes-8).LoadU64(), func(t thread) uint64 {
			other := t.atThread(t.inBlock ^ 63)
			return pick(other.xBit(0), other.x+uint64(7+10*phase), 0)
		})
		k.SyncBlock()
	}
}

func emptyBulkCopies(k *kernel) {
	cell, m := k.Shared(16*k.Threads(), 16).Index(k.Thread(), 16), k.newMbarrier(k.Threads())
	mine, size := k.scratch.Index(k.id, scratchBytes), k.xBit(0).U32().MulN(16)
	cell.Store(k.y)
	cell.AddN(8).Store(k.y)
	k.FenceAsyncShared() // orders those stores before both copies
	k.BulkStore(mine, cell, size)
	k.BulkCommit()
	k.BulkWait(0)
	k.FenceAsyncGlobal() // orders the copy's write before the load
	k.check("stored", mine.LoadU64(ptxgen.Relaxed(ptxgen.GPU)), func(t thread) uint64 { return pick(t.xBit(0), t.y, 0) })
	k.BulkLoad(cell, mine.AddN(16), size, m)
	m.Arrive(size)
	k.awaitPhase(m, 0)
	k.check("loaded", cell.LoadU64(), func(t thread) uint64 { return pick(t.xBit(0), 0, t.y) })
}
