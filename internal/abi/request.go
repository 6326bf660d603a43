package abi

import "github.com/warpbell/warpbell/ptxgen"

// StagingSlots is how many a worker has. It can then fill or read one while a copy warp is busy with the other.
const StagingSlots = 2

// InboxWords is the size of an inbox, where one worker leaves its requests to one rank: a word for each row that a
// token can have there, for each staging slot.
func (s Shape) InboxWords() int { return StagingSlots * s.widest().RowsOnARank() }

// Request asks a copy warp to see to one row. It is a single 64-bit word, so it needs no flag.
type Request struct {
	Number ptxgen.U32 // one more than that of the last request in the same word, and wraps
	Row    ptxgen.U32
	Rows   ptxgen.U32 // that the token has on the rank; the others are in the words that follow the first's
	Slot   ptxgen.U32 // the worker's staging slot
	Index  ptxgen.U32 // in dispatch the row's entry of the route, and in combine its message in the staging slot
	Piece  ptxgen.U32 // of the row, in combine
}

// The fields of a request's low half, from its lowest bit. The high half is the row.
const (
	numberBits = 13
	slotBits   = 1
	rowsBits   = 6
	indexBits  = 5
)

// NextNumber is the Number that follows n.
func NextNumber(n ptxgen.U32) ptxgen.U32 { return n.AddN(1).AndN(1<<numberBits - 1) }

// Word packs the request.
func (r Request) Word() ptxgen.U64 {
	low := r.Piece.ShlN(indexBits).Or(r.Index).ShlN(rowsBits).Or(r.Rows).
		ShlN(slotBits).Or(r.Slot).ShlN(numberBits).Or(r.Number)
	return ptxgen.Join(low, r.Row)
}

// RequestIn unpacks one.
func RequestIn(word ptxgen.U64) Request {
	low := word.U32()
	field := func(bits int) ptxgen.U32 {
		value := low.AndN(1<<bits - 1)
		low = low.ShrN(bits)
		return value
	}
	r := Request{Number: field(numberBits), Slot: field(slotBits), Rows: field(rowsBits), Index: field(indexBits)}
	r.Piece = low
	r.Row = word.ShrN(32).U32()
	return r
}
