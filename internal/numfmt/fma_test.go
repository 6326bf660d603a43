package numfmt

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func exactFMA(a, b, c float32) float32 {
	wide := func(f float32) *big.Float { return new(big.Float).SetPrec(600).SetFloat64(float64(f)) }
	x := wide(a)
	f, _ := x.Mul(x, wide(b)).Add(x, wide(c)).Float32()
	return f
}

func TestFMAMatchesExactArithmetic(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	finite := func() float32 { return math.Float32frombits(rng.Uint32N(infBits32) | rng.Uint32()&signMask32) }
	roundedTwice := 0
	for i := range 150_000 {
		a, b, c := finite(), finite(), finite()
		switch i % 3 {
		case 1: // cancellation
			a, b = rng.Float32(), rng.Float32()
			c = -a * b
		case 2: // a*b is a hair short of half of c's last place, subnormal c included
			half := max(int(math.Float32bits(c)>>23&0xFF), 1) - 151
			a = float32(math.Ldexp(1+0x1p-23, half/2))
			b = float32(math.Copysign(math.Ldexp(1-0x1p-23, half-half/2), float64(b)))
		}
		want := exactFMA(a, b, c)
		require.Equal(t, math.Float32bits(want), math.Float32bits(FMA(a, b, c)), "%x*%x+%x", a, b, c)
		if float32(math.FMA(float64(a), float64(b), float64(c))) != want {
			roundedTwice++
		}
	}
	assert.Greater(t, roundedTwice, 1000, "the cases must include ones that double rounding gets wrong")
}

func TestFMASpecialValues(t *testing.T) {
	inf := float32(math.Inf(1))
	assert.Equal(t, inf, FMA(inf, 2, 1))
	assert.Equal(t, -inf, FMA(math.MaxFloat32, 2, -inf))
	assert.Equal(t, float32(math.MaxFloat32), FMA(math.MaxFloat32, 2, -math.MaxFloat32))
	assert.True(t, math.IsNaN(float64(FMA(inf, 0, 1))))
	assert.True(t, math.IsNaN(float64(FMA(inf, 1, -inf))))
	assert.Equal(t, uint32(0), math.Float32bits(FMA(-1, 0, 0)))
	assert.Equal(t, uint32(signMask32), math.Float32bits(FMA(-1, 0, math.Float32frombits(signMask32))))
}
