package abi

import "github.com/warpbell/warpbell/ptxgen"

// BuffersPerCallSlot is how many copies of its staging each call slot has. The host gives a low-latency call the lowest
// of the InFlight call slots that is free, and a slot's calls take its buffers in turn. Two need no credits: a rank
// that sends call n+2 has heard every peer's call n+1, which each sent after it had read call n.
const BuffersPerCallSlot = 2

// LowMemory is the layout of low-latency mode.
type LowMemory struct {
	Header Header
	Arena  LowArena
	Window LowWindow
	Handle LowHandle
}

func newLowMemory(s Shape, arena, window *packer) LowMemory {
	h := newHeader(s)
	return LowMemory{
		Header: h,
		Arena:  newLowArena(s, h, arena),
		Window: newLowWindow(s, h, window),
		Handle: newLowHandle(s),
	}
}

// Header is the routing header that a rank sends each peer in a call. Combine sends it up to Chosen.
type Header struct {
	Verdict Array[VerdictWords] // why the source refuses the call, if it does
	// Signature is the source's, then its batch's stamp, then the 64-bit offset of its registered rows in its arena.
	Signature Array[Quad]
	// Chosen is [32 tokens][expert of the peer, then any of them], with a bit for each token that goes there. From all
	// headers a rank works out the place of every row by itself.
	Chosen Array[ptxgen.U32]
	Bytes  int
}

func newHeader(s Shape) Header {
	p := &packer{align: 16}
	h := Header{
		Verdict:   list[VerdictWords](p, 1),
		Signature: list[Quad](p, 1),
		Chosen:    table[ptxgen.U32](p, s.TokenWords(), s.LocalExperts()+1),
	}
	h.Bytes = p.end
	return h
}

// Mailbox is where a group of sources leaves things for a rank: those of its node in its arena, and the others in
// its window.
type Mailbox struct {
	Sources, ReturnSlots, Stripes int

	Heard      Flags  // [call slot][source][stripe] the epoch of the last call that it has sent
	Heartbeats Flags  // [source] changes while it is held up in a call
	Headers    Region // [buffer][source]
	Messages   Region // [buffer][source][token]; empty if the rank fetches them
	Returns    Region // [buffer][return slot] a row that comes back in combine
}

func newMailbox(s Shape, h Header, p *packer, sources, stripes int, pushed bool) Mailbox {
	low := s.LowLatency
	returnSlots := low.MaxTokens * s.TopK
	if low.Masking {
		returnSlots = sources * low.MaxTokens * s.RowsPerRank()
	}
	messages := 0
	if pushed {
		messages = s.buffers() * sources * low.MaxTokens
	}
	return Mailbox{
		Sources:     sources,
		ReturnSlots: returnSlots,
		Stripes:     stripes,
		Heard:       list[ptxgen.U64](p, low.InFlight*sources*stripes),
		Heartbeats:  list[ptxgen.U64](p, sources),
		Headers:     p.region(s.buffers()*sources, h.Bytes),
		Messages:    p.region(messages, largest(s.LowMessage)),
		Returns:     p.region(s.buffers()*returnSlots, s.WideRowBytes()),
	}
}

// LowArena is low-latency mode's part of an arena. Each call slot has epochs of its own.
type LowArena struct {
	Epochs   Flags // [call slot][block] calls received
	Staged   Flags // [call slot][block] it has done its share of the send
	Listened Flags // [call slot][block] it has heard or masked each of its peers
	Done     Flags // [call slot][block][local rank] that block is done with this rank's rows
	// Delivered is [call slot][local rank][block]: the low half of the epoch of the last call in which that block did
	// its share of the send. A call slot's are whole vectors. Masking does without.
	Delivered Array[ptxgen.U32]
	Absent    Array[ptxgen.U32] // [call slot][rank] not zero if the call goes without that rank
	Masked    Array[ptxgen.U32] // [rank] not zero once it is masked

	Mailbox
	Tokens Region            // [buffer][token] this rank's messages
	Places Array[ptxgen.U32] // [buffer][return slot] the row of a result that is read where it lies
}

