package abi

import (
	"github.com/warpbell/warpbell/internal/numfmt"
	"github.com/warpbell/warpbell/ptxgen"
)

// Rows are loaded and stored a vector a lane.
const (
	VectorWords = 4
	VectorBytes = 4 * VectorWords
	WarpBytes   = ptxgen.WarpSize * VectorBytes
)

// sectorBytes keeps every row in a ring on a memory sector of its own.
const sectorBytes = 32

// Message is one token in a ring or a staging slot: its row, then the words that go with it. Each kind of message
// has only some of the fields.
type Message struct {
	RowBytes                int
	Weights, Route, Experts Array[ptxgen.U32] // [top-k]
	Scales                  Array[ptxgen.U32]
	Source                  Array[ptxgen.U32] // with RowSources, its rank<<SourceTokenBits | its number there
	Bytes                   int
}

// FitsTMA reports whether the row has a size that bulk copies can move. Other rows go through registers.
func (m Message) FitsTMA() bool { return m.RowBytes%ptxgen.BulkAlign == 0 }

// SourceTokenBits is the width of a token's number.
const SourceTokenBits = 20

// after packs words behind a row.
func after(rowBytes int) *packer { return &packer{align: 1, end: rowBytes} }

// DispatchMessage is what normal dispatch sends.
func (s Shape) DispatchMessage(f numfmt.Format) Message {
	p := after(f.RowBytes(s.Hidden))
	m := Message{
		RowBytes: f.RowBytes(s.Hidden),
		Weights:  list[ptxgen.U32](p, s.TopK),
		Route:    list[ptxgen.U32](p, s.TopK),
		Experts:  list[ptxgen.U32](p, s.TopK),
	}
	if s.RowSources {
		m.Source = list[ptxgen.U32](p, 1)
	}
	m.Scales = list[ptxgen.U32](p, f.ScaleWords(s.Hidden))
	m.Bytes = AlignUp(p.end, sectorBytes)
	return m
}

// CombineMessage is what normal combine sends: a BF16 row and its weights.
func (s Shape) CombineMessage() Message {
	p := after(s.WideRowBytes())
	m := Message{RowBytes: s.WideRowBytes(), Weights: list[ptxgen.U32](p, s.TopK)}
	m.Bytes = AlignUp(p.end, sectorBytes)
	return m
}

// PieceMessage is what normal combine stages: some columns of a row, and its weights. A row's pieces are about equal,
// and whole numbers of a warp's loads.
func (s Shape) PieceMessage() Message {
	row := s.WideRowBytes()
	piece := min(row, AlignUp(CeilDiv(row, CeilDiv(row, s.PieceBytes)), WarpBytes))
	p := after(piece)
	m := Message{RowBytes: piece, Weights: list[ptxgen.U32](p, s.Bins().RowSlots)}
	m.Bytes = AlignUp(p.end, CacheLine)
	return m
}

// LowMessage is a token as low-latency dispatch stages and sends it.
func (s Shape) LowMessage(f numfmt.Format) Message {
	weights := 0
	if s.LocalReduce {
		weights = s.TopK
	}
	p := after(f.RowBytes(s.Hidden))
	m := Message{
		RowBytes: f.RowBytes(s.Hidden),
		Weights:  list[ptxgen.U32](p, weights),
		Experts:  list[ptxgen.U32](p, s.TopK),
		Scales:   list[ptxgen.U32](p, f.ScaleWords(s.Hidden)),
	}
	m.Bytes = AlignUp(p.end, CacheLine)
	return m
}

// largestMessage sizes the rings, which all kernels of normal mode share. Combine's messages are shorter.
func largestMessage(s Shape) int { return largest(s.DispatchMessage) }

func largest(message func(numfmt.Format) Message) (bytes int) {
	for f := range numfmt.Formats {
		bytes = max(bytes, message(f).Bytes)
	}
	return bytes
}
