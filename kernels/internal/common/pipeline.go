package common

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// MaxMbarriers is the most that a block should have in use. With 64, an SM of an H200 loaded a quarter as fast.
const MaxMbarriers = 32

const (
	maxSlots      = 14 // of a stage
	mbarrierBytes = 16 // the model of peer latency keeps a time behind each
)

// PipelineShape divides some shared memory among the pipelines of a block's warps.
type PipelineShape struct {
	Warps, Budget int
	Stages        int // 1 or 2; each has an mbarrier
	Step, Tail    int // a slot holds that many bytes of a source, and that many more with its last step
}

// Slots is how many a stage has.
func (s PipelineShape) Slots() int {
	stage := (s.Budget-abi.CacheLine)/s.Warps/s.Stages - mbarrierBytes
	return min(maxSlots, stage/s.slotBytes())
}

// Cut is s with the longest step that fits a stage, and that cuts a row into about equal parts.
func (s PipelineShape) Cut(rowBytes int) PipelineShape {
	if s.Step = abi.WarpBytes; s.Slots() == 0 { // the tail leaves no room
		s.Stages = 1
	}
	s.Step = rowBytes
	for steps := 2; s.Slots() == 0; steps++ {
		s.Step = abi.AlignUp(abi.CeilDiv(rowBytes, steps), abi.CacheLine)
	}
	return s
}

// ForSums is Cut for steps of whole vectors in every lane, and at most that many.
func (s PipelineShape) ForSums(rowBytes, vectors int) PipelineShape {
	for steps := abi.CeilDiv(rowBytes, vectors*abi.WarpBytes); s.Step == 0 || s.Slots() == 0; steps++ {
		s.Step = abi.AlignUp(abi.CeilDiv(rowBytes, steps), abi.WarpBytes)
	}
	return s
}

func (s PipelineShape) slotBytes() int { return s.Step + s.Tail }

// Pipeline is a warp's ring of slots in shared memory, which bulk (TMA) loads fill a stage at a time. A stage is filled
// again as soon as it has been used, so most of the ring stays in flight however far away the sources are.
type Pipeline struct {
	PipelineShape
	b                 *ptxgen.Builder
	buffer, mbarriers ptxgen.Shared
	round             ptxgen.Var[ptxgen.U32] // counts the stages that have been used
	taken             ptxgen.Var[ptxgen.U32] // slots of the stage at hand
}

// NewPipeline returns the Pipeline of the warp with that index among the shape's. A warp whose index is past
// those must not use it. A stage must have a slot.
func NewPipeline(b *ptxgen.Builder, index ptxgen.U32, s PipelineShape) Pipeline {
	p := Pipeline{PipelineShape: s, b: b, round: ptxgen.NewVar(b.U32(0)), taken: ptxgen.NewVar(b.U32(0))}
	ringBytes := s.Stages * s.Slots() * s.slotBytes()
	p.buffer = b.Shared(s.Warps*ringBytes, abi.CacheLine).Index(index, ringBytes)
	p.mbarriers = b.Shared(s.Warps*s.Stages*mbarrierBytes, mbarrierBytes).Index(index, s.Stages*mbarrierBytes)
	b.If(index.LtN(s.Warps).And(b.Lane().LtN(s.Stages)), func() { p.mbarrier(b.Lane()).Init(1) }) // fill has the fence
	return p
}

func (p Pipeline) mbarrier(round ptxgen.U32) ptxgen.Mbarrier {
	return ptxgen.MbarrierAt(p.mbarriers.Index(round.RemN(p.Stages), mbarrierBytes))
}

func (p Pipeline) slot(round, i ptxgen.U32) ptxgen.Shared {
	return p.buffer.Index(round.RemN(p.Stages).MulN(p.Slots()).Add(i), p.slotBytes())
}

// CopyEach copies some bytes for each active lane, whose sources nothing reads again soon. It runs meanwhile while the
// first are on their way.
func (p Pipeline) CopyEach(active ptxgen.Pred, to, from ptxgen.Global, bytes ptxgen.U32, meanwhile func()) {
	b := p.b
	feed := p.Start(Sources{Active: active, At: from, Bytes: bytes, Ends: &active, Once: true})
	meanwhile()
	warp.EachLane(b, active, func(lane ptxgen.U32) {
		b.For(b.U32(0), bytes.FromLane(lane), b.U32(p.Step), func(at ptxgen.U32) {
			feed.TakeAndStore(b.Lane().Eq(lane), to.Add(at.U64()), bytes.Sub(at).MinN(p.Step))
		})
	})
}

// Settle waits until the warp's bulk stores are written. A release by any of its lanes then covers them.
func (p Pipeline) Settle() {
	p.b.BulkWait(0)
	p.b.FenceAsyncGlobal() // the bulk stores, before the release that follows
	p.b.SyncWarp()
}
