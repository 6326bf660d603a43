// Package common holds what the kernels of normal mode and of low-latency mode share: a call's parameters, the flags
// between the ranks of a node, verdicts, and the moving of rows.
package common

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// Context is what every warp of a dispatch or a combine knows.
type Context struct {
	*ptxgen.Builder
	abi.Params
	Variant abi.Variant
	Shape   abi.Shape
	Memory  *abi.Memory

	Warp        ptxgen.U32 // its index in the block
	Channel     ptxgen.U32 // a worker's; only normal mode has channels
	Node, Local ptxgen.U32 // this rank's node, and its index there
	Table       ibgda.Table
	Watchdog    ibgda.Watchdog

	// Epoch numbers the call, from 1. Each mode sets it from counts of its own.
	Epoch ptxgen.U64
}

// New starts a kernel.
func New(b *ptxgen.Builder, s abi.Shape, v abi.Variant) *Context {
	b.LaunchEagerly()
	k := &Context{Builder: b, Variant: v, Shape: s, Memory: s.Memory()}
	k.Declare(b)
	if s.Reconnects() {
		network := k.Memory.Network.In(k.Arena)
		k.Window = ptxgen.GlobalAt(network.Load())
		k.Queues = ptxgen.GlobalAt(network.AtN(1).Load())
	}
	k.Warp = b.Warp()
	k.Channel = b.Block().MulN(s.Senders()).Add(k.Warp.RemN(s.Senders()))
	k.Node, k.Local = b.U32(0), k.Rank
	if s.Nodes > 1 {
		k.Node, k.Local = k.Rank.DivN(s.RanksPerNode), k.Rank.RemN(s.RanksPerNode)
	}
	k.Table = ibgda.OpenTable(b, s.Queues, s.Nodes, k.Queues).Trusted()
	if s.Nodes > 1 {
		k.Table = k.Table.With(s.Strategy, s.Probe)
	}
	k.Watchdog = k.Table.Watch(warp.Watchdog{
		Timeout: k.Timeout,
		Abort:   k.Memory.Abort.In(k.Arena).Ptr,
		Record:  k.Status.AddN(abi.StatusFailure),
	})
	return k
}

// Finish ends the block. Once all its warps are here, one thread runs last and tells the engine.
func (k *Context) Finish(last func()) {
	k.SyncBlock()
	k.If(k.Thread().EqN(0), func() {
		last()
		if k.Shape.Nodes > 1 {
			k.Table.Finish()
		}
	})
}

// UnlessAborted runs body under the watchdog, unless this call or an earlier one has failed.
func (k *Context) UnlessAborted(body func(w warp.Waiter)) {
	k.If(k.Watchdog.Aborted(k.Builder).Not(), func() { k.Watchdog.Guard(k.Builder, body) })
}

// Generation loads the number of times that the arena was cleared.
func (k *Context) Generation() ptxgen.U32 { return k.Memory.Generation.In(k.Arena).Load() }

// GridWarp numbers a warp within the grid, so that the first few are on different SMs.
func (k *Context) GridWarp() ptxgen.U32 { return k.Warp.MulN(k.Shape.SMs).Add(k.Block()) }

// IsLeader holds in the one lane that acts for the warp.
func (k *Context) IsLeader() ptxgen.Pred { return warp.IsLeader(k.Builder) }

// ByLeader limits an access to that lane.
func (k *Context) ByLeader() ptxgen.Access { return ptxgen.When(k.IsLeader()) }

// Across is [warp.Across].
func (k *Context) Across(n int, f func(i ptxgen.U32, inside ptxgen.Pred)) {
	warp.Across(k.Builder, n, f)
}

// EachLane is [warp.EachLane].
func (k *Context) EachLane(p ptxgen.Pred, f func(lane ptxgen.U32)) { warp.EachLane(k.Builder, p, f) }

// InTopK holds in the lanes that stand for one of a token's experts.
func (k *Context) InTopK() ptxgen.Pred { return k.Lane().LtN(k.Shape.TopK) }

// OrNone is loaded in those lanes, and abi.None in the others.
func (k *Context) OrNone(loaded ptxgen.U32) ptxgen.U32 {
	return ptxgen.Select(k.InTopK(), loaded, k.U32(abi.None))
}

// Present holds unless the caller left a tensor out.
func Present(p ptxgen.Global) ptxgen.Pred { return p.Addr().NeN(0) }

// Choose is yes where p holds, and no elsewhere.
func Choose(p ptxgen.Pred, yes, no ptxgen.Global) ptxgen.Global {
	return ptxgen.GlobalAt(ptxgen.Select(p, yes.Addr(), no.Addr()))
}

// FromLane is r as one lane holds it.
func FromLane[T abi.Element](r abi.Global[T], lane ptxgen.U32) abi.Global[T] {
	return abi.As[T](warp.PtrFrom(r.Ptr, lane))
}
