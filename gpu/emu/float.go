package emu

import (
	"math"

	"github.com/warpbell/warpbell/internal/numfmt"
	"github.com/warpbell/warpbell/ptxgen/ir"
)

func floatHandler(in *ir.Instr) handler {
	switch in.Op {
	case ir.OpAdd:
		return addFloat
	case ir.OpSub:
		return subtractFloat
	case ir.OpMul:
		return multiplyFloat
	case ir.OpDiv:
		return divideFloat
	case ir.OpFma:
		return fusedMultiplyAdd
	case ir.OpMin, ir.OpMax:
		return extremeFloat
	case ir.OpSetp:
		return compare[float32](in.Cmp)
	case ir.OpSelp:
		return choose[uint32]
	}
	return nil
}

// canonical is the bits of a result. A card has one NaN, where a CPU passes payloads on.
func canonical(f float32) uint32 {
	if f != f {
		return 0x7FFFFFFF
	}
	return math.Float32bits(f)
}

func floatOperands(w *warp, in *inst) (d *[ir.WarpSize]uint32, a, b *[ir.WarpSize]float32) {
	return lanes[uint32](w, in.dst[0]), lanes[float32](w, in.src[0]), lanes[float32](w, in.src[1])
}

func addFloat(w *warp, in *inst) {
	d, a, b := floatOperands(w, in)
	for i, last := w.span(); i <= last; i++ {
		d[i] = canonical(a[i] + b[i])
	}
}

func subtractFloat(w *warp, in *inst) {
	d, a, b := floatOperands(w, in)
	for i, last := w.span(); i <= last; i++ {
		d[i] = canonical(a[i] - b[i])
	}
}

func multiplyFloat(w *warp, in *inst) {
	d, a, b := floatOperands(w, in)
	for i, last := w.span(); i <= last; i++ {
		d[i] = canonical(a[i] * b[i])
	}
}

func divideFloat(w *warp, in *inst) {
	d, a, b := floatOperands(w, in)
	for i, last := w.span(); i <= last; i++ {
		d[i] = canonical(a[i] / b[i])
	}
}

func fusedMultiplyAdd(w *warp, in *inst) {
	d, a, b := floatOperands(w, in)
	c := lanes[float32](w, in.src[2])
	for i, last := w.span(); i <= last; i++ {
		d[i] = canonical(numfmt.FMA(a[i], b[i], c[i]))
	}
}

func extremeFloat(w *warp, in *inst) {
	d, a, b := floatOperands(w, in)
	for i, last := w.span(); i <= last; i++ {
		switch x, y := a[i], b[i]; {
		case x != x:
			d[i] = canonical(y)
		case y != y:
			d[i] = canonical(x)
		case in.Op == ir.OpMin:
			d[i] = math.Float32bits(min(x, y))
		default:
			d[i] = math.Float32bits(max(x, y))
		}
	}
}

func packBF16(w *warp, in *inst) {
	d, a, b := floatOperands(w, in)
	for i, last := w.span(); i <= last; i++ {
		d[i] = uint32(numfmt.ToBF16(a[i])) | uint32(numfmt.ToBF16(b[i]))<<16
	}
}

func packE4M3(w *warp, in *inst) {
	d, a, b := floatOperands(w, in)
	for i, last := w.span(); i <= last; i++ {
		d[i] = uint32(numfmt.ToE4M3(a[i])) | uint32(numfmt.ToE4M3(b[i]))<<8
	}
}

func unpackE4M3(w *warp, in *inst) {
	d, a := lanes[uint32](w, in.dst[0]), lanes[uint32](w, in.src[0])
	for i, last := w.span(); i <= last; i++ {
		d[i] = canonical(numfmt.E4M3(a[i]).Float32())
	}
}

// truncate converts floats to the integers from least to most.
func truncate(least, most float64) handler {
	return func(w *warp, in *inst) {
		d, a := lanes[uint32](w, in.dst[0]), lanes[float32](w, in.src[0])
		for i, last := w.span(); i <= last; i++ {
			if x := float64(a[i]); math.IsNaN(x) {
				d[i] = 0
			} else {
				d[i] = uint32(int64(min(max(x, least), most)))
			}
		}
	}
}
