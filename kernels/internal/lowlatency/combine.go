package lowlatency

import (
	"math"

	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// A warp has that many bytes of that many top-k slots in flight, which is the most that fit the registers. A decoding
// batch has only a few such steps for each warp, and they come sooner this way than through shared memory.
const (
	stepBytes = 2 * abi.WarpBytes
	stepSlots = 8
)

// combiner is a warp of combine.
type combiner struct {
	*kernel
	pulls    bool // the ranks of a node read each other's rows where they lie
	rowBytes int
	pipeline common.Pipeline
	batch    struct{ tokens, owner, stamp, generation ptxgen.U32 } // as dispatch left it in the handle
}

// Combine generates a variant of combine.
func Combine(s abi.Shape, v abi.Variant) (*ptxgen.Kernel, error) {
	return build(s, v, abi.WorkerWarps, func(k *kernel) phases {
		c := combiner{kernel: k, pulls: !v.Ordinary && !k.masking && !s.LocalReduce, rowBytes: s.WideRowBytes()}
		words := k.mem.Handle.Batch.In(k.Handle).Load()
		c.batch.tokens, c.batch.owner, c.batch.stamp, c.batch.generation = words[0], words[1], words[2], words[3]
		if !c.pulls || s.Nodes > 1 {
			c.pipeline = c.newPipeline()
		}
		p := phases{send: c.send, receive: c.receive}
		if s.NaNOnRefusal {
			p.failed = c.fillShare
		}
		return p
	})
}

// newPipeline is for the rows that the warp returns. It leaves nearly half the shared memory to serve as the L1 cache,
// which the loads of receive pass through.
func (c combiner) newPipeline() common.Pipeline {
	const sumVectors = 4
	shape := common.PipelineShape{Warps: abi.WorkerWarps, Budget: c.Shape.CopierBudget() * 4 / 7, Stages: 2}
	if c.Shape.LocalReduce {
		return common.NewPipeline(c.Builder, c.Warp, shape.ForSums(c.rowBytes, sumVectors))
	}
	return common.NewPipeline(c.Builder, c.Warp, shape.Cut(c.rowBytes))
}

// inPlace holds for a rank whose rows this one reads where they lie, and the other way round.
func (c combiner) inPlace(rank ptxgen.U32) ptxgen.Pred {
	if c.pulls {
		return c.onThisNode(rank)
	}
	if c.Shape.LocalReduce {
		return c.Bool(false)
	}
	return rank.Eq(c.Rank)
}

// receive sums each token. Every warp takes an equal run of all tokens' steps.
func (c combiner) receive(v abi.VerdictWords) {
	c.If(v.Refused().Not(), func() {
		c.Watchdog.Guard(c.Builder, func(w warp.Waiter) {
			come := ptxgen.NewVar(c.Bool(false))
			c.eachSpan(c.batch.tokens, func(token ptxgen.U32, span common.Span) {
				rows := c.slotsOf(token)
				if !c.pulls && !c.masking {
					c.If(come.Get().Not(), func() { c.awaitRows(w) })
					come.Set(c.Bool(true))
				}
				c.sumSpan(rows, token, span)
			})
		})
		if c.pulls {
			c.releaseRows()
		}
	})
}

// fillShare fills the warp's run of steps with NaN. A block that gets here before another fails has whole sums.
func (c combiner) fillShare() {
	c.eachSpan(c.ClaimedTokens(c.mem.Handle.Claim), c.FillNaN)
}

func (c combiner) eachSpan(tokens ptxgen.U32, f func(token ptxgen.U32, s common.Span)) {
	c.EachSpan(tokens, c.GridWarp(), c.Shape.SMs*c.workWarps, stepBytes, f)
}

// weighted is a row and its weight in each lane that stands for a top-k slot of a token.
type weighted struct {
	there  ptxgen.Pred
	row    ptxgen.Global
	weight ptxgen.U32
}

func (c combiner) slotsOf(token ptxgen.U32) weighted {
	if c.Shape.LocalReduce {
		return c.partialSumsOf(token)
	}
	inTopK := ptxgen.When(c.InTopK())
	expert := c.OrNone(c.mem.Handle.Experts.At(c.Handle, token).At(c.Lane()).Load(inTopK))
	weight := c.TokenWeights.Row(token, c.Shape.TopK).At(c.Lane()).Load(inTopK)
	rank := expert.DivN(c.Shape.LocalExperts())
	there := c.attends(rank, expert.NeN(abi.None))
	distinct, ofFirst := c.withoutRepeats(expert)
	slot := ofFirst(c.returnSlot(token, func() ptxgen.U32 {
		if c.Shape.AllowRepeats {
			return c.earlierOn(distinct.DivN(c.Shape.LocalExperts()))
		}
		return c.earlierOn(rank)
	}))

	inPlace := there.And(c.inPlace(rank))
	rows := c.Rows.Data
	if c.pulls {
		rows = c.rowsOf(rank, inPlace)
	}
	index := c.mem.Arena.Places.At(c.Arena, c.slotOf(rank).returnIndex(slot)).Load(ptxgen.When(inPlace))
	returned := c.from(rank, func(s sourceSlot) ptxgen.U64 { return s.returned(slot) })
	return weighted{
		there:  there,
		row:    common.Choose(inPlace, rows.Index(index, c.rowBytes), returned),
		weight: weight,
	}
}

// sumSpan writes a span of a token: an fma for each top-k slot, in order, rounded to BF16 once.
func (c combiner) sumSpan(t weighted, token ptxgen.U32, span common.Span) {
	there := t.there.Ballot()
	// An empty slot adds -0 times +0, which leaves every sum as it is, even -0.
	weights := ptxgen.Select(t.there, t.weight, c.F32(float32(math.Copysign(0, -1))).Bits())
	var hints []ptxgen.Access
	if !c.pulls { // the rows that were pushed last are then still in the L2 cache when their turn comes
		hints = append(hints, ptxgen.EvictFirst())
	}
	c.For(span.From, span.To, c.U32(stepBytes), func(at ptxgen.U32) {
		step := c.NewStep(at, c.U32(c.rowBytes), stepBytes)
		sums := c.NewSums(step.Values())
		rows := make([][]ptxgen.U32, min(stepSlots, c.Shape.TopK))
		c.For(c.U32(0), c.U32(c.Shape.TopK), c.U32(len(rows)), func(first ptxgen.U32) {
			for i := range rows {
				rows[i] = step.Load(warp.PtrFrom(t.row, first.AddN(i)), there.Shr(first).AndN(1<<i).NeN(0), hints...)
			}
			for i, row := range rows {
				addWeighted(sums, weights.FromLane(first.AddN(i)), common.Widen(row))
			}
		})
		step.Store(c.TokenData.Index(token, c.rowBytes), sums, hints...)
	})
}

func addWeighted(sums []ptxgen.Var[ptxgen.F32], weight ptxgen.U32, values []ptxgen.F32) {
	for i, y := range values {
		sums[i].Set(ptxgen.F32FromBits(weight).FMA(y, sums[i].Get()))
	}
}

// releaseRows returns once the peer blocks on this node have finished with this rank's rows.
func (c combiner) releaseRows() {
	c.work.Sync() // every warp's reads, before warp 0 says that they are over
	c.If(c.Warp.EqN(0), func() {
		c.UnlessAborted(func(w warp.Waiter) {
			c.Barrier(w, c.mem.Arena.Done, c.ownBlock().MulN(c.Shape.RanksPerNode), ptxgen.Relaxed(ptxgen.Sys))
		})
	})
}
