package loopback_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ibgda/loopback"
	"github.com/warpbell/warpbell/internal/cluster"
	"github.com/warpbell/warpbell/internal/cluster/clustertest"
	"github.com/warpbell/warpbell/internal/own"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

const windowBytes = 1 << 20

// rig is the engine of rank 0, of two ranks on two nodes. Rank 0's window holds a pattern and rank 1's zeros.
type rig struct {
	*loopback.Engine
	t             *testing.T
	opts          ibgda.Options
	ranks         []*cluster.Rank
	local, remote loopback.Window
	pattern       []byte
}

func newRig(t *testing.T, g cluster.GPU, opts ibgda.Options) *rig {
	r := &rig{t: t, opts: opts, ranks: clustertest.Open(t, cluster.Options{GPU: g, Nodes: 2, RanksPerNode: 1}).Ranks}
	register := func(rank int) loopback.Window {
		start, err := r.ranks[rank].Device.Alloc(windowBytes, gpu.Peer)
		require.NoError(t, err)
		return loopback.Register(start, windowBytes)
	}
	r.local, r.remote = register(0), register(1)
	r.pattern = make([]byte, windowBytes)
	for i := range r.pattern {
		r.pattern[i] = byte(1 + i%251)
	}
	require.NoError(t, r.ranks[0].Stream.Upload(t.Context(), r.local.Start, r.pattern))

	var err error
	r.Engine, err = loopback.New(t.Context(), r.ranks[0].Device, loopback.Config{
		Plan: ibgda.PerSM(0, 2, 1, 1), Options: opts, Windows: []loopback.Window{r.local, r.remote}, SMs: 1,
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.Close()) })
	return r
}

// serve runs body in each of that many warps, which share the sender's queue, and returns their failure.
func (r *rig) serve(warps int, body func(b *ptxgen.Builder, w warp.Waiter, q ibgda.Queue)) (warp.Failure, bool) {
	kernel, err := ptxgen.Build("client", warps*ptxgen.WarpSize, func(b *ptxgen.Builder) {
		table := ibgda.OpenTable(b, r.opts, 2, b.ParamPtr("table"))
		dog := warp.Watchdog{Timeout: b.U64(uint64(5 * time.Second)), Abort: b.ParamPtr("abort"), Record: b.ParamPtr("record")}
		dog.Guard(b, func(w warp.Waiter) { body(b, w, table.Queue(ibgda.Sender, b.U32(1))) })
		b.SyncBlock()
		b.If(b.Thread().EqN(0), table.Finish)
	})
	require.NoError(r.t, err)
	o, stream := own.New(r.ranks[0].Device), r.ranks[0].Stream
	record := o.Host(warp.FailureBytes)
	launch := gpu.Launch{Func: o.Load(kernel), Blocks: 1, Args: []uint64{uint64(r.Table()), uint64(o.Alloc(4, gpu.Private)), uint64(record.Ptr)}}
	require.NoError(r.t, o.Err())
	require.NoError(r.t, r.Serve(stream, launch))
	require.NoError(r.t, stream.Sync(r.t.Context()))
	return warp.ReadFailure(func(offset int) uint64 { return record.Word(offset).Load() })
}

func (r *rig) read(rank int, at gpu.Ptr, size int) []byte {
	got := make([]byte, size)
	require.NoError(r.t, r.ranks[rank].Stream.Download(r.t.Context(), got, at))
	return got
}

func (r *rig) remoteBytes() []byte { return r.read(1, r.remote.Start, windowBytes) }
