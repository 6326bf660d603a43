package normal

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// token is a token being dispatched: where its row is, and the rest of it spread over the lanes.
type token struct {
	row   ptxgen.Global
	route abi.Route
	// A lane has these for a top-k slot. In the expanded layout it has the weight for its entry of the route, which
	// names the expert already.
	expert, weight ptxgen.U32
	scales         common.Scales
	source         ptxgen.U32 // as in a message, if the kernel writes sources
}

// writesSources reports whether the kernel can write where each row came from.
func (k *kernel) writesSources() bool { return k.Shape.RowSources && !k.combines }

// storeSource writes the token's source for the row of each destination whose rank wants it.
func (k *kernel) storeSource(t token, at destination, to abi.RowTensors) {
	if k.writesSources() {
		source := abi.Pair{t.source.ShrN(abi.SourceTokenBits), t.source.AndN(1<<abi.SourceTokenBits - 1)}
		to.Sources.At(at.row).Store(source, ptxgen.When(at.active.And(common.Present(to.Sources.Ptr))))
	}
}

// ownToken reads one of the caller's tokens.
func (k *kernel) ownToken(index ptxgen.U32, r abi.Route) token {
	t := token{
		row:    k.TokenData.Index(index, k.msg.RowBytes),
		route:  r,
		expert: k.mem.Handle.Experts.At(k.Handle, index).At(k.Lane()).Load(ptxgen.When(k.InTopK())),
		weight: k.TokenWeights.Row(index, k.Shape.TopK).At(k.Lane()).Load(ptxgen.When(k.InTopK().And(k.Weighted()))),
		scales: k.loadScales(k.scalesOf(k.TokenScales, k.TokenStrides, index)),
	}
	t.weight = k.layout.laneWeight(t)
	if k.writesSources() {
		t.source = k.Rank.ShlN(abi.SourceTokenBits).Or(index)
	}
	return t
}

// tokenIn reads the token in a message.
func (k *kernel) tokenIn(message ptxgen.Global) token {
	t := tailOf(k, message)
	t.row = message
	return t
}

// tailOf reads all of a message but its row.
func tailOf[A ptxgen.Address](k *kernel, message ptxgen.Ptr[A]) token {
	load := func(field abi.Array[ptxgen.U32], i ptxgen.U32, how ...ptxgen.Access) ptxgen.U32 {
		return abi.As[ptxgen.U32](message.AddN(field.Start)).At(i).Load(how...)
	}
	m, inTopK := k.msg, ptxgen.When(k.InTopK())
	t := token{
		expert: load(m.Experts, k.Lane(), inTopK),
		weight: load(m.Weights, k.Lane(), ptxgen.When(k.InTopK().And(k.Weighted()))),
	}
	k.EachScale(func(i int, _ ptxgen.U64, inside ptxgen.Access) {
		t.scales = append(t.scales, load(m.Scales, k.Lane().AddN(i*ptxgen.WarpSize), inside))
	})
	if k.writesSources() {
		t.source = load(m.Source, k.U32(0))
	}
	t.route = k.routeOf(load(m.Route, k.Lane(), inTopK))
	return t
}

// sink is a place for a token in each active lane: a message, or a final row.
type sink struct {
	active ptxgen.Pred
	data   ptxgen.Global
	// reread holds where this call reads the place again. Other places should leave the L2 cache to those.
	reread ptxgen.Pred
	// byWarp stores all but the row's data for one lane's place, with the whole warp.
	byWarp func(t token, lane ptxgen.U32)
	// byLane stores what each lane has for its own place. Either may be nil.
	byLane func(t token)
}

// toMessages is the sink of a message in each active lane.
func (k *kernel) toMessages(active ptxgen.Pred, at ptxgen.Global) sink {
	return sink{active: active, data: at, reread: active, byWarp: func(t token, lane ptxgen.U32) {
		message := warp.PtrFrom(at, lane)
		mine := abi.As[ptxgen.U32](message).At(k.Lane()).Ptr
		inTopK := ptxgen.When(k.InTopK())
		k.msg.Route.In(mine).Store(t.route.Entry, inTopK)
		k.msg.Experts.In(mine).Store(t.expert, inTopK)
		k.msg.Weights.In(mine).Store(t.weight, inTopK)
		k.storeScales(scaleRow{first: k.msg.Scales.In(message)}, t.scales)
		if k.writesSources() {
			k.msg.Source.In(message).Store(t.source, k.ByLeader())
		}
	}}
}

// deliver reads a token's row once and writes the token to every sink. No two sinks are active in one lane.
func (k *kernel) deliver(c warp.Copier, t token, sinks ...sink) {
	transfer := warp.Transfer{Src: t.row, Bytes: k.U32(k.msg.RowBytes), Dst: sinks[0].data, Active: sinks[0].active}
	reread := sinks[0].reread
	for _, s := range sinks[1:] {
		transfer.Active = transfer.Active.Or(s.active)
		transfer.Dst = common.Choose(s.active, s.data, transfer.Dst)
		reread = reread.Or(s.reread)
	}
	if k.copyWarps > 0 {
		transfer.Once, transfer.Streams = true, new(reread.Not())
	}
	transfer.Meanwhile = func() {
		for _, s := range sinks {
			k.storeTail(t, s)
		}
	}
	if k.msg.FitsTMA() {
		c.FanOut(transfer)
		return
	}
	k.FanOutByRegisters(t.row, k.msg.RowBytes, transfer.Active, transfer.Dst)
	transfer.Meanwhile()
}

// storeTail writes all of a token but its row.
func (k *kernel) storeTail(t token, s sink) {
	if s.byWarp != nil {
		k.EachLane(s.active, func(lane ptxgen.U32) { s.byWarp(t, lane) })
	}
	if s.byLane != nil {
		s.byLane(t)
	}
}
