package ep

import (
	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels"
)

// Shape is a job's topology and its [Config], with nothing left to choose. Its fields are as in Config; Queues.Depth
// is its QueueDepth, and Masking is whether MaskAfter is set.
type Shape = kernels.Shape

// LowLatencyShape is the part of a [Shape] for low-latency mode. It is zero if the buffer has no such mode.
type LowLatencyShape = kernels.LowLatencyShape

// Shape is what the kernels of a buffer are generated for, in a job of that topology whose ranks all share such a
// device in one process. It fills in the tuning that c leaves open, and gives the error that NewBuffer would for a
// Config that cannot run there. For other jobs pass the zero Info, which sets no limits, or ask [Group.Shape].
func (c Config) Shape(nodes, ranksPerNode int, device gpu.Info) (Shape, error) {
	return shapeOf(c.shapeOnOne(nodes, ranksPerNode, device))
}

func (c Config) shapeOnOne(nodes, ranksPerNode int, device gpu.Info) (abi.Shape, error) {
	return c.shape(nodes, ranksPerNode, []card{{device, nodes * ranksPerNode}})
}

// Shape is [Config.Shape] for this group's nodes and GPUs. It is not collective.
func (g *Group) Shape(c Config) (Shape, error) { return shapeOf(g.shape(c)) }

func shapeOf(s abi.Shape, err error) (Shape, error) {
	if err != nil {
		return Shape{}, err
	}
	return publicShape(s), nil
}

// Shape is what the buffer's kernels were generated for.
func (b *Buffer) Shape() Shape { return publicShape(b.shape) }

func publicShape(s abi.Shape) Shape {
	return Shape{
		Nodes: s.Nodes, RanksPerNode: s.RanksPerNode, SMs: s.SMs,
		MaxTokens: s.MaxTokens, Hidden: s.Hidden, Experts: s.Experts, TopK: s.TopK,
		Expanded: s.Expanded, AllowRepeats: s.AllowRepeats, BothLayouts: s.BothLayouts,
		NaNOnRefusal: s.NaNOnRefusal, StridedScales: s.StridedScales, RowSources: s.RowSources,
		LocalReduce: s.LocalReduce, PeerLatency: s.PeerLatency, CacheBytes: s.CacheBytes,
		ChunkTokens: s.ChunkTokens, RingChunks: s.RingChunks, PieceBytes: s.PieceBytes, SharedBytes: s.SharedBytes,
		Queues: s.Queues, Strategy: s.Strategy, Probe: s.Probe, LowLatency: s.LowLatency,
	}
}
