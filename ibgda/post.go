package ibgda

import (
	"github.com/warpbell/warpbell/internal/mlx5"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// Post hands the requests to the NIC, in order and under one doorbell, and returns a ticket for [Queue.Await].
// There must be at least one and at most Options.Depth. All that the warp has stored so far is visible to them;
// bulk stores must have settled.
//
// A warp reserves blocks with one atomic, waits for the ring to have room, fills them, and rings when all earlier
// reservations have rung. So doorbells rise, and never cover a request that is still being written.
func (q Queue) Post(w warp.Waiter, requests ...Request) (ticket ptxgen.U64) {
	if len(requests) == 0 || len(requests) > q.opts.Depth {
		panic("ibgda: Post takes from one request to as many as the ring holds")
	}
	b, leader := q.b, warp.IsLeader(q.b)
	b.Comment("post: reserve, wait for room, write, wait for the turn, ring")
	count := b.U64(uint64(len(requests)))
	first := ptxgen.Atomic(q.field(entryReserved), ptxgen.Sum, count, ptxgen.Relaxed(ptxgen.GPU), ptxgen.When(leader)).FromLaneN(0)
	end := first.Add(count)

	// The wait ends in a warp barrier, which also puts every lane's payload before the leader's fence.
	depth := b.U64(uint64(q.opts.Depth))
	q.await(w, end.Max(depth).Sub(depth), leader, ReasonRoom)
	warp.Leader(b, func() { q.write(first, requests) })

	w.AtLeast(q.field(entryPublished), ptxgen.GPU, leader, q.cause(ReasonTurn, first))
	warp.Leader(b, func() { q.ring(end) })
	return end
}

func (q Queue) write(first ptxgen.U64, requests []Request) {
	ring := q.pointer(entryRing)
	encoded := make([][]ptxgen.U32, len(requests))
	for i, r := range requests {
		flags := 0
		if i == len(requests)-1 {
			flags = mlx5.FlagSignalled // its completion stands for the whole batch
		}
		encoded[i] = q.encode(r, first.AddN(i), flags)
	}
	for i, words := range encoded {
		block := ring.Index(first.U32().AddN(i).RemN(q.opts.Depth), mlx5.BlockBytes)
		for at := 0; at < len(words); at += 4 {
			block.AddN(4 * at).StoreVec(words[at : at+4])
		}
	}
}

// ring tells the NIC that the blocks below end are posted. It may act on the record or on the register alone.
func (q Queue) ring(end ptxgen.U64) {
	b, scope := q.b, q.opts.Scope
	record, doorbell := q.pointer(entryRecord), q.pointer(entryDoorbell)
	header := ptxgen.Join(q.header(end, mlx5.OpNop, b.U32(0)))

	b.Fence(scope) // payload and requests, before the record
	record.AddN(mlx5.RecordSend).Store(mlx5.Swap(b, end.U32().AndN(mlx5.IndexMask)), ptxgen.Relaxed(scope))
	b.Fence(scope) // the record, before the register
	doorbell.Store(header, ptxgen.MMIO())
	// This doorbell, before that of the next warp, which acquires its turn here.
	q.field(entryPublished).Store(end, ptxgen.Release(scope))
}
