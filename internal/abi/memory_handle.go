package abi

import "github.com/warpbell/warpbell/ptxgen"

// The words of a handle's Batch. They are kept on the device, because a graph can replay a call unknown to the host.
const (
	BatchTokens = iota
	BatchOwner
	BatchSlack // the expert alignment, less one
	BatchRoom  // the tokens that the handle has memory for
)

// Handle is one batch's routing. Layout fills it, dispatch adds to it, and combine reads it. Its memory may hold
// anything before the first layout. Up to Records, which is all that a refused call touches, both row layouts agree.
type Handle struct {
	Summary

	Stamp Array[Pair] // the epoch and generation of the dispatch that first used this layout; zeros before it
	// With NaNOnRefusal, Claim is the tokens that the last layout was given, and its owner. Refused is not zero if the last
	// dispatch was.
	Claim   Array[Pair]
	Refused Array[ptxgen.U32]
	// An accepted dispatch leaves these for combine. A later refusal does not clear them.
	Placed  Array[ptxgen.U32] // the rows that this rank receives
	Bases   Array[ptxgen.U32] // [node][bin of this node] the row there at which that node's source starts
	Streams Array[ptxgen.U32] // [other node][channel] the tokens that come from there

	Records Region // [node] what to tell it, from Counts on

	BlockCounts  Array[ptxgen.U32] // [block][rank, then node, then expert] layout's partial sums
	BlockFaults  Array[ptxgen.U32] // [block] layout's first bad index
	ChannelBases Array[ptxgen.U32] // [channel][bin] rows that the block's earlier channels send there

	// The rest is interleaved, in a slot for each token, so that a handle can end after any number of tokens.
	Routes  Array[Pair]       // [token][top-k] its route, with a stream position beside each entry
	Experts Array[ptxgen.U32] // [token][top-k] its indices; if expanded, the top-k slot of each entry of its route
	// Forwarded is [stream position][channel][other node][top-k]: the route of a token that came from there.
	Forwarded Array[ptxgen.U32]
}

// Summary is the start of a handle, which the host reads too.
type Summary struct {
	Batch                       Array[ptxgen.U32]
	Verdict                     Array[VerdictWords] // what layout found wrong
	Outcome                     Array[VerdictWords] // the job's verdict on the last dispatch
	PerRank, PerNode, PerExpert Array[ptxgen.U32]   // this rank's tokens for each
	Rows                        Array[ptxgen.U32]   // that this rank receives
	ExpertRows                  Array[ptxgen.U32]   // [local expert] of those
	Groups                      Array[Pair]         // [group] its first row, then its rows without padding
	TokensFrom                  Array[ptxgen.U32]   // [rank] its tokens that come here
	MostTokens                  Array[ptxgen.U32]   // of any rank
	bytes                       int
}

func newHandle(s Shape, r Record) Handle {
	p := &packer{align: 16}
	summary := Summary{
		Batch:      list[ptxgen.U32](p, len(Quad{})),
		Verdict:    list[VerdictWords](p, 1),
		Outcome:    list[VerdictWords](p, 1),
		PerRank:    list[ptxgen.U32](p, s.Ranks()),
		PerNode:    list[ptxgen.U32](p, s.Nodes),
		PerExpert:  list[ptxgen.U32](p, s.Experts),
		Rows:       list[ptxgen.U32](p, 1),
		ExpertRows: list[ptxgen.U32](p, s.LocalExperts()),
		Groups:     list[Pair](p, s.widest().Bins().Groups),
		TokensFrom: list[ptxgen.U32](p, s.Ranks()),
		MostTokens: list[ptxgen.U32](p, 1),
	}
	summary.bytes = p.end
	p.align = CacheLine
	h := Handle{
		Summary:      summary,
		Stamp:        list[Pair](p, 1),
		Claim:        list[Pair](p, 1),
		Refused:      list[ptxgen.U32](p, 1),
		Placed:       list[ptxgen.U32](p, 1),
		Bases:        list[ptxgen.U32](p, s.widest().Bins().Total),
		Streams:      table[ptxgen.U32](p, s.Nodes-1, s.Channels()),
		Records:      p.region(s.Nodes, r.Bytes),
		BlockCounts:  table[ptxgen.U32](p, s.SMs, s.Ranks()+s.Nodes+s.Experts),
		BlockFaults:  list[ptxgen.U32](p, s.SMs),
		ChannelBases: table[ptxgen.U32](p, s.Channels(), s.Bins().Total),
	}
	p.align = 1
	h.Routes = list[Pair](p, s.TopK)
	h.Experts = list[ptxgen.U32](p, s.TopK)
	h.Forwarded = list[ptxgen.U32](p, (s.Nodes-1)*s.TopK)
	slot := AlignUp(p.end-h.Routes.Start, SizeOf[Pair]())
	h.Routes.Stride, h.Experts.Stride, h.Forwarded.Stride = slot, slot, slot
	return h
}

// HandleBytes is the size of a handle with room for that many tokens.
func (s Shape) HandleBytes(tokens int) int64 {
	if s.Nodes > 1 {
		tokens = AlignUp(tokens, s.Channels()) // any channel of a source may be among the longest
	}
	routes := newHandle(s, newRecord(s)).Routes
	return int64(routes.Start + tokens*routes.Stride)
}
