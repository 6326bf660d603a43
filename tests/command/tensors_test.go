package command

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// These tests read and write safetensors by themselves, so that a fault in the command's own code cannot cancel out.

type tensor struct {
	DType   string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`

	data []byte
	hole int64 // bytes of zeros after data, which take no room on disk
}

type file struct {
	tensors  map[string]tensor
	metadata map[string]string
}

const metadataKey = "__metadata__"

func named(stem string, rank int) string { return fmt.Sprintf("%s.%d", stem, rank) }

func matrix[T uint8 | uint16 | int32 | int64 | float32](dtype string, columns int, values []T) tensor {
	data, _ := binary.Append([]byte{}, binary.LittleEndian, values) // these types have a fixed size
	return tensor{DType: dtype, Shape: []int{len(values) / columns, columns}, data: data}
}

func convert[A, B any](values []A, f func(A) B) (converted []B) {
	for _, v := range values {
		converted = append(converted, f(v))
	}
	return converted
}

// bf16 is for values that BF16 holds exactly.
func bf16(columns int, values []float32) tensor {
	return matrix("BF16", columns, convert(values, func(v float32) uint16 { return uint16(math.Float32bits(v) >> 16) }))
}

func (f file) save(t *testing.T) (path string) {
	header, end := map[string]any{}, int64(0)
	if f.metadata != nil {
		header[metadataKey] = f.metadata
	}
	placed := map[int64][]byte{}
	for _, name := range slices.Sorted(maps.Keys(f.tensors)) {
		x := f.tensors[name]
		x.Offsets = [2]int64{end, end + int64(len(x.data)) + x.hole}
		placed[end], header[name], end = x.data, x, x.Offsets[1]
	}
	text, err := json.Marshal(header)
	require.NoError(t, err)
	head := append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)

	path = filepath.Join(t.TempDir(), "in.safetensors")
	out, err := os.Create(path)
	require.NoError(t, err)
	placed[-int64(len(head))] = head
	for offset, data := range placed {
		_, err := out.WriteAt(data, int64(len(head))+offset)
		require.NoError(t, err)
	}
	require.NoError(t, out.Truncate(int64(len(head))+end))
	require.NoError(t, out.Close())
	return path
}

func load(t *testing.T, path string) file {
	raw, err := os.ReadFile(path)
	require.NoError(t, err)
	start := 8 + binary.LittleEndian.Uint64(raw)
	var header map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(raw[8:start], &header))

	f := file{tensors: map[string]tensor{}}
	require.NoError(t, json.Unmarshal(header[metadataKey], &f.metadata))
	delete(header, metadataKey)
	for name, text := range header {
		var x tensor
		require.NoError(t, json.Unmarshal(text, &x))
		f.tensors[name] = tensor{DType: x.DType, Shape: x.Shape, data: raw[start:][x.Offsets[0]:x.Offsets[1]]}
	}
	return f
}
