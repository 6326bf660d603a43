package normal

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// saveOutcome has a warp keep a dispatch's verdict and its rows in the handle. A refused one brings none.
func (k *kernel) saveOutcome(w warp.Waiter, v abi.VerdictWords) {
	h := &k.mem.Handle
	k.IfElse(v.Refused(), func() { common.ClearReceived(k.Builder, k.Shape, h, k.Handle) }, func() {
		k.saveSources(w)
		k.Across(k.bins.Total, func(i ptxgen.U32, inside ptxgen.Pred) {
			h.Bases.At(k.Handle, i).Store(k.tables.bases.At(i).Load(ptxgen.When(inside)), ptxgen.When(inside))
		})
		k.If(k.IsLeader(), func() {
			rows := k.tables.rows.Load()
			h.Rows.In(k.Handle).Store(rows)
			h.Placed.In(k.Handle).Store(rows)
			stamp := h.Stamp.In(k.Handle)
			first := stamp.LoadU32().EqN(0).And(k.CountOnly().Not())
			stamp.Store(abi.Pair{k.Epoch.U32().OrN(1 << 31), k.Generation()}, ptxgen.When(first))
		})
	})
	h.Outcome.In(k.Handle).Store(v, k.ByLeader())
	if k.Shape.NaNOnRefusal {
		h.Refused.In(k.Handle).Store(v.Refused().U32(), ptxgen.When(k.IsLeader().And(k.CountOnly().Not())))
	}
}

// saveSources keeps how many tokens come from each rank, and the size of the job's largest batch.
func (k *kernel) saveSources(w warp.Waiter) {
	h := &k.mem.Handle
	most := ptxgen.NewVar(k.U32(0))
	k.Across(k.Shape.Ranks(), func(source ptxgen.U32, active ptxgen.Pred) {
		words := k.awaitWords(w,
			recordWord{source, k.Local.AddN(k.mem.Record.Counts.Word()), active},
			recordWord{source, k.U32(abi.HeadTokens), active})
		h.TokensFrom.At(k.Handle, source).Store(words[0], ptxgen.When(active))
		most.Set(most.Get().Max(words[1]))
	})
	h.MostTokens.In(k.Handle).Store(most.Get().Reduce(ptxgen.Max), k.ByLeader())
}

// jobVerdict is the job's last word. Combine on one node needs no more than the heads.
func (k *kernel) jobVerdict() abi.VerdictWords {
	if k.combines && k.Shape.Nodes == 1 {
		return k.tables.agreed.Load()
	}
	return k.tables.verdict.Load()
}

// conclude is a worker's last step. Block 0's first leaves the verdict for the host.
func (k *kernel) conclude() {
	v := k.jobVerdict()
	if k.Shape.Nodes > 1 {
		k.If(v.Refused().All(), func() { k.UnlessAborted(k.skipChunks) })
	}
	k.If(k.Block().EqN(0).And(k.Warp.EqN(0)), func() {
		k.UnlessAborted(func(w warp.Waiter) {
			k.If(v.Refused().And(k.IsLeader()), func() { k.Report(v) })
			if !k.combines {
				k.saveOutcome(w, v)
			}
			k.quiet(w, ibgda.Sender) // if a record was lost, this says so while the forwarders wait in vain
		})
	})
}
