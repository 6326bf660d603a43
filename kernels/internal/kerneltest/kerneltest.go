// Package kerneltest launches kernels by hand, for a job of one emulated rank. Jobs of several ranks are tested through
// package ep, under tests.
package kerneltest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/gpu/emu"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/internal/cleanup"
	"github.com/warpbell/warpbell/internal/numfmt"
	"github.com/warpbell/warpbell/ptxgen"
)

// Rank has the memory of one buffer and one handle.
type Rank struct {
	Shape  abi.Shape
	Memory *abi.Memory
	Status gpu.HostMemory
	Call   abi.Call // with what every call has in common

	t      *testing.T
	owned  *cleanup.Set
	stream gpu.Stream
}

// New makes a rank with both modes, four experts, top-2, rows of eight channels, and room for four tokens.
func New(t *testing.T, expanded bool) *Rank {
	s := abi.Shape{
		Nodes: 1, RanksPerNode: 1, SMs: 2, MaxTokens: 4, Hidden: 8, Experts: 4, TopK: 2, Expanded: expanded,
		ChunkTokens: 1, RingChunks: 2, PieceBytes: abi.Shape{}.MaxPieceBytes(),
	}
	s.Queues.Depth, s.Queues.Scope = 2, ptxgen.GPU
	s.LowLatency.MaxTokens, s.LowLatency.InFlight = 4, 1
	require.NoError(t, s.Validate())

	machine := emu.New(emu.Options{})
	t.Cleanup(machine.Close)
	o := cleanup.New(machine.NewDevice(0))
	r := &Rank{Shape: s, Memory: s.Memory(), Status: o.Host(abi.StatusBytes), t: t, owned: o, stream: o.Stream()}
	r.Call = abi.Call{
		Arena:   o.Alloc(r.Memory.ArenaBytes, gpu.Peer),
		Handle:  o.Alloc(max(s.HandleBytes(s.MaxTokens), r.Memory.Low.Handle.Bytes), gpu.Private),
		Status:  r.Status.Ptr,
		Timeout: time.Second,
		Owner:   1,
	}
	require.NoError(t, o.Err())
	Store(r, r.Memory.Peers.Host(r.Call.Arena), r.Call.Arena)
	return r
}

// Generator is that of one operation.
type Generator func(abi.Shape, abi.Variant) (*ptxgen.Kernel, error)

// Run generates a kernel, and runs it to its end.
func (r *Rank) Run(generate Generator, v abi.Variant, args []uint64) {
	k, err := generate(r.Shape, v)
	require.NoError(r.t, err)
	require.NoError(r.t, r.stream.Launch(gpu.Launch{Func: r.owned.Load(k), Blocks: r.Shape.SMs, Args: args}))
	require.NoError(r.t, r.stream.Sync(r.t.Context()))
}

// Upload puts numbers on the device.
func Upload[T numfmt.Number](r *Rank, values ...T) gpu.Ptr {
	return r.owned.Upload(r.t.Context(), r.stream, numfmt.Bytes(values))
}

// Store puts numbers at an address.
func Store[T numfmt.Number](r *Rank, at gpu.Ptr, values ...T) {
	require.NoError(r.t, r.stream.Upload(r.t.Context(), at, numfmt.Bytes(values)))
}

// Download reads n numbers.
func Download[T numfmt.Number](r *Rank, at gpu.Ptr, n int) []T {
	values := make([]T, n)
	require.NoError(r.t, r.stream.Download(r.t.Context(), numfmt.Bytes(values), at))
	return values
}

// Rows uploads a BF16 row for each value, with that value in every channel.
func (r *Rank) Rows(values ...float32) gpu.Ptr {
	var rows []numfmt.BF16
	for _, v := range values {
		for range r.Shape.Hidden {
			rows = append(rows, numfmt.ToBF16(v))
		}
	}
	return Upload(r, rows...)
}

// Values is the last channel of each of n BF16 rows.
func (r *Rank) Values(at gpu.Ptr, n int) (values []float32) {
	rows := Download[numfmt.BF16](r, at, n*r.Shape.Hidden)
	for i := range n {
		values = append(values, rows[(i+1)*r.Shape.Hidden-1].Float32())
	}
	return values
}

// Counts reads the handle of normal mode.
func (r *Rank) Counts() abi.Counts {
	counts, err := r.Memory.ReadCounts(func(raw []byte) error {
		return r.stream.Download(r.t.Context(), raw, r.Call.Handle)
	})
	require.NoError(r.t, err)
	return counts
}

// Layout is the arguments of a layout of some indices.
func (r *Rank) Layout(alignment int, indices ...int64) []uint64 {
	call := abi.LayoutCall{
		Handle: r.Call.Handle, Owner: r.Call.Owner, Room: r.Shape.MaxTokens, ExpertAlignment: alignment,
		Indices: Upload(r, indices...), IndexBytes: 8, Tokens: len(indices) / r.Shape.TopK,
	}
	return call.AppendArgs(nil)
}
