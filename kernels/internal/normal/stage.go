package normal

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// stage is a worker's way to the copy warps of its peer blocks. It has staging slots in its arena, and asks them to
// copy between a slot and their rows. A request takes one word of its inbox for each row, and each word gets an answer.
type stage struct {
	*kernel
	slot  ptxgen.Var[ptxgen.U32] // of the last request
	asked []asked                // the last request, and then older ones that may be unanswered
}

// asked is a lane's part of a request: its word among the worker's answers or abi.None, and its number.
type asked struct{ answer, number ptxgen.Var[ptxgen.U32] }

func (k *kernel) newStage() stage {
	s := stage{kernel: k, slot: ptxgen.NewVar(k.U32(0))}
	for range k.openRequests {
		s.asked = append(s.asked, asked{ptxgen.NewVar(k.U32(abi.None)), ptxgen.NewVar(k.U32(0))})
	}
	return s
}

// A block has an inbox for each worker of each peer block. Copy warps take them in turn, and neighbours differ in their
// rank, so the work is even also where only the first workers, or only one rank's, have any.

// inboxOf numbers that of a worker of a local rank.
func (k *kernel) inboxOf(worker, local ptxgen.U32) ptxgen.U32 {
	return worker.MulN(k.Shape.RanksPerNode).Add(local.Add(worker).RemN(k.Shape.RanksPerNode))
}

// ownerOf is the reverse.
func (k *kernel) ownerOf(inbox ptxgen.U32) (worker, local ptxgen.U32) {
	worker = inbox.DivN(k.Shape.RanksPerNode)
	return worker, inbox.Sub(worker).RemN(k.Shape.RanksPerNode)
}

// inboxWord numbers a word of one of this block's inboxes, among a rank's requests. The words that a copy warp polls
// are neighbours, because each line that it loads takes a turn from the SM's stores.
func (k *kernel) inboxWord(inbox, word ptxgen.U32) ptxgen.U32 {
	inboxes := k.Shape.RanksPerNode * abi.WorkerWarps
	place := inbox.RemN(abi.MaxCopyWarps).MulN(inboxes / abi.MaxCopyWarps).Add(inbox.DivN(abi.MaxCopyWarps))
	return k.Block().MulN(k.Shape.InboxWords()).Add(word).MulN(inboxes).Add(place)
}

// answers is those of a worker, by local rank and word of the inbox there.
func (k *kernel) answers(arena ptxgen.Global, worker ptxgen.U32) abi.Words {
	return k.mem.Arena.Answers.At(arena, k.workerIndex(worker).MulN(k.Shape.RanksPerNode*k.Shape.InboxWords()))
}

// stagingSlot is one of a worker's.
func (k *kernel) stagingSlot(arena ptxgen.Global, worker, slot ptxgen.U32) ptxgen.Global {
	return k.mem.Arena.Stages.At(arena, k.workerIndex(worker).MulN(abi.StagingSlots).Add(slot))
}

// current is the staging slot that nextSlot has made free for the next request.
func (s stage) current() ptxgen.Global { return s.stagingSlot(s.Arena, s.Warp, s.slot.Get()) }

// oldest is the staging slot of the request that nextSlot will wait for.
func (s stage) oldest() ptxgen.Global {
	return s.stagingSlot(s.Arena, s.Warp, s.slot.Get().AddN(s.stagingSlots+1-s.openRequests).RemN(s.stagingSlots))
}

// split parts the destinations on this rank, which the worker can reach itself, from those on others.
func (k *kernel) split(at destination) (own, others destination) {
	here := at.local.Eq(k.Local)
	return at.where(here), at.where(here.Not())
}

// nextSlot goes on to the staging slot that was used longest ago, and waits until the oldest request is answered.
func (s stage) nextSlot(w warp.Waiter) {
	s.slot.Set(s.slot.Get().AddN(1).RemN(s.stagingSlots))
	newest, oldest := s.asked[0], s.asked[len(s.asked)-1]
	answer, number := oldest.answer.Get(), oldest.number.Get()
	oldest.answer.Set(newest.answer.Get())
	oldest.number.Set(newest.number.Get())
	newest.answer.Set(answer)
	newest.number.Set(number)

	waits := answer.NeN(abi.None)
	peer := s.RankOf(s.Node, answer.DivN(s.Shape.InboxWords()))
	s.Table.Unforced(func() { // copy warps wait for nobody
		w.Until(func() (ptxgen.Pred, warp.Cause) {
			seen := s.answers(s.Arena, s.Warp).At(answer).Load(ptxgen.Acquire(ptxgen.Sys), ptxgen.When(waits))
			why := warp.Cause{Reason: abi.WaitCopy, Peer: peer, Want: number.U64(), Seen: seen.U64()}
			return waits.And(seen.Ne(number)), why
		})
	})
}

// awaitAll waits until every request is answered.
func (s stage) awaitAll(w warp.Waiter) {
	s.For(s.U32(0), s.U32(len(s.asked)), s.U32(1), func(ptxgen.U32) { s.nextSlot(w) })
}

// ask sends a request for each destination, about the current slot. It needs a release only if the worker has written
// for the copy warps to read.
func (s stage) ask(at destination, order ptxgen.Access, index, piece ptxgen.U32) {
	r, last := s.runsOf(at), s.asked[0]
	word := s.slot.Get().RemN(s.openRequests).MulN(s.Shape.RowsOnARank()).Add(r.ordinal)
	answer := at.local.MulN(s.Shape.InboxWords()).Add(word)
	again := answer.Eq(last.answer.Get()) // and then its number need not be loaded
	unknown := ptxgen.When(at.active.And(again.Not()))
	answered := s.answers(s.Arena, s.Warp).At(answer).Load(ptxgen.Relaxed(ptxgen.Sys), unknown)
	number := abi.NextNumber(ptxgen.Select(again, last.number.Get(), answered))
	last.answer.Set(ptxgen.Select(at.active, answer, s.U32(abi.None)))
	last.number.Set(number)

	request := abi.Request{Number: number, Row: at.row, Rows: r.rows, Slot: s.slot.Get(), Index: index, Piece: piece}
	inbox := s.mem.Arena.Requests.At(s.PeerArena(at.local, at.active), s.inboxWord(s.inboxOf(s.Warp, s.Local), word))
	s.SyncWarp() // every lane's use of the slot, before each lane's request
	// Pairs with the acquire in loadRequest.
	inbox.Store(request.Word(), order, ptxgen.When(at.active))
}
