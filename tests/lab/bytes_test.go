// Package lab_test holds the lab's measurements to what the routing and the link model imply.
package lab_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ep"
	"github.com/warpbell/warpbell/gpu/emu"
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ibgda/loopback"
	"github.com/warpbell/warpbell/internal/harness"
	"github.com/warpbell/warpbell/internal/harness/cluster"
	"github.com/warpbell/warpbell/internal/harness/cluster/clustertest"
	"github.com/warpbell/warpbell/internal/harness/harnesstest"
	"github.com/warpbell/warpbell/internal/harness/reference"
	"github.com/warpbell/warpbell/internal/harness/workload"
)

const (
	nodes, ranksPerNode    = 2, 3
	hidden, experts, topK  = 7168, 192, 8
	tokens                 = 24
	indexBytes, floatBytes = 4, 4 // the narrowest indices that a caller can give
	allowance              = 1.03
)

// links is bytes from one rank to another.
type links map[emu.Link]uint64

func (l links) add(from, to, bytes int) {
	if from != to {
		l[emu.Link{From: from, To: to}] += uint64(bytes)
	}
}

// minimum is the fewest bytes that dispatch and combine can move, worked out from the indices alone.
func minimum(b harness.Batch, lowLatency bool, d ep.DType) (dispatch, combine links) {
	row := 2 * hidden
	if d == ep.FP8 {
		row = hidden + hidden/128*floatBytes
	}
	dispatch, combine = links{}, links{}
	for source, in := range b.Inputs {
		for token := range slices.Chunk(in.Indices, topK) {
			reached, forwarders := map[int]bool{}, map[int]bool{}
			for _, expert := range token {
				rank := int(expert) / (experts / (nodes * ranksPerNode))
				if lowLatency && (!reached[rank] || !b.Topology.LocalReduce) {
					combine.add(rank, source, 2*hidden) // with no weights
				}
				reached[rank] = true
			}
			there := func(from, to int) {
				dispatch.add(from, to, row+topK*(indexBytes+floatBytes))
				combine.add(to, from, 2*hidden+topK*floatBytes)
			}
			for rank := range reached {
				if lowLatency {
					dispatch.add(source, rank, row+topK*indexBytes)
					continue
				}
				forwarder := rank - rank%ranksPerNode + source%ranksPerNode
				forwarders[forwarder] = true
				there(forwarder, rank)
			}
			for forwarder := range forwarders {
				there(source, forwarder)
			}
		}
	}
	return dispatch, combine
}

// counter reads the bytes that have moved since it last did: between nodes from the engines, and within one from the
// emulator's memory layer. Loads that poll a flag are left out, since how many there are depends on timing alone.
type counter struct {
	t       *testing.T
	cluster *cluster.Cluster
	meter   *loopback.Meter
	network links
}

func (c *counter) read() links {
	moved := links{}
	for link, traffic := range c.cluster.Machine.Traffic() {
		require.Equal(c.t, link.From/ranksPerNode, link.To/ranksPerNode)
		moved[link] = traffic.Bytes
	}
	all, err := c.meter.Read(c.t.Context())
	require.NoError(c.t, err)
	for _, traffic := range all {
		link := emu.Link{From: int(traffic.From), To: int(traffic.To)}
		moved[link], c.network[link] = traffic.Bytes-c.network[link], traffic.Bytes
	}
	return moved
}

// hold compares a step's bytes with the minimum, link by link.
func (c *counter) hold(step string, least links) {
	moved, worst := c.read(), map[bool]float64{}
	require.ElementsMatch(c.t, slices.Collect(maps.Keys(least)), slices.Collect(maps.Keys(moved)))
	for link, bytes := range moved {
		ratio, interNode := float64(bytes)/float64(least[link]), link.From/ranksPerNode != link.To/ranksPerNode
		assert.LessOrEqual(c.t, ratio, allowance, "%s, %+v: %d bytes for %d", step, link, bytes, least[link])
		// A kernel may save on indices and weights, but a count that misses a row is wrong.
		assert.GreaterOrEqual(c.t, ratio, 0.99, "%s, %+v: %d bytes for %d", step, link, bytes, least[link])
		worst[interNode] = max(worst[interNode], ratio)
	}
	c.t.Logf("%s: at most %.4f of the minimum between nodes, %.4f within one", step, worst[true], worst[false])
}

func TestEveryLinkCarriesWithin3PercentOfTheMinimum(t *testing.T) {
	router, err := workload.NewRouter(workload.Model{Hidden: hidden, Experts: experts, TopK: topK}, workload.Traffic{})
	require.NoError(t, err)
	topology := reference.Topology{Nodes: nodes, RanksPerNode: ranksPerNode, Experts: experts, TopK: topK}
	batch := harness.Generate(topology, hidden, router, 1, func(ep.Rank) int { return tokens })

	connect := func(t *testing.T, config func(ep.Rank) ep.Config) *counter {
		c := &counter{t, clustertest.Open(t, cluster.Options{GPU: cluster.Emu, Nodes: nodes, RanksPerNode: ranksPerNode}), new(loopback.Meter), links{}}
		require.NoError(t, c.cluster.Connect(t.Context(), func(r ep.Rank) ep.Config {
			own := config(r)
			own.Engines = []ibgda.Driver{loopback.Driver{Meter: c.meter}}
			return own
		}))
		return c
	}
	for _, way := range []struct {
		ep.DType
		reduces bool // and normal mode is expanded
	}{{ep.BF16, false}, {ep.FP8, false}, {ep.FP8, true}} {
		d, batch := way.DType, batch
		batch.Topology.LocalReduce = way.reduces
		for _, memory := range []ep.Memory{ep.Registered, ep.Ordinary} {
			for mode, low := range map[string]bool{"normal/": false, "low-latency/": true} {
				t.Run(fmt.Sprint(mode, d, "/", memory, "/local-reduction=", way.reduces), func(t *testing.T) {
					if d != ep.FP8 || memory != ep.Registered || way.reduces {
						harnesstest.SkipIfShort(t)
					}
					t.Parallel()
					plan, err := harness.NewPlan(batch, harness.Options{LowLatency: low, DType: d, Memory: memory, Expanded: way.reduces && !low})
					require.NoError(t, err)
					c := connect(t, plan.Config)
					tr, err := plan.Load(t.Context(), c.cluster)
					require.NoError(t, err)
					dispatch, combine := minimum(batch, low, d)
					require.NoError(t, tr.Run(t.Context(), (*harness.Side).Poison, (*harness.Side).Layout, (*harness.Side).Dispatch))
					c.hold("dispatch", dispatch)
					require.NoError(t, tr.Run(t.Context(), (*harness.Side).Expert, (*harness.Side).Combine))
					c.hold("combine", combine)
					_, err = tr.Verify(t.Context())
					require.NoError(t, err)
				})
			}
		}
	}
}
