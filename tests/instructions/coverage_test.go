package instructions

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ptxgen/ir"
)

// TestTableCoversTheIR asks the verifier which operations and modes exist, so that a new one needs a new case.
func TestTableCoversTheIR(t *testing.T) {
	modes := map[string]func(in *ir.Instr) *uint8{
		"Cmp":     func(in *ir.Instr) *uint8 { return (*uint8)(&in.Cmp) },
		"Fold":    func(in *ir.Instr) *uint8 { return (*uint8)(&in.Fold) },
		"Shuffle": func(in *ir.Instr) *uint8 { return (*uint8)(&in.Shuffle) },
		"Special": func(in *ir.Instr) *uint8 { return (*uint8)(&in.Special) },
		"Order":   func(in *ir.Instr) *uint8 { return (*uint8)(&in.Order) },
		"Scope":   func(in *ir.Instr) *uint8 { return (*uint8)(&in.Scope) },
		"Hint":    func(in *ir.Instr) *uint8 { return (*uint8)(&in.Hint) },
		"Space":   func(in *ir.Instr) *uint8 { return (*uint8)(&in.Space) },
	}
	type use struct {
		op    ir.Op
		mode  string
		value uint8
	}
	covered, ops, samples := map[use]bool{}, map[ir.Op]bool{}, map[string]*ir.Kernel{}
	for _, c := range table {
		k := c.build(t).code
		eachInstr(k, func(in *ir.Instr) {
			ops[in.Op] = true
			samples[fmt.Sprint(in.Op, in.Type, in.Space, in.Order, in.Scope, len(in.Dst), len(in.Src))] = isolate(k, in)
			for mode, field := range modes {
				covered[use{in.Op, mode, *field(in)}] = true
			}
		})
	}
	for op := range ir.Op(255) {
		if probe := (&ir.Kernel{Name: "probe", Threads: ir.WarpSize, Body: []ir.Stmt{&ir.Instr{Op: op}}}); !ops[op] {
			assert.ErrorContains(t, probe.Verify(), "unknown operation", "no case has operation %d", op)
		}
	}
	missing := map[string]bool{}
	for _, k := range samples {
		require.NoError(t, k.Verify())
		in, text := k.Body[0].(*ir.Instr), k.PTX()
		for mode, field := range modes {
			original := *field(in)
			for value := range uint8(16) {
				// A mode that the operation does not read leaves the text as it was.
				if *field(in) = value; !covered[use{in.Op, mode, value}] && k.Verify() == nil && k.PTX() != text {
					missing[fmt.Sprintf("operation %d with %s %d", in.Op, mode, value)] = true
				}
			}
			*field(in) = original
		}
	}
	assert.Empty(t, missing, "no case has these")
}

// isolate returns a kernel of one instruction like in, with constants for its operands.
func isolate(k *ir.Kernel, in *ir.Instr) *ir.Kernel {
	alone := *in
	alone.Guard, alone.Src, alone.Dst = ir.NoReg, nil, nil
	one := &ir.Kernel{Name: k.Name, Threads: k.Threads, Params: k.Params, Regs: []ir.Type{ir.Void}, Body: []ir.Stmt{&alone}}
	for i, o := range in.Src {
		if !o.IsImm() {
			o = ir.Operand{Imm: pick[uint64](i == 1, 1, 0)} // a divisor and a count must not be zero
		}
		alone.Src = append(alone.Src, o)
	}
	for _, d := range in.Dst {
		alone.Dst = append(alone.Dst, ir.Reg(len(one.Regs)))
		one.Regs = append(one.Regs, k.Regs[d])
	}
	return one
}
