package loopback_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ibgda/loopback"
	"github.com/warpbell/warpbell/internal/cluster"
	"github.com/warpbell/warpbell/internal/cluster/clustertest"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

func TestWritesOfEverySizeAndAlignmentArrive(t *testing.T) {
	writes := []struct{ to, from, size int }{
		{128, 256, 16}, {200, 256, 0}, {201, 301, 1}, {256, 512, 1000}, {2048, 515, 64}, {4096, 4096, 300_000}, {windowBytes - 32, windowBytes - 32, 32},
	}
	clustertest.OnEachGPU(t, func(t *testing.T, g cluster.GPU) {
		for depth, d := range map[int]loopback.Driver{
			8: {},
			2: {Scope: ptxgen.Sys, Completions: ibgda.Collapsed},
			4: {Placement: ibgda.OnHost, SMs: 2},
		} {
			t.Run(fmt.Sprintf("%+v", d), func(t *testing.T) {
				r := newRig(t, g, d, depth)
				f, failed := r.serve(1, func(b *ptxgen.Builder, w warp.Waiter, q ibgda.Queue) {
					for _, c := range writes {
						q.Post(w, ibgda.Put(b.U64(uint64(c.to)), b.U64(uint64(c.from)), b.U32(c.size)))
					}
					q.Post(w, ibgda.PutInline(b.U64(3), b.U32(0x04030201), b.U32(0x08070605)))
					q.Post(w, ibgda.Signal(b.U64(16), b.U64(0xffffffff)), ibgda.Signal(b.U64(16), b.U64(2)))
					q.Quiet(w, warp.IsLeader(b))
				})
				require.False(t, failed, "%+v", f)

				want := make([]byte, windowBytes)
				for _, c := range writes {
					copy(want[c.to:], r.pattern[c.from:c.from+c.size])
				}
				copy(want[3:], []byte{1, 2, 3, 4, 5, 6, 7, 8})
				binary.LittleEndian.PutUint64(want[16:], 1<<32+1)
				require.True(t, bytes.Equal(want, r.remoteBytes()))
				require.Equal(t, uint64(0xffffffff), binary.LittleEndian.Uint64(r.read(0, r.Window(), 8)), "the last old value")
			})
		}
	})
}

func TestManyWarpsShareAQueuePastTheSixteenBitWrap(t *testing.T) {
	const warps, posts, batch = 6, 1850, 3 // twice, so 66,600 requests
	clustertest.OnEachGPU(t, func(t *testing.T, g cluster.GPU) {
		for depth, kind := range map[int]ibgda.CompletionKind{4: ibgda.Ring, 32768: ibgda.Collapsed} {
			r := newRig(t, g, loopback.Driver{Completions: kind}, depth)
			for range 2 {
				f, failed := r.serve(warps, func(b *ptxgen.Builder, w warp.Waiter, q ibgda.Queue) {
					counter := b.Warp().MulN(8).U64()
					b.For(b.U32(0), b.U32(posts), b.U32(1), func(i ptxgen.U32) {
						requests := make([]ibgda.Request, batch)
						for j := range requests {
							requests[j] = ibgda.Signal(counter, i.MulN(batch).AddN(j+1).U64())
						}
						q.Post(w, requests...)
					})
					q.Quiet(w, warp.IsLeader(b))
				})
				require.False(t, failed, "%+v", f)
			}
			// A request that was lost, repeated or overwritten would change the sum.
			got := r.remoteBytes()
			for i := range warps {
				require.Equal(t, uint64(posts*batch*(posts*batch+1)), binary.LittleEndian.Uint64(got[8*i:]))
			}
		}
	})
}

func TestAWriteOutsideTheWindowReachesTheKernelAsAnError(t *testing.T) {
	clustertest.OnEachGPU(t, func(t *testing.T, g cluster.GPU) {
		r := newRig(t, g, loopback.Driver{}, 8)
		f, _ := r.serve(1, func(b *ptxgen.Builder, w warp.Waiter, q ibgda.Queue) {
			q.Await(w, q.Post(w, ibgda.Put(b.U64(windowBytes-8), b.U64(128), b.U32(16)), ibgda.Signal(b.U64(0), b.U64(1))))
		})
		err, ok := ibgda.AsCompletionError(f)
		require.True(t, ok)
		require.Equal(t, &ibgda.CompletionError{QP: r.Pairs()[0].Number, Peer: 1, Syndrome: 0x13}, err)
		require.Equal(t, windowBytes, bytes.Count(r.remoteBytes(), []byte{0}), "neither the write nor its signal")
	})
}

func TestBadSpecsAndOffersAreRefused(t *testing.T) {
	dev := clustertest.Open(t, cluster.Options{GPU: cluster.Emu, Nodes: 1, RanksPerNode: 1}).Ranks[0].Device
	for text, spoil := range map[string]func(*loopback.Driver, *ibgda.Spec){
		"one node needs no engine": func(_ *loopback.Driver, s *ibgda.Spec) { s.Plan = ibgda.PerSM(0, 1, 2, 1) },
		"use fewer SMs":            func(_ *loopback.Driver, s *ibgda.Spec) { s.Plan = ibgda.PerSM(0, 1024, 1, 65) },
		"queue depth of 0":         func(_ *loopback.Driver, s *ibgda.Spec) { s.Depth = 0 },
		"a window of 8 bytes":      func(_ *loopback.Driver, s *ibgda.Spec) { s.WindowBytes = 8 },
		"on 33 SMs":                func(d *loopback.Driver, _ *ibgda.Spec) { d.SMs = 33 },
	} {
		d, s := loopback.Driver{}, spec(0, 8)
		spoil(&d, &s)
		_, err := d.Open(t.Context(), dev, s)
		require.ErrorContains(t, err, text)
	}

	_, err := loopback.Driver{SMs: 8}.Kernel(gpu.Info{Name: "a card", SMs: 17}, spec(0, 8))
	require.ErrorContains(t, err, "they need 18, and a card has 17")

	e, err := loopback.Driver{}.Open(t.Context(), dev, spec(0, 8))
	require.NoError(t, err)
	require.ErrorContains(t, e.Connect(t.Context(), [][]byte{e.Offer()}), "1 offers for 2 ranks")
	require.ErrorContains(t, e.Connect(t.Context(), [][]byte{e.Offer(), []byte(`{"Process":"another"}`)}), "rank 1 has no loopback engine")
}
