package emu

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ptxgen/ir"
)

var le = binary.LittleEndian

// batch is the part of a load, a store or an atomic that falls in one region.
type batch struct {
	request
	region *region
	lanes  mask
	at     [ir.WarpSize]gpu.Ptr
}

func (b *batch) offset(lane int) uint64 { return uint64(b.at[lane] - b.region.base) }

func (b *batch) bytes(lane int) []byte { return b.region.bytes[b.offset(lane):] }

// mover moves the data of a batch between memory and registers.
type mover func(w *warp, in *inst, b *batch)

// accessBytes is how much one lane loads or stores.
func accessBytes(in *ir.Instr) int {
	switch {
	case in.Op == ir.OpAtomic:
		return in.Type.Bits() / 8
	case in.N != 0:
		return in.N
	}
	return (len(in.Dst) + len(in.Src) - 1) * in.Type.Bits() / 8
}

func accessHandler(in *ir.Instr) handler {
	var move mover
	switch weak := in.Order == ir.Weak; {
	case in.Op == ir.OpAtomic:
		move = readModifyWrite
	case in.Op == ir.OpLoad && weak:
		move = loadWeak
	case in.Op == ir.OpLoad:
		move = loadScoped
	case weak:
		move = storeWeak
	default:
		move = storeScoped
	}
	size := gpu.Ptr(accessBytes(in))
	return func(w *warp, in *inst) {
		if enabled := w.enabled(in); enabled != 0 {
			w.access(in, enabled, size, move)
		}
	}
}

// access looks memory up once if all the lanes fall in one region, and otherwise goes lane by lane.
func (w *warp) access(in *inst, enabled mask, size gpu.Ptr, move mover) {
	b := &w.m.batch
	b.request = request{by: &w.issuer, space: in.Space, order: in.Order, scope: in.Scope, atomic: in.Op == ir.OpAtomic}
	b.lanes = enabled
	var low, high, union gpu.Ptr
	if in.Space == ir.Shared {
		low, high, union = gather(b, lanes[uint32](w, in.src[0]), in.Offset)
	} else {
		low, high, union = gather(b, lanes[uint64](w, in.src[0]), in.Offset)
	}
	aligned := union&(size-1) == 0
	b.region = w.m.memory.locate(&b.request, low, high+size-1)
	switch {
	case aligned && b.region != nil:
		move(w, in, b)
	case enabled&(enabled-1) != 0:
		for ; enabled != 0 && w.m.fault == nil; enabled &= enabled - 1 {
			w.access(in, enabled&-enabled, size, move)
		}
	case b.region == nil:
		w.fail(in, enabled.first(), w.m.memory.explain(&b.request, low, uint64(size)))
	default:
		w.fail(in, enabled.first(), faultf(Misaligned, "%d bytes at %#x", size, low))
	}
}

// gather fills in the addresses of b's lanes, and returns the least, the greatest and the union of their bits.
func gather[A uint32 | uint64](b *batch, base *[ir.WarpSize]A, offset int32) (low, high, union gpu.Ptr) {
	low = ^low
	for m := b.lanes; m != 0; m &= m - 1 {
		p := gpu.Ptr(base[m.first()] + A(offset))
		b.at[m.first()] = p
		low, high, union = min(low, p), max(high, p), union|p
	}
	return low, high, union
}

func loadWeak(w *warp, in *inst, b *batch) {
	switch {
	case len(in.Dst) == 4:
		x, y := lanes[uint32](w, in.dst[0]), lanes[uint32](w, in.dst[1])
		z, t := lanes[uint32](w, in.dst[2]), lanes[uint32](w, in.dst[3])
		for i := range b.lanes.each {
			v := (*[16]byte)(b.bytes(i))
			x[i], y[i], z[i], t[i] = le.Uint32(v[:]), le.Uint32(v[4:]), le.Uint32(v[8:]), le.Uint32(v[12:])
		}
	case in.N != 0:
		d := lanes[uint32](w, in.dst[0])
		for i := range b.lanes.each {
			v := b.bytes(i)
			d[i] = uint32(v[0]) | uint32(v[in.N-1])<<(8*(in.N-1))
		}
	case in.Type.Bits() == 64:
		for j, s := range in.dst[:len(in.Dst)] {
			d := lanes[uint64](w, s)
			for i := range b.lanes.each {
				d[i] = le.Uint64(b.bytes(i)[8*j:])
			}
		}
	default:
		for j, s := range in.dst[:len(in.Dst)] {
			d := lanes[uint32](w, s)
			for i := range b.lanes.each {
				d[i] = le.Uint32(b.bytes(i)[4*j:])
			}
		}
	}
}

