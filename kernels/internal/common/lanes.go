package common

import (
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// Scan adds every lane's n to a running sum, and returns that sum as it stood before this lane's.
func (k *Context) Scan(sum ptxgen.Var[ptxgen.U32], n ptxgen.U32) ptxgen.U32 {
	before := sum.Get().Add(warp.SumBelow(k.Builder, n))
	sum.Set(sum.Get().Add(n.Reduce(ptxgen.Sum)))
	return before
}

// Items is one item in each active lane, of those that some lanes had several of.
type Items struct {
	Active         ptxgen.Pred
	Owner, Ordinal ptxgen.U32  // the lane that had the item, and which of its items it is
	Taken          ptxgen.Pred // holds in the lanes whose items these are
}

// Flatten spreads each lane's items over the warp, in order, for as many lanes as fit whole.
func (k *Context) Flatten(count ptxgen.U32) Items {
	start := warp.SumBelow(k.Builder, count)
	taken := count.NeN(0).And(start.Add(count).LeN(ptxgen.WarpSize))
	owner := ptxgen.NewVar(k.U32(0))
	k.EachLane(taken, func(lane ptxgen.U32) {
		owner.Set(ptxgen.Select(k.Lane().Ge(start.FromLane(lane)), lane, owner.Get()))
	})
	ordinal := k.Lane().Sub(start.FromLane(owner.Get()))
	return Items{Active: ordinal.Lt(count.FromLane(owner.Get())), Owner: owner.Get(), Ordinal: ordinal, Taken: taken}
}
