package numfmt

import (
	"flag"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var everyFloat = flag.Bool("every-float", false, "convert all 2^32 floats, not only those around each code and tie")

// checkInterval checks the floats from lo to hi, the values of code and code+1, in both signs.
func checkInterval[T BF16 | E4M3](t *testing.T, convert func(float32) T, code, sign T, lo, hi float64) {
	t.Helper()
	tie := (lo + hi) / 2
	check := func(bits uint32) {
		f, want := math.Float32frombits(bits), code
		if float64(f) > tie || float64(f) == tie && code&1 == 1 {
			want++
		}
		if convert(f) != want || convert(-f) != want|sign {
			require.Failf(t, "wrong code", "±%g gives %#x and %#x, want %#x", f, convert(f), convert(-f), want)
		}
	}
	first, middle, last := math.Float32bits(float32(lo)), math.Float32bits(float32(tie)), math.Float32bits(float32(hi))
	for _, bits := range []uint32{first, first + 1, middle - 1, middle, middle + 1, last - 1, last} {
		check(bits)
	}
	for bits := first; *everyFloat && bits < last; bits++ {
		check(bits)
	}
}

func TestBF16RoundsToNearestEvenAroundEveryCode(t *testing.T) {
	for code := range BF16(0x7F80) {
		hi := min(float64((code + 1).Float32()), 0x1p128)
		checkInterval(t, ToBF16, code, 0x8000, float64(code.Float32()), hi)
	}
}

func TestE4M3RoundsToNearestEvenAroundEveryCode(t *testing.T) {
	for code := range E4M3(0x7E) {
		checkInterval(t, ToE4M3, code, 0x80, float64(code.Float32()), float64((code + 1).Float32()))
	}
}

func TestKnownValues(t *testing.T) {
	for code, want := range map[E4M3]float32{0: 0, 1: 0x1p-9, 7: 7 * 0x1p-9, 8: 0x1p-6, 0x38: 1, 0x3C: 1.5, 0x7E: 448, 0xC0: -2} {
		assert.Equal(t, want, code.Float32())
	}
	for code, want := range map[BF16]float32{1: 0x1p-133, 0x3F80: 1, 0xC049: -3.140625} {
		assert.Equal(t, want, code.Float32())
	}
	assert.True(t, math.Signbit(float64(E4M3(0x80).Float32())))
}

func TestE4M3Saturates(t *testing.T) {
	for _, f := range []float32{448, 463, 464, 465, 480, 512, math.MaxFloat32, float32(math.Inf(1))} {
		assert.Equal(t, E4M3(0x7E), ToE4M3(f))
		assert.Equal(t, E4M3(0xFE), ToE4M3(-f))
	}
}

func TestEveryNaNConvertsToTheCanonicalOne(t *testing.T) {
	for fraction := uint32(1); fraction < 1<<23; fraction++ {
		for _, high := range []uint32{0x7F800000, 0xFF800000} {
			if f := math.Float32frombits(high | fraction); ToBF16(f) != 0x7FFF || ToE4M3(f) != 0x7F {
				require.Failf(t, "not canonical", "%#x", high|fraction)
			}
		}
	}
}

func TestIsNaNAgreesWithTheValue(t *testing.T) {
	for code := range 1 << 16 {
		require.Equal(t, math.IsNaN(float64(BF16(code).Float32())), BF16(code).IsNaN())
		require.Equal(t, math.IsNaN(float64(E4M3(code).Float32())), E4M3(code).IsNaN())
	}
}

func TestViewsShareMemory(t *testing.T) {
	numbers := []BF16{0x0102, 0x0304, 0x0506}
	b := Bytes(numbers)
	assert.Equal(t, []byte{2, 1, 4, 3, 6, 5}, b)
	words := FromBytes[uint32](b)
	require.Equal(t, []uint32{0x03040102}, words)
	words[0] = 7
	assert.Equal(t, []BF16{7, 0, 0x0506}, numbers)
	assert.Empty(t, Bytes[int64](nil))
	assert.Empty(t, FromBytes[int64](b))
}
