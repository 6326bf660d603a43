package normal

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
)

// head is the words of this rank's head that the kernel has, by their place.
type head map[int]ptxgen.U32

func (h head) set(first int, words ...ptxgen.U32) {
	for i, word := range words {
		h[first+i] = word
	}
}

// ownHead is what this rank says of the call, but for where its rows are.
func (k *kernel) ownHead() head {
	h := &k.mem.Handle
	stamp := h.Stamp.In(k.Handle).Load()
	batch := abi.As[abi.Quad](h.Batch.In(k.Handle).Ptr).Load()
	ofLayout := h.Verdict.In(k.Handle).Load()
	ofLayout[0] = ofLayout[0].Or(k.Rank.Mul(ofLayout.Refused().U32())) // layout does not know its rank
	v := k.CheckBatch(batch[abi.BatchTokens], batch[abi.BatchOwner].Eq(k.Owner), abi.NotLaidOut).Or(ofLayout)

	words := head{abi.HeadSignature: k.Signature}
	words.set(abi.HeadStamp, stamp[:]...)
	if k.combines {
		undispatched := stamp[0].EqN(0)
		if k.Shape.NaNOnRefusal { // the rows are then not those of the caller's last dispatch
			undispatched = undispatched.Or(h.Refused.In(k.Handle).Load().NeN(0))
		}
		rows := h.Placed.In(k.Handle).Load()
		v = v.Or(abi.RefuseIf(undispatched, abi.NotDispatched, k.Rank, k.U32(0), k.U64(0))).
			Or(abi.RefuseIf(rows.Gt(k.Capacity), abi.NoRoom, k.Rank, k.Capacity, rows.U64()))
	} else {
		words.set(abi.HeadTokens, batch[abi.BatchTokens], k.Capacity, batch[abi.BatchSlack], batch[abi.BatchRoom])
	}
	words.set(abi.HeadVerdict, v[:]...)
	return words
}

// targetWords is the part of a head that says where the registered rows are.
func (k *kernel) targetWords() (first, words int) {
	first = abi.HeadTensors
	if k.strided() {
		first = abi.HeadStrides
	}
	return first, abi.HeadTensors + 2*k.rowTensors() - first
}

// addTargets adds that part.
func (k *kernel) addTargets(h head) {
	if k.strided() {
		h.set(abi.HeadStrides, k.Rows.Strides[:]...)
	}
	for i, t := range k.Rows.All(k.writesSources()) {
		offset := ptxgen.Select(common.Present(*t), t.Addr().Sub(k.Arena.Addr()), k.U64(0))
		h.set(abi.HeadTensors+2*i, offset.U32(), offset.ShrN(32).U32())
	}
}

// inLanes gives lane i word i, and returns a bit for each word that there is.
func (k *kernel) inLanes(h head) (value ptxgen.U32, present int) {
	value = k.U32(0)
	for i := range abi.HeadWords {
		if word, has := h[i]; has {
			value = ptxgen.Select(k.Lane().EqN(i), word, value)
			present |= 1 << i
		}
	}
	return value, present
}
