package loopback_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ibgda/loopback"
	"github.com/warpbell/warpbell/internal/cluster"
	"github.com/warpbell/warpbell/internal/cluster/clustertest"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

var plain = ibgda.Options{Depth: 8, Scope: ptxgen.GPU}

func TestWritesOfEverySizeAndAlignmentArrive(t *testing.T) {
	writes := []struct{ to, from, size int }{
		{128, 256, 16}, {200, 256, 0}, {201, 301, 1}, {256, 512, 1000}, {2048, 515, 64}, {4096, 4096, 300_000}, {windowBytes - 32, windowBytes - 32, 32},
	}
	clustertest.OnEachGPU(t, func(t *testing.T, g cluster.GPU) {
		for _, opts := range []ibgda.Options{
			plain,
			{Depth: 2, Scope: ptxgen.Sys, Completions: ibgda.Collapsed},
			{Depth: 4, Scope: ptxgen.Sys, Placement: ibgda.OnHost},
		} {
			t.Run(fmt.Sprintf("%+v", opts), func(t *testing.T) {
				r := newRig(t, g, opts)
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
				require.Equal(t, uint64(0xffffffff), binary.LittleEndian.Uint64(r.read(0, r.local.Start, 8)), "the last old value")
			})
		}
	})
}

func TestManyWarpsShareAQueuePastTheSixteenBitWrap(t *testing.T) {
	const warps, posts, batch = 6, 1850, 3 // twice, so 66,600 requests
	clustertest.OnEachGPU(t, func(t *testing.T, g cluster.GPU) {
		for _, opts := range []ibgda.Options{
			{Depth: 4, Scope: ptxgen.GPU},
			{Depth: 32768, Scope: ptxgen.GPU, Completions: ibgda.Collapsed},
		} {
			r := newRig(t, g, opts)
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
		r := newRig(t, g, plain)
		f, _ := r.serve(1, func(b *ptxgen.Builder, w warp.Waiter, q ibgda.Queue) {
			q.Await(w, q.Post(w, ibgda.Put(b.U64(windowBytes-8), b.U64(128), b.U32(16)), ibgda.Signal(b.U64(0), b.U64(1))))
		})
		err, ok := ibgda.AsCompletionError(f)
		require.True(t, ok)
		require.Equal(t, &ibgda.CompletionError{QP: loopback.FirstNumber, Peer: 1, Syndrome: 0x13}, err)
		require.Equal(t, windowBytes, bytes.Count(r.remoteBytes(), []byte{0}), "neither the write nor its signal")
	})
}

func TestNewRefusesABadConfig(t *testing.T) {
	dev := clustertest.Open(t, cluster.Options{GPU: cluster.Emu, Nodes: 1, RanksPerNode: 1}).Ranks[0].Device
	two := ibgda.PerSM(0, 2, 1, 1)
	for text, c := range map[string]loopback.Config{
		"one node needs no engine": {Plan: ibgda.PerSM(0, 1, 2, 1), Options: plain, Windows: make([]loopback.Window, 2), SMs: 1},
		"1 windows for 2 ranks":    {Plan: two, Options: plain, Windows: make([]loopback.Window, 1), SMs: 1},
		"on 0 SMs":                 {Plan: two, Options: plain, Windows: make([]loopback.Window, 2), SMs: 0},
		"queue depth of 0":         {Plan: two, Options: ibgda.Options{}, Windows: make([]loopback.Window, 2), SMs: 1},
		"use fewer SMs":            {Plan: ibgda.PerSM(0, 1024, 1, 65), Options: plain, Windows: make([]loopback.Window, 1024), SMs: 1},
	} {
		_, err := loopback.New(t.Context(), dev, c)
		require.ErrorContains(t, err, text)
	}
}
