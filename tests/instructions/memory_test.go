package instructions

import (
	"fmt"
	"math"
	"slices"

	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/ir"
)

// manner is a way to store and a way to load.
type manner struct {
	name        string
	store, load []ptxgen.Access
	scalar      bool
}

func both(name string, how ptxgen.Access) manner {
	return manner{name: name, store: []ptxgen.Access{how}, load: []ptxgen.Access{how}}
}

var scopes = []ptxgen.Scope{ptxgen.CTA, ptxgen.GPU, ptxgen.Sys}

func orderings() []manner {
	all := []manner{{name: "weak"}}
	for _, s := range scopes {
		all = append(all, both(fmt.Sprint("relaxed ", s), ptxgen.Relaxed(s)), manner{
			name: fmt.Sprint("release, acquire ", s), store: []ptxgen.Access{ptxgen.Release(s)}, load: []ptxgen.Access{ptxgen.Acquire(s)},
		})
	}
	return all
}

func hints() []manner {
	return []manner{
		both("no allocate", ptxgen.NoAllocate()), both("evict first", ptxgen.EvictFirst()), both("evict last", ptxgen.EvictLast()),
	}
}

func globalAccesses(k *kernel) {
	accesses(k, k.scratch.Index(k.id, scratchBytes), append(orderings(), hints()...))
	for _, s := range scopes {
		k.Fence(s)
		k.FenceSC(s)
	}
}

func sharedAccesses(k *kernel) {
	accesses(k, k.Shared(scratchBytes*k.Threads(), 16).Index(k.Thread(), scratchBytes), orderings())
}

func hostAccesses(k *kernel) {
	mmio := both("mmio", ptxgen.MMIO())
	mmio.scalar = true
	accesses(k, k.host.Index(k.id, scratchBytes), []manner{{name: "weak"}, both("relaxed", ptxgen.Relaxed(ptxgen.Sys)), mmio})
}

// accesses reads back, in another width, what it stores in each thread's own memory.
func accesses[A ptxgen.Address](k *kernel, p ptxgen.Ptr[A], manners []manner) {
	for i, m := range manners {
		// Each manner stores other values, so that none passes on what the last one left.
		x, y := k.x.AddN(i), k.y.AddN(i)
		check := func(name string, got ptxgen.Value, want func(x, y uint64, odd bool) uint64) {
			k.check(m.name+": "+name, got, func(t thread) uint64 { return want(t.x+uint64(i), t.y+uint64(i), t.z&1 != 0) })
		}
		p.Store(x, m.store...)
		check("u8", p.AddN(5).LoadU8(m.load...), func(x, _ uint64, _ bool) uint64 { return x >> 40 & 0xFF })
		check("u16", p.AddN(2).LoadU16(m.load...), func(x, _ uint64, _ bool) uint64 { return x >> 16 & 0xFFFF })
		behind := p.Index(k.U32(1), 16).AddN(-12)
		check("f32, negative offset", behind.LoadF32(m.load...), func(x, _ uint64, _ bool) uint64 { return x >> 32 })
		p.AddN(1).StoreU8(y.U32(), m.store...)
		p.AddN(6).StoreU16(y.U32(), m.store...)
		check("narrow stores", p.LoadU64(m.load...), func(x, y uint64, _ bool) uint64 { return x&0x0000FFFFFFFF00FF | y&0xFF<<8 | y<<48 })

		// The lanes that a guard turns off have no address at all.
		odd := k.z.AndN(1).NeN(0)
		guarded := func(how []ptxgen.Access) []ptxgen.Access { return append(slices.Clone(how), ptxgen.When(odd)) }
		wild := p.Index(odd.Not().U32(), 1<<30+1)
		p.Store(ptxgen.F32FromBits(x.U32()), m.store...)
		wild.Store(y.S32(), guarded(m.store)...)
		check("guarded store", p.LoadU32(m.load...), func(x, y uint64, odd bool) uint64 { return raw(uint32(pick(odd, y, x))) })
		check("guarded load", wild.LoadU32(guarded(m.load)...), func(_, y uint64, odd bool) uint64 { return raw(uint32(pick(odd, y, 0))) })
		if m.scalar {
			continue
		}

		p.AddN(16).StoreVec([]ptxgen.U32{x.U32(), y.U32(), k.U32(7), x.ShrN(32).U32()}, m.store...)
		pair := p.AddN(24).LoadVec(2, m.load...)
		check("v4, v2", ptxgen.Join(pair[0], pair[1]), func(x, _ uint64, _ bool) uint64 { return x&^math.MaxUint32 | 7 })
		p.AddN(24).StoreVec([]ptxgen.U32{y.ShrN(32).U32(), k.U32(9)}, m.store...)
		quad := p.AddN(16).LoadVec(4, guarded(m.load)...)
		check("v2, v4, low", ptxgen.Join(quad[0], quad[1]), func(x, y uint64, odd bool) uint64 { return pick(odd, y<<32|x&math.MaxUint32, 0) })
		check("v2, v4, high", ptxgen.Join(quad[2], quad[3]), func(_, y uint64, odd bool) uint64 { return pick(odd, 9<<32|y>>32, 0) })
	}
}

