package instructions

import (
	"fmt"
	"math"
	"math/bits"
	"strings"

	"github.com/warpbell/warpbell/ptxgen"
)

func width[T ptxgen.Integer]() int { return pick(uint64(T(1)<<31<<1) == 0, 32, 64) }

// raw is v as a result holds it.
func raw[T ptxgen.Integer](v T) uint64 { return uint64(v) & (math.MaxUint64 >> (64 - width[T]())) }

func as[T ptxgen.Integer](v ptxgen.U64) (out ptxgen.Int[T]) {
	switch p := any(&out).(type) {
	case *ptxgen.U32:
		*p = v.U32()
	case *ptxgen.S32:
		*p = v.S32()
	case *ptxgen.U64:
		*p = v
	case *ptxgen.S64:
		*p = v.S64()
	}
	return out
}

func integerOps[T ptxgen.Integer](k *kernel) {
	x, y := as[T](k.x), as[T](k.y)
	check := func(name string, got ptxgen.Int[T], want func(x, y T) T) {
		k.check(name, got, func(t thread) uint64 { return raw(want(T(t.x), T(t.y))) })
	}
	check("add", x.Add(y), func(x, y T) T { return x + y })
	check("sub", x.Sub(y), func(x, y T) T { return x - y })
	check("mul", x.Mul(y), func(x, y T) T { return x * y })
	check("min", x.Min(y), func(x, y T) T { return min(x, y) })
	check("max", x.Max(y), func(x, y T) T { return max(x, y) })
	check("and", x.And(y), func(x, y T) T { return x & y })
	check("or", x.Or(y), func(x, y T) T { return x | y })
	check("xor", x.Xor(y), func(x, y T) T { return x ^ y })
	check("not", x.Not(), func(x, _ T) T { return ^x })
	check("shl", x.Shl(y.U32()), func(x, y T) T { return x << uint32(y) })
	check("shr", x.Shr(y.U32()), func(x, y T) T { return x >> uint32(y) })

	// Division by zero and the one quotient that overflows are undefined, so those lanes stay out.
	least := T(1) << (width[T]() - 1)
	quotient, remainder := ptxgen.NewVar(k.U64(0)), ptxgen.NewVar(k.U64(0))
	k.If(y.NeN(0).And(x.Ne(as[T](k.U64(uint64(least)))).Or(y.Not().NeN(0))), func() {
		quotient.Set(x.Div(y).U64())
		remainder.Set(x.Rem(y).U64())
	})
	divisor := func(x, y T) (T, T) {
		if y == 0 || x == least && ^y == 0 {
			return 0, 1
		}
		return x, y
	}
	check("div", as[T](quotient.Get()), func(x, y T) T { x, y = divisor(x, y); return x / y })
	check("rem", as[T](remainder.Get()), func(x, y T) T { x, y = divisor(x, y); return x % y })

	constants := []int{7, 16, math.MaxInt32}
	if least < 0 {
		constants = append(constants, -7, math.MinInt32)
	}
	for _, n := range constants {
		check(fmt.Sprint("add ", n), x.AddN(n), func(x, _ T) T { return x + T(n) })
		check(fmt.Sprint("mul ", n), x.MulN(n), func(x, _ T) T { return x * T(n) })
		check(fmt.Sprint("div ", n), x.DivN(n), func(x, _ T) T { return x / T(n) })
		check(fmt.Sprint("rem ", n), x.RemN(n), func(x, _ T) T { return x % T(n) })
		check(fmt.Sprint("min ", n), x.MinN(n), func(x, _ T) T { return min(x, T(n)) })
		k.checkPred(fmt.Sprint("lt ", n), x.LtN(n), func(t thread) bool { return T(t.x) < T(n) })
	}
	for _, n := range []int{0, 31, 32, 64, 70} {
		check(fmt.Sprint("shl ", n), x.ShlN(n), func(x, _ T) T { return x << n })
		check(fmt.Sprint("shr ", n), x.ShrN(n), func(x, _ T) T { return x >> n })
	}
	comparisons(k, x, y, func(v uint64) T { return T(v) })

	digits := func(t thread) string { return fmt.Sprintf("%0*b", width[T](), raw(T(t.x))) }
	zeros := func(trim func(s, cutset string) string) func(thread) uint64 {
		return func(t thread) uint64 { return uint64(width[T]() - len(trim(digits(t), "0"))) }
	}
	k.check("popc", x.OnesCount(), func(t thread) uint64 { return uint64(strings.Count(digits(t), "1")) })
	k.check("clz", x.LeadingZeros(), zeros(strings.TrimLeft))
	k.check("brev, clz", x.TrailingZeros(), zeros(strings.TrimRight))

	k.check("to u32", x.U32(), func(t thread) uint64 { return raw(uint32(T(t.x))) })
	k.check("to s32", x.S32(), func(t thread) uint64 { return raw(int32(T(t.x))) })
	k.check("to u64", x.U64(), func(t thread) uint64 { return uint64(T(t.x)) })
	k.check("to s64", x.S64(), func(t thread) uint64 { return raw(int64(T(t.x))) })
	if width[T]() == 32 {
		k.check("to f32", x.F32(), func(t thread) uint64 { return rounded(float64(T(t.x))) })
	}
}

