package ptxgen

import "github.com/warpbell/warpbell/ptxgen/ir"

// Exit leaves the scope or loop that handed it out, from any depth inside it.
type Exit struct {
	b     *Builder
	label ir.Label
}

// Now leaves in all running lanes.
func (e Exit) Now() { e.leave(ir.NoReg) }

// If leaves in the lanes where p holds.
func (e Exit) If(p Pred) { e.leave(e.builder().own(p.value).Reg) }

func (e Exit) leave(cond ir.Reg) {
	e.builder().add(&ir.Break{Label: e.label, Cond: cond, Pos: ir.Here()})
}

func (e Exit) builder() *Builder {
	if e.b == nil {
		failf("an Exit is used that no scope or loop handed out")
	}
	return e.b
}

// If runs then in the lanes where p holds.
func (b *Builder) If(p Pred, then func()) { b.IfElse(p, then, func() {}) }

// IfElse runs then in the lanes where p holds, and otherwise in the rest.
func (b *Builder) IfElse(p Pred, then, otherwise func()) {
	b.add(&ir.If{Cond: b.own(p.value).Reg, Pos: ir.Here(), Then: b.collect(then), Else: b.collect(otherwise)})
}

func (b *Builder) block(block ir.Block, body func(Exit)) {
	b.labels++
	block.Label, block.Pos = b.labels, ir.Here()
	block.Body = b.collect(func() { body(Exit{b, block.Label}) })
	b.add(&block)
}

// Scope runs body once. Lanes that take its Exit meet the others at its end.
func (b *Builder) Scope(body func(exit Exit)) { b.block(ir.Block{Kind: ir.Once}, body) }

// Loop repeats body until every lane has taken its Exit. The assembler does not unroll it: to unroll, repeat the
// body with a Go loop.
func (b *Builder) Loop(body func(exit Exit)) { b.block(ir.Block{Kind: ir.Loop, NoUnroll: true}, body) }

// For runs body with i = from, from+step, ... while i < to. to+step must not overflow.
func (b *Builder) For(from, to, step U32, body func(i U32)) {
	next := NewVar(from)
	b.Loop(func(exit Exit) {
		i := next.Get()
		exit.If(i.Ge(to))
		body(i)
		next.Set(i.Add(step))
	})
}

// Poll is a Loop that waits for another warp, a bulk copy, the NIC or the host. A pass must depend only on what it
// reads with scoped loads or [Mbarrier.TryWait]: the emulator parks the warp until one of those changes.
// Polls do not nest.
func (b *Builder) Poll(body func(exit Exit)) {
	b.block(ir.Block{Kind: ir.Poll, Deadline: ir.Operand{Imm: ir.NoDeadline}}, body)
}

// PollUntil is a Poll whose body also compares [Builder.Now] with deadline, so the emulator wakes it at that time.
// Leaving is up to the body, which may also set the deadline.
func (b *Builder) PollUntil(deadline Var[U64], body func(exit Exit)) {
	b.block(ir.Block{Kind: ir.Poll, Deadline: b.own(deadline.reg)}, body)
}
