package kernels

import (
	"time"

	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
)

// Shape is all that kernels are specialised for. But for Queues, it is the same on every rank.
// The Shape methods of package ep fill one in from a Config, with the tuning that a buffer would have.
type Shape struct {
	Nodes, RanksPerNode int
	SMs                 int // blocks of a grid
	MaxTokens           int // of a rank, in one call of normal mode; 0 leaves that mode out
	Hidden              int
	Experts             int
	TopK                int
	Expanded            bool // normal mode has a row for each (token, expert) instead of each (token, rank)
	AllowRepeats        bool // a token may name an expert in several slots
	BothLayouts         bool // normal mode has kernels for either value of Expanded
	LocalReduce         bool // in combine, a rank first sums its own rows of a token
	NaNOnRefusal        bool // a combine that is refused, or fails, writes NaN
	StridedScales       bool // normal dispatch takes the strides of its scales from the call
	RowSources          bool // dispatch can write where each row came from

	ChunkTokens int // the most tokens in one RDMA write
	RingChunks  int // chunks that one warp may have on their way to one node
	PieceBytes  int // about the most of one row that combine stages at a time
	// SharedBytes is the shared memory of a block on the job's smallest GPU, if that is less than sm_90's 227 KiB.
	// Otherwise it is zero.
	SharedBytes int
	// CacheBytes is a rank's share of the L2 cache, on the card where that is least. The kernels stage no more rows at
	// a time than stay in it. Zero sets no limit.
	CacheBytes int
	// PeerLatency, if not zero, is the modelled round trip to the memory of another rank of the node.
	PeerLatency time.Duration

	Queues   ibgda.Options // all but its Depth is up to the rank's engine
	Strategy ibgda.Strategy
	Probe    ibgda.Probe

	LowLatency LowLatencyShape
}

// LowLatencyShape is the part of a [Shape] for low-latency mode. Its zero value leaves that mode out.
type LowLatencyShape = struct {
	MaxTokens int  // of a rank, in one call
	InFlight  int  // calls that can have been sent and not yet received
	Masking   bool // a late rank is left out instead of failing the call
}

func (s Shape) internal() abi.Shape {
	return abi.Shape{
		Nodes: s.Nodes, RanksPerNode: s.RanksPerNode, SMs: s.SMs,
		MaxTokens: s.MaxTokens, Hidden: s.Hidden, Experts: s.Experts, TopK: s.TopK,
		Expanded: s.Expanded, AllowRepeats: s.AllowRepeats, BothLayouts: s.BothLayouts,
		NaNOnRefusal: s.NaNOnRefusal, StridedScales: s.StridedScales, RowSources: s.RowSources,
		LocalReduce: s.LocalReduce, PeerLatency: s.PeerLatency, CacheBytes: s.CacheBytes,
		ChunkTokens: s.ChunkTokens, RingChunks: s.RingChunks, PieceBytes: s.PieceBytes, SharedBytes: s.SharedBytes,
		Queues: s.Queues, Strategy: s.Strategy, Probe: s.Probe, LowLatency: s.LowLatency,
	}
}

// Ranks is the number of ranks in the job.
func (s Shape) Ranks() int { return s.Nodes * s.RanksPerNode }

// LocalExperts is the number of experts on each rank.
func (s Shape) LocalExperts() int { return s.Experts / max(s.Ranks(), 1) }

// Validate names the first limit that s is past.
func (s Shape) Validate() error { return s.internal().Validate() }

// Network is the queue pairs and the window that a rank's kernels need of an engine. It is zero unless s is valid.
func (s Shape) Network(rank ibgda.Rank) ibgda.Spec {
	if s.Validate() != nil {
		return ibgda.Spec{}
	}
	return s.internal().Network(rank)
}

// Variants lists the kernels of the modes that s has.
func (s Shape) Variants() (all []Variant) {
	for _, v := range s.internal().Variants() {
		all = append(all, Variant{Op: Op(v.Op), Format: v.Format.String(), Ordinary: v.Ordinary, Expanded: v.Expanded})
	}
	return all
}
