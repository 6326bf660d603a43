package lowlatency

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

const (
	// notifyWarps write the headers of a block's peers while its workers stage tokens.
	notifyWarps = 8
	// stageVectors is the most loads that a lane has in flight while it stages a piece of a token.
	stageVectors = 8
)

// send stages each token once, where the node's ranks fetch it and the NIC reads it for the others.
func (d dispatcher) send() {
	if d.Shape.NaNOnRefusal { // here, because a call that fails does not get to write its batch
		once := ptxgen.When(d.Block().EqN(0).And(d.Thread().EqN(0)))
		d.mem.Handle.Claim.In(d.Handle).Store(abi.Pair{d.Claimed, d.Owner}, once)
	}
	workers := d.NewBarrier(abi.WorkerWarps)
	d.IfElse(d.Warp.LtN(abi.WorkerWarps), func() {
		d.ifSound(func(warp.Waiter) { d.stageTokens() })
		workers.Sync() // every worker's messages, before warp 0 announces them
		if d.masking || d.Shape.Nodes > 1 {
			d.announce(d.mem.Arena.Staged)
		}
		if !d.masking {
			d.tellRows(d.Block().Lt(d.Tokens.MulN(d.pieces())))
		}
	}, func() {
		d.ifSound(func(w warp.Waiter) {
			d.eachPeer(d.Warp.SubN(abi.WorkerWarps), d.workWarps-abi.WorkerWarps, func(peer ptxgen.U32) {
				d.notify(w, peer)
			})
		})
	})
}

// notify gives a peer its header and raises its flag. A peer on another node gets its tokens first.
func (d dispatcher) notify(w warp.Waiter, peer ptxgen.U32) {
	d.unlessMasked(w, peer, func(warp.Waiter) { d.writeHeader(peer) })
	if d.masking || d.Shape.Nodes > 1 {
		d.If(d.onThisNode(peer).Not().Or(d.Bool(d.masking)), func() { d.awaitBlocks(w, d.mem.Arena.Staged) })
	}
	d.unlessMasked(w, peer, func(w warp.Waiter) {
		d.byPath(peer, func() { d.signalIntraNode(peer) }, func() { d.postTokens(w, peer) })
	})
}

// loads is how many vectors of a token each lane stages.
func (d dispatcher) loads() int {
	loads := abi.CeilDiv(d.Shape.WideRowBytes(), abi.WarpBytes)
	if d.Variant.Format.HasScaling() {
		return abi.AlignUp(loads, 2) // whole words of UE8M0 scales
	}
	return loads
}

// pieces is how many warps stage a token.
func (d dispatcher) pieces() int { return abi.CeilDiv(d.loads(), stageVectors) }

// stageTokens shares pieces of tokens among all workers, so that even a few tokens keep every SM loading.
func (d dispatcher) stageTokens() {
	pieces := d.pieces()
	perPiece := abi.CeilDiv(d.loads(), pieces)
	d.For(d.GridWarp(), d.Tokens.MulN(pieces), d.U32(d.Shape.SMs*abi.WorkerWarps), func(i ptxgen.U32) {
		d.stagePiece(i.DivN(pieces), i.RemN(pieces).MulN(perPiece*ptxgen.WarpSize).Add(d.Lane()), perPiece)
	})
}