func newLowArena(s Shape, h Header, p *packer) LowArena {
	low := s.LowLatency
	a := LowArena{
		Epochs:    list[ptxgen.U64](p, low.InFlight*s.SMs),
		Staged:    list[ptxgen.U64](p, low.InFlight*s.SMs),
		Listened:  list[ptxgen.U64](p, low.InFlight*s.SMs),
		Done:      list[ptxgen.U64](p, low.InFlight*s.SMs*s.RanksPerNode),
		Delivered: table[ptxgen.U32](p, low.InFlight, AlignUp(s.RanksPerNode*s.SMs, VectorWords)),
		Absent:    list[ptxgen.U32](p, low.InFlight*s.Ranks()),
		Masked:    list[ptxgen.U32](p, s.Ranks()),
		Mailbox:   newMailbox(s, h, p, s.RanksPerNode, 1, low.Masking),
		Tokens:    p.region(s.buffers()*low.MaxTokens, largest(s.LowMessage)),
	}
	a.Places = list[ptxgen.U32](p, s.buffers()*a.ReturnSlots)
	return a
}

// LowWindow is low-latency mode's part of a window. What goes out needs one copy a call slot, because a call is not
// received until the NIC has finished with it.
type LowWindow struct {
	Mailbox
	HeadersOut Region // [call slot][peer]
	TokensOut  Region // [call slot][token]
	RowsOut    Region // [call slot][block][warp][row of a batch]
}

func newLowWindow(s Shape, h Header, p *packer) LowWindow {
	low, sources := s.LowLatency, s.Ranks()-s.RanksPerNode
	return LowWindow{
		Mailbox:    newMailbox(s, h, p, sources, s.Strategy.Plan.Stripes(), true),
		HeadersOut: p.region(low.InFlight*sources, h.Bytes),
		TokensOut:  p.region(low.InFlight*low.MaxTokens, largest(s.LowMessage)),
		RowsOut:    p.region(low.InFlight*s.SMs*WorkerWarps*s.BatchRows(), s.WideRowBytes()),
	}
}

// LowHandle is one micro-batch's routing. Dispatch fills it, and combine reads it.
type LowHandle struct {
	// Batch is its tokens, its owner, its stamp and the arena's generation. The stamp is 0 if the dispatch was refused.
	Batch   Array[Quad]
	Claim   Array[Pair]       // as in a [Handle]
	Experts Array[ptxgen.U32] // [token][top-k] its indices
	Rows    Array[ptxgen.U32] // [source] how many came from there
	// List is [source][row from there]: its index in the output, then its return slot. With LocalReduce, one of a
	// token's rows here has the token's row of Terms<<TermsBits | its number of terms for an index, and the others have
	// 0.
	List Array[Pair]
	// Terms is [source][token][top-k]: for each slot of the token that is here, in order, its row and its weight.
	Terms Array[Pair]
	Bytes int64
}

// TermsBits is the width of a number of terms.
const TermsBits = 6

func newLowHandle(s Shape) LowHandle {
	p := &packer{align: CacheLine}
	h := LowHandle{
		Batch:   list[Quad](p, 1),
		Claim:   list[Pair](p, 1),
		Experts: table[ptxgen.U32](p, s.LowLatency.MaxTokens, s.TopK),
		Rows:    list[ptxgen.U32](p, s.Ranks()),
		List:    table[Pair](p, s.Ranks(), s.LowLatency.MaxTokens*s.RowsPerRank()),
	}
	if s.LocalReduce {
		h.Terms = table[Pair](p, s.ExpertRows(), s.TopK)
	}
	h.Bytes = int64(p.end)
	return h
}

func (s Shape) buffers() int { return BuffersPerCallSlot * s.LowLatency.InFlight }

// WorkWarps is how many of a low-latency block's warps do the call. If ranks can be masked, one sends heartbeats.
func (s Shape) WorkWarps(warps int) int {
	if s.LowLatency.Masking {
		return warps - 1
	}
	return warps
}

// TokenWords is the length of a bitmap of one rank's tokens.
func (s Shape) TokenWords() int { return CeilDiv(s.LowLatency.MaxTokens, 32) }

// ExpertRows is the rows that an expert has room for.
func (s Shape) ExpertRows() int { return s.Ranks() * s.LowLatency.MaxTokens }

// RowsPerRank is the most rows that one token becomes on one rank.
func (s Shape) RowsPerRank() int { return min(s.TopK, s.LocalExperts()) }

// BatchRows is how many rows a warp gives the NIC at a time in combine. With an even load no warp needs a second
// batch, so a send does not wait for the network.
func (s Shape) BatchRows() int {
	warps := min(s.SMs, s.Ranks()) * s.WorkWarps(WorkerWarps)
	return min(ptxgen.WarpSize, CeilDiv(s.LowLatency.MaxTokens*s.TopK, warps))
}
