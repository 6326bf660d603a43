package emu_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ptxgen"
)

// BenchmarkSumBF16 adds rows of BF16 with 16-byte loads, as combine does. Its bytes are those read.
func BenchmarkSumBF16(b *testing.B) {
	const rows, rowBytes, blocks, warps = 8, 1 << 20, 8, 16
	k := build(warps, func(b *ptxgen.Builder, p ptxgen.Global) {
		first := b.Block().MulN(b.Threads()).Add(b.Thread())
		b.For(first, b.U32(rowBytes/16), b.U32(blocks*b.Threads()), func(i ptxgen.U32) {
			at := p.Index(i, 16)
			var sums [8]ptxgen.Var[ptxgen.F32]
			for j := range sums {
				sums[j] = ptxgen.NewVar(b.F32(0))
			}
			b.For(b.U32(0), b.U32(rows), b.U32(1), func(row ptxgen.U32) {
				for j, word := range at.Index(row, rowBytes).LoadVec(4) {
					lo, hi := ptxgen.UnpackBF16(word)
					sums[2*j].Set(sums[2*j].Get().Add(lo))
					sums[2*j+1].Set(sums[2*j+1].Get().Add(hi))
				}
			})
			packed := make([]ptxgen.U32, 4)
			for j := range packed {
				packed[j] = ptxgen.PackBF16(sums[2*j].Get(), sums[2*j+1].Get())
			}
			at.AddN(rows * rowBytes).StoreVec(packed)
		})
	})
	r := lone(b, 1)
	p := r.alloc((rows + 1) * rowBytes)
	require.NoError(b, r.stream.Fill(p, 0x3F, rows*rowBytes))
	b.SetBytes(rows * rowBytes)
	for b.Loop() {
		r.launch(k, blocks, p)
		require.NoError(b, r.sync())
	}
	require.EqualValues(b, 0x40BF40BF, r.word(p.Add(rows*rowBytes)))
}

// BenchmarkAllRanks is the fixed cost of a call on a large cluster: every warp starts, meets the others and exits.
func BenchmarkAllRanks(b *testing.B) {
	const ranks, blocks, warps = 48, 8, 24
	k := build(warps, func(b *ptxgen.Builder, p ptxgen.Global) {
		b.Shared(200<<10, 16).Index(b.Thread(), 4).Store(b.Thread())
		b.SyncBlock()
		ticket := ptxgen.Atomic(p, ptxgen.Sum, b.U32(1), ptxgen.Relaxed(ptxgen.Sys), ptxgen.When(b.Lane().EqN(0)))
		goal := ticket.FromLaneN(0).DivN(ranks * blocks * warps).AddN(1).MulN(ranks * blocks * warps)
		b.Poll(func(exit ptxgen.Exit) { exit.If(p.LoadU32(ptxgen.Acquire(ptxgen.Sys)).Ge(goal)) })
	})
	m := newMachine(b, 1)
	var all []rank
	for range ranks {
		all = append(all, newRank(b, m, 0))
	}
	counter := must(all[0].Alloc(4, gpu.Peer))
	for b.Loop() {
		require.NoError(b, errors.Join(m.Together(devices(all...), func(i int) error {
			all[i].launch(k, blocks, counter)
			return all[i].sync()
		})...))
	}
}
