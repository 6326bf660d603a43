package ptxgen

import "github.com/warpbell/warpbell/ptxgen/ir"

// Address is the set of Go types that hold an address: uint64 in global memory, uint32 in shared memory.
type Address interface{ uint32 | uint64 }

// Ptr is a per-lane address. An access through it must be aligned to its size.
type Ptr[A Address] struct {
	base   Int[A]
	offset int32 // kept apart, so that it prints inside the instruction
}

type (
	// Global is an address in the memory of a GPU or of the host.
	Global = Ptr[uint64]
	// Shared is an address in the block's shared memory.
	Shared = Ptr[uint32]
)

// GlobalAt is the global memory at an address.
func GlobalAt(address U64) Global { return Global{base: address} }

// Addr is the address as a number.
func (p Ptr[A]) Addr() Int[A] {
	if p.offset < 0 {
		return p.base.SubN(-int(p.offset))
	}
	return p.base.AddN(int(p.offset))
}

// AddN is the address n bytes on.
func (p Ptr[A]) AddN(n int) Ptr[A] {
	switch sum := int(p.offset) + n; {
	case sum == int(int32(sum)):
		return Ptr[A]{p.base, int32(sum)}
	case sum < 0:
		return Ptr[A]{base: p.base.SubN(-sum)}
	default:
		return Ptr[A]{base: p.base.AddN(sum)}
	}
}

// Add is the address n bytes on.
func (p Ptr[A]) Add(n Int[A]) Ptr[A] { return Ptr[A]{p.base.Add(n), p.offset} }

// Index is the address of element i, where elements are stride bytes apart. In global memory the product has 64 bits.
func (p Ptr[A]) Index(i U32, stride int) Ptr[A] {
	switch {
	case p.space() == ir.Shared:
		return p.Add(Int[A](i.MulN(stride)))
	case stride>>32 != 0:
		return p.Add(Int[A](i.U64().MulN(stride)))
	}
	return p.Add(Int[A](MulWide(i, i.lit(stride))))
}

func (p Ptr[A]) space() ir.Space {
	if p.base.typ == ir.U32 {
		return ir.Shared
	}
	return ir.Global
}

func (p Ptr[A]) access(in ir.Instr, results int, how []Access, src ...value) []value {
	in.Space, in.Offset = p.space(), p.offset
	return p.base.builder().access(in, results, how, append([]value{p.base.value}, src...)...)
}

func (p Ptr[A]) load(t ir.Type, narrow int, how []Access) value {
	return p.access(ir.Instr{Op: ir.OpLoad, Type: t, N: narrow}, 1, how)[0]
}

// LoadU8 loads a byte.
func (p Ptr[A]) LoadU8(how ...Access) U32 { return U32{p.load(ir.U32, 1, how)} }

// LoadU16 loads two bytes.
func (p Ptr[A]) LoadU16(how ...Access) U32 { return U32{p.load(ir.U32, 2, how)} }

// LoadU32 loads a word.
func (p Ptr[A]) LoadU32(how ...Access) U32 { return U32{p.load(ir.U32, 0, how)} }

// LoadU64 loads eight bytes.
func (p Ptr[A]) LoadU64(how ...Access) U64 { return U64{p.load(ir.U64, 0, how)} }

// LoadF32 loads a float.
func (p Ptr[A]) LoadF32(how ...Access) F32 { return F32{p.load(ir.F32, 0, how)} }

// LoadVec loads 1, 2 or 4 words in one access.
func (p Ptr[A]) LoadVec(words int, how ...Access) []U32 {
	if words < 1 {
		failf("a vector of %d words: want 1, 2 or 4", words)
	}
	vec := make([]U32, words)
	for i, v := range p.access(ir.Instr{Op: ir.OpLoad, Type: ir.U32}, words, how) {
		vec[i] = U32{v}
	}
	return vec
}

// Store stores a number, in as many bytes as its type has.
func (p Ptr[A]) Store(v Value, how ...Access) {
	if v == nil {
		v = value{} // which access refuses
	}
	p.access(ir.Instr{Op: ir.OpStore, Type: v.raw().typ}, 0, how, v.raw())
}

// StoreU8 stores the low byte of v.
func (p Ptr[A]) StoreU8(v U32, how ...Access) {
	p.access(ir.Instr{Op: ir.OpStore, Type: ir.U32, N: 1}, 0, how, v.value)
}

// StoreU16 stores the low half of v.
func (p Ptr[A]) StoreU16(v U32, how ...Access) {
	p.access(ir.Instr{Op: ir.OpStore, Type: ir.U32, N: 2}, 0, how, v.value)
}

// StoreVec stores 1, 2 or 4 words in one access.
func (p Ptr[A]) StoreVec(vec []U32, how ...Access) {
	src := make([]value, len(vec))
	for i, v := range vec {
		src[i] = v.value
	}
	p.access(ir.Instr{Op: ir.OpStore, Type: ir.U32}, 0, how, src...)
}
