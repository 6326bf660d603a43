package abi

import (
	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ptxgen"
)

// CacheLine is the size of an L2 line, in bytes.
const CacheLine = 128

// Elements that are more than one number. Each is loaded and stored in one access.
type (
	// Pair is two 32-bit words.
	Pair [2]ptxgen.U32
	// Quad is four.
	Quad [4]ptxgen.U32
)

// Element is what a typed array can hold. Bytes are accessed by LoadU8 and StoreU8.
type Element interface {
	byte | ptxgen.U32 | ptxgen.U64 | ptxgen.S64 | Pair | Quad | VerdictWords
}

// SizeOf is the size of an element in memory.
func SizeOf[T Element]() int {
	switch any((*T)(nil)).(type) {
	case *byte:
		return 1
	case *ptxgen.U32:
		return 4
	case *Quad, *VerdictWords:
		return 16
	}
	return 8
}

// Ref is a kernel's pointer to elements of one type.
type Ref[T Element, A ptxgen.Address] struct{ ptxgen.Ptr[A] }

type (
	// Global is a Ref into global memory.
	Global[T Element] = Ref[T, uint64]
	// Shared is a Ref into a block's shared memory.
	Shared[T Element] = Ref[T, uint32]
	// Words is the commonest Ref.
	Words = Global[ptxgen.U32]
)

// As gives a pointer its element type.
func As[T Element, A ptxgen.Address](p ptxgen.Ptr[A]) Ref[T, A] { return Ref[T, A]{p} }

// NewShared reserves n elements of shared memory.
func NewShared[T Element](b *ptxgen.Builder, n int) Shared[T] {
	return As[T](b.Shared(n*SizeOf[T](), SizeOf[T]()))
}

// At is element i.
func (r Ref[T, A]) At(i ptxgen.U32) Ref[T, A] { return r.Row(i, 1) }

// AtN is element n.
func (r Ref[T, A]) AtN(n int) Ref[T, A] { return As[T](r.AddN(n * SizeOf[T]())) }

// Row is the start of row i, where each row has width elements.
func (r Ref[T, A]) Row(i ptxgen.U32, width int) Ref[T, A] {
	return As[T](r.Index(i, width*SizeOf[T]()))
}

// Load reads the element.
func (r Ref[T, A]) Load(how ...ptxgen.Access) (v T) {
	switch p := any(&v).(type) {
	case *ptxgen.U32:
		*p = r.LoadU32(how...)
	case *ptxgen.U64:
		*p = r.LoadU64(how...)
	case *ptxgen.S64:
		*p = r.LoadU64(how...).S64()
	case *Pair:
		*p = Pair(r.LoadVec(len(p), how...))
	case *Quad:
		*p = Quad(r.LoadVec(len(p), how...))
	case *VerdictWords:
		*p = VerdictWords(r.LoadVec(len(p), how...))
	}
	return v
}

// Store writes the element.
func (r Ref[T, A]) Store(element T, how ...ptxgen.Access) {
	switch v := any(element).(type) {
	case Pair:
		r.StoreVec(v[:], how...)
	case Quad:
		r.StoreVec(v[:], how...)
	case VerdictWords:
		r.StoreVec(v[:], how...)
	case ptxgen.Value:
		r.Ptr.Store(v, how...)
	}
}

// Region is a run of equal slots within an arena, a window, a handle or a slot of another Region.
type Region struct{ Start, Stride int }

// In is the first slot, in the memory that starts at base.
func (r Region) In(base ptxgen.Global) ptxgen.Global { return base.AddN(r.Start) }

// At is slot i.
func (r Region) At(base ptxgen.Global, i ptxgen.U32) ptxgen.Global {
	return r.In(base).Index(i, r.Stride)
}

// Offset is where slot i is within its memory, which is how work requests name it.
func (r Region) Offset(i ptxgen.U32) ptxgen.U64 { return i.U64().MulN(r.Stride).AddN(r.Start) }

// Host is the first slot, for the host.
func (r Region) Host(base gpu.Ptr) gpu.Ptr { return base.Add(int64(r.Start)) }

// Array is a Region whose slots each hold one or more elements of a type.
type Array[T Element] struct{ Region }

// In is the first element, in the memory that starts at base.
func (a Array[T]) In(base ptxgen.Global) Global[T] { return As[T](a.Region.In(base)) }

// At is the first element of slot i.
func (a Array[T]) At(base ptxgen.Global, i ptxgen.U32) Global[T] { return As[T](a.Region.At(base, i)) }

// Width is the number of elements in a slot.
func (a Array[T]) Width() int { return a.Stride / SizeOf[T]() }

// Word is where the array starts, in 32-bit words.
func (a Array[T]) Word() int { return a.Start / SizeOf[ptxgen.U32]() }

// Flags are 64-bit counters that only grow.
type Flags = Array[ptxgen.U64]

// packer lays regions out one after another.
type packer struct{ align, end int }

func (p *packer) region(slots, slotBytes int) Region {
	r := Region{Start: p.end, Stride: slotBytes}
	p.end = AlignUp(p.end+slots*slotBytes, p.align)
	return r
}

func table[T Element](p *packer, rows, width int) Array[T] {
	return Array[T]{p.region(rows, width*SizeOf[T]())}
}

func list[T Element](p *packer, n int) Array[T] { return table[T](p, n, 1) }

// CeilDiv is n/d, rounded up.
func CeilDiv(n, d int) int { return (n + d - 1) / d }

// AlignUp rounds n up to a multiple.
func AlignUp(n, to int) int { return CeilDiv(n, to) * to }