// stagePiece stages that many vectors of a token in each lane, 32 apart from the first on.
func (d dispatcher) stagePiece(token, first ptxgen.U32, count int) {
	rowBytes, scaled := d.Shape.WideRowBytes(), d.Variant.Format.Scaled()
	inside := func(i int) ptxgen.Pred { return first.AddN(i * ptxgen.WarpSize).LtN(rowBytes / abi.VectorBytes) }
	expert := d.expert(token, d.Lane(), d.InTopK())
	firstPiece := ptxgen.When(first.LtN(d.Shape.TopK))
	var weight ptxgen.U32
	if d.Shape.LocalReduce {
		weight = d.TokenWeights.Row(token, d.Shape.TopK).At(d.Lane()).Load(firstPiece)
	}
	from := d.TokenData.Index(token, rowBytes).Index(first, abi.VectorBytes)
	vectors := make([][]ptxgen.U32, count)
	for i := range vectors {
		vectors[i] = from.AddN(i*abi.WarpBytes).LoadVec(abi.VectorWords, ptxgen.When(inside(i)), ptxgen.NoAllocate())
	}
	var scales []ptxgen.U32
	if scaled {
		scales = d.cast(vectors)
	}

	d.mem.Handle.Experts.At(d.Handle, token).At(d.Lane()).Store(expert, firstPiece)
	distinct, _ := d.withoutRepeats(expert)
	if !d.Shape.LocalReduce { // with it, the experts' ranks need every slot
		expert = distinct
	}
	active, messages := d.messagesOf(token, distinct)
	d.EachLane(active, func(lane ptxgen.U32) {
		message := warp.PtrFrom(messages, lane)
		d.message.Experts.In(message).At(d.Lane()).Store(expert, firstPiece)
		if d.Shape.LocalReduce {
			d.message.Weights.In(message).At(d.Lane()).Store(weight, firstPiece)
		}
		for i, v := range vectors {
			abi.As[ptxgen.U32](message).Row(first, len(v)).AtN(i*ptxgen.WarpSize*len(v)).
				StoreVec(v, ptxgen.When(inside(i)))
		}
		if scaled {
			d.stageScales(d.message.Scales.In(message), first, scales, inside)
		}
	})
}

// messagesOf is a message to fill in each active lane, for a token that has an expert in each lane.
func (d dispatcher) messagesOf(token, expert ptxgen.U32) (active ptxgen.Pred, message ptxgen.Global) {
	s := d.Shape
	rank := expert.DivN(s.LocalExperts())
	firstOf := func(p ptxgen.Pred) ptxgen.Pred { return d.Lane().Eq(warp.First(p)) }
	here := d.onThisNode(rank)
	if d.masking {
		active = d.unmasked(rank, here.And(d.earlierOn(rank).EqN(0)))
		message = d.arenaOf(rank, active).Add(d.ownSlotHere().message(token))
	} else {
		active = firstOf(here)
		message = d.Arena.Add(d.stagedToken(token))
	}
	if s.Nodes == 1 {
		return active, message
	}
	leaves := firstOf(expert.LtN(s.Experts).And(here.Not()))
	return active.Or(leaves), common.Choose(leaves, d.Window.Add(d.tokenOut(token)), message)
}

func (d dispatcher) stagedToken(token ptxgen.U32) ptxgen.U64 {
	return d.mem.Arena.Tokens.Offset(d.buffer.MulN(d.Shape.LowLatency.MaxTokens).Add(token))
}

func (d dispatcher) tokenOut(token ptxgen.U32) ptxgen.U64 {
	return d.mem.Window.TokensOut.Offset(d.CallSlot.MulN(d.Shape.LowLatency.MaxTokens).Add(token))
}

// postTokens sends an inter-node peer each token that it has an expert for, 32 WQEs under one doorbell. Tokens take
// the stripes in turn.
func (d dispatcher) postTokens(w warp.Waiter, peer ptxgen.U32) {
	header := d.Window.Add(d.headerOut(peer))
	bytes := d.UsedBytes(d.message, 0)
	stripes := d.mem.Window.Stripes
	d.Table.Direct(peer).EachStripe(func(qp ibgda.Queue, stripe ptxgen.U32) {
		d.For(stripe, d.Tokens, d.U32(stripes*ptxgen.WarpSize), func(first ptxgen.U32) {
			token := first.Add(d.Lane().MulN(stripes))
			qp.PostEach(w, d.goesTo(header, token, token.Lt(d.Tokens)),
				ibgda.Put(d.ownSlotAt(peer).message(token), d.tokenOut(token), bytes))
		})
	})
	d.signalInterNode(w, peer, d.mem.Header.Bytes)
}
