package app

import (
	"fmt"
	"slices"

	"github.com/warpbell/warpbell/ep"
	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/kernels"
)

// Bytes is an amount of memory or traffic.
type Bytes int64

// String gives the amount in the binary unit that suits it.
func (b Bytes) String() string {
	if b < 1024 {
		return fmt.Sprintf("%d B", b)
	}
	value, units := float64(b)/1024, "KMGTPE"
	for value >= 1024 {
		value, units = value/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %ciB", value, units[0])
}

// need is the memory that a job takes at the least. It counts only what grows with the job.
type need struct{ host, device Bytes }

// needOf is for a job with that many tokens and received rows over all ranks, run as each dtype in turn.
func needOf(s kernels.Shape, tokens, rows int64, dtypes []ep.DType) need {
	// What the reference keeps to route a token, and a row.
	const routedToken, routedRow = 24, 32
	ranks, topK := int64(s.Ranks()), int64(s.TopK)
	bf16, fp8, experts := 2*int64(s.Hidden), int64(s.Hidden+4*s.ScaleWords()), (8+4)*topK

	host := tokens*(bf16+experts) + int64(len(dtypes))*(tokens*routedToken+rows*(routedRow+4*topK))
	sent, received := bf16+experts, bf16+experts
	if slices.Contains(dtypes, ep.FP8) {
		host += tokens * fp8
		// The expert writes its BF16 rows beside the FP8 ones.
		sent, received = fp8+experts, received+fp8+experts
	}
	m := s.Memory()
	buffers := ranks * (m.ArenaBytes() + s.Network(0).WindowBytes + 2*m.HandleBytes())
	return need{Bytes(host), Bytes(buffers + tokens*(sent+bf16+ranks) + rows*received)}
}

// check refuses a job that the kernel would kill, or the driver refuse, after long work. Zero is an unknown amount.
func (n need) check(host Bytes, device gpu.Info) error {
	const fix = "use fewer tokens or ranks, or a smaller hidden size"
	what := "host memory"
	if device.Emulated {
		n, what = need{host: n.host + n.device}, "host memory, the emulated GPUs' included"
	}
	if have := Bytes(device.MemoryBytes); have > 0 && n.device > have {
		return usagef("the job needs about %v of GPU memory, and %s has %v: %s", n.device, device.Name, have, fix)
	}
	if host > 0 && n.host > host {
		return usagef("the job needs about %v of %s, and %v is available: %s", n.host, what, host, fix)
	}
	return nil
}
