package kernels_test

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ep"
	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels"
)

// A buffer's shape gives the very kernels that it would run, with no GPU.
func Example() {
	config := ep.Config{MaxTokens: 4096, Hidden: 7168, Experts: 256, TopK: 8}
	shape, err := config.Shape(2, 8, gpu.Info{})
	if err != nil {
		panic(err)
	}
	kernel, err := kernels.Generate(shape, kernels.Variant{Op: kernels.Dispatch, Format: ep.FP8.String()})
	if err != nil {
		panic(err)
	}
	fmt.Println(kernel.Name, kernel.Threads) // kernel.PTX() is its text
	// Output: dispatch_fp8_registered 512
}

func small(t *testing.T) kernels.Shape {
	shape, err := ep.Config{MaxTokens: 4, Hidden: 8, Experts: 2, TopK: 1}.Shape(1, 2, gpu.Info{})
	require.NoError(t, err)
	return shape
}

func TestAVariantIgnoresWhatItsOpDoesNotVaryBy(t *testing.T) {
	for name, v := range map[string]kernels.Variant{
		"layout_count":                   {Op: kernels.LayoutCount, Format: "fp8", Ordinary: true},
		"dispatch_bf16_ordinary":         {Op: kernels.Dispatch, Ordinary: true},
		"combine_registered":             {Op: kernels.Combine, Format: "fp8"},
		"low_latency_dispatch_fp8":       {Op: kernels.LowLatencyDispatch, Format: "fp8", Ordinary: true},
		"low_latency_combine_registered": {Op: kernels.LowLatencyCombine},
	} {
		assert.Equal(t, name, v.String())
	}
}

func TestGenerateRefusesWhatTheShapeLacks(t *testing.T) {
	for _, v := range []kernels.Variant{{Op: kernels.LowLatencyCombine}, {Op: kernels.Dispatch, Format: "fp3"}, {Op: 99}} {
		_, err := kernels.Generate(small(t), v)
		assert.ErrorContains(t, err, "the shape has no kernel")
	}
	_, err := kernels.Generate(kernels.Shape{}, kernels.Variant{})
	assert.ErrorContains(t, err, "the cap on tokens is 0")
	assert.Zero(t, kernels.Shape{}.Network(0))
	assert.Zero(t, kernels.Shape{}.LocalExperts())
}

// The handshake's tables and the longest tail of a message leave the pipelines the least room.
func TestTheLargestTablesFitTheSmallestSharedMemory(t *testing.T) {
	const sharedBytes = 99 << 10
	config := ep.Config{
		MaxTokens: 1, Hidden: 32768, Experts: 4096, TopK: 32, Expanded: true, LocalReduce: true, RowSources: true,
		LowLatency: ep.LowLatencyConfig{MaxTokens: 1}, PeerLatency: time.Microsecond,
	}
	for _, ranks := range []int{1, 64} {
		shape, err := config.Shape(1, ranks, gpu.Info{SharedBytes: sharedBytes})
		require.NoError(t, err)
		for _, v := range shape.Variants() {
			if v.Format == ep.BF16.String() || v.Format == ep.NVFP4.String() {
				kernel, err := kernels.Generate(shape, v)
				require.NoError(t, err)
				assert.LessOrEqual(t, kernel.SharedBytes, sharedBytes, "%v on %d ranks", v, ranks)
			}
		}
	}
}

// Shape's fields are copied by hand, here and in package ep. A new one must go into both copies.
func TestTheShapesHaveTheSameFields(t *testing.T) {
	names := func(shape reflect.Type) (all []string) {
		for f := range shape.Fields() {
			all = append(all, f.Name)
		}
		return all
	}
	assert.Subset(t, names(reflect.TypeFor[abi.Shape]()), names(reflect.TypeFor[kernels.Shape]()))
}
