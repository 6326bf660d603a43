package abi

import (
	"time"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ptxgen"
)

// Owner tells apart the handles or micro-batches that use one piece of memory in turn. None has the number 0.
type Owner uint32

// Strides is how many words lie from one row's scales to the next's, and from one word of them to the next.
type Strides struct{ Row, Word uint32 }

// MaxStride keeps a stride in bytes within 32 bits, and the extent of any tensor within 63.
const MaxStride = 1 << 28

// MaxClaimed is the most tokens that a refused combine fills.
const MaxClaimed = 1 << 24

// Call is the arguments of a dispatch or a combine.
type Call struct {
	Arena, Window, Queues, Status gpu.Ptr // the rank's; Queues is its ibgda table
	Rank                          ibgda.Rank
	Timeout                       time.Duration // of each wait

	Signature Signature
	// Verdict is the host's own, to spread to the other ranks. Only the device knows whether the batch has tokens, so
	// EmptyVerdict is what the host finds if it has none.
	Verdict, EmptyVerdict Verdict
	Handle                gpu.Ptr
	Owner                 Owner
	// Tokens is the number in a low-latency dispatch. Other calls read theirs from the handle, and this is the most
	// that their tensors hold.
	Tokens int
	// Claimed is the number that the caller gave for the last batch that the host saw, even if that was refused.
	Claimed int

	// The token tensors have a row for each token: dispatch's input, and combine's output.
	TokenData, TokenScales, TokenWeights gpu.Ptr
	Biases                               [2]gpu.Ptr // combine only; 0 for none
	// The row tensors have a row for each (token, bin). They are in the arena unless the kernel is for ordinary memory.
	RowData, RowScales, RowIndices, RowWeights, RowSources gpu.Ptr
	Capacity                                               int     // of the row tensors
	TokenStrides, RowStrides                               Strides // of the scales, if the shape has StridedScales
}

// Params is a Call as a kernel holds it.
type Params struct {
	Arena, Window, Queues, Status ptxgen.Global
	Rank                          ptxgen.U32
	Timeout                       ptxgen.U64

	Signature              ptxgen.U32
	Verdict, EmptyVerdict  VerdictWords
	Handle                 ptxgen.Global
	Owner, Tokens, Claimed ptxgen.U32

	TokenData                 ptxgen.Global
	TokenScales, TokenWeights Words
	TokenStrides              Pair
	Biases                    [2]ptxgen.Global
	Rows                      RowTensors
	Capacity                  ptxgen.U32
}

// RowTensors is a rank's row tensors. An address of 0 stands for one that it does without.
type RowTensors struct {
	Data    ptxgen.Global
	Scales  Words
	Indices Global[ptxgen.S64]
	Weights Words
	Sources Global[Pair] // a rank and its token
	Strides Pair         // of the scales, as in [Strides]
}

// MaxRowTensors is the most that [RowTensors.All] lists.
const MaxRowTensors = 5

// All lists the tensors, in the order in which a record has their offsets.
func (t *RowTensors) All(withSources bool) []*ptxgen.Global {
	all := []*ptxgen.Global{&t.Data, &t.Scales.Ptr, &t.Indices.Ptr, &t.Weights.Ptr}
	if withSources {
		return append(all, &t.Sources.Ptr)
	}
	return all
}

func (c *Call) bind(b binder, p *Params) []uint64 {
	return b.bind(
		ptr("arena", c.Arena, &p.Arena),
		ptr("window", c.Window, &p.Window),
		ptr("queues", c.Queues, &p.Queues),
		ptr("status", c.Status, &p.Status),
		u32("rank", c.Rank, &p.Rank),
		u64("timeout", c.Timeout, &p.Timeout),
		u32("signature", c.Signature.encode(), &p.Signature),
		verdictHead("verdict_head", c.Verdict, &p.Verdict),
		verdictValue("verdict_value", c.Verdict, &p.Verdict),
		verdictHead("empty_verdict_head", c.EmptyVerdict, &p.EmptyVerdict),
		verdictValue("empty_verdict_value", c.EmptyVerdict, &p.EmptyVerdict),
		ptr("handle", c.Handle, &p.Handle),
		u32("owner", c.Owner, &p.Owner),
		u32("tokens", c.Tokens, &p.Tokens),
		ptr("token_data", c.TokenData, &p.TokenData),
		ptr("token_scales", c.TokenScales, &p.TokenScales.Ptr),
		ptr("token_weights", c.TokenWeights, &p.TokenWeights.Ptr),
		ptr("bias_0", c.Biases[0], &p.Biases[0]),
		ptr("bias_1", c.Biases[1], &p.Biases[1]),
		ptr("row_data", c.RowData, &p.Rows.Data),
		ptr("row_scales", c.RowScales, &p.Rows.Scales.Ptr),
		ptr("row_indices", c.RowIndices, &p.Rows.Indices.Ptr),
		ptr("row_weights", c.RowWeights, &p.Rows.Weights.Ptr),
		u32("capacity", c.Capacity, &p.Capacity),
		u32("claimed", c.Claimed, &p.Claimed),
		ptr("row_sources", c.RowSources, &p.Rows.Sources.Ptr),
		strides("token_strides", c.TokenStrides, &p.TokenStrides),
		strides("row_strides", c.RowStrides, &p.Rows.Strides),
	)
}

// AppendArgs appends c as a kernel's arguments.
func (c *Call) AppendArgs(args []uint64) []uint64 { return c.bind(binder{values: args}, &unbound.call) }

// Declare declares p as a kernel's parameters.
func (p *Params) Declare(b *ptxgen.Builder) { new(Call).bind(binder{builder: b}, p) }
