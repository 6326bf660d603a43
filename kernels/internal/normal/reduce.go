package normal

import (
	"cmp"

	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
)

// terms is some bytes of a BF16 row, with the row's weights, in each active lane. They are added in FP32, in lane
// order, and rounded once.
type terms struct {
	active  ptxgen.Pred
	data    ptxgen.Global
	weights abi.Words
	// groupEnds, if set, has a bit for the last lane of each group of terms. Each group is summed by itself first.
	groupEnds *ptxgen.U32
}

// with is t and more, which are active in other lanes.
func (t terms) with(more ...terms) terms {
	for _, m := range more {
		t = terms{
			active:    t.active.Or(m.active),
			data:      common.Choose(m.active, m.data, t.data),
			weights:   abi.As[ptxgen.U32](common.Choose(m.active, m.weights.Ptr, t.weights.Ptr)),
			groupEnds: cmp.Or(t.groupEnds, m.groupEnds),
		}
	}
	return t
}

// from skips that many bytes of each row.
func (t terms) from(bytes ptxgen.U32) terms {
	t.data = t.data.Add(bytes.U64())
	return t
}

// output is where a sum goes.
type output struct {
	data    ptxgen.Global
	weights abi.Words
	// token, if set, is the caller's token that this is. Its row of the call's biases is added last.
	token *ptxgen.U32
	// slot is, in the expanded layout, which of the weights this lane's entry has. Asking each time saves a register.
	slot func() ptxgen.U32
}

// accumulator sums some columns of the terms. Without groups it uses only total.
type accumulator struct {
	b            *ptxgen.Builder
	groupEnds    *ptxgen.U32
	total, group []ptxgen.Var[ptxgen.F32]
}

func (k *kernel) newAccumulator(t terms, columns int) accumulator {
	a := accumulator{b: k.Builder, groupEnds: t.groupEnds, total: k.NewSums(columns)}
	if t.groupEnds != nil {
		a.group = k.NewSums(columns)
	}
	return a
}

func addTo(sums []ptxgen.Var[ptxgen.F32], values []ptxgen.F32) {
	for i, v := range values {
		sums[i].Set(sums[i].Get().Add(v))
	}
}

// add takes the values of one lane's term.
func (a accumulator) add(lane ptxgen.U32, values []ptxgen.F32) {
	if a.group == nil {
		addTo(a.total, values)
		return
	}
	addTo(a.group, values)
	a.b.If(a.groupEnds.Shr(lane).AndN(1).NeN(0), func() {
		for i, g := range a.group {
			a.total[i].Set(a.total[i].Get().Add(g.Get()))
			g.Set(a.b.F32(0))
		}
	})
}

// reduce takes a span of some terms from a feed, and writes their sum to that span of a row.
func (k *kernel) reduce(feed common.Feed, t terms, out output, span common.Span) {
	k.For(span.From, span.To, k.U32(feed.Step), func(start ptxgen.U32) {
		step := k.NewStep(start, span.To, feed.Step)
		acc := k.newAccumulator(t, step.Values())
		k.EachLane(t.active, func(lane ptxgen.U32) {
			feed.TakeValues(func(values []ptxgen.F32) { acc.add(lane, values) })
		})
		if out.token == nil {
			step.Store(out.data, acc.total)
			return
		}
		for _, bias := range k.Biases {
			k.If(common.Present(bias), func() {
				addTo(acc.total, common.Widen(step.Load(bias.Index(*out.token, k.msg.RowBytes), k.Bool(true))))
			})
		}
		var hints []ptxgen.Access
		if k.copyWarps > 0 { // a finished token leaves the L2 cache to staged pieces
			hints = append(hints, ptxgen.EvictFirst())
		}
		step.Store(out.data, acc.total, hints...)
	})
}
