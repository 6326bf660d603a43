package instructions

import (
	"fmt"
	"math"
	"math/big"

	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/ir"
)

// The expectations work in float64, which is wide enough that rounding a sum, product or quotient twice does no harm.

func widened(bits uint64) float64 { return float64(math.Float32frombits(uint32(bits))) }

func rounded(f float64) uint64 {
	return pick(math.IsNaN(f), 0x7FFFFFFF, uint64(math.Float32bits(float32(f))))
}

func (k *kernel) floats() (x, y, z ptxgen.F32) {
	return ptxgen.F32FromBits(k.x.U32()), ptxgen.F32FromBits(k.y.U32()), ptxgen.F32FromBits(k.z.U32())
}

func floatOps(k *kernel) {
	x, y, _ := k.floats()
	check := func(name string, got ptxgen.F32, want func(x, y float64) float64) {
		k.check(name, got, func(t thread) uint64 { return rounded(want(widened(t.x), widened(t.y))) })
	}
	preferNumber := func(f func(x, y float64) float64) func(x, y float64) float64 {
		return func(x, y float64) float64 { return f(pick(math.IsNaN(x), y, x), pick(math.IsNaN(y), x, y)) }
	}
	check("add", x.Add(y), func(x, y float64) float64 { return x + y })
	check("sub", x.Sub(y), func(x, y float64) float64 { return x - y })
	check("mul", x.Mul(y), func(x, y float64) float64 { return x * y })
	check("div", x.Div(y), func(x, y float64) float64 { return x / y })
	check("min", x.Min(y), preferNumber(math.Min))
	check("max", x.Max(y), preferNumber(math.Max))
	check("mul then add, unfused", x.Mul(x).Add(y), func(x, y float64) float64 { return float64(float32(x*x)) + y })
	for _, c := range []float32{-2.5, 448, 1e-40} {
		check(fmt.Sprint("add ", c), x.Add(k.F32(c)), func(x, _ float64) float64 { return x + float64(c) })
		check(fmt.Sprint("mul ", c), x.Mul(k.F32(c)), func(x, _ float64) float64 { return x * float64(c) })
		check(fmt.Sprint("div ", c), x.Div(k.F32(c)), func(x, _ float64) float64 { return x / float64(c) })
		check(fmt.Sprint(c, " div"), k.F32(c).Div(x), func(x, _ float64) float64 { return float64(c) / x })
	}
	k.check("abs", x.Abs(), func(t thread) uint64 { return t.x & math.MaxInt32 })
	k.check("to s32", x.S32(), truncated(math.MinInt32, math.MaxInt32))
	selection(k, "f32", x, y, math.MaxUint32)
	comparisons(k, x, y, widened)
}

func truncated(least, most int64) func(t thread) uint64 {
	return func(t thread) uint64 {
		if math.IsNaN(widened(t.x)) {
			return 0
		}
		n, _ := big.NewFloat(widened(t.x)).Int64()
		return raw(uint32(min(max(n, least), most)))
	}
}

func floatToUnsigned(k *kernel) {
	x, _, _ := k.floats()
	k.check("to u32", x.S32(), truncated(0, math.MaxUint32))
}

func truncateToUnsigned(k *ir.Kernel) {
	eachInstr(k, func(in *ir.Instr) {
		if in.Op == ir.OpCvt && in.From == ir.F32 {
			in.Type = ir.U32
		}
	})
}

func fusedMultiplyAdd(k *kernel) {
	x, y, z := k.floats()
	k.check("fma", x.FMA(y, z), func(t thread) uint64 {
		product, addend := float64(widened(t.x)*widened(t.y)), widened(t.z) // both exact
		if sum := product + addend; math.IsNaN(sum) || math.IsInf(sum, 0) || sum == 0 {
			return rounded(sum)
		}
		f, _ := new(big.Float).SetPrec(1024).Add(big.NewFloat(product), big.NewFloat(addend)).Float32()
		return rounded(float64(f))
	})
}

// quantised is f, rounded to the given bits of fraction, with no exponent below least.
func quantised(f float64, fraction, least int) float64 {
	_, exponent := math.Frexp(f)
	ulp := math.Ldexp(1, max(exponent-1, least)-fraction)
	return math.RoundToEven(f/ulp) * ulp
}

func toBF16(bits uint64) uint64 { return rounded(quantised(widened(bits), 7, -126)) >> 16 }

func fromE4M3(code uint64) float64 {
	exponent, fraction := int(code>>3&15), float64(code&7)/8
	magnitude := pick(exponent == 0, fraction/64, math.Ldexp(1+fraction, exponent-7))
	return pick(code&0x7F == 0x7F, math.NaN(), pick(code&0x80 == 0, magnitude, -magnitude))
}

// e4m3Codes is keyed by FP32 bits, which tell the zeros apart. The positive NaN comes last, and so stands for both.
var e4m3Codes = func() map[uint64]uint64 {
	codes := map[uint64]uint64{}
	for i := range uint64(256) {
		codes[rounded(fromE4M3(255-i))] = 255 - i
	}
	return codes
}()

func toE4M3(bits uint64) uint64 {
	return e4m3Codes[rounded(quantised(min(max(widened(bits), -448), 448), 3, -6))]
}

func narrowFloats(k *kernel) {
	x, y, _ := k.floats()
	lo, hi := ptxgen.UnpackBF16(k.x.U32())
	k.check("pack bf16", ptxgen.PackBF16(x, y), func(t thread) uint64 { return toBF16(t.x) | toBF16(t.y)<<16 })
	k.check("pack e4m3", ptxgen.PackE4M3(x, y), func(t thread) uint64 { return toE4M3(t.x) | toE4M3(t.y)<<8 })
	k.check("unpack e4m3", ptxgen.UnpackE4M3(k.z.U32()), func(t thread) uint64 { return rounded(fromE4M3(t.z)) })
	k.check("unpack bf16, low", lo, func(t thread) uint64 { return t.x & 0xFFFF << 16 })
	k.check("unpack bf16, high", hi, func(t thread) uint64 { return t.x & 0xFFFF0000 })
}
