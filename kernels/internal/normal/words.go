package normal

import (
	"slices"

	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// A record goes to each rank of a node as 64-bit words, each with a value in its low half and the call's epoch in its
// high half. A reader waits for the very words that it needs, so there is no flag and no fence, and the record takes
// half a round trip. That a word has come also shows that its sender's earlier kernels are over, and all that they
// wrote is in memory.

// recordWord is a word of a source's record in each active lane.
type recordWord struct {
	source, word ptxgen.U32
	active       ptxgen.Pred
}

func (k *kernel) wordIn(arena ptxgen.Global, r recordWord) abi.Global[ptxgen.U64] {
	return k.mem.Arena.Records.At(arena, k.ofThisCall(r.source, k.Shape.Ranks())).At(r.word)
}

func (k *kernel) sendWord(local ptxgen.U32, r recordWord, value ptxgen.U32) {
	k.wordIn(k.PeerArena(local, k.Bool(true)), r).
		Store(ptxgen.Join(value, k.Epoch.U32()), ptxgen.Relaxed(ptxgen.Sys), ptxgen.When(r.active))
}

// awaitWords waits for some words, all at once, and returns their values. Those are 0 in lanes that are not active.
//
// It acquires only the first, and loads that last, because an acquire holds up the loads after it. A value needs no
// ordering, and a rank's memory is touched only after hearNode has acquired a word of that rank's.
func (k *kernel) awaitWords(w warp.Waiter, words ...recordWord) (values []ptxgen.U32) {
	seen := make([]ptxgen.Var[ptxgen.U32], len(words))
	for i := range seen {
		seen[i] = ptxgen.NewVar(k.U32(0))
	}
	w.Until(func() (ptxgen.Pred, warp.Cause) {
		waiting, why := k.Bool(false), k.Flag(abi.WaitRecord, words[0].source)
		why.Seen = k.Epoch.SubN(1) // the last call could not end without it
		for i, r := range slices.Backward(words) {
			order := ptxgen.Relaxed(ptxgen.Sys)
			if i == 0 {
				order = ptxgen.Acquire(ptxgen.Sys)
			}
			word := k.wordIn(k.Arena, r).Load(order, ptxgen.When(r.active))
			seen[i].Set(word.U32())
			missing := r.active.And(word.ShrN(32).U32().Ne(k.Epoch.U32()))
			waiting = waiting.Or(missing)
			why.Peer = ptxgen.Select(missing, r.source, why.Peer)
		}
		return waiting, why
	})
	for _, v := range seen {
		values = append(values, v.Get())
	}
	return values
}

func (k *kernel) awaitWord(w warp.Waiter, r recordWord) ptxgen.U32 { return k.awaitWords(w, r)[0] }

// awaitHead is awaitWords for n words of a head.
func (k *kernel) awaitHead(w warp.Waiter, source ptxgen.U32, active ptxgen.Pred, first, n int) []ptxgen.U32 {
	words := make([]recordWord, n)
	for i := range words {
		words[i] = recordWord{source, k.U32(first + i), active}
	}
	return k.awaitWords(w, words...)
}
