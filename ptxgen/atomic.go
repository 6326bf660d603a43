package ptxgen

import "github.com/warpbell/warpbell/ptxgen/ir"

// Fold is a way to merge two integers, for [Atomic] and [Int.Reduce].
type Fold = ir.Fold

// The folds.
const (
	Sum      = ir.FoldAdd
	Min      = ir.FoldMin
	Max      = ir.FoldMax
	And      = ir.FoldAnd
	Or       = ir.FoldOr
	Exchange = ir.FoldExch // takes the new value; for Atomic alone
)

// Atomic merges v into the word at p and returns what was there. Among how must be an ordering, such as [Relaxed].
func Atomic[A Address, T uint32 | uint64](p Ptr[A], f Fold, v Int[T], how ...Access) Int[T] {
	return Int[T]{p.access(ir.Instr{Op: ir.OpAtomic, Type: v.typ, Fold: f}, 1, how, v.value)[0]}
}

// CompareAndSwap stores v at p if want is there, and returns what was there. Among how must be an ordering.
func CompareAndSwap[A Address, T uint32 | uint64](p Ptr[A], want, v Int[T], how ...Access) Int[T] {
	return Int[T]{p.access(ir.Instr{Op: ir.OpAtomic, Type: v.typ, Fold: ir.FoldCAS}, 1, how, want.value, v.value)[0]}
}
