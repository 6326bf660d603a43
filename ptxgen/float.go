package ptxgen

import (
	"math"

	"github.com/warpbell/warpbell/ptxgen/ir"
)

// F32 is a per-lane float. Each operation rounds to nearest even by itself: none is ever fused with another.
type F32 struct{ value }

// F32 is a constant.
func (b *Builder) F32(f float32) F32 { return F32{b.constant(ir.F32, uint64(math.Float32bits(f)))} }

// F32FromBits is the float with those bits.
func F32FromBits(bits U32) F32 { return F32{bits.as(ir.F32)} }

// Bits is the bits of x.
func (x F32) Bits() U32 { return U32{x.as(ir.U32)} }

// F32 is the float nearest to x, which must be 32 bits wide.
func (x Int[T]) F32() F32 { return F32{x.convert(ir.F32)} }

// S32 truncates x, saturating; NaN gives 0.
func (x F32) S32() S32 { return S32{x.convert(ir.S32)} }

// Add is x + y.
func (x F32) Add(y F32) F32 { return F32{x.apply(ir.OpAdd, y.value)} }

// Sub is x - y.
func (x F32) Sub(y F32) F32 { return F32{x.apply(ir.OpSub, y.value)} }

// Mul is x * y.
func (x F32) Mul(y F32) F32 { return F32{x.apply(ir.OpMul, y.value)} }

// Div is x / y, correctly rounded.
func (x F32) Div(y F32) F32 { return F32{x.apply(ir.OpDiv, y.value)} }

// FMA is x*y + z, rounded once.
func (x F32) FMA(y, z F32) F32 { return F32{x.apply(ir.OpFma, y.value, z.value)} }

// Min is the smaller of x and y. Unlike Go's min, it prefers a number to a NaN.
func (x F32) Min(y F32) F32 { return F32{x.apply(ir.OpMin, y.value)} }

// Max is the larger of x and y. Unlike Go's max, it prefers a number to a NaN.
func (x F32) Max(y F32) F32 { return F32{x.apply(ir.OpMax, y.value)} }

// Abs clears the sign of x.
func (x F32) Abs() F32 { return F32FromBits(x.Bits().AndN(math.MaxInt32)) }

// PackBF16 rounds two floats to BF16, into the halves of a word.
func PackBF16(lo, hi F32) U32 { return pack(ir.OpPackBF16, lo, hi) }

// UnpackBF16 widens the two BF16 values of a word.
func UnpackBF16(w U32) (lo, hi F32) { return F32FromBits(w.ShlN(16)), F32FromBits(w.AndN(0xffff0000)) }

// PackE4M3 rounds two floats to FP8 E4M3, saturating at 448, into the two low bytes of a word.
func PackE4M3(lo, hi F32) U32 { return pack(ir.OpPackE4M3, lo, hi) }

// UnpackE4M3 widens the FP8 E4M3 value in the low byte of w.
func UnpackE4M3(w U32) F32 {
	return F32{w.builder().compute(ir.F32, ir.Instr{Op: ir.OpUnpackE4M3, Type: ir.F32}, w.value)}
}

func pack(op ir.Op, lo, hi F32) U32 {
	return U32{lo.builder().compute(ir.U32, ir.Instr{Op: op, Type: ir.F32}, lo.value, hi.value)}
}
