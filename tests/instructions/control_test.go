package instructions

import (
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/ir"
)

// trail is a hash of the places that a lane has been to, in order.
type trail struct{ ptxgen.Var[ptxgen.U32] }

func (k *kernel) newTrail() trail { return trail{ptxgen.NewVar(k.U32(1))} }

func (t trail) visit(place int) { t.Set(t.Get().MulN(31).AddN(place)) }

type goTrail uint32

func (t *goTrail) visit(place int) { *t = *t*31 + goTrail(place) }

func (k *kernel) xBit(n int) ptxgen.Pred { return k.x.ShrN(n).AndN(1).NeN(0) }

func (t thread) xBit(n int) bool { return t.x>>n&1 != 0 }

func branches(k *kernel) {
	path := k.newTrail()
	k.Scope(func(outer ptxgen.Exit) {
		k.IfElse(k.xBit(0), func() {
			path.visit(1)
			k.Scope(func(inner ptxgen.Exit) {
				inner.If(k.xBit(1))
				k.IfElse(k.xBit(2), outer.Now, func() { path.visit(2) })
				path.visit(3)
			})
		}, func() {
			outer.If(k.xBit(3))
			k.If(k.Bool(false), func() { path.visit(4) })
			path.visit(5)
		})
		k.IfElse(k.Block().EqN(1), outer.Now, func() { path.visit(6) })
		path.visit(7)
	})
	k.check("path", path.Get(), func(t thread) uint64 {
		path := goTrail(1)
		switch {
		case t.xBit(0) && t.xBit(1):
			path.visit(1)
		case t.xBit(0):
			if path.visit(1); t.xBit(2) {
				return uint64(path)
			}
			path.visit(2)
			path.visit(3)
		case t.xBit(3):
			return uint64(path)
		default:
			path.visit(5)
		}
		if t.block != 1 {
			path.visit(6)
			path.visit(7)
		}
		return uint64(path)
	})
	k.check("lanes meet again", k.Bool(true).Ballot(), func(thread) uint64 { return 0xFFFFFFFF })
}

func loops(k *kernel) {
	path := k.newTrail()
	k.Scope(func(all ptxgen.Exit) {
		k.For(k.U32(0), k.x.U32().AndN(7), k.U32(1), func(i ptxgen.U32) {
			next := ptxgen.NewVar(i)
			k.Loop(func(inner ptxgen.Exit) {
				j := next.Get()
				next.Set(j.AddN(1))
				inner.If(j.Ge(k.y.U32().AndN(7)))
				k.If(i.Mul(j).Eq(k.z.U32().AndN(15)), func() {
					path.visit(1)
					all.Now()
				})
				path.visit(2)
			})
			path.visit(3)
		})
		path.visit(4)
	})
	k.check("nested breaks", path.Get(), func(t thread) uint64 {
		path := goTrail(1)
		for i := range t.x & 7 {
			for j := i; j < t.y&7; j++ {
				if i*j == t.z&15 {
					path.visit(1)
					return uint64(path)
				}
				path.visit(2)
			}
			path.visit(3)
		}
		path.visit(4)
		return uint64(path)
	})

	// A value that Get returned must outlive a Set, within a pass and from before the loop.
	a, b := ptxgen.NewVar(k.x), ptxgen.NewVar(k.y)
	first := a.Get()
	k.For(k.U32(0), k.Lane(), k.U32(1), func(ptxgen.U32) {
		oldA, oldB := a.Get(), b.Get()
		a.Set(oldB.Xor(first))
		b.Set(oldA.Add(oldB))
	})
	k.check("variables that swap", a.Get(), func(t thread) uint64 {
		a, b := t.x, t.y
		for range t.lane {
			a, b = b^t.x, a+b
		}
		return a
	})
}

func guardedArithmetic(k *kernel) {
	sum, flag := ptxgen.NewVar(k.y), ptxgen.NewVar(k.xBit(1))
	divisor := k.x.AndN(3)
	k.If(divisor.NeN(0), func() {
		sum.Set(sum.Get().Div(divisor).Add(k.z))
		flag.Set(k.y.Lt(k.z))
	})
	k.check("u64", sum.Get(), func(t thread) uint64 { return pick(t.x&3 != 0, t.y/max(t.x&3, 1)+t.z, t.y) })
	k.checkPred("pred", flag.Get(), func(t thread) bool { return pick(t.x&3 != 0, t.y < t.z, t.xBit(1)) })
}

// branchesToGuards turns each If, which must hold only instructions, into guards on them.
func branchesToGuards(k *ir.Kernel) {
	var flat []ir.Stmt
	for _, s := range k.Body {
		branch, ok := s.(*ir.If)
		if !ok {
			flat = append(flat, s)
			continue
		}
		for _, inner := range branch.Then {
			inner.(*ir.Instr).Guard = branch.Cond
			flat = append(flat, inner)
		}
	}
	k.Body = flat
}

func timer(k *kernel) {
	const wait = 20_000
	start := k.Now()
	k.Sleep(100)
	k.checkPred("never runs backwards", k.Now().Ge(start), func(thread) bool { return true })
	deadline, passes := ptxgen.NewVar(start.AddN(wait)), ptxgen.NewVar(k.U32(0))
	k.PollUntil(deadline, func(exit ptxgen.Exit) {
		passes.Set(passes.Get().AddN(1))
		exit.If(k.Now().Ge(deadline.Get()).Or(passes.Get().GtN(1 << 22)))
	})
	k.checkPred("reaches a deadline", k.Now().Sub(start).GeN(wait), func(thread) bool { return true })
}
