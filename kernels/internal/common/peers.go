package common

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/peerlatency"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// RankOf is the rank with that index on that node.
func (k *Context) RankOf(node, local ptxgen.U32) ptxgen.U32 {
	return local.Add(node.MulN(k.Shape.RanksPerNode))
}

// PeerArena is the arena of a rank of this node, in active lanes.
func (k *Context) PeerArena(local ptxgen.U32, active ptxgen.Pred) ptxgen.Global {
	address := k.Memory.Peers.At(k.Arena, local).Load(ptxgen.When(active))
	if k.Shape.PeerLatency > 0 {
		address = peerlatency.Mark(k.Builder, address, active.And(local.Ne(k.Local)))
	}
	return ptxgen.GlobalAt(address)
}

// PeerAddress is an address that was made from a PeerArena, and then went through memory.
func (k *Context) PeerAddress(loaded ptxgen.U64) ptxgen.Global {
	if k.Shape.PeerLatency > 0 {
		loaded = peerlatency.Reloaded(loaded)
	}
	return ptxgen.GlobalAt(loaded)
}

// Flag is the cause of a wait for a flag that a rank raises once a call.
func (k *Context) Flag(reason warp.Reason, rank ptxgen.U32) warp.Cause {
	return warp.Cause{Reason: reason, Peer: rank, Want: k.Epoch}
}

// Barrier waits for the peer blocks: those with this block's index on the node's other ranks. Their flags start at
// first. When it returns, they are done with this rank's memory.
//
// order is that of the flags' stores. A block that has written to its peers needs a release. One that has only read
// them, and has used what it read, has nothing to order, and saves the fence.
func (k *Context) Barrier(w warp.Waiter, done abi.Flags, first ptxgen.U32, order ptxgen.Access) {
	k.SyncWarp() // every lane's stores, before each lane's release
	k.Across(k.Shape.RanksPerNode, func(local ptxgen.U32, active ptxgen.Pred) {
		done.At(k.PeerArena(local, active), first.Add(k.Local)).Store(k.Epoch, order, ptxgen.When(active))
	})
	k.Across(k.Shape.RanksPerNode, func(local ptxgen.U32, active ptxgen.Pred) {
		flag := done.At(k.Arena, first.Add(local))
		w.AtLeast(flag.Ptr, ptxgen.Sys, active, k.Flag(abi.WaitDone, k.RankOf(k.Node, local)))
	})
}
