package normal

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// expanded is the layout that a grouped GEMM reads. Each local expert has a group of rows, padded to the batch's
// alignment, and a row has one index and one weight. This file has its part of the handshake and of combine.
type expanded struct{ *kernel }

// needsCount holds only for the rank's own, because rows are placed by the counts for experts.
func (expanded) needsCount(local, i ptxgen.U32) ptxgen.Pred { return i.Eq(local) }

// expertWords is all of them, because a group starts where the padded groups before it end.
func (k expanded) expertWords(ptxgen.U32) (ptxgen.U32, int) { return k.U32(0), k.bins.PerNode }

// placeOn gives each group to a lane. Its sums wrap at 32 bits, but for the one returned: a call in which they do is
// refused for want of room.
func (k expanded) placeOn(w warp.Waiter, local, slack ptxgen.U32) ptxgen.U64 {
	h := &k.mem.Handle
	padded := ptxgen.NewVar(k.U32(0))
	total := ptxgen.NewVar(k.U64(0))
	k.Across(k.bins.Groups, func(expert ptxgen.U32, active ptxgen.Pred) {
		bin := local.MulN(k.bins.Groups).Add(expert)
		rows := k.placeSources(w, bin, active)
		aligned := alignRows(rows, slack)
		start := k.Scan(padded, aligned)
		total.Set(total.Get().Add(warp.SumWide(aligned)))
		k.If(active, func() {
			k.For(bin, k.U32(k.bins.Total), k.U32(k.bins.PerNode), func(i ptxgen.U32) {
				base := k.tables.bases.At(i)
				base.Store(base.Load().Add(start))
			})
		})
		k.If(active.And(local.Eq(k.Local)), func() {
			k.tables.groupEnds.At(expert).Store(start.Add(rows))
			once := ptxgen.When(k.Block().EqN(0))
			h.ExpertRows.At(k.Handle, expert).Store(aligned, once)
			h.Groups.At(k.Handle, expert).Store(abi.Pair{start, rows}, once)
		})
	})
	return total.Get()
}

// placeSources sets the bases of each lane's bin as if its group started at row 0, and returns the group's rows.
func (k expanded) placeSources(w warp.Waiter, bin ptxgen.U32, active ptxgen.Pred) ptxgen.U32 {
	ranks := k.Shape.Ranks()
	words := make([]recordWord, min(8, ranks))
	rows := ptxgen.NewVar(k.U32(0))
	k.For(k.U32(0), k.U32(ranks), k.U32(len(words)), func(first ptxgen.U32) {
		for i := range words {
			source := first.AddN(i)
			words[i] = recordWord{source, bin.AddN(k.mem.Record.Experts.Word()), active.And(source.LtN(ranks))}
		}
		for i, count := range k.awaitWords(w, words...) {
			k.storeBase(words[i].source, bin, rows.Get(), words[i].active)
			rows.Set(rows.Get().Add(count))
		}
	})
	return rows.Get()
}

func (k expanded) clearUnusedWeights(to output, r abi.Route) {
	to.weights.At(to.slot()).Store(k.U32(0), ptxgen.When(k.InTopK().And(r.Valid().Not())))
}

func (k expanded) passWeights(to output, t terms, here ptxgen.Pred) {
	to.weights.At(to.slot()).Store(t.weights.Load(ptxgen.When(here)), ptxgen.When(here))
}

// passRemoteWeights takes each entry on another node from that node's partial sum, which the node's first lane holds.
func (k expanded) passRemoteWeights(to output, remote terms, r abi.Route, here destination) {
	remote.weights = common.FromLane(remote.weights, k.latest(remote.active)).At(k.Lane())
	k.passWeights(to, remote, r.Valid().And(here.active.Not()))
}

func (expanded) countExpertRows(warp.Waiter) {}
