package ptxgen

import "github.com/warpbell/warpbell/ptxgen/ir"

// value is what every typed value wraps: a register or a constant that never changes.
type value struct {
	b   *Builder
	op  ir.Operand
	typ ir.Type
}

func (v value) raw() value { return v }

func (v value) builder() *Builder {
	if v.b == nil {
		failf("a value is used before it is given one")
	}
	return v.b
}

// as views v's bits as another type of the same width.
func (v value) as(t ir.Type) value {
	v.typ = t
	return v
}

// apply records op over v and rest, with a result of v's type.
func (v value) apply(op ir.Op, rest ...value) value {
	return v.builder().compute(v.typ, ir.Instr{Op: op, Type: v.typ}, append([]value{v}, rest...)...)
}

func (v value) compare(c ir.Cmp, w value) Pred {
	return Pred{v.builder().compute(ir.Pred, ir.Instr{Op: ir.OpSetp, Type: v.typ, Cmp: c}, v, w)}
}

func (v value) convert(to ir.Type) value {
	return v.builder().compute(to, ir.Instr{Op: ir.OpCvt, Type: to, From: v.typ}, v)
}

func (b *Builder) constant(t ir.Type, bits uint64) value {
	if t.Bits() == 32 {
		bits = uint64(uint32(bits))
	}
	return value{b: b, op: ir.Operand{Imm: bits}, typ: t}
}

// Value is a per-lane number or predicate.
type Value interface{ raw() value }

// Scalar is the set of types that a [Var] can hold.
type Scalar interface {
	U32 | S32 | U64 | S64 | F32 | Pred
	Value
}

// Var is a per-lane variable: the way a value leaves a branch or goes round a loop.
type Var[T Scalar] struct{ reg value }

// NewVar declares a variable, visible until the end of the enclosing branch or loop body.
func NewVar[T Scalar](initial T) Var[T] { return Var[T]{initial.raw().apply(ir.OpMov)} }

// Get is the variable's value now. A later Set does not change it.
func (v Var[T]) Get() T { return T(struct{ value }{v.reg.apply(ir.OpMov)}) }

// Set assigns x in the lanes that are running.
func (v Var[T]) Set(x T) {
	v.reg.builder().emit(ir.Instr{Op: ir.OpMov, Type: v.reg.typ, Dst: []ir.Reg{v.reg.op.Reg}}, x.raw())
}

// Select is yes in the lanes where p holds and no in the others.
func Select[T Scalar](p Pred, yes, no T) T {
	x, y := yes.raw(), no.raw()
	if x.typ == ir.Pred {
		return T(p.And(Pred{x}).Or(p.Not().And(Pred{y})))
	}
	return T(struct{ value }{x.apply(ir.OpSelp, y, p.value)})
}

// Pred is a per-lane truth value. It is always held in a register.
type Pred struct{ value }

// Bool is a predicate that is the same in every lane.
func (b *Builder) Bool(v bool) Pred {
	var bit uint64
	if v {
		bit = 1
	}
	return Pred{b.constant(ir.Pred, bit).apply(ir.OpMov)}
}

// And is p && q. Both are always evaluated.
func (p Pred) And(q Pred) Pred { return Pred{p.apply(ir.OpAnd, q.value)} }

// Or is p || q. Both are always evaluated.
func (p Pred) Or(q Pred) Pred { return Pred{p.apply(ir.OpOr, q.value)} }

// Xor is p != q.
func (p Pred) Xor(q Pred) Pred { return Pred{p.apply(ir.OpXor, q.value)} }

// Not is !p.
func (p Pred) Not() Pred { return Pred{p.apply(ir.OpNot)} }

// U32 is 1 where p holds and 0 elsewhere.
func (p Pred) U32() U32 { return Select(p, p.builder().U32(1), p.b.U32(0)) }
