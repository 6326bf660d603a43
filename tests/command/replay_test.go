package command

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The batch below has two experts on each of four ranks.
const (
	replay = "run --nodes 2 --ranks-per-node 2 --experts 8 --input"
	hidden = 136 // two groups of FP8 scales, the second short
	topK   = 3
)

// choices is the experts of each token of each rank. Rank 1 has no tokens.
var choices = [][][]int64{
	{{0, 1, 7}, {-1, -1, -1}, {6, 2, 4}},
	{},
	{{5, -1, 4}},
	{{3, 0, 5}, {7, 6, -1}},
}

// token's values are 1 to 7 times a power of two that is its own. So they, and small multiples, are exact in BF16;
// and the largest of each group is 448 times a power of two, so they are exact in FP8 too.
func token(rank, index int) (values []float32, scale float32) {
	unit := float32(math.Ldexp(1, 3*rank+index))
	for channel := range hidden {
		values = append(values, unit*float32(1+(channel+rank)%7))
	}
	return values, unit / 64
}

// e4m3 is the bits of 64, 128, ..., 448.
var e4m3 = map[float32]uint8{64: 0x68, 128: 0x70, 192: 0x74, 256: 0x78, 320: 0x7a, 384: 0x7c, 448: 0x7e}

func batch() file {
	f := file{tensors: map[string]tensor{"router_logits": matrix("F32", 1, []float32{1})}}
	for rank, tokens := range choices {
		var x []float32
		for i := range tokens {
			values, _ := token(rank, i)
			x = append(x, values...)
		}
		f.tensors[named("x", rank)] = bf16(hidden, x)
		f.tensors[named("topk_idx", rank)] = matrix("I64", topK, slices.Concat(tokens...))
		f.tensors[named("topk_weights", rank)] = matrix("F32", topK, slices.Repeat([]float32{0.5, 0.25, 0.25}, len(tokens)))
	}
	return f
}

func narrowed(ranks ...int) file {
	f := batch()
	for _, rank := range ranks {
		f.tensors[named("topk_idx", rank)] = matrix("I32", topK, convert(slices.Concat(choices[rank]...), func(e int64) int32 { return int32(e) }))
	}
	return f
}

// localTo is a token's experts as a rank numbers them, and whether it has any.
func localTo(rank int, experts []int64) (local []int64, reached bool) {
	local = convert(experts, func(e int64) int64 {
		if e < 0 || int(e)/2 != rank {
			return -1
		}
		return e % 2
	})
	return local, slices.Max(local) >= 0
}

func expected(fp8 bool) map[string]tensor {
	want := map[string]tensor{}
	for rank := range choices {
		var combined, rows, scales []float32
		var cast []uint8
		var indices []int64
		for i, experts := range choices[rank] {
			var ranksReached float32
			for other := range choices {
				if _, reached := localTo(other, experts); reached {
					ranksReached++
				}
			}
			values, _ := token(rank, i)
			combined = append(combined, convert(values, func(v float32) float32 { return v * ranksReached })...)
		}
		for source, tokens := range choices {
			for i, experts := range tokens {
				if local, reached := localTo(rank, experts); reached {
					values, scale := token(source, i)
					rows, scales, indices = append(rows, values...), append(scales, scale, scale), append(indices, local...)
					cast = append(cast, convert(values, func(v float32) uint8 { return e4m3[v/scale] })...)
				}
			}
		}
		want[named("combined_x", rank)] = bf16(hidden, combined)
		want[named("recv_topk_idx", rank)] = matrix("I64", topK, indices)
		want[named("recv_x", rank)] = bf16(hidden, rows)
		if fp8 {
			want[named("recv_x", rank)] = matrix("F8_E4M3", hidden, cast)
			want[named("recv_scales", rank)] = matrix("F32", 2, scales)
		}
	}
	return want
}

func TestAReplayGivesTheContractsTensors(t *testing.T) {
	for name, c := range map[string]struct {
		input file
		flags string
	}{
		"bf16":               {batch(), ""},
		"ordinary memory":    {batch(), "--memory ordinary"},
		"flags that agree":   {batch(), "--hidden 136 --topk 3"},
		"I32 indices":        {narrowed(0, 1, 2, 3), ""},
		"I32 and I64":        {narrowed(2), ""},
		"fp8 in round scale": {batch(), "--dtype fp8 --round-scale"},
	} {
		t.Run(name, func(t *testing.T) {
			output := filepath.Join(t.TempDir(), "out.safetensors")
			r := reports(t, replay, append([]string{c.input.save(t), "--output", output}, strings.Fields(c.flags)...)...)
			fp8 := strings.Contains(c.flags, "fp8")
			assert.Equal(t, file{expected(fp8), map[string]string{"warpbell_format_version": "1"}}, load(t, output))

			assert.Equal(t, [][]int{{1, 1, 1, 2}, {0, 0, 0, 0}, {0, 0, 1, 0}, {1, 1, 1, 1}}, r.Traffic.Matrix)
			assert.Equal(t, 3, r.Traffic.NetworkTokens)
			assert.Equal(t, 3*map[bool]int{false: 2 * hidden, true: hidden + 8}[fp8], r.DispatchNetworkBytes)
		})
	}
}

func TestRanksComeFromTheFile(t *testing.T) {
	r := reports(t, "run --experts 8 --input", batch().save(t))
	assert.Equal(t, []int{1, 4, 3, hidden, topK}, []int{r.Nodes, r.RanksPerNode, r.Tokens, r.Hidden, r.TopK})
}

func TestNaNAndInfinityStillGiveAReport(t *testing.T) {
	f := batch()
	f.tensors["x.2"] = matrix("BF16", hidden, slices.Repeat([]uint16{0x7fc0, 0x7f80, 0xff80, 0x7f7f}, hidden/4))
	reports(t, replay, f.save(t))
	reports(t, replay, f.save(t), "--dtype", "fp8")
}

func TestOutputNeverReplacesTheInput(t *testing.T) {
	input := batch().save(t)
	link := filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(input, link))
	fails(t, 2, []string{"--output", "--input"}, replay, input, "--output", link)
	reports(t, replay, input)
}

func TestAFailedRunKeepsTheOldOutput(t *testing.T) {
	dir := t.TempDir()
	output := filepath.Join(dir, "out")
	require.NoError(t, os.WriteFile(output, []byte("old"), 0o600))
	fails(t, 1, nil, "run --timeout 1ns --output", output)
	kept, err := os.ReadFile(output)
	require.NoError(t, err)
	assert.Equal(t, "old", string(kept))
	assert.Len(t, filesIn(t, dir), 1)
}

func filesIn(t *testing.T, dir string) []os.DirEntry {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	return entries
}
