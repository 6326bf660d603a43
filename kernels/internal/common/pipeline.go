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

// Sources is some bytes to read in each active lane. Addresses and sizes are multiples of [ptxgen.BulkAlign].
//
// Neighbouring lanes form groups. The groups come one after another, and each a step at a time: the first step of all
// its lanes in rising order, then the second, and so on. The lanes of a group have the same number of bytes.
//
// If a source was written while this kernel ran, put [ptxgen.Builder.FenceAsyncGlobal] after its acquire.
type Sources struct {
	Active ptxgen.Pred
	At     ptxgen.Global
	Bytes  ptxgen.U32
	Ends   *ptxgen.Pred // holds in the last lane of each group; nil if all are one group
	Tail   *ptxgen.U32  // if set, so many further bytes come with the last step
	Once   bool         // nothing reads them again soon, so they should not push other data out of the L2 cache
}

// Feed is Sources on their way through a Pipeline. The warp must take every step before it starts another or ends.
type Feed struct {
	Pipeline
	sources Sources
	ends    ptxgen.U32             // a bit for each lane that ends a group
	next    ptxgen.Var[ptxgen.U64] // what the lane loads next
	left    ptxgen.Var[ptxgen.U32] // and how many bytes it has yet to load
	turn    ptxgen.Var[ptxgen.U32] // the lanes that have yet to load the step at hand
}

// Start fills the ring with the first steps.
func (p Pipeline) Start(s Sources) Feed {
	b := p.b
	f := Feed{Pipeline: p, sources: s, next: ptxgen.NewVar(s.At.Addr()), left: ptxgen.NewVar(s.Bytes.Mul(s.Active.U32()))}
	if s.Ends != nil {
		f.ends = s.Ends.Ballot()
	}
	f.turn = ptxgen.NewVar(f.firstGroup())
	p.round.Set(p.round.Get().Add(p.taken.Get().MinN(1))) // the last feed may have ended within a stage
	p.taken.Set(b.U32(0))
	b.For(b.U32(0), b.U32(p.Stages), b.U32(1), func(i ptxgen.U32) { f.fill(p.round.Get().Add(i)) })
	return f
}

// firstGroup is the lanes of the first group that has bytes left.
func (f Feed) firstGroup() ptxgen.U32 {
	lanes := f.left.Get().NeN(0).Ballot()
	if f.sources.Ends == nil {
		return lanes
	}
	ends := lanes.And(f.ends)
	return lanes.And(ends.Xor(ends.SubN(1)))
}

// fill starts the next steps into the stage of a round, if any are left.
func (f Feed) fill(round ptxgen.U32) {
	b := f.b
	b.If(f.turn.Get().NeN(0), func() {
		b.BulkWaitRead(0)
		b.FenceAsyncShared() // the lane's reads of the stage, before TMA overwrites it
		b.SyncWarp()         // and those of all other lanes
		used, bytes := ptxgen.NewVar(b.U32(0)), ptxgen.NewVar(b.U32(0))
		b.Loop(func(full ptxgen.Exit) {
			own := b.U32(1).Shl(b.Lane())
			slot := used.Get().Add(f.turn.Get().And(own.SubN(1)).OnesCount())
			loads := f.turn.Get().And(own).NeN(0).And(slot.LtN(f.Slots()))
			b.If(loads, func() { bytes.Set(bytes.Get().Add(f.load(f.slot(round, slot), f.mbarrier(round)))) })
			lanes := loads.Ballot()
			used.Set(used.Get().Add(lanes.OnesCount()))
			rest := f.turn.Get().Xor(lanes)
			f.turn.Set(ptxgen.Select(rest.NeN(0), rest, f.firstGroup()))
			full.If(used.Get().EqN(f.Slots()).Or(f.turn.Get().EqN(0)))
		})
		total := bytes.Get().Reduce(ptxgen.Sum)
		warp.Leader(b, func() { f.mbarrier(round).Arrive(total) })
	})
}

// load starts the lane's next step, and returns its size.
func (f Feed) load(slot ptxgen.Shared, loaded ptxgen.Mbarrier) ptxgen.U32 {
	bytes := f.left.Get().MinN(f.Step)
	from := ptxgen.GlobalAt(f.next.Get())
	f.left.Set(f.left.Get().Sub(bytes))
	f.next.Set(from.AddN(f.Step).Addr())
	if f.sources.Tail != nil {
		bytes = ptxgen.Select(f.left.Get().EqN(0), bytes.Add(*f.sources.Tail), bytes)
	}
	var hints []ptxgen.Access
	if f.sources.Once {
		hints = append(hints, ptxgen.EvictFirst())
	}
	f.b.BulkLoad(slot, from, bytes, loaded, hints...)
	return bytes
}

// Take waits for the oldest step, and gives use its slot. Bulk stores that use makes from there must be committed.
func (f Feed) Take(use func(slot ptxgen.Shared)) {
	b, round, taken := f.b, f.round.Get(), f.taken.Get()
	b.If(taken.EqN(0), func() {
		// This wait has no deadline: it is for the SM's own TMA unit, and no block may leave before that.
		b.Poll(func(done ptxgen.Exit) { done.If(f.mbarrier(round).TryWait(round.DivN(f.Stages).AndN(1))) })
	})
	use(f.slot(round, taken))
	f.taken.Set(taken.AddN(1))
	b.If(taken.EqN(f.Slots()-1), func() {
		f.fill(round)
		f.round.Set(round.AddN(1))
		f.taken.Set(b.U32(0))
	})
}

// TakeValues is Take for a step of BF16 values. A lane gets those of every 32nd vector.
func (f Feed) TakeValues(use func([]ptxgen.F32)) {
	f.Take(func(slot ptxgen.Shared) {
		first := slot.Index(f.b.Lane(), abi.VectorBytes)
		var words []ptxgen.U32
		for at := 0; at < f.Step; at += abi.WarpBytes {
			words = append(words, first.AddN(at).LoadVec(abi.VectorWords)...)
		}
		use(Widen(words))
	})
}

// TakeAndStore is Take for a step that goes to an address in each active lane, by bulk stores.
func (f Feed) TakeAndStore(active ptxgen.Pred, to ptxgen.Global, bytes ptxgen.U32, how ...ptxgen.Access) {
	f.Take(func(slot ptxgen.Shared) {
		f.b.If(active, func() { f.b.BulkStore(to, slot, bytes, how...) })
		f.b.BulkCommit()
	})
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

// DiscardEach drops from the L2 cache the whole lines among some bytes in each active lane. Staged rows are read once,
// and writing them back to memory would take as long as reading them did. All lanes have the same number of bytes.
func (k *Context) DiscardEach(active ptxgen.Pred, at ptxgen.Global, bytes ptxgen.U32) {
	k.EachLane(active, func(lane ptxgen.U32) {
		first := warp.PtrFrom(at, lane)
		k.For(k.Lane(), bytes.DivN(abi.CacheLine), k.U32(ptxgen.WarpSize), func(line ptxgen.U32) {
			k.Discard(first.Index(line, abi.CacheLine))
		})
	})
}
