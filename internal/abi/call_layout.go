package abi

import (
	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ptxgen"
)

// LayoutCall is the arguments of both kernels of layout.
type LayoutCall struct {
	Handle       gpu.Ptr
	Indices      gpu.Ptr // [Tokens][TopK]
	IndexBytes   int     // 4 or 8
	Tokens       int
	Destinations gpu.Ptr // [Tokens][ranks] bytes to fill, or 0

	Owner           Owner
	Claimed         int     // the tokens that the caller gave, even if Tokens is 0
	Room            int     // the tokens that the handle has memory for
	ExpertAlignment int     // at least 1
	Verdict         Verdict // the host's own; Tokens is 0 if it is a refusal
}

// OneLaunchBelow is the number of tokens from which layout needs its second kernel. Below it each block counts the
// whole batch, if it has room for those counters, in less time than a launch takes.
func (s Shape) OneLaunchBelow() int {
	const rounds, mostCounters = 4, 2048
	if s.Ranks()+s.Nodes+s.Experts > mostCounters {
		return 0
	}
	return rounds*s.Senders()*(ptxgen.WarpSize/s.TopK) + 1
}

// LayoutParams is a LayoutCall as a kernel holds it.
type LayoutParams struct {
	Handle                                        ptxgen.Global
	Indices                                       Indices
	Destinations                                  Global[byte]
	Tokens, Claimed, Owner, Room, ExpertAlignment ptxgen.U32
	Verdict                                       VerdictWords
}

func (c *LayoutCall) bind(b binder, p *LayoutParams) []uint64 {
	return b.bind(
		ptr("handle", c.Handle, &p.Handle),
		ptr("indices", c.Indices, &p.Indices.start),
		indexBytes(c.IndexBytes, &p.Indices.wide),
		u32("tokens", c.Tokens, &p.Tokens),
		ptr("destinations", c.Destinations, &p.Destinations.Ptr),
		u32("owner", c.Owner, &p.Owner),
		u32("claimed", c.Claimed, &p.Claimed),
		u32("room", c.Room, &p.Room),
		u32("expert_alignment", c.ExpertAlignment, &p.ExpertAlignment),
		verdictHead("verdict_head", c.Verdict, &p.Verdict),
		verdictValue("verdict_value", c.Verdict, &p.Verdict),
	)
}

// AppendArgs appends c as a kernel's arguments.
func (c *LayoutCall) AppendArgs(args []uint64) []uint64 {
	return c.bind(binder{values: args}, &unbound.layout)
}

// Declare declares p as a kernel's parameters.
func (p *LayoutParams) Declare(b *ptxgen.Builder) { new(LayoutCall).bind(binder{builder: b}, p) }

// Indices is the caller's tensor of top-k indices, which have 64 bits or 32.
type Indices struct {
	start ptxgen.Global
	wide  ptxgen.Pred
}

// Load reads element i. It is 0 in lanes that are not active.
func (t Indices) Load(i ptxgen.U32, active ptxgen.Pred) ptxgen.S64 {
	long := As[ptxgen.U64](t.start).At(i).Load(ptxgen.When(active.And(t.wide)))
	short := As[ptxgen.U32](t.start).At(i).Load(ptxgen.When(active.And(t.wide.Not())))
	return long.S64().Or(short.S32().S64())
}
