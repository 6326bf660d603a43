// Package numfmt holds the small float formats that tokens travel in, with
// conversions and arithmetic that give the same bits as the GPU.
package numfmt

import "math"

const (
	signMask32 = 1 << 31
	infBits32  = 0x7F800000
	nanBits32  = 0x7FFFFFFF // the only NaN that GPU arithmetic produces
)

// BF16 is a bfloat16: the upper half of a float32.
type BF16 uint16

// NaNBF16 is what every NaN converts to.
const NaNBF16 BF16 = 0x7FFF

// ToBF16 rounds f to nearest, ties to even, like cvt.rn.bf16.f32.
func ToBF16(f float32) BF16 {
	b := math.Float32bits(f)
	if b&^signMask32 > infBits32 {
		return NaNBF16
	}
	return BF16((b + 0x7FFF + b>>16&1) >> 16)
}

// Float32 returns the exact value of h.
func (h BF16) Float32() float32 { return math.Float32frombits(uint32(h) << 16) }

// IsNaN reports whether h is any of the NaNs.
func (h BF16) IsNaN() bool { return h&0x7FFF > infBits32>>16 }
