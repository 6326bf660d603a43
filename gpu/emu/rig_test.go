package emu_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/gpu/emu"
	"github.com/warpbell/warpbell/internal/numfmt"
	"github.com/warpbell/warpbell/ptxgen"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func newMachine(t testing.TB, seed uint64) *emu.Machine {
	m := emu.New(emu.Options{Seed: seed})
	t.Cleanup(m.Close)
	return m
}

// rank is a device with a stream.
type rank struct {
	gpu.Device
	stream gpu.Stream
	t      testing.TB
}

func newRank(t testing.TB, m *emu.Machine, node int) rank {
	d := m.NewDevice(node)
	return rank{d, must(d.NewStream()), t}
}

func lone(t testing.TB, seed uint64) rank { return newRank(t, newMachine(t, seed), 0) }

func devices(ranks ...rank) (all []gpu.Device) {
	for _, r := range ranks {
		all = append(all, r.Device)
	}
	return all
}

// body is a kernel with one argument.
type body func(b *ptxgen.Builder, p ptxgen.Global)

func build(warps int, f body) *ptxgen.Kernel {
	return must(ptxgen.Build("subject", warps*ptxgen.WarpSize, func(b *ptxgen.Builder) { f(b, b.ParamPtr("p")) }))
}

func (r rank) alloc(size int64) gpu.Ptr { return must(r.Alloc(size, gpu.Peer)) }

func (r rank) prepare(k *ptxgen.Kernel, blocks int, p gpu.Ptr) gpu.Launch {
	return gpu.Launch{Func: must(r.Load(k)), Blocks: blocks, Args: []uint64{uint64(p)}}
}

func (r rank) launch(k *ptxgen.Kernel, blocks int, p gpu.Ptr) {
	check(r.stream.Launch(r.prepare(k, blocks, p)))
}

func (r rank) sync() error { return r.stream.Sync(r.t.Context()) }

func (r rank) words(p gpu.Ptr, n int) []uint32 {
	words := make([]uint32, n)
	require.NoError(r.t, r.stream.Download(r.t.Context(), numfmt.Bytes(words), p))
	return words
}

func (r rank) word(p gpu.Ptr) uint32 { return r.words(p, 1)[0] }

func (r rank) mark() gpu.Event {
	e := must(r.NewEvent())
	check(r.stream.Record(e))
	return e
}

func faultOf(t testing.TB, err error, kind emu.FaultKind) *emu.Fault {
	var f *emu.Fault
	require.ErrorAs(t, err, &f)
	require.Equal(t, kind, f.Kind, f.Error())
	return f
}

func raised(p ptxgen.Global) ptxgen.Pred { return p.LoadU32(ptxgen.Acquire(ptxgen.Sys)).NeN(0) }

func awaitFlag(b *ptxgen.Builder, p ptxgen.Global) {
	b.Poll(func(exit ptxgen.Exit) { exit.If(raised(p)) })
}

func raiseFlag(b *ptxgen.Builder, p ptxgen.Global) { p.Store(b.U32(1), ptxgen.Release(ptxgen.Sys)) }

// awaitFlagFor gives up after patience nanoseconds.
func awaitFlagFor(patience int) body {
	return func(b *ptxgen.Builder, p ptxgen.Global) {
		deadline := ptxgen.NewVar(b.Now().AddN(patience))
		b.PollUntil(deadline, func(exit ptxgen.Exit) { exit.If(raised(p).Or(b.Now().Ge(deadline.Get()))) })
	}
}

func newMbarrier(b *ptxgen.Builder) ptxgen.Mbarrier {
	m := ptxgen.MbarrierAt(b.Shared(8, 8))
	m.Init(1)
	return m
}

// alone runs f in the first thread of each block.
func alone(f body) body {
	return func(b *ptxgen.Builder, p ptxgen.Global) { b.If(b.Thread().EqN(0), func() { f(b, p) }) }
}
