package ep_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ep"
	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ibgda/proxy"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/verbs/soft"
)

const largeNodes, largePerNode = 128, 8

// crowd plays all ranks of a large job but rank 0, by adapting what that one sends.
type crowd struct {
	offer []byte // of the first rank of the second node
	sent  map[string]int
	spent time.Duration
}

func (*crowd) Rank() ep.Rank { return 0 }
func (*crowd) Size() int     { return largeNodes * largePerNode }

func (c *crowd) AllGather(_ context.Context, mine []byte) (all [][]byte, err error) {
	defer func(start time.Time) { c.spent += time.Since(start) }(time.Now())
	var head struct{ Step string }
	check(json.Unmarshal(mine, &head))
	c.sent[head.Step] = len(mine)
	replace := func(in []byte, old, format string, args ...any) []byte {
		return bytes.Replace(in, []byte(old), fmt.Appendf(nil, format, args...), 1)
	}
	value := string(regexp.MustCompile(`"Value":.*`).Find(mine))
	for r := range c.Size() {
		its, first := mine, r/largePerNode*largePerNode
		switch {
		case r == 0:
		case head.Step == "joining the group":
			if its = replace(its, `"Process":"`, `"Process":"%d`, r); first > 0 {
				its = replace(its, `"Host":"`, `"Host":"%d`, first)
			}
		case head.Step == "finding the nodes":
			its = replace(its, value, `"Value":{"First":%d,"Last":%d}}`, first, first+largePerNode-1)
		case head.Step == "opening":
			its = replace(its, value, `"Value":%s}`, must(json.Marshal(replace(c.offer, `"Rank":8,`, `"Rank":%d,`, r))))
		}
		all = append(all, its)
	}
	return all, nil
}

// The formulas are those of docs/architecture.md, with the shape of its table.
func TestARankOfAThousandTakesTheMemoryOfTheFormulas(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds")
	}
	const ranks, sms, topK, row, tokens, inFlight, pairBytes = largeNodes * largePerNode, 16, 8, 2 * 7168, 128, 2, 2*4096 + 1024
	c := ep.Config{MaxTokens: 4096, Hidden: row / 2, Experts: ranks, TopK: topK, SMs: sms}
	shape, f := must(c.Shape(largeNodes, largePerNode, gpu.Info{})), must(c.Footprint(largeNodes, largePerNode, gpu.Info{}))
	rings := 16 * sms * (largeNodes - 1) * shape.RingChunks * shape.ChunkTokens * row
	require.InEpsilon(t, rings+2*sms*(largeNodes-1)*pairBytes, f.Network, 0.02)
	require.InEpsilon(t, 32*sms*topK*row+abi.Shape(shape).HandleBytes(0), f.Staging, 0.05)

	c.MaxTokens, c.LowLatency = 0, ep.LowLatencyConfig{MaxTokens: tokens, InFlight: inFlight}
	f = must(c.Footprint(largeNodes, largePerNode, gpu.Info{}))
	rows := 2*(1+topK) + 1 + 2*(ranks-largePerNode+topK)
	require.InEpsilon(t, inFlight*tokens*rows*row+(ranks-largePerNode)*pairBytes, f.Total(), 0.02)
}

// One real rank plans, opens and connects all its queue pairs. Nothing is sent on them.
func TestARankOfAThousandSendsLittleAndHasTheQueuePairsOfTheFormula(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds")
	}
	const ranks, sms = largeNodes * largePerNode, 16
	driver, devices := proxy.Soft(soft.Options{}), placed(t, "ab")
	c := ep.Config{
		MaxTokens: 16, Hidden: 8, Experts: ranks, TopK: 2, SMs: sms, QueueDepth: 4,
		LowLatency: ep.LowLatencyConfig{MaxTokens: 1}, Engines: []ibgda.Driver{driver},
	}
	other := must(driver.Open(t.Context(), devices[1], abi.Shape(must(c.Shape(largeNodes, largePerNode, gpu.Info{}))).Network(largePerNode)))
	peers := &crowd{offer: other.Offer(), sent: map[string]int{}}
	check(other.Close())

	start := time.Now()
	group := must(ep.NewGroup(t.Context(), devices[0], peers, ep.GroupConfig{Timeout: time.Hour}))
	buf := must(group.NewBuffer(t.Context(), c))
	t.Logf("%v, sending %v", time.Since(start)-peers.spent, peers.sent)
	require.Equal(t, largePerNode, group.RanksPerNode())
	pairs := len(buf.Plan().QPs)
	require.Equal(t, 2*sms*(largeNodes-1)+ranks-largePerNode, pairs)
	require.NoError(t, buf.Close(t.Context()))

	require.Less(t, peers.sent["opening"], 8*pairs, "the soft device's numbers are random, which is the worst case")
	delete(peers.sent, "opening")
	for step, size := range peers.sent {
		require.Less(t, size, 1024, step)
	}
}
