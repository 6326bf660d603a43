package numfmt

import "math"

// FMA returns a*b+c rounded once, to nearest even, like fma.rn.f32.
// The sign and payload of a NaN result are unspecified.
//
// float32(math.FMA(...)) will not do: it rounds twice, and the first rounding
// can land on a tie that the exact result is not on.
func FMA(a, b, c float32) float32 {
	product := float64(float64(a) * float64(b)) // 48 bits: exact
	sum := product + float64(c)
	// A float32 tie has at most 25 significant bits, which leaves 28 zeros.
	if math.Float64bits(sum)&(1<<28-1) == 0 {
		sum = towardsExact(sum, product, float64(c))
	}
	return float32(sum)
}

// towardsExact moves sum, the rounded x+y, one step towards the exact x+y.
func towardsExact(sum, x, y float64) float64 {
	yPart := sum - x
	lost := (x - (sum - yPart)) + (y - yPart) // Knuth's two-sum; NaN if sum is not finite
	switch {
	case lost > 0:
		return math.Nextafter(sum, math.Inf(1))
	case lost < 0:
		return math.Nextafter(sum, math.Inf(-1))
	}
	return sum
}
