package warp

import "github.com/warpbell/warpbell/ptxgen"

// Copier moves global memory through one warp's buffer in shared memory, by bulk (TMA) copies.
// The stores run on behind it; [Copier.Settle] waits for them, and must be called before the
// kernel ends.
type Copier struct {
	b      *ptxgen.Builder
	buffer ptxgen.Shared
	piece  int
	loaded ptxgen.Mbarrier
	phase  ptxgen.Var[ptxgen.U32]
}

// NewCopier divides budget bytes of shared memory among some warps, and returns the Copier of the one whose index
// among them is given. Buffers are sized so that the largest transfer goes in equal pieces.
func NewCopier(b *ptxgen.Builder, index ptxgen.U32, warps, budget, largest int) Copier {
	const align = 128
	const mbarrierBytes = 16 // the model of peer latency keeps a time behind each
	room := (budget - warps*mbarrierBytes - align) / warps / align * align
	pieces := (largest + room - 1) / room
	piece := ((largest+pieces-1)/pieces + align - 1) / align * align
	c := Copier{
		b:      b,
		buffer: b.Shared(warps*piece, align).Index(index, piece),
		piece:  piece,
		loaded: ptxgen.MbarrierAt(b.Shared(warps*mbarrierBytes, mbarrierBytes).Index(index, mbarrierBytes)),
		phase:  ptxgen.NewVar(b.U32(0)),
	}
	Leader(b, func() {
		c.loaded.Init(1)
		b.FenceAsyncShared() // the barrier's initialisation, before the first load counts its bytes there
	})
	b.SyncWarp()
	return c
}

// Transfer is a copy for each active lane. Addresses and sizes are multiples of [ptxgen.BulkAlign], and no size is
// zero.
//
// If a source was written while this kernel ran, put [ptxgen.Builder.FenceAsyncGlobal] between its acquire and the
// copy.
type Transfer struct {
	Src, Dst ptxgen.Global
	Bytes    ptxgen.U32
	Active   ptxgen.Pred
	Once     bool // nothing reads the sources again soon, so they should not push other data out of the L2 cache

	// Streams, if set, holds in the lanes whose destination should be the first to leave the L2 cache.
	Streams *ptxgen.Pred

	// Meanwhile, if set, runs while the first load is on its way. It must not leave the enclosing scope.
	Meanwhile func()
}

// FanOut does a Transfer whose Src and Bytes are the same in every lane, reading the source once.
// When it returns, the source has been read.
func (c Copier) FanOut(t Transfer) {
	b := c.b
	b.For(b.U32(0), t.Bytes, b.U32(c.piece), func(at ptxgen.U32) {
		piece := t
		piece.Src, piece.Dst, piece.Bytes = t.Src.Add(at.U64()), t.Dst.Add(at.U64()), t.Bytes.Sub(at).MinN(c.piece)
		c.pass(piece, c.buffer, IsLeader(b), piece.Bytes, at.EqN(0))
	})
}

// Each does a Transfer in which every lane has its own source, of at most largest bytes, which must fit the buffer.
// As many as fit go at once. When it returns, the sources have been read.
func (c Copier) Each(t Transfer, largest int) {
	b, slots := c.b, c.piece/largest
	if slots == 0 {
		panic("warp: a transfer of Copier.Each does not fit the buffer")
	}
	order := CountBelow(b, t.Active)
	b.For(b.U32(0), t.Active.Ballot().OnesCount(), b.U32(slots), func(first ptxgen.U32) {
		batch, slot := t, order.Sub(first)
		batch.Active = t.Active.And(slot.LtN(slots))
		c.pass(batch, c.buffer.Index(slot, largest), batch.Active, t.Bytes.Mul(batch.Active.U32()).Reduce(ptxgen.Sum),
			first.EqN(0))
	})
}

// pass fills the buffer once, by the lanes where loads holds and with total bytes in all, and starts the stores.
func (c Copier) pass(t Transfer, via ptxgen.Shared, loads ptxgen.Pred, total ptxgen.U32, first ptxgen.Pred) {
	b := c.b
	b.BulkWaitRead(0)
	b.SyncWarp() // every lane's stores have read the buffer, before a load overwrites it
	Leader(b, func() { c.loaded.Arrive(total) })
	var hints []ptxgen.Access
	if t.Once {
		hints = append(hints, ptxgen.EvictFirst())
	}
	b.If(loads, func() { b.BulkLoad(via, t.Src, t.Bytes, c.loaded, hints...) })
	if t.Meanwhile != nil {
		b.If(first, t.Meanwhile)
	}
	// This wait has no deadline: it is for the SM's own TMA unit, and no block may leave before that.
	phase := c.phase.Get()
	b.Poll(func(done ptxgen.Exit) { done.If(c.loaded.TryWait(phase)) })
	c.phase.Set(phase.Xor(b.U32(1)))
	stays := t.Active
	if t.Streams != nil {
		b.If(t.Active.And(*t.Streams), func() { b.BulkStore(t.Dst, via, t.Bytes, ptxgen.EvictFirst()) })
		stays = t.Active.And(t.Streams.Not())
	}
	b.If(stays, func() { b.BulkStore(t.Dst, via, t.Bytes) })
	b.BulkCommit()
}

// Settle waits until all that the warp has copied is written. A release by any of its lanes then covers it.
func (c Copier) Settle() {
	c.b.BulkWait(0)
	c.b.FenceAsyncGlobal() // the bulk stores, before the release that follows
	c.b.SyncWarp()
}
