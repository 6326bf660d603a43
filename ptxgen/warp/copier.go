package warp

import "github.com/warpbell/warpbell/ptxgen"

// Copier moves global memory through one warp's buffer in shared memory, by bulk copies: one load, then one store
// for each destination. The stores run on behind it; [Copier.Settle] waits for them, and must be called before the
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
	const align, mbarrierBytes = 128, 8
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

// Transfer is a copy from one source to a destination for each active lane.
// Addresses and size are multiples of [ptxgen.BulkAlign], and the size is not zero.
type Transfer struct {
	Src    ptxgen.Global // the same in every lane
	Bytes  ptxgen.U32    // likewise
	Dst    ptxgen.Global
	Active ptxgen.Pred

	Load, Store []ptxgen.Access // cache hints
	// Meanwhile, if set, runs while the first piece is on its way. It must not leave the enclosing scope.
	Meanwhile func()
}

// Copy does t. When it returns, the source has been read.
//
// If the source was written while this kernel ran, put [ptxgen.Builder.FenceAsyncGlobal] between the acquire and Copy.
func (c Copier) Copy(t Transfer) {
	b := c.b
	b.For(b.U32(0), t.Bytes, b.U32(c.piece), func(at ptxgen.U32) {
		bytes := t.Bytes.Sub(at).MinN(c.piece)
		b.BulkWaitRead(0)
		b.SyncWarp() // every lane's stores have read the buffer, before the leader's load overwrites it
		Leader(b, func() {
			c.loaded.Arrive(bytes)
			b.BulkLoad(c.buffer, t.Src.Add(at.U64()), bytes, c.loaded, t.Load...)
		})
		if t.Meanwhile != nil {
			b.If(at.EqN(0), t.Meanwhile)
		}
		// This wait alone has no deadline: it is for the SM's own copy engine, and no block may leave before that.
		phase := c.phase.Get()
		b.Poll(func(done ptxgen.Exit) { done.If(c.loaded.TryWait(phase)) })
		c.phase.Set(phase.Xor(b.U32(1)))
		b.If(t.Active, func() { b.BulkStore(t.Dst.Add(at.U64()), c.buffer, bytes, t.Store...) })
		b.BulkCommit()
	})
}

// Settle waits until all that the warp has copied is written. A release by any of its lanes then covers it.
func (c Copier) Settle() {
	c.b.BulkWait(0)
	c.b.FenceAsyncGlobal() // the bulk stores, before the release that follows
	c.b.SyncWarp()
}
