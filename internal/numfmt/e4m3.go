package numfmt

import "math"

// E4M3 is an 8-bit float with four exponent bits (bias 7), three fraction bits,
// no infinities and one NaN of each sign.
type E4M3 uint8

const (
	// NaNE4M3 is what every NaN converts to.
	NaNE4M3 E4M3 = 0x7F
	// MaxE4M3 is the largest finite value of the format.
	MaxE4M3 = 448
)

// ToE4M3 rounds f to nearest, ties to even, and saturates at ±448, infinity
// included, like cvt.rn.satfinite.e4m3x2.f32.
func ToE4M3(f float32) E4M3 {
	const (
		maxBits       = 0x43E00000 // 448
		minNormalBits = 0x3C800000 // 2^-6
		rebias        = (127 - 7) << 23
	)
	b := math.Float32bits(f)
	abs := b &^ signMask32
	if abs > infBits32 {
		return NaNE4M3
	}
	sign := E4M3(b>>24) & 0x80
	if abs < minNormalBits {
		// Floats near 2^14 are 2^-9 apart, as the subnormals are, so the adder rounds for us.
		return sign | E4M3(math.Float32bits(math.Float32frombits(abs)+1<<14))
	}
	abs = min(abs, maxBits)
	return sign | E4M3((abs-rebias+0x7FFFF+abs>>20&1)>>20)
}

// Float32 returns the exact value of q.
func (q E4M3) Float32() float32 { return e4m3Values[q] }

// IsNaN reports whether q is either NaN.
func (q E4M3) IsNaN() bool { return q&0x7F == NaNE4M3 }

var e4m3Values = func() (values [256]float32) {
	for code := range int(NaNE4M3) {
		exponent, significand := code>>3, code&7
		if exponent > 0 {
			significand += 8
		}
		v := float32(math.Ldexp(float64(significand), max(exponent, 1)-10))
		values[code], values[code|0x80] = v, -v
	}
	values[NaNE4M3] = math.Float32frombits(nanBits32)
	values[NaNE4M3|0x80] = values[NaNE4M3]
	return values
}()
