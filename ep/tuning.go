package ep

import (
	"cmp"
	"math"
	"slices"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/internal/sanitize"
	"github.com/warpbell/warpbell/ptxgen/ir"
)

const (
	defaultSMs         = 16
	defaultEmulatedSMs = 2
	// minStagedBytes is of a block, at once. With less, waiting for the pieces costs more than the cache saves.
	minStagedBytes = 448 << 10
)

// card is a GPU, with the number of ranks that one process runs on it. Defaults are those of the card that has the
// least to give, so they come out the same on every rank.
type card struct {
	gpu.Info
	ranks int
}

func onGPU(d ibgda.Driver) bool { return d != nil && d.OnGPU() }

func offGPU(d ibgda.Driver) bool { return !onGPU(d) }

// engineKernels is 1 if each rank may get an engine that takes a stream and at least one SM, and else 0.
func (c Config) engineKernels(nodes int, cards []card) int {
	return oneIf(nodes > 1 && len(cards) == 1 && slices.ContainsFunc(c.drivers(), onGPU))
}

func chooseSMs(cards []card, engine int) int {
	sms := defaultSMs
	for _, c := range cards {
		if c.Emulated {
			sms = min(sms, defaultEmulatedSMs)
		} else if c.SMs > 0 && c.ranks > 0 {
			sms = min(sms, max(1, c.SMs/c.ranks-engine))
		}
	}
	return sms
}

// chooseSharedBytes is the least shared memory of any card, or zero if none has less than sm_90. All ranks take the
// same, because the size of the pieces that they stage for each other follows from it.
func chooseSharedBytes(cards []card) (least int) {
	for _, c := range cards {
		if c.SharedBytes > 0 && c.SharedBytes < cmp.Or(least, ir.MaxSharedBytes) {
			least = c.SharedBytes
		}
	}
	return least
}

// chooseCacheBytes is the least L2 cache that any rank has to itself, or zero if no card says.
func chooseCacheBytes(cards []card) (least int) {
	for _, c := range cards {
		if share := int(c.L2Bytes) / max(c.ranks, 1); share > 0 && share < cmp.Or(least, math.MaxInt) {
			least = share
		}
	}
	return least
}

// choosePieceBytes lets the staged pieces stay in the L2 cache, as far as that pays.
func choosePieceBytes(s abi.Shape) int {
	pieces := s.StagingWorkers() * min(s.FanOut(), abi.CeilDiv(s.TopK, s.Nodes))
	return min(s.MaxPieceBytes(), max(minStagedBytes, s.BlockCacheBytes()/4*5)/pieces)
}

// checkResident refuses ranks that could not all run at once, because they would wait for each other in vain.
func checkResident(sms, engine int, cards []card) error {
	with := ""
	if engine > 0 {
		with = ", and one each for the loopback engine,"
	}
	for _, c := range cards {
		if need := c.ranks * (1 + engine); c.Streams > 0 && need > c.Streams {
			return configErrorf("the ranks cannot all be resident: "+
				"%d ranks of one stream%s need %d streams at once, and %s runs %d; use at most %d ranks",
				c.ranks, with, need, sanitize.Text(c.Name), c.Streams, c.Streams/(1+engine))
		}
		if need := c.ranks * (sms + engine); c.SMs > 0 && need > c.SMs {
			return configErrorf("the ranks cannot all be resident: %d ranks of %d SMs%s need %d SMs, "+
				"and %s has %d; use fewer ranks or at most %d SMs a rank",
				c.ranks, sms, with, need, sanitize.Text(c.Name), c.SMs, max(1, c.SMs/c.ranks-engine))
		}
	}
	return nil
}