func storeWeak(w *warp, in *inst, b *batch) {
	switch values := in.src[1:len(in.Src)]; {
	case len(values) == 4:
		x, y := lanes[uint32](w, values[0]), lanes[uint32](w, values[1])
		z, t := lanes[uint32](w, values[2]), lanes[uint32](w, values[3])
		for i := range b.lanes.each {
			v := (*[16]byte)(b.bytes(i))
			le.PutUint64(v[:], uint64(x[i])|uint64(y[i])<<32)
			le.PutUint64(v[8:], uint64(z[i])|uint64(t[i])<<32)
		}
	case in.N != 0:
		x := lanes[uint32](w, values[0])
		for i := range b.lanes.each {
			v := b.bytes(i)
			v[0], v[in.N-1] = byte(x[i]), byte(x[i]>>(8*(in.N-1)))
		}
	case in.Type.Bits() == 64:
		for j, s := range values {
			x := lanes[uint64](w, s)
			for i := range b.lanes.each {
				le.PutUint64(b.bytes(i)[8*j:], x[i])
			}
		}
	default:
		for j, s := range values {
			x := lanes[uint32](w, s)
			for i := range b.lanes.each {
				le.PutUint32(b.bytes(i)[4*j:], x[i])
			}
		}
	}
}

// loadScoped and storeScoped use Go's atomics, for the sake of outsiders who share host memory.
func loadScoped(w *warp, in *inst, b *batch) {
	for i := range b.lanes.each {
		for j, s := range in.dst[:len(in.Dst)] {
			switch at := b.offset(i); {
			case in.Type.Bits() == 64:
				lanes[uint64](w, s)[i] = w.read64(b.region, at+8*uint64(j))
			case in.N != 0:
				lanes[uint32](w, s)[i] = w.read32(b.region, at&^3) >> (at & 3 * 8) & (1<<(8*in.N) - 1)
			default:
				lanes[uint32](w, s)[i] = w.read32(b.region, at+4*uint64(j))
			}
		}
	}
}

func (w *warp) read32(r *region, offset uint64) uint32 {
	v := atomic.LoadUint32(r.word32(offset))
	w.observe(r, r.word32(offset), v)
	return v
}

func (w *warp) read64(r *region, offset uint64) uint64 {
	v := atomic.LoadUint64(r.word64(offset))
	w.observe(r, r.word32(offset), uint32(v))
	w.observe(r, r.word32(offset+4), uint32(v>>32))
	return v
}

func storeScoped(w *warp, in *inst, b *batch) {
	for i := range b.lanes.each {
		for j, s := range in.src[1:len(in.Src)] {
			switch at := b.offset(i); {
			case in.Type.Bits() == 64:
				atomic.StoreUint64(b.region.word64(at+8*uint64(j)), lanes[uint64](w, s)[i])
			case in.N != 0:
				shift := at & 3 * 8
				replaceBits(b.region.word32(at&^3), (1<<(8*in.N)-1)<<shift, lanes[uint32](w, s)[i]<<shift)
			default:
				atomic.StoreUint32(b.region.word32(at+4*uint64(j)), lanes[uint32](w, s)[i])
			}
		}
	}
}

func replaceBits(word *uint32, field, v uint32) {
	for {
		if old := atomic.LoadUint32(word); atomic.CompareAndSwapUint32(word, old, old&^field|v&field) {
			return
		}
	}
}

// readModifyWrite starts at a seeded lane, since a card promises no order among them.
func readModifyWrite(w *warp, in *inst, b *batch) {
	start := w.m.rng.IntN(ir.WarpSize)
	for i := range mask(bits.RotateLeft32(uint32(b.lanes), -start)).each {
		lane := (i + start) % ir.WarpSize
		if at := b.offset(lane); in.Type.Bits() == 64 {
			*b.region.word64(at) = modify(w, in, lane, w.read64(b.region, at))
		} else {
			*b.region.word32(at) = modify(w, in, lane, w.read32(b.region, at))
		}
	}
}

// modify gives a lane the old value of an atomic, and returns the new one.
func modify[T uint32 | uint64](w *warp, in *inst, lane int, old T) T {
	next := old
	switch v := lanes[T](w, in.src[1])[lane]; {
	case in.Fold != ir.FoldCAS:
		next = fold(in.Fold, old, v)
	case old == v:
		next = lanes[T](w, in.src[2])[lane]
	}
	if len(in.Dst) > 0 {
		lanes[T](w, in.dst[0])[lane] = old
	}
	return next
}
