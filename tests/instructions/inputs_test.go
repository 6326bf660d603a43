package instructions

import (
	"math"
	"math/rand/v2"
)

func noise(n int) []row {
	rng := rand.New(rand.NewPCG(1, uint64(n)))
	rows := make([]row, n)
	for i := range rows {
		rows[i] = row{rng.Uint64(), rng.Uint64(), rng.Uint64()}
	}
	return rows
}

// pairs has every pair of values as x and y, and noise as z.
func pairs(values []uint64) []row {
	rows := noise(len(values) * len(values))
	for i := range rows {
		rows[i][0], rows[i][1] = values[i/len(values)], values[i%len(values)]
	}
	return rows
}

func integerPairs(width int) []row {
	top := uint64(1) << (width - 1)
	return pairs([]uint64{
		0, 1, 2, 3, 7, 31, 32, 33, 63, 64, 65, 256, // as shifts: either side of each width
		top - 1, top, top + 1, math.MaxUint64, math.MaxUint64 - 1, math.MaxUint64 - 6,
		1<<24 + 1, 1<<24 + 3, 1<<25 + 3, // as floats: ties, and just past one
		math.MaxUint32, 1 << 32, 0x0123456789ABCDEF, 0xFEDCBA9876543210,
	})
}

var edgeFloats = func() (bits []uint64) {
	for _, b := range []uint64{
		0, 1, 3, 0x007FFFFF, 0x00800000, 0x00800001, // zero, subnormals, the least normals
		0x33800000, 0x33800001, 0x3F000000, 0x3F7FFFFF, 0x3F800000, 0x3F800001, 0x3FC00000, 0x40400000, // 2^-24 to 3
		0x3F808000, 0x3F818000, 0x3F808001, 0x00008000, 0x7F7F8000, // BF16's ties
		0x3A800000, 0x3A800001, 0x3F880001, 0x43E00000, 0x43E80001, // E4M3's ties and its limit
		0x4EFFFFFF, 0x4F000000, 0x4F7FFFFF, 0x4F800000, // around 2^31 and 2^32
		0x7F7FFFFF, 0x7F800000, 0x7F800001, 0x7FC00000, // the greatest, infinity, both kinds of NaN
	} {
		bits = append(bits, b, b|1<<31)
	}
	return bits
}()

func floatPairs() []row { return append(pairs(edgeFloats), noise(1024)...) }

func floatTriples() []row {
	rows := noise(1024)
	for i, r := range floatPairs() {
		x, y := math.Float32frombits(uint32(r[0])), math.Float32frombits(uint32(r[1]))
		rows = append(rows,
			row{r[0], r[1], edgeFloats[r[2]%uint64(len(edgeFloats))]},
			row{r[0], r[1], edgeFloats[i%4]},
			row{r[0], r[1], uint64(math.Float32bits(-x * y))}) // leaves just the product's rounding error
	}
	// (1+2^-12)^2 is a tie, which an addend too small for a float64 sum must break.
	return append(rows, row{0x3F800800, 0x3F800800, 1}, row{0x3F800800, 0x3F800800, 1 | 1<<31})
}

// everyBF16 has each BF16 as x, in reverse as y, and each byte as z.
func everyBF16() []row {
	rows := make([]row, 1<<16)
	for i := range rows {
		rows[i] = row{uint64(i) << 16, uint64(0xFFFF-i) << 16, uint64(i)}
	}
	return rows
}