// wideOffset marks the second of two accesses that fuseWideAccesses makes one.
const wideOffset = 40

func wideVectors(k *kernel) {
	p := k.scratch.Index(k.id, scratchBytes)
	for i, m := range orderings()[:2] {
		x := k.x.AddN(i)
		p.AddN(wideOffset-8).Store(x, m.store...)
		p.AddN(wideOffset).Store(k.y, m.store...)
		first, second := p.AddN(wideOffset-8).LoadU64(m.load...), p.AddN(wideOffset).LoadU64(m.load...)
		k.check(m.name+": first", first, func(t thread) uint64 { return t.x + uint64(i) })
		k.check(m.name+": second", second, func(t thread) uint64 { return t.y })
		k.check(m.name+": in memory", p.AddN(wideOffset+4).LoadU32(), func(t thread) uint64 { return t.y >> 32 })
	}
}

func fuseWideAccesses(k *ir.Kernel) {
	var previous *ir.Instr
	k.Body = slices.DeleteFunc(k.Body, func(s ir.Stmt) bool {
		in := s.(*ir.Instr)
		if in.Offset != wideOffset {
			previous = in
			return false
		}
		previous.Dst, previous.Src = append(previous.Dst, in.Dst...), append(previous.Src, in.Src[1:]...)
		return true
	})
}

func globalAtomics(k *kernel) {
	cells := k.scratch.Index(k.Block(), scratchBytes*k.Threads())
	atomics[uint32](k, cells)
	atomics[uint64](k, cells)
}

func sharedAtomics(k *kernel) {
	cells := k.Shared(8*k.Threads(), 8)
	atomics[uint32](k, cells)
	atomics[uint64](k, cells)
}

// atomics works on a cell for each thread of the block, and then with all threads on the first.
func atomics[T uint32 | uint64, A ptxgen.Address](k *kernel, cells ptxgen.Ptr[A]) {
	x, y, mine := as[T](k.x), as[T](k.y), cells.Index(k.Thread(), 8)
	check := func(name string, got ptxgen.Int[T], want func(t thread) T) {
		k.check(fmt.Sprintf("%s %T", name, T(0)), got, func(t thread) uint64 { return raw(want(t)) })
	}
	load := func(p ptxgen.Ptr[A]) ptxgen.Int[T] { return as[T](p.LoadU64(ptxgen.Relaxed(ptxgen.GPU))) }
	orders := []func(ptxgen.Scope) ptxgen.Access{ptxgen.Relaxed, ptxgen.Acquire, ptxgen.Release, ptxgen.AcqRel}
	relaxed := ptxgen.Relaxed(ptxgen.GPU)

	for i, f := range append(folds[T](), fold[T]{"exch", ptxgen.Exchange, func(_, b T) T { return b }}) {
		mine.Store(k.x)
		old := ptxgen.Atomic(mine, f.fold, y, orders[i%len(orders)](scopes[i%len(scopes)]), ptxgen.When(k.z.AndN(3).NeN(0)))
		check(f.name+", old", old, func(t thread) T { return pick(t.z&3 != 0, T(t.x), 0) })
		check(f.name+", new", load(mine), func(t thread) T { return pick(t.z&3 != 0, f.do(T(t.x), T(t.y)), T(t.x)) })
	}
	mine.Store(k.x)
	check("cas, old", ptxgen.CompareAndSwap(mine, y, as[T](k.z), relaxed), func(t thread) T { return T(t.x) })
	check("cas, new", load(mine), func(t thread) T { return pick(T(t.x) == T(t.y), T(t.z), T(t.x)) })

	for _, f := range folds[T]() {
		k.SyncBlock()
		mine.Store(k.x)
		k.SyncBlock()
		ptxgen.Atomic(cells, f.fold, x, relaxed, ptxgen.When(k.Thread().NeN(0)))
		k.SyncBlock()
		check(f.name+" by all", load(cells), func(t thread) T { return f.over(k.code.Threads, t.atThread) })
	}

	// Tickets come in any order, but each comes once.
	k.SyncBlock()
	mine.Store(k.U64(0))
	k.SyncBlock()
	ticket := ptxgen.Atomic(cells, ptxgen.Sum, as[T](k.U64(1)), relaxed)
	k.SyncBlock()
	cells.Index(ticket.U32().AndN(k.Threads()-1), 8).Store(ticket)
	k.SyncBlock()
	check("tickets", load(mine), func(t thread) T { return T(t.inBlock) })
	k.SyncBlock()
}
