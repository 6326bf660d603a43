package emu

import "encoding/binary"

var le = binary.LittleEndian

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
