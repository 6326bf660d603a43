package emu_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/gpu/emu"
	"github.com/warpbell/warpbell/ptxgen"
)

func TestFaultNamesTheLaneAtFault(t *testing.T) {
	type (
		B = *ptxgen.Builder
		P = ptxgen.Global
	)
	shared := func(b B) ptxgen.Shared { return b.Shared(64, 16) }
	for _, c := range []struct {
		kind emu.FaultKind
		says string
		body body
	}{
		{emu.OutOfBounds, "4 bytes at offset 100 of device 1's allocation of 102", func(_ B, p P) { p.AddN(100).LoadU32() }},
		{emu.OutOfBounds, "in no allocation", func(b B, p P) { p.AddN(-4).Store(b.U32(0)) }},
		{emu.OutOfBounds, "at 0x0,", func(b B, _ P) { ptxgen.GlobalAt(b.U64(0)).LoadU8() }},
		{emu.OutOfBounds, "at 0xffffffffffffffff,", func(b B, _ P) { ptxgen.GlobalAt(b.U64(1<<64 - 1)).LoadU64() }},
		{emu.OutOfBounds, "offset 64 of shared memory, which has 64", func(b B, _ P) { shared(b).AddN(64).LoadU8() }},
		{emu.OutOfBounds, "offset -4 of shared", func(b B, _ P) { shared(b).AddN(-4).Store(b.U32(0)) }},
		{emu.OutOfBounds, "32 bytes at offset 80", func(b B, p P) { b.BulkStore(p.AddN(80), shared(b), b.U32(32)) }},
		{emu.OutOfBounds, "80 bytes at offset 0 of shared", func(b B, p P) { b.BulkLoad(shared(b), p, b.U32(80), newMbarrier(b)) }},
		{emu.Misaligned, "16 bytes", func(_ B, p P) { p.AddN(8).LoadVec(4) }},
		{emu.Misaligned, "2 bytes", func(b B, _ P) { shared(b).AddN(1).StoreU16(b.U32(0)) }},
		{emu.Misaligned, "mbarrier", func(b B, _ P) { ptxgen.MbarrierAt(shared(b).AddN(4)).Init(1) }},
		{emu.DivideByZero, "is 9", func(b B, p P) { b.U32(9).Div(p.LoadU32()) }},
		{emu.DivideByZero, "is -9", func(b B, p P) { b.S64(-9).Rem(p.LoadU64().S64()) }},
		{emu.Divergent, "31 are missing", func(b B, _ P) { b.SyncBlock() }},
		{emu.Divergent, "31 are missing", func(b B, _ P) { b.SyncWarp() }},
		{emu.Divergent, "31 are missing", func(b B, _ P) { b.Lane().FromLaneN(0) }},
		{emu.Divergent, "31 are missing", func(b B, _ P) { b.Lane().Reduce(ptxgen.Sum) }},
		{emu.Divergent, "31 are missing", func(b B, _ P) { b.Bool(true).Ballot() }},
		{emu.Divergent, "31 are missing", func(b B, _ P) { b.Bool(true).Any() }},
		{emu.BadMbarrier, "not initialised", func(b B, _ P) { ptxgen.MbarrierAt(shared(b)).TryWait(b.U32(0)) }},
		{emu.BadMbarrier, "not initialised", func(b B, p P) { b.BulkLoad(shared(b), p, b.U32(16), ptxgen.MbarrierAt(shared(b))) }},
		{emu.BadMbarrier, "not initialised", func(b B, _ P) {
			at := shared(b)
			ptxgen.MbarrierAt(at).Init(1)
			at.Store(b.U32(0))
			ptxgen.MbarrierAt(at).Arrive(b.U32(0))
		}},
		{emu.BadMbarrier, "parity of 5", func(b B, _ P) { newMbarrier(b).TryWait(b.Lane()) }},
		{emu.BadMbarrier, "it can count", func(b B, _ P) { newMbarrier(b).Arrive(b.Lane().ShlN(20)) }},
		{emu.BadMbarrier, "1 arrivals in one phase", func(b B, _ P) {
			m := newMbarrier(b)
			m.Arrive(b.U32(16))
			m.Arrive(b.U32(0))
		}},
		{emu.BadBulkCopy, "5 bytes", func(b B, p P) { b.BulkStore(p, shared(b), b.Lane()) }},
		{emu.BadBulkCopy, "multiples of 16", func(b B, p P) { b.BulkStore(p.AddN(8), shared(b), b.U32(16)) }},
		{emu.BadBulkCopy, "offset 8 of shared", func(b B, p P) { b.BulkLoad(shared(b).AddN(8), p, b.U32(16), newMbarrier(b)) }},
		{emu.BadBulkCopy, "load in flight", func(b B, p P) {
			b.BulkLoad(shared(b), p, b.U32(16), newMbarrier(b))
		}},
		{emu.BadBulkCopy, "commit it and wait", func(b B, p P) {
			b.BulkStore(p, shared(b), b.U32(16))
			b.BulkWait(0)
		}},
	} {
		t.Run(string(c.kind), func(t *testing.T) {
			m := newMachine(t, 1)
			bystander, r := newRank(t, m, 0), newRank(t, m, 0)
			r.launch(build(2, func(b B, p P) {
				b.If(b.Block().EqN(2).And(b.Thread().EqN(37)), func() { c.body(b, p) })
			}), 3, r.alloc(102))
			f := faultOf(t, r.sync(), c.kind)
			assert.ErrorContains(t, f, c.says)
			assert.Regexp(t, `kernel subject, device 1, block 2, warp 1, lane 5, at emu/fault_test.go:\d+ < emu/fault_test.go:\d+`, f.Error())
			assert.Same(t, f, r.sync())
			assert.Same(t, f, bystander.sync())
		})
	}
}

