package emu_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ptxgen"
)

// author writes a random kernel and, beside it, closures that do the same for one thread.
type author struct {
	*ptxgen.Builder
	rng    *rand.Rand
	names  int // each value and variable has an index into a thread's state
	budget int
}

// action runs statements for one thread. It returns the depth of the scope that the thread leaves, or stays.
type action func(state []uint32) int

const (
	stays    = -1
	maxNames = 512
	maxDepth = 4
)

type named[T any] struct {
	it   T
	name int
}

// visible is what statements can refer to.
type visible struct {
	values []named[ptxgen.U32]
	vars   []named[ptxgen.Var[ptxgen.U32]]
	exits  []ptxgen.Exit
}

func anyOf[T any](a *author, of []T) T { return of[a.rng.IntN(len(of))] }

func (a *author) name() int {
	a.names++
	return a.names
}

func (a *author) list(in visible) action {
	in = visible{slices.Clip(in.values), slices.Clip(in.vars), slices.Clip(in.exits)}
	var actions []action
	for n := 2 + a.rng.IntN(8); n > 0 && a.budget > 0; n-- {
		a.budget--
		actions = append(actions, a.statement(&in))
	}
	return func(state []uint32) int {
		for _, do := range actions {
			if left := do(state); left != stays {
				return left
			}
		}
		return stays
	}
}

func assign(to int, value func(state []uint32) uint32) action {
	return func(state []uint32) int {
		state[to] = value(state)
		return stays
	}
}

func (a *author) statement(in *visible) action {
	x, y, v, name, depth := anyOf(a, in.values), anyOf(a, in.values), anyOf(a, in.vars), a.name(), len(in.exits)
	inside := func(exit ptxgen.Exit) visible {
		return visible{in.values, in.vars, append(slices.Clip(in.exits), exit)}
	}
	switch kind := a.rng.IntN(13); {
	case kind < 2:
		in.values = append(in.values, named[ptxgen.U32]{v.it.Get(), name})
		return assign(name, func(s []uint32) uint32 { return s[v.name] })
	case kind < 4:
		in.values = append(in.values, named[ptxgen.U32]{ptxgen.MulWide(x.it, a.U32(0x9E3779B1)).ShrN(7).U32().Add(y.it), name})
		return assign(name, func(s []uint32) uint32 { return uint32(uint64(s[x.name])*0x9E3779B1>>7) + s[y.name] })
	case kind < 5:
		in.vars = append(in.vars, named[ptxgen.Var[ptxgen.U32]]{ptxgen.NewVar(x.it), name})
		return assign(name, func(s []uint32) uint32 { return s[x.name] })
	case kind < 6:
		v.it.Set(x.it)
		return assign(v.name, func(s []uint32) uint32 { return s[x.name] })
	case kind < 9:
		v.it.Set(v.it.Get().MulN(3).Add(x.it))
		return assign(v.name, func(s []uint32) uint32 { return s[v.name]*3 + s[x.name] })
	case kind < 10:
		var then, otherwise action
		a.IfElse(x.it.Lt(y.it), func() { then = a.list(*in) }, func() { otherwise = a.list(*in) })
		return func(s []uint32) int {
			if s[x.name] < s[y.name] {
				return then(s)
			}
			return otherwise(s)
		}
	case kind < 11 && depth > 0, depth == maxDepth:
		target := a.rng.IntN(depth)
		in.exits[target].If(x.it.AndN(3).EqN(0))
		return func(s []uint32) int {
			if s[x.name]&3 == 0 {
				return target
			}
			return stays
		}
	}
	var pass action
	a.Scope(func(exit ptxgen.Exit) {
		a.For(a.U32(0), x.it.AndN(3), a.U32(1), func(ptxgen.U32) { pass = a.list(inside(exit)) })
	})
	return func(s []uint32) int {
		for range s[x.name] & 3 {
			if left := pass(s); left == depth {
				break
			} else if left != stays {
				return left
			}
		}
		return stays
	}
}

// TestRandomKernels holds masks, copy propagation and the reuse of slots to what each thread would do alone.
func TestRandomKernels(t *testing.T) {
	const warps, vars = 2, 3
	r := lone(t, 1)
	p := r.alloc(4 * vars * warps * ptxgen.WarpSize)
	for seed := range uint64(500) {
		var model action
		r.launch(build(warps, func(b *ptxgen.Builder, p ptxgen.Global) {
			a := &author{Builder: b, rng: rand.New(rand.NewPCG(seed, 0)), names: vars, budget: 100}
			in := visible{values: []named[ptxgen.U32]{{b.Thread(), vars}}}
			for i := range vars {
				in.vars = append(in.vars, named[ptxgen.Var[ptxgen.U32]]{ptxgen.NewVar(b.Thread().DivN(i + 1)), i})
			}
			model = a.list(in)
			for i, v := range in.vars {
				p.Index(b.Thread(), 4*vars).AddN(4 * i).Store(v.it.Get())
			}
		}), 1, p)
		var want []uint32
		for thread := range uint32(warps * ptxgen.WarpSize) {
			state := append(make([]uint32, 0, maxNames), thread, thread/2, thread/3, thread)
			model(state[:maxNames])
			want = append(want, state[:vars]...)
		}
		require.Equal(t, want, r.words(p, len(want)), "seed %d", seed)
	}
}
