package ep

import (
	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/internal/numfmt"
)

// DType is the element type of a row.
type DType uint8

// The element types, in the order of the table in package numfmt. Those after FP8 need [Config.ExtraDTypes]. Their
// scales are bytes, four to a word: that of group g is byte g%4 of word g/4.
const (
	BF16  DType = iota
	FP8         // E4M3, with a float32 scale for each 128 channels
	MXFP8       // E4M3, with a UE8M0 scale for each 32 channels
	NVFP4       // E2M1, two to a byte with the first in its low bits, and an E4M3 scale for each 16 channels
)

func (d DType) String() string { return d.format().String() }

func (d DType) format() numfmt.Format { return numfmt.Format(d) }

// Memory says who can address a set of Rows.
type Memory uint8

const (
	// Ordinary memory is any of the device's. Rows pass through a small staging area on their way.
	Ordinary Memory = iota
	// Registered memory comes from [Buffer.Alloc] or [Buffer.AllocRows]. Peers read and write it directly, which is
	// faster.
	Registered
)

func (m Memory) String() string {
	if m == Registered {
		return "registered"
	}
	return "ordinary"
}

// Routing is the experts that a batch's tokens chose.
type Routing struct {
	Tokens int // may be 0, and may differ by rank
	// Indices is [Tokens][TopK] int64, or int32 if Int32 is set. An index of -1 means no expert.
	Indices gpu.Ptr
	Int32   bool
	// Destinations, if not 0, is filled by [Buffer.Layout] with [Tokens][ranks] bytes: 1 where the token goes to the
	// rank. Low-latency mode refuses it.
	Destinations gpu.Ptr
	// Weights is [Tokens][TopK] float32, which a low-latency dispatch needs with [Config.LocalReduce], because the
	// experts' ranks then apply them. Every other call refuses it.
	Weights gpu.Ptr
}

// Strides places scales, in 4-byte words: word w of row r lies r*Row + w*Word words from the start. The zero value is
// row-major. Any other needs [Config.StridedScales], and both strides from 1 to 2^28. They may differ by rank.
type Strides struct{ Row, Word int }

func (s Strides) orRowMajor(words int) abi.Strides {
	if s == (Strides{}) {
		s = Strides{Row: words, Word: 1}
	}
	return abi.Strides{Row: uint32(s.Row), Word: uint32(s.Word)}
}

// bytes is the extent of that many rows.
func (s Strides) bytes(rows, words int) int64 {
	if rows == 0 || words == 0 {
		return 0
	}
	apart := s.orRowMajor(words)
	return 4 * (int64(rows-1)*int64(apart.Row) + int64(words-1)*int64(apart.Word) + 1)
}

// overlap holds unless whole rows, or whole columns, lie one after another.
func (s Strides) overlap(rows, words int) bool {
	return s != Strides{} && (words-1)*s.Word >= s.Row && (rows-1)*s.Row >= s.Word
}

// Tokens is a batch with a row for each token: dispatch's input and combine's output. Any device memory will do.
type Tokens struct {
	// Data is [tokens][Hidden], aligned to 16 bytes, of the same type as the call's Rows.
	Data gpu.Ptr
	// Scales is [tokens][ScaleWords] 4-byte words, for every type but BF16.
	Scales       gpu.Ptr
	ScaleStrides Strides
	// Weights is [tokens][TopK] float32, or 0 for a call without weights. All ranks must choose alike; one with no
	// tokens gives any address but 0 to say that there are weights.
	Weights gpu.Ptr
}

// Rows has a row for each (token, rank) pair that reaches this rank, ordered by source rank and then by token:
// dispatch's output and combine's input.
//
// In the expanded layout it has a row for each (token, expert) pair instead. Each local expert has a [RowGroup], in
// that same order, and dispatch pads it to a multiple of [Handle.ExpertAlignment] with rows whose data, scales and
// weight are zero. A row then has one index and one weight in place of TopK.
type Rows struct {
	Capacity int // rows that each tensor has room for
	// DType, Memory and ScaleWords must be the same on every rank in one call.
	DType  DType
	Memory Memory
	// ScaleWords is the length of a row's scales, which travel as opaque words. Zero means one for each 128 channels,
	// or with NVFP4 for each 64, which is also the most.
	ScaleWords int

	Data   gpu.Ptr // [Capacity][Hidden], aligned to 16 bytes
	Scales gpu.Ptr // [Capacity][ScaleWords], for every type but BF16
	// ScaleStrides can place them otherwise, such as column-major.
	ScaleStrides Strides
	// Indices, if not 0, is filled by dispatch with [Capacity][TopK] int64: each row's experts, numbered from this
	// rank's first, and -1 for those elsewhere and in every unused row.
	Indices gpu.Ptr
	// Weights is [Capacity][TopK] float32, used only in a call with weights. Dispatch writes 0 for experts elsewhere.
	Weights gpu.Ptr
	// Sources, if not 0, is filled by dispatch with [Capacity][2] int32, aligned to 8 bytes: the rank that each row came
	// from, and its token there. Padding gets -1, and unused rows are left as they are. It needs [Config.RowSources].
	Sources gpu.Ptr
}

// sizes is the bytes of those tensors of r.
func (r Rows) sizes(s abi.Shape) (data, scales, indices, weights int64) {
	n, slots := int64(r.Capacity), int64(s.Bins().RowSlots)
	data = n * int64(r.DType.format().RowBytes(s.Hidden))
	return data, r.ScaleStrides.bytes(r.Capacity, r.scaleWords(s.Hidden)), n * 8 * slots, n * 4 * slots
}

func (r Rows) scaleWords(hidden int) int {
	if format := r.DType.format(); !format.Scaled() || r.ScaleWords == 0 {
		return format.ScaleWords(hidden)
	}
	return r.ScaleWords
}