func TestOneLaneOfAWholeWarpFaults(t *testing.T) {
	r := lone(t, 1)
	r.launch(build(1, func(b *ptxgen.Builder, p ptxgen.Global) { p.Index(b.Lane(), 4).LoadU32() }), 1, r.alloc(4*20))
	assert.Equal(t, 20, faultOf(t, r.sync(), emu.OutOfBounds).Site.Lane)
}

func TestWhoMayTouchWhat(t *testing.T) {
	memories := map[string]func(r rank) gpu.Ptr{
		"private": func(r rank) gpu.Ptr { return must(r.Alloc(4, gpu.Private)) },
		"peer":    func(r rank) gpu.Ptr { return r.alloc(4) },
		"host":    func(r rank) gpu.Ptr { return must(r.AllocHost(4)).Ptr },
	}
	for _, c := range []struct {
		memory  string
		node    int
		fabric  bool
		refusal string
	}{
		{"private", 0, false, "another device's private memory"},
		{"private", 0, true, "another device's private memory"},
		{"peer", 0, false, ""},
		{"peer", 1, false, "another node's memory"},
		{"peer", 1, true, ""},
		{"host", 0, false, "another device's host memory"},
		{"host", 1, true, ""},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			m := newMachine(t, 1)
			owner, visitor := newRank(t, m, 0), newRank(t, m, c.node)
			p := memories[c.memory](owner)
			l := visitor.prepare(build(1, raiseFlag), 1, p)
			l.Fabric = c.fabric
			require.NoError(t, visitor.stream.Launch(l))
			if err := visitor.sync(); c.refusal != "" {
				assert.ErrorContains(t, faultOf(t, err, emu.Forbidden), c.refusal)
			} else {
				assert.EqualValues(t, 1, owner.word(p))
			}
		})
	}
}

func TestAtomicOnHostMemoryFaults(t *testing.T) {
	r := lone(t, 1)
	r.launch(build(1, func(b *ptxgen.Builder, p ptxgen.Global) {
		ptxgen.Atomic(p, ptxgen.Sum, b.U32(1), ptxgen.Relaxed(ptxgen.Sys))
	}), 1, must(r.AllocHost(4)).Ptr)
	assert.ErrorContains(t, faultOf(t, r.sync(), emu.Forbidden), "no atomics")
}

func TestFreedMemoryFaults(t *testing.T) {
	for name, queue := range map[string]func(r rank, p gpu.Ptr){
		"a queued kernel": func(r rank, p gpu.Ptr) { r.launch(build(1, raiseFlag), 1, p) },
		"a queued fill":   func(r rank, p gpu.Ptr) { check(r.stream.Fill(p, 1, 4)) },
		"a parked warp": func(r rank, p gpu.Ptr) {
			r.launch(build(1, awaitFlag), 1, p)
			other := rank{r.Device, must(r.NewStream()), r.t}
			other.launch(build(1, awaitFlagFor(1e9)), 1, r.alloc(4))
			check(other.sync())
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := lone(t, 1)
			p := r.alloc(4)
			queue(r, p)
			require.NoError(t, r.Free(p))
			r.alloc(4) // must not take its place
			assert.ErrorContains(t, faultOf(t, r.sync(), emu.Freed), fmt.Sprintf("%#x", p))
		})
	}
}

func TestDeadlockListsTheWaiters(t *testing.T) {
	m := newMachine(t, 1)
	ranks := []rank{newRank(t, m, 0), newRank(t, m, 0)}
	k := build(3, func(b *ptxgen.Builder, p ptxgen.Global) {
		warp := b.Warp()
		b.If(warp.EqN(0), func() { awaitFlag(b, p) })
		b.If(warp.EqN(1), b.NewBarrier(2).Sync) // warp 2 exits without coming
	})
	errs := m.Together(devices(ranks...), func(i int) error {
		if i == 0 {
			return nil
		}
		ranks[i].launch(k, 10, ranks[i].alloc(4))
		return ranks[i].sync()
	})
	require.NoError(t, errs[0])
	f := faultOf(t, errs[1], emu.Deadlock)
	assert.Len(t, f.Waiters, 20)
	assert.Regexp(t, `kernel subject at emu/rig_test.go:\d+ < emu/fault_test.go:.*: device 1 block 0 warp 0, .* and 2 more\n`, f.Error())
	assert.Regexp(t, `kernel subject at emu/fault_test.go:\d+.*: device 1 block 0 warp 1, `, f.Error())
}
