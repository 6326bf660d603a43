// Package pinned_test holds the generated PTX to recorded hashes, so that no instruction changes by accident.
package pinned_test

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ep"
	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ibgda/loopback"
	"github.com/warpbell/warpbell/ibgda/proxy"
	"github.com/warpbell/warpbell/kernels"
	"github.com/warpbell/warpbell/ptxgen"
)

var update = flag.Bool("update", false, "record today's hashes")

const advice = `A kernel's instructions have changed. If ranks with the old and the new kernels could not work together,
raise the protocol version in ep/exchange.go. Then record the change: go test ./tests/pinned -update`

type job struct {
	nodes, ranksPerNode int
	config              ep.Config
	queuesOnHost        bool
}

// jobs reach every branch of the generators that depends on the shape.
func jobs() map[string]job {
	low := ep.LowLatencyConfig{MaxTokens: 128}
	masking := ep.LowLatencyConfig{MaxTokens: 40, InFlight: 3, MaskAfter: time.Second}
	large := ep.Config{MaxTokens: 4096, Hidden: 7168, Experts: 256, TopK: 8, LowLatency: low}
	expanded := ep.Config{MaxTokens: 4096, Hidden: 2880, Experts: 128, TopK: 4, Expanded: true, LowLatency: masking}
	narrow := ep.Config{MaxTokens: 5, Hidden: 8, Experts: 6, TopK: 1, LowLatency: low}
	wide := ep.Config{MaxTokens: 100, Hidden: 4104, Experts: 480, TopK: 10, SMs: 1, PieceBytes: 1536, LowLatency: low}
	tuned := ep.Config{MaxTokens: 64, Hidden: 2048, Experts: 8, TopK: 2, LowLatency: masking}
	tuned.Strategy = ibgda.Strategy{Doorbell: ibgda.BatchDoorbell(4), CompletionInterval: 6}
	tuned.Probe = ibgda.Probe{Counters: true, Events: 10}
	relayed := narrow
	relayed.Strategy.Doorbell = ibgda.CPUDoorbell()
	relayed.Expanded = true
	repeats := expanded
	repeats.AllowRepeats = true
	reduced := repeats
	reduced.LocalReduce = true
	framework := ep.Config{MaxTokens: 64, Hidden: 256, Experts: 8, TopK: 2, LowLatency: low}
	framework.BothLayouts, framework.NaNOnRefusal, framework.StridedScales, framework.RowSources = true, true, true, true
	return map[string]job{
		"reduced-2x2":   {2, 2, reduced, false},
		"reduced-1x4":   {1, 4, reduced, false},
		"framework-2x2": {2, 2, framework, false},
		"repeats-2x2":   {2, 2, repeats, false},
		"large-1x8":     {1, 8, large, false},
		"large-2x8":     {2, 8, large, false},
		"expanded-1x4":  {1, 4, expanded, false},
		"expanded-4x2":  {4, 2, expanded, true},
		"narrow-1x1":    {1, 1, narrow, false},
		"wide-40x1":     {40, 1, wide, true},
		"tuned-2x2":     {2, 2, tuned, false},
		"relayed-3x2":   {3, 2, relayed, false},
	}
}

var (
	comments = regexp.MustCompile(`(?m)\s*(//|\.reg ).*$`)
	register = regexp.MustCompile(`%[a-z]+[0-9]+`)
)

// hash leaves out comments, and the names of parameters and registers.
func hash(k ptxgen.Kernel) string {
	k.Params = slices.Clone(k.Params)
	for i := range k.Params {
		k.Params[i] = fmt.Sprint("p", i)
	}
	numbers := map[string]int{}
	text := register.ReplaceAllStringFunc(comments.ReplaceAllString(k.PTX(), ""), func(name string) string {
		if numbers[name] == 0 {
			numbers[name] = len(numbers) + 1
		}
		return fmt.Sprint(strings.TrimRight(name, "0123456789"), numbers[name])
	})
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text)))
}

func (j job) generate(t *testing.T) (all []*ptxgen.Kernel) {
	card := gpu.Info{SMs: 132, L2Bytes: 50 << 20}
	shape, err := j.config.Shape(j.nodes, j.ranksPerNode, card)
	require.NoError(t, err)
	if j.queuesOnHost {
		shape.Queues = proxy.Driver{}.Options(shape.Queues.Depth)
	} else if j.nodes > 1 {
		engine, err := loopback.Driver{}.Kernel(card, shape.Network(0))
		require.NoError(t, err)
		all = append(all, engine)
	}
	for _, v := range shape.Variants() {
		k, err := kernels.Generate(shape, v)
		require.NoError(t, err)
		all = append(all, k)
	}
	return all
}

func TestThePTXIsAsRecorded(t *testing.T) {
	const file = "testdata/ptx.txt"
	var lines []string
	for name, j := range jobs() {
		if testing.Short() && !*update && name != "relayed-3x2" {
			continue
		}
		for _, k := range j.generate(t) {
			lines = append(lines, fmt.Sprintln(name, k.Name, hash(*k)))
		}
	}
	slices.Sort(lines)
	today := strings.Join(lines, "")
	if *update {
		require.NoError(t, os.WriteFile(file, []byte(today), 0o666))
	}
	recorded, err := os.ReadFile(file)
	require.NoError(t, err)
	if testing.Short() {
		require.Contains(t, string(recorded), today, advice)
	} else {
		require.Equal(t, string(recorded), today, advice)
	}
}
