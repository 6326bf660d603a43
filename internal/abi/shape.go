package abi

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/numfmt"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/ir"
)

// Limits of a Shape.
const (
	MaxTopK     = ptxgen.WarpSize // a lane for each of a token's experts
	MaxExperts  = 4096
	MaxRanks    = 1024
	MaxInFlight = 8
	// MaxRanksPerNode is the size of the largest NVLink domain.
	MaxRanksPerNode = 72

	maxHidden      = 32768
	maxTokens      = 1 << SourceTokenBits
	maxSMs         = 192
	maxChunkTokens = 64
	maxRingChunks  = 16
	maxLowTokens   = 4096
	maxPeerLatency = time.Millisecond
)

// WorkerWarps is how many warps of a block move rows. Some kernels have further warps for other roles.
const WorkerWarps = 16

// Shape is all that kernels are specialised for. kernels.Shape explains the fields.
type Shape struct {
	Nodes, RanksPerNode, SMs            int
	MaxTokens, Hidden, Experts, TopK    int
	Expanded, AllowRepeats              bool
	BothLayouts                         bool
	LocalReduce, NaNOnRefusal           bool
	StridedScales, RowSources           bool
	ChunkTokens, RingChunks, PieceBytes int
	SharedBytes, CacheBytes             int
	PeerLatency                         time.Duration

	Queues   ibgda.Options
	Strategy ibgda.Strategy
	Probe    ibgda.Probe

	LowLatency struct {
		MaxTokens, InFlight int
		Masking             bool
	}
}

// Validate names the first limit that s is past.
func (s Shape) Validate() error {
	if budget := s.SharedBudget(); budget < minSharedBytes || budget > ir.MaxSharedBytes {
		return fmt.Errorf("a block has %d bytes of shared memory: the kernels are for %d to %d",
			budget, minSharedBytes, ir.MaxSharedBytes)
	}
	low := s.LowLatency
	hasLow := low != Shape{}.LowLatency
	for _, f := range []struct {
		applies    bool
		name       string
		value, max int
	}{
		{s.MaxTokens != 0 || low.MaxTokens == 0, "the cap on tokens", s.MaxTokens, maxTokens},
		{hasLow, "the cap on tokens in low-latency mode", low.MaxTokens, maxLowTokens},
		{hasLow, "the number of calls in flight", low.InFlight, MaxInFlight},
		{true, "the number of nodes", s.Nodes, MaxRanks},
		{true, "the number of ranks per node", s.RanksPerNode, MaxRanksPerNode},
		{true, "the number of ranks", s.Ranks(), MaxRanks},
		{true, "the number of SMs", s.SMs, maxSMs},
		{true, "the hidden size", s.Hidden, maxHidden},
		{true, "the number of experts", s.Experts, MaxExperts},
		{true, "top-k", s.TopK, MaxTopK},
		{true, "the number of tokens in a chunk", s.ChunkTokens, maxChunkTokens},
		{true, "the number of chunks in a ring", s.RingChunks, maxRingChunks},
		{true, "the number of bytes in a staged piece", s.PieceBytes, s.MaxPieceBytes()},
	} {
		if f.applies && (f.value < 1 || f.value > f.max) {
			return fmt.Errorf("%s is %d: it must be from 1 to %d", f.name, f.value, f.max)
		}
	}
	// Only the expanded layout has a lower limit than the above. A place must fit a route's entry, apart from None.
	bins := s.widest().Bins()
	switch most := (1<<bins.PlaceBits - 1) / bins.RowsOfAToken; {
	case s.MaxTokens > most:
		return fmt.Errorf("the cap on tokens is %d: with the expanded layout it must be at most %d", s.MaxTokens, most)
	case s.PeerLatency < 0 || s.PeerLatency > maxPeerLatency:
		return fmt.Errorf("the peer latency is %v: it must be from 0 to %v", s.PeerLatency, maxPeerLatency)
	case s.Hidden%8 != 0:
		return fmt.Errorf("the hidden size is %d: it must be a multiple of 8", s.Hidden)
	case s.Experts%s.Ranks() != 0:
		return fmt.Errorf("%d experts do not divide among %d ranks: "+
			"the number of experts must be a multiple of the number of ranks", s.Experts, s.Ranks())
	}
	return cmp.Or(s.Queues.Validate(), s.Strategy.Validate(s.Queues.Depth), s.Probe.Validate())
}