type ordered[V any] interface {
	Eq(V) ptxgen.Pred
	Ne(V) ptxgen.Pred
	Lt(V) ptxgen.Pred
	Le(V) ptxgen.Pred
	Gt(V) ptxgen.Pred
	Ge(V) ptxgen.Pred
}

func comparisons[V ordered[V], T ptxgen.Integer | float64](k *kernel, x, y V, of func(uint64) T) {
	k.checkPred("eq", x.Eq(y), func(t thread) bool { return of(t.x) == of(t.y) })
	k.checkPred("ne", x.Ne(y), func(t thread) bool { return of(t.x) != of(t.y) })
	k.checkPred("lt", x.Lt(y), func(t thread) bool { return of(t.x) < of(t.y) })
	k.checkPred("le", x.Le(y), func(t thread) bool { return of(t.x) <= of(t.y) })
	k.checkPred("gt", x.Gt(y), func(t thread) bool { return of(t.x) > of(t.y) })
	k.checkPred("ge", x.Ge(y), func(t thread) bool { return of(t.x) >= of(t.y) })
}

// selection checks Select, which moves bits as they are, between inputs of some type.
func selection[V ptxgen.Scalar](k *kernel, name string, x, y V, mask uint64) {
	k.check("selp "+name, ptxgen.Select(k.z.AndN(1).NeN(0), x, y), func(t thread) uint64 { return pick(t.z&1 != 0, t.x, t.y) & mask })
}

func wordOps(k *kernel) {
	x, y := k.x.U32(), k.y.U32()
	k.check("mul.wide", ptxgen.MulWide(x, y), func(t thread) uint64 {
		hi, lo := bits.Mul32(uint32(t.x), uint32(t.y))
		return uint64(hi)<<32 | uint64(lo)
	})
	k.check("join", ptxgen.Join(x, y), func(t thread) uint64 { return t.y<<32 | t.x&math.MaxUint32 })
	permuted := func(t thread, selector uint64) (result uint64) {
		for i := range 4 {
			nibble := selector >> (4 * i) & 15
			b := pick(nibble&4 == 0, t.x, t.y) >> (8 * (nibble & 3)) & 0xFF
			result |= pick(nibble < 8, b, b/0x80*0xFF) << (8 * i)
		}
		return result
	}
	k.check("prmt", ptxgen.Permute(x, y, k.z.U32()), func(t thread) uint64 { return permuted(t, t.z) })
	k.check("prmt 0x5B10", ptxgen.Permute(x, y, k.U32(0x5B10)), func(t thread) uint64 { return permuted(t, 0x5B10) })
	selection(k, "u32", x, y, math.MaxUint32)
	selection(k, "s32", x.S32(), y.S32(), math.MaxUint32)
	selection(k, "u64", k.x, k.y, math.MaxUint64)
	selection(k, "s64", k.x.S64(), k.y.S64(), math.MaxUint64)
}

func predicateOps(k *kernel) {
	p, q, r := k.x.AndN(1).NeN(0), k.y.AndN(1).NeN(0), k.z.AndN(1).NeN(0)
	check := func(name string, got ptxgen.Pred, want func(p, q, r bool) bool) {
		k.checkPred(name, got, func(t thread) bool { return want(t.x&1 != 0, t.y&1 != 0, t.z&1 != 0) })
	}
	check("and", p.And(q), func(p, q, _ bool) bool { return p && q })
	check("or", p.Or(q), func(p, q, _ bool) bool { return p || q })
	check("xor", p.Xor(q), func(p, q, _ bool) bool { return p != q })
	check("not", p.Not(), func(p, _, _ bool) bool { return !p })
	check("select", ptxgen.Select(p, q, r), pick[bool])
	check("true", k.Bool(true), func(_, _, _ bool) bool { return true })
	check("false", k.Bool(false), func(_, _, _ bool) bool { return false })
	v := ptxgen.NewVar(r)
	k.If(p, func() { v.Set(q) })
	check("mov in some lanes", v.Get(), pick[bool])
}

func specials(k *kernel) {
	k.check("thread", k.Thread(), func(t thread) uint64 { return uint64(t.inBlock) })
	k.check("lane", k.Lane(), func(t thread) uint64 { return uint64(t.lane) })
	k.check("warp", k.Warp(), func(t thread) uint64 { return uint64(t.inBlock / 32) })
	k.check("block", k.Block(), func(t thread) uint64 { return uint64(t.block) })
	k.check("blocks", k.Blocks(), func(thread) uint64 { return uint64(len(k.rows) / k.code.Threads) })
	k.check("alignment of shared memory", k.Shared(16, 128).Addr().AndN(127), func(thread) uint64 { return 0 })
	k.check("alignment of an allocation", k.scratch.Addr().AndN(255), func(thread) uint64 { return 0 })
}
