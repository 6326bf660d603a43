package common

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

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
	f := Feed{Pipeline: p, sources: s, next: ptxgen.NewVar(s.At.Addr())}
	f.left = ptxgen.NewVar(s.Bytes.Mul(s.Active.U32()))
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
