// Package normal generates dispatch and combine for normal mode. A call goes like this on every rank:
//
//  1. The handshake. Each rank sends all others a record, with its counts and where it wants its rows. From the records
//     every block works out the same verdict and, in dispatch, the place of every row. Nobody writes a row before that.
//  2. Sixteen worker warps a block move rows. A sender takes a run of its own rank's tokens, called a channel. It
//     places rows on its node itself, over NVLink. It sends a token once to each other node, through an RDMA ring to
//     the forwarder of the same channel there, which places the rows on that node. Combine takes the same paths
//     backwards, summing as it goes.
//  3. Peers cannot address ordinary memory. With that, a worker uses a staging slot of its own instead, and asks a copy
//     warp of the other rank to copy between that slot and the row. In the same way it asks for copies of a row in the
//     expanded layout, and for the sum of a token's rows with local reduction.
//  4. Each block tells its peer blocks on the node that it is done with their memory, and waits to hear the same.
//
// No cycle of waits can form: copy warps wait for nobody, a forwarder waits only for copy warps or for any one of its
// rings, and a sender waits only for those two.
package normal

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// kernel is what every warp knows.
type kernel struct {
	*common.Context
	roles
	mem    *abi.NormalMemory
	bins   abi.Bins
	layout rowLayout
	tables tables
	closed abi.Shared[ptxgen.U32] // not zero once no more requests can come to this block's copy warps
}

// roles is what sets dispatch and combine apart.
type roles struct {
	combines           bool
	reducesLocally     bool        // each rank sums its own rows of a token
	msg                abi.Message // in a ring, and in a staging slot of dispatch
	piece              abi.Message // in a staging slot of combine
	workers, copyWarps int
	// A worker takes that many staging slots in turn, and has that many requests unanswered at most.
	stagingSlots, openRequests int

	// open is the handshake, as far as the ranks of the node must have come to touch each other's memory.
	open     func(*kernel) (opened ptxgen.Pred)
	worker   func(k *kernel, opened ptxgen.Pred)
	copyWarp func(*kernel)
}

func build(s abi.Shape, v abi.Variant, r roles) (*ptxgen.Kernel, error) {
	return ptxgen.Build(v.String(), (r.workers+r.copyWarps)*ptxgen.WarpSize, func(b *ptxgen.Builder) {
		k := &kernel{Context: common.New(b, s, v), roles: r, bins: s.Bins()}
		k.mem = &k.Memory.Normal
		k.layout = byRank{k}
		if s.Expanded {
			k.layout = expanded{k}
		}
		k.tables = k.newTables()
		k.run()
	})
}

// run is the frame of a call. Whatever fails, every warp reaches every barrier here, so the block leaves together.
func (k *kernel) run() {
	k.Comment("handshake")
	finished := k.mem.Arena.Epochs.At(k.Arena, k.Block())
	k.Epoch = finished.Load().AddN(1)
	k.closed = abi.NewShared[ptxgen.U32](k.Builder, 1)
	k.closed.Store(k.U32(0), ptxgen.When(k.Thread().EqN(0)))
	opened := k.open(k)

	workers := k.NewBarrier(k.workers)
	k.IfElse(k.Warp.LtN(k.workers), func() {
		k.worker(k, opened)
		k.conclude()
		workers.Sync() // every worker's rows, before warp 0 releases them to the peers
		k.If(k.Warp.EqN(0), func() {
			k.Comment("close the call")
			k.close(opened)
			k.closed.Store(k.U32(1), ptxgen.Relaxed(ptxgen.CTA), k.ByLeader())
		})
	}, func() {
		if k.copyWarps > 0 {
			k.If(opened, func() { k.copyWarp(k) })
		}
	})
	if k.combines && k.Shape.NaNOnRefusal {
		k.fillIfFailed()
	}
	k.Finish(func() { finished.Store(k.Epoch) })
}

// close returns once the NIC and the peer blocks are done with this rank's memory. A block that has failed raises no
// flag, so that no peer takes half a result for a whole one.
func (k *kernel) close(opened ptxgen.Pred) {
	order := ptxgen.Relaxed(ptxgen.Sys)
	if !k.combines && !k.Variant.Ordinary { // only then do workers write rows of other ranks
		order = ptxgen.Release(ptxgen.Sys)
	}
	k.UnlessAborted(func(w warp.Waiter) {
		k.quiet(w, ibgda.Sender)
		k.quiet(w, ibgda.Forwarder)
		k.If(opened, func() { k.Barrier(w, k.mem.Arena.Done, k.Block().MulN(k.Shape.RanksPerNode), order) })
	})
}

// quiet waits for all that the block has posted in one role.
func (k *kernel) quiet(w warp.Waiter, role ibgda.Role) {
	k.eachOtherNode(func(node ptxgen.U32, active ptxgen.Pred) {
		k.Table.Queue(role, node).EachStripe(func(qp ibgda.Queue, _ ptxgen.U32) { qp.Quiet(w, active) })
	})
}

// byRole runs a worker as a sender or as a forwarder.
func (k *kernel) byRole(sender, forwarder func()) {
	if k.Shape.Nodes == 1 {
		sender()
		return
	}
	k.IfElse(k.Warp.LtN(k.Shape.Senders()), func() {
		k.Comment("sender")
		sender()
	}, func() {
		k.Comment("forwarder")
		forwarder()
	})
}

// workerIndex numbers one of this block's workers within its rank.
func (k *kernel) workerIndex(worker ptxgen.U32) ptxgen.U32 {
	return k.Block().MulN(abi.WorkerWarps).Add(worker)
}

// allWorkers is the number of a rank's.
func (k *kernel) allWorkers() int { return k.Shape.SMs * abi.WorkerWarps }

// batch is one of the words that layout left in the handle.
func (k *kernel) batch(word int) ptxgen.U32 { return k.mem.Handle.Batch.In(k.Handle).AtN(word).Load() }

// alignRows rounds an expert's rows up to a batch's alignment, given that less one.
func alignRows(rows, slack ptxgen.U32) ptxgen.U32 {
	alignment := slack.AddN(1)
	return rows.Add(slack).Div(alignment).Mul(alignment)
}

// eachOtherNode gives each other node to a lane. Idle lanes hold a valid node too.
func (k *kernel) eachOtherNode(f func(node ptxgen.U32, active ptxgen.Pred)) {
	if others := k.Shape.Nodes - 1; others > 0 {
		k.Across(others, func(i ptxgen.U32, active ptxgen.Pred) { f(k.otherNode(i.MinN(others-1)), active) })
	}
}

// forOtherNodes runs f in the whole warp for each other node, in rising order.
func (k *kernel) forOtherNodes(f func(node ptxgen.U32)) {
	if k.Shape.Nodes > 1 {
		k.For(k.U32(0), k.U32(k.Shape.Nodes-1), k.U32(1), func(i ptxgen.U32) { f(k.otherNode(i)) })
	}
}

// otherNode is the node with index i among those that are not this rank's.
func (k *kernel) otherNode(i ptxgen.U32) ptxgen.U32 { return i.Add(i.Ge(k.Node).U32()) }

// amongOthers is the index of node among those that are not own.
func amongOthers(node, own ptxgen.U32) ptxgen.U32 { return node.Sub(node.Gt(own).U32()) }
