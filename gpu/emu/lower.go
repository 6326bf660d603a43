package emu

import (
	"slices"

	"github.com/warpbell/warpbell/ptxgen/ir"
)

// step is an instruction of a flat program whose registers are still virtual.
type step struct {
	*ir.Instr // for control flow, one with no Op
	run       handler
	target    int   // the index of a step
	loop      *loop // the innermost around it
}

// loop is a range of steps that repeats.
type loop struct {
	first, last int
	outer       *loop
}

// lowering flattens a kernel's tree into steps.
type lowering struct {
	steps   []step
	regs    []ir.Type
	written []bool              // for each of the kernel's own registers
	left    map[ir.Label]ir.Reg // the lanes that have left each Block
	loop    *loop
	skips   []int // the steps whose target is the end of the list being lowered
}

func lower(k *ir.Kernel) *lowering {
	l := &lowering{
		steps:   make([]step, 0, 3*len(k.Regs)/2), // most steps define a register
		regs:    slices.Clone(k.Regs),
		written: make([]bool, len(k.Regs)),
		left:    map[ir.Label]ir.Reg{},
	}
	l.list(k.Body)
	l.emit(exit, &ir.Instr{})
	return l
}

func (l *lowering) newReg(t ir.Type) ir.Reg {
	l.regs = append(l.regs, t)
	return ir.Reg(len(l.regs) - 1)
}

func (l *lowering) emit(run handler, in *ir.Instr) int {
	l.steps = append(l.steps, step{Instr: in, run: run, loop: l.loop})
	return len(l.steps) - 1
}

// list lowers stmts. They, and the steps in entries, skip to what comes next when no lane is left.
func (l *lowering) list(stmts []ir.Stmt, entries ...int) {
	outer := l.skips
	l.skips = entries
	for _, s := range stmts {
		switch s := s.(type) {
		case *ir.Instr:
			l.instr(s)
		case *ir.If:
			l.branch(s)
		case *ir.Block:
			l.block(s)
		case *ir.Break:
			l.skips = append(l.skips, l.emit(leave, &ir.Instr{Dst: []ir.Reg{l.left[s.Label]}, Guard: s.Cond}))
		}
	}
	for _, i := range l.skips {
		l.steps[i].target = len(l.steps)
	}
	l.skips = outer
}

func (l *lowering) branch(s *ir.If) {
	waiting := []ir.Reg{l.newReg(ir.Pred)}
	l.list(s.Then, l.emit(beginIf, &ir.Instr{Dst: waiting, Src: []ir.Operand{{Reg: s.Cond}}}))
	if len(s.Else) > 0 {
		l.list(s.Else, l.emit(beginElse, &ir.Instr{Dst: waiting}))
	}
	l.join(waiting[0])
}

func (l *lowering) join(waiting ir.Reg) {
	l.skips = append(l.skips, l.emit(join, &ir.Instr{Src: []ir.Operand{{Reg: waiting}}}))
}

func (l *lowering) block(s *ir.Block) {
	left := l.newReg(ir.Pred)
	l.left[s.Label] = left
	l.emit(beginBlock, &ir.Instr{Dst: []ir.Reg{left}})
	if s.Kind == ir.Once {
		l.list(s.Body)
		l.join(left)
		return
	}
	body := &loop{first: len(l.steps), outer: l.loop}
	l.loop = body
	if s.Kind == ir.Poll {
		l.emit(beginPass, &ir.Instr{})
		l.list(s.Body)
		body.last = l.emit(endPass, &ir.Instr{Type: ir.U64, Src: []ir.Operand{s.Deadline}, Pos: s.Pos})
	} else {
		l.list(s.Body)
		body.last = l.emit(repeat, &ir.Instr{})
	}
	l.steps[body.last].target = body.first
	l.loop = body.outer
	l.join(left)
}

// instr lowers an instruction. Only moves and memory accesses keep to their enabled lanes. Other handlers may write
// any lane, which is harmless in a register's first write: a lane that is idle then stays idle for as long as the
// register is visible. A later or guarded write goes by way of a new register and a move.
func (l *lowering) instr(in *ir.Instr) {
	for _, d := range in.Dst {
		if !l.written[d] && in.Guard != ir.NoReg {
			l.move(d, ir.Operand{Imm: poison * 0x0101010101010101}, ir.NoReg)
			l.written[d] = true
		}
	}
	if len(in.Dst) == 1 && l.written[in.Dst[0]] && in.Op != ir.OpMov && !accessesMemory(in.Op) {
		whole := *in
		whole.Dst = []ir.Reg{l.newReg(l.regs[in.Dst[0]])}
		l.emit(handlerFor(in), &whole)
		l.move(in.Dst[0], ir.Operand{Reg: whole.Dst[0]}, in.Guard)
		return
	}
	l.emit(handlerFor(in), in)
	for _, d := range in.Dst {
		l.written[d] = true
	}
}

func (l *lowering) move(d ir.Reg, from ir.Operand, guard ir.Reg) {
	in := &ir.Instr{Op: ir.OpMov, Type: l.regs[d], Dst: []ir.Reg{d}, Src: []ir.Operand{from}, Guard: guard}
	l.emit(handlerFor(in), in)
}
