package command

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestABadTensorIsNamed(t *testing.T) {
	indices := func(values ...int64) tensor { return matrix("I64", topK, values) }
	for words, c := range map[string]struct {
		name string
		is   tensor // removed if it has no dtype
	}{
		"topk_weights.2|missing":          {"topk_weights.2", tensor{}},
		"x.4|no rank|--nodes":             {"x.4", bf16(hidden, nil)},
		"x.2|F32|BF16":                    {"x.2", matrix("F32", hidden, make([]float32, hidden))},
		"topk_idx.2|F32|I64":              {"topk_idx.2", matrix("F32", topK, make([]float32, topK))},
		"x.2|1 dimensions":                {"x.2", tensor{DType: "BF16", Shape: []int{hidden}, hole: 2 * hidden}},
		"x.2|hidden size 8|136":           {"x.2", bf16(8, make([]float32, 8))},
		"topk_idx.2|[2 3]|[1 3]":          {"topk_idx.2", indices(0, 1, 2, 0, 1, 2)},
		"topk_weights.2|[1 2]|[1 3]":      {"topk_weights.2", matrix("F32", 2, []float32{1, 1})},
		"rank 3|token 1|index 8|0..7":     {"topk_idx.3", indices(0, 1, 2, 0, 8, 2)},
		"rank 2|token 0|index -2":         {"topk_idx.2", indices(0, -2, 2)},
		"rank 2|token 0|index 4294967297": {"topk_idx.2", indices(0, 1<<32+1, 2)},
		"rank 3|token 1|expert 5|twice":   {"topk_idx.3", indices(0, 1, 2, 5, 1, 5)},
	} {
		t.Run(words, func(t *testing.T) {
			f := batch()
			if f.tensors[c.name] = c.is; c.is.DType == "" {
				delete(f.tensors, c.name)
			}
			fails(t, 2, append(strings.Split(words, "|"), "in.safetensors"), replay, f.save(t))
		})
	}
}

func TestAFlagThatContradictsTheFileIsNamed(t *testing.T) {
	input := batch().save(t)
	for flags, words := range map[string]string{
		"--tokens 3":    "rank 1 has 0 tokens|--tokens",
		"--hidden 128":  "136|--hidden",
		"--topk 2":      "top-k is 3|--topk",
		"--model olmoe": "136|olmoe|2048",
		"--loads x":     "--loads|--input",
		"--skew 2":      "--skew|--input",
		"--masked 0":    "--masked|--input",
		"--nodes 4":     "x.4|missing|tensors for 4",
		"--nodes 1":     "no rank|tensors for 4",
	} {
		t.Run(flags, func(t *testing.T) {
			fails(t, 2, strings.Split(words, "|"), replay, append([]string{input}, strings.Fields(flags)...)...)
		})
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	f := batch()
	f.metadata = map[string]string{"warpbell_format_version": "1", "format": "pt"}
	reports(t, replay, f.save(t))
	f.metadata["warpbell_format_version"] = "2"
	fails(t, 2, []string{`"2"`, "newer warpbell"}, replay, f.save(t))
}

func TestADamagedFileIsRefused(t *testing.T) {
	whole, err := os.ReadFile(batch().save(t))
	require.NoError(t, err)
	dir := t.TempDir()
	for name, data := range map[string][]byte{
		"empty":      nil,
		"cut-header": whole[:40],
		"cut-data":   whole[:len(whole)-1],
		"text":       []byte("these are not the tensors"),
		"no-tensors": []byte("\x02\x00\x00\x00\x00\x00\x00\x00{}"),
	} {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, data, 0o600))
		fails(t, 2, []string{path}, "run --input", path)
	}
	fails(t, 2, []string{"no such file"}, "run --input", filepath.Join(dir, "absent"))
	fails(t, 2, []string{"directory"}, "run --input", dir)
}

// sparse is a file of zeros, far too large to read.
func sparse(ranks, tokens, hidden int) file {
	f := file{tensors: map[string]tensor{}}
	for rank := range ranks {
		f.tensors[named("x", rank)] = tensor{DType: "BF16", Shape: []int{tokens, hidden}, hole: 2 * int64(tokens) * int64(hidden)}
		f.tensors[named("topk_idx", rank)] = tensor{DType: "I64", Shape: []int{tokens, 1}, hole: 8 * int64(tokens)}
		f.tensors[named("topk_weights", rank)] = tensor{DType: "F32", Shape: []int{tokens, 1}, hole: 4 * int64(tokens)}
	}
	return f
}

func TestAnOversizedFileIsRefusedUnread(t *testing.T) {
	fails(t, 2, []string{"4194304", "1048576"}, "run --input", sparse(1, 1<<22, 32768).save(t))
	fails(t, 2, []string{"hidden size is 1048576", "32768"}, "run --input", sparse(1, 1<<17, 1<<20).save(t))
	fails(t, 2, []string{"TiB of host memory", "is available"}, "run --input", sparse(64, 1<<20, 32768).save(t))
	fails(t, 2, []string{"80 ranks", "--nodes and --ranks-per-node"}, "run --input", sparse(80, 1, 8).save(t))
}
