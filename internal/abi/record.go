package abi

import "github.com/warpbell/warpbell/ptxgen"

// RecordCopies is how many calls' records a rank keeps apart. Two are enough: a rank that sends its record of call n+2
// has read every peer's of call n+1, which each sent after it had finished call n.
const RecordCopies = 2

// The words of a record's head.
const (
	// Every call has these.
	HeadVerdict   = 0 // four words: why the source refuses the call, if it does
	HeadSignature = 4
	HeadStamp     = 5 // two words, of its handle

	// A dispatch has these.
	HeadTokens   = 7
	HeadCapacity = 8
	HeadSlack    = 9
	HeadRoom     = 10

	// A call with registered rows has these, for the ranks of its own node.
	HeadStrides = 11 // two words, of its scales
	HeadTensors = 13 // two words for each row tensor: its offset in the arena, or 0

	HeadWords = HeadTensors + 2*MaxRowTensors
)

// Record is what a rank tells each node at the start of a call. Combine sends only the head.
type Record struct {
	Head    Array[ptxgen.U32]
	Counts  Array[ptxgen.U32] // [rank of the node] rows for it
	Experts Array[ptxgen.U32] // [expert of the node] tokens for it
	Streams Array[ptxgen.U32] // [channel] tokens that it sends to the node
	Bytes   int
}

func newRecord(s Shape) Record {
	p := &packer{align: VectorBytes}
	r := Record{
		Head:    list[ptxgen.U32](p, HeadWords),
		Counts:  list[ptxgen.U32](p, s.RanksPerNode),
		Experts: list[ptxgen.U32](p, s.Experts/s.Nodes),
		Streams: list[ptxgen.U32](p, min(s.Nodes-1, 1)*s.Channels()),
	}
	r.Bytes = p.end
	return r
}