// InLayout is s for the handles and the kernels of one row layout.
func (s Shape) InLayout(expanded bool) Shape {
	s.Expanded = expanded
	return s
}

// For is s as the kernel of a variant sees it.
func (s Shape) For(v Variant) Shape {
	if s.BothLayouts {
		return s.InLayout(v.Expanded)
	}
	return s
}

// HasExpanded reports whether any handle can have the expanded layout.
func (s Shape) HasExpanded() bool { return s.Expanded || s.BothLayouts }

// widest is s in its layout that has the most bins. What both layouts share is sized for that one.
func (s Shape) widest() Shape { return s.InLayout(s.HasExpanded()) }

// Ranks is the number of ranks in the job.
func (s Shape) Ranks() int { return s.Nodes * s.RanksPerNode }

// LocalExperts is the number of experts on each rank.
func (s Shape) LocalExperts() int { return s.Experts / s.Ranks() }

// WideRowBytes is the size of a BF16 row.
func (s Shape) WideRowBytes() int { return numfmt.Wide.RowBytes(s.Hidden) }

// Reconnects reports whether a rank's window and queues can be replaced, as unmasking does on several nodes.
func (s Shape) Reconnects() bool { return s.LowLatency.Masking && s.Nodes > 1 }

// Network is what a rank asks of its engine.
func (s Shape) Network(rank ibgda.Rank) ibgda.Spec {
	plan := ibgda.Plan{Rank: rank, Nodes: s.Nodes, RanksPerNode: s.RanksPerNode, SMs: s.SMs}
	if s.MaxTokens > 0 {
		plan = plan.With(ibgda.PlanByNode(rank, s.Nodes, s.RanksPerNode, s.SMs))
	}
	if s.LowLatency.MaxTokens > 0 {
		plan = plan.With(ibgda.PlanByRank(rank, s.Nodes, s.RanksPerNode, s.SMs))
	}
	spec := ibgda.Spec{Plan: plan, Depth: s.Queues.Depth, WindowBytes: s.Memory().WindowBytes}
	// A counter is for one source and, if blocks or stripes post apart, for one of them.
	spec.SeparateCounters = true
	return spec.With(s.Strategy, s.Probe)
}

// Senders is how many of a block's workers are senders in normal mode. Each of the others is a sender's forwarder.
func (s Shape) Senders() int {
	if s.Nodes == 1 {
		return WorkerWarps
	}
	return WorkerWarps / 2
}

// Channels is the number of a rank's senders. Each takes one run of its tokens.
func (s Shape) Channels() int { return s.SMs * s.Senders() }

// ChannelTokens is the most tokens that one channel has in a call. A longer chunk would never fill.
func (s Shape) ChannelTokens() int { return CeilDiv(s.MaxTokens, s.Channels()) }

// ChannelStart is the first token of a channel, when the rank has that many. Channels differ by one token at most.
func (s Shape) ChannelStart(channel, tokens ptxgen.U32) ptxgen.U32 {
	return channel.Mul(tokens).DivN(s.Channels())
}

// FanOut is the most rows that a token can have on one node.
func (s Shape) FanOut() int { return min(s.TopK, s.Bins().PerNode*s.Bins().RowsOfAToken) }

// RowsOnARank is the most rows that a token can have on one rank, in normal mode.
func (s Shape) RowsOnARank() int { return min(s.TopK, s.Bins().PerRank*s.Bins().RowsOfAToken) }

// StagingWorkers is how many workers a block has in a combine that stages rows. With local reduction the copy warps sum
// more rows than the workers, and on one node they take over half of those warps' registers.
func (s Shape) StagingWorkers() int {
	if s.Nodes == 1 && s.LocalReduce && s.Expanded {
		return WorkerWarps / 2
	}
	return WorkerWarps
}

// BlockCacheBytes is a block's share of the L2 cache.
func (s Shape) BlockCacheBytes() int {
	if s.CacheBytes <= 0 {
		return math.MaxInt32
	}
	return s.CacheBytes / s.SMs
}
