package ir

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These faults cannot be made with the builder, whose own are tested in ptxgen.
func TestVerifyRefusesMalformedTrees(t *testing.T) {
	word, wide := Operand{Reg: Reg(U32)}, Operand{Reg: Reg(U64)}
	dst := []Reg{word.Reg}
	barrier := func(threads uint64) Stmt { return &Instr{Op: OpBarSync, N: 1, Src: []Operand{{Imm: threads}}} }
	for want, body := range map[string][]Stmt{
		"a statement is nil":                       {(*If)(nil)},
		"unknown operation 0":                      {&Instr{}},
		"1 results and 1 operands: want 1 and 2":   {&Instr{Op: OpAdd, Type: U32, Dst: dst, Src: []Operand{word}}},
		"register 5 is u64: want u32":              {&Instr{Op: OpMov, Type: U32, Dst: dst, Src: []Operand{wide}}},
		"0x100000000 does not fit u32":             {&Instr{Op: OpMov, Type: U32, Dst: dst, Src: []Operand{{Imm: 1 << 32}}}},
		"register 99 does not exist":               {&If{Cond: 99}},
		"register 2 takes two results":             {&Instr{Op: OpLoad, Type: U32, Dst: []Reg{2, 2}, Src: []Operand{wide}}},
		"takes no guard":                           {&Instr{Op: OpSyncWarp, Guard: Reg(Pred)}},
		"no such parameter":                        {&Instr{Op: OpParam, N: 1, Dst: []Reg{wide.Reg}}},
		"label 1 names two blocks":                 {&Block{Label: 1}, &Block{Label: 1}},
		"number 1 counts 64 threads here and 32":   {barrier(32), barrier(64)},
		"the number of threads must be a constant": {&Instr{Op: OpBarSync, Src: []Operand{word}}},
	} {
		assert.ErrorContains(t, bench(body...).Verify(), want)
	}
	k := bench()
	k.Body = []Stmt{&Instr{Op: OpNot, Type: U32, Dst: dst, Src: []Operand{word}}}
	assert.ErrorContains(t, k.Verify(), "read before it is written")
}

func TestAnOuterBreakIsAWayOut(t *testing.T) {
	inner := &Block{Kind: Loop, Label: 2, Body: []Stmt{&Break{Label: 1}}}
	assert.NoError(t, bench(&Block{Kind: Loop, Label: 1, Body: []Stmt{inner}}).Verify())
}

func TestAnyInstructionIsRefusedOrPrinted(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	ops, printed := slices.Sorted(maps.Keys(forms)), 0
	small := func(n int) uint8 { return uint8(random.IntN(n) * random.IntN(2)) }
	for range 20000 {
		in := &Instr{
			Op: ops[random.IntN(len(ops))], Type: Type(random.IntN(8)), From: Type(small(8)), Guard: Reg(small(3)),
			Cmp: Cmp(small(7)), Special: Special(small(7)), Fold: Fold(small(8)), Shuffle: Shuffle(small(5)),
			Space: Space(small(3)), Order: Order(small(8)), Scope: Scope(small(5)), Hint: Hint(small(5)), N: int(small(4)),
		}
		for range random.IntN(3) {
			in.Dst = append(in.Dst, Reg(random.IntN(8)-1))
		}
		for range random.IntN(5) {
			in.Src = append(in.Src, Operand{Reg: Reg(small(8)), Imm: uint64(small(64))})
		}
		require.NotPanics(t, func() {
			if k := bench(in); k.Verify() == nil && k.AnnotatedPTX() != "" {
				printed++
			}
		}, "%+v", in)
	}
	assert.Greater(t, printed, 100)
}

func BenchmarkLargeKernel(b *testing.B) {
	add := &Instr{Op: OpAdd, Type: U32, Dst: []Reg{Reg(U32)}, Src: []Operand{{Reg: Reg(U32)}, {Imm: 1}}, Pos: Here()}
	k := bench(slices.Repeat([]Stmt{add}, 20000)...)
	b.Run("Verify", func(b *testing.B) {
		for b.Loop() {
			require.NoError(b, k.Verify())
		}
	})
	b.Run("PTX", func(b *testing.B) {
		for b.Loop() {
			k.PTX()
		}
	})
}
