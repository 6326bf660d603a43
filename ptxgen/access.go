package ptxgen

import "github.com/warpbell/warpbell/ptxgen/ir"

// Scope is the set of threads that an ordering holds for.
type Scope = ir.Scope

// The scopes.
const (
	CTA = ir.CTA // the block
	GPU = ir.GPU // the device
	Sys = ir.Sys // every device, the host and the NIC
)

// Access qualifies a load, a store, an atomic or a bulk copy. Without one, a load or store is weak: it must not
// race with a store by another thread.
type Access func(*Builder, *ir.Instr)

func ordered(o ir.Order, s Scope) Access {
	return func(_ *Builder, in *ir.Instr) { in.Order, in.Scope = o, s }
}

func hinted(h ir.Hint) Access { return func(_ *Builder, in *ir.Instr) { in.Hint = h } }

// Relaxed lets an access race with others in the scope, and orders nothing.
func Relaxed(s Scope) Access { return ordered(ir.Relaxed, s) }

// Acquire makes later accesses see all that came before the Release whose value was read.
func Acquire(s Scope) Access { return ordered(ir.Acquire, s) }

// Release publishes earlier accesses to whoever acquires the value.
func Release(s Scope) Access { return ordered(ir.Release, s) }

// AcqRel is both Acquire and Release, for an atomic.
func AcqRel(s Scope) Access { return ordered(ir.AcqRel, s) }

// MMIO is for a device register: the access is done exactly once and never merged with another.
func MMIO() Access { return ordered(ir.MMIO, Sys) }

// NoAllocate advises that the data should stay out of the L1 cache.
func NoAllocate() Access { return hinted(ir.NoAllocate) }

// EvictFirst advises that the data will not be used again soon.
func EvictFirst() Access { return hinted(ir.EvictFirst) }

// EvictLast advises that the data should stay in the L2 cache.
func EvictLast() Access { return hinted(ir.EvictLast) }

// When skips the access in lanes where p is false, with no branch. There a result is zero.
func When(p Pred) Access {
	return func(b *Builder, in *ir.Instr) { in.Guard = b.own(p.value).Reg }
}

// access records in, qualified by how, and returns its results: n of them, of the instruction's type.
func (b *Builder) access(in ir.Instr, n int, how []Access, src ...value) []value {
	for _, qualify := range how {
		if qualify == nil {
			failf("an Access is nil: leave it out")
		}
		qualify(b, &in)
	}
	results := make([]value, n)
	for i := range results {
		if in.Guard == ir.NoReg {
			results[i] = b.newReg(in.Type)
		} else {
			results[i] = b.constant(in.Type, 0).apply(ir.OpMov)
		}
		in.Dst = append(in.Dst, results[i].op.Reg)
	}
	b.emit(in, src...)
	return results
}

// Fence is an acquire and a release for the relaxed accesses around it.
func (b *Builder) Fence(s Scope) { b.emit(ir.Instr{Op: ir.OpFence, Order: ir.AcqRel, Scope: s}) }

// FenceSC is a Fence that all threads of the scope see in one order.
func (b *Builder) FenceSC(s Scope) { b.emit(ir.Instr{Op: ir.OpFence, Order: ir.SeqCst, Scope: s}) }
