// Package layout generates the two kernels that turn a batch's top-k indices into counts and routes, in a handle.
//
// Count checks the indices and writes each token's route, with places that count from the start of its channel.
// Place adds what the earlier channels send, and writes the totals. They are two launches so that neither waits for
// anything. Each warp has the tokens of one channel.
//
// A small batch takes one launch. Every block of Count then also counts the whole batch, and does Place's part itself.
package layout

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
)

// Count generates the first kernel.
func Count(s abi.Shape, v abi.Variant) (*ptxgen.Kernel, error) { return build(s, v, (*kernel).count) }

// Place generates the second.
func Place(s abi.Shape, v abi.Variant) (*ptxgen.Kernel, error) {
	return build(s, v, func(k *kernel) { k.place(k.sumsOfBlocks()) })
}

// kernel is what a warp of either knows.
type kernel struct {
	*ptxgen.Builder
	abi.LayoutParams
	shape   abi.Shape
	mem     *abi.NormalMemory
	binning binning

	warp, channel ptxgen.U32
	first, end    ptxgen.U32 // the channel's tokens
}

func build(s abi.Shape, v abi.Variant, body func(*kernel)) (*ptxgen.Kernel, error) {
	return ptxgen.Build(v.String(), s.Senders()*ptxgen.WarpSize, func(b *ptxgen.Builder) {
		b.LaunchEagerly()
		k := &kernel{Builder: b, shape: s, mem: &s.Memory().Normal}
		k.binning = byRank{k}
		if s.Expanded {
			k.binning = byExpert{k}
		}
		k.Declare(b)
		k.warp = b.Warp()
		k.channel = b.Block().MulN(s.Senders()).Add(k.warp)
		k.first = s.ChannelStart(k.channel, k.Tokens)
		k.end = s.ChannelStart(k.channel.AddN(1), k.Tokens)
		body(k)
	})
}

// index reads a slot of a token's indices. It is 0 in lanes that are not active.
func (k *kernel) index(token, slot ptxgen.U32, active ptxgen.Pred) ptxgen.S64 {
	return k.Indices.Load(token.MulN(k.shape.TopK).Add(slot), active)
}

func (k *kernel) channelBase(channel, bin ptxgen.U32) abi.Words {
	return k.mem.Handle.ChannelBases.At(k.Handle, channel).At(bin)
}

// eachThread spreads 0..n-1 over the block.
func (k *kernel) eachThread(n int, f func(i ptxgen.U32)) {
	k.For(k.Thread(), k.U32(n), k.U32(k.Threads()), f)
}

// A bad index is recorded as token<<faultTokenShift | slot<<1 | repeated, so the least is the batch's first.
const faultTokenShift = 6

// A block has a counter for each rank, then for each node, then for each expert.
func (k *kernel) firstNodeCounter() int { return k.shape.Ranks() }

func (k *kernel) firstExpertCounter() int { return k.shape.Ranks() + k.shape.Nodes }
