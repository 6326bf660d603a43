package ptxgen

import (
	"math"
	"math/bits"

	"github.com/warpbell/warpbell/ptxgen/ir"
)

// Integer is the set of Go types that an [Int] can mirror.
type Integer interface {
	uint32 | int32 | uint64 | int64
}

// Int is a per-lane integer that wraps as Go's T does. A method whose name ends in N takes a constant, which must
// fit T.
type Int[T Integer] struct{ value }

type (
	// U32 is a per-lane uint32.
	U32 = Int[uint32]
	// S32 is a per-lane int32.
	S32 = Int[int32]
	// U64 is a per-lane uint64.
	U64 = Int[uint64]
	// S64 is a per-lane int64.
	S64 = Int[int64]
)

// U32 is a constant.
func (b *Builder) U32(n int) U32 { return U32{b.fit(ir.U32, n)} }

// S32 is a constant.
func (b *Builder) S32(n int) S32 { return S32{b.fit(ir.S32, n)} }

// U64 is a constant.
func (b *Builder) U64(n uint64) U64 { return U64{b.constant(ir.U64, n)} }

// S64 is a constant.
func (b *Builder) S64(n int64) S64 { return S64{b.constant(ir.S64, uint64(n))} }

func (b *Builder) fit(t ir.Type, n int) value {
	if (n < 0 && !t.Signed()) || (t == ir.U32 && n > math.MaxUint32) || (t == ir.S32 && n != int(int32(n))) {
		failf("the constant %d does not fit %s", n, t)
	}
	return b.constant(t, uint64(n))
}

func (x Int[T]) lit(n int) Int[T] { return Int[T]{x.builder().fit(x.typ, n)} }

// is reports whether x is the constant n.
func (x Int[T]) is(n uint64) bool { return x.b != nil && x.op == ir.Operand{Imm: n} }

// Add is x + y.
func (x Int[T]) Add(y Int[T]) Int[T] {
	if y.is(0) {
		return x
	}
	return Int[T]{x.apply(ir.OpAdd, y.value)}
}

// Sub is x - y.
func (x Int[T]) Sub(y Int[T]) Int[T] { return Int[T]{x.apply(ir.OpSub, y.value)} }

// Mul is x * y.
func (x Int[T]) Mul(y Int[T]) Int[T] {
	if y.is(1) {
		return x
	}
	return Int[T]{x.apply(ir.OpMul, y.value)}
}

// Div is x / y. y must not be zero.
func (x Int[T]) Div(y Int[T]) Int[T] { return Int[T]{x.apply(ir.OpDiv, y.value)} }

// Rem is x % y. y must not be zero.
func (x Int[T]) Rem(y Int[T]) Int[T] { return Int[T]{x.apply(ir.OpRem, y.value)} }

// Min is the smaller of x and y.
func (x Int[T]) Min(y Int[T]) Int[T] { return Int[T]{x.apply(ir.OpMin, y.value)} }

// Max is the larger of x and y.
func (x Int[T]) Max(y Int[T]) Int[T] { return Int[T]{x.apply(ir.OpMax, y.value)} }

// And is x & y.
func (x Int[T]) And(y Int[T]) Int[T] { return Int[T]{x.apply(ir.OpAnd, y.value)} }

// Or is x | y.
func (x Int[T]) Or(y Int[T]) Int[T] { return Int[T]{x.apply(ir.OpOr, y.value)} }

// Xor is x ^ y.
func (x Int[T]) Xor(y Int[T]) Int[T] { return Int[T]{x.apply(ir.OpXor, y.value)} }

// Not is ^x.
func (x Int[T]) Not() Int[T] { return Int[T]{x.apply(ir.OpNot)} }

// Shl is x << n.
func (x Int[T]) Shl(n U32) Int[T] { return Int[T]{x.apply(ir.OpShl, n.value)} }

// Shr is x >> n.
func (x Int[T]) Shr(n U32) Int[T] { return Int[T]{x.apply(ir.OpShr, n.value)} }

// AddN is x + n.
func (x Int[T]) AddN(n int) Int[T] { return x.Add(x.lit(n)) }

// SubN is x - n.
func (x Int[T]) SubN(n int) Int[T] { return x.Sub(x.lit(n)) }

// MulN is x * n.
func (x Int[T]) MulN(n int) Int[T] { return x.Mul(x.lit(n)) }

// DivN is x / n.
func (x Int[T]) DivN(n int) Int[T] {
	switch {
	case n == 1:
		return x
	case x.shiftsBy(n):
		return x.ShrN(bits.TrailingZeros(uint(n)))
	}
	return x.Div(x.lit(n))
}

// RemN is x % n.
func (x Int[T]) RemN(n int) Int[T] {
	if x.shiftsBy(n) {
		return x.AndN(n - 1)
	}
	return x.Rem(x.lit(n))
}

func (x Int[T]) shiftsBy(n int) bool { return !x.typ.Signed() && n > 0 && n&(n-1) == 0 }

// MinN is the smaller of x and n.
func (x Int[T]) MinN(n int) Int[T] { return x.Min(x.lit(n)) }

// AndN is x & n.
func (x Int[T]) AndN(n int) Int[T] { return x.And(x.lit(n)) }

// OrN is x | n.
func (x Int[T]) OrN(n int) Int[T] { return x.Or(x.lit(n)) }

// ShlN is x << n.
func (x Int[T]) ShlN(n int) Int[T] { return x.Shl(x.builder().U32(n)) }

// ShrN is x >> n.
func (x Int[T]) ShrN(n int) Int[T] { return x.Shr(x.builder().U32(n)) }

// OnesCount is the number of bits set in x.
func (x Int[T]) OnesCount() U32 { return x.count(ir.OpPopc) }

// LeadingZeros is the number of zeros above the highest bit set in x; its width for 0.
func (x Int[T]) LeadingZeros() U32 { return x.count(ir.OpClz) }

// TrailingZeros is the number of zeros below the lowest bit set in x; its width for 0.
func (x Int[T]) TrailingZeros() U32 { return Int[T]{x.apply(ir.OpBrev)}.LeadingZeros() }

func (x Int[T]) count(op ir.Op) U32 {
	return U32{x.builder().compute(ir.U32, ir.Instr{Op: op, Type: x.typ}, x.value)}
}

// Permute picks four of the eight bytes of lo and hi: nibble i of selector numbers the byte for position i.
func Permute(lo, hi, selector U32) U32 { return U32{lo.apply(ir.OpPrmt, hi.value, selector.value)} }

// MulWide is the whole product of x and y.
func MulWide(x, y U32) U64 {
	return U64{x.builder().compute(ir.U64, ir.Instr{Op: ir.OpMulWide, Type: ir.U32}, x.value, y.value)}
}

// Join is the 64-bit value with those halves.
func Join(lo, hi U32) U64 { return hi.U64().ShlN(32).Or(lo.U64()) }

// U32 converts as Go does.
func (x Int[T]) U32() U32 { return U32{x.to(ir.U32)} }

// S32 converts as Go does.
func (x Int[T]) S32() S32 { return S32{x.to(ir.S32)} }

// U64 converts as Go does.
func (x Int[T]) U64() U64 { return U64{x.to(ir.U64)} }

// S64 converts as Go does.
func (x Int[T]) S64() S64 { return S64{x.to(ir.S64)} }

func (x Int[T]) to(t ir.Type) value {
	if x.typ.Bits() == t.Bits() {
		return x.as(t)
	}
	return x.convert(t)
}
