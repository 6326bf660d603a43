package abi

import "github.com/warpbell/warpbell/ptxgen"

// NormalMemory is the layout of normal mode.
type NormalMemory struct {
	Record Record
	Arena  NormalArena
	Window NormalWindow
	Handle Handle
}

func newNormalMemory(s Shape, arena, window *packer) NormalMemory {
	r := newRecord(s)
	return NormalMemory{
		Record: r,
		Arena:  newNormalArena(s, r, arena),
		Window: newNormalWindow(s, r, window),
		Handle: newHandle(s, r),
	}
}

// NormalArena is normal mode's part of an arena.
type NormalArena struct {
	Epochs Flags // [block] calls finished
	Swaps  Flags // [block] calls in which the nodes swapped verdicts

	// Other ranks of the node write these.
	Records  Array[ptxgen.U64] // [parity of the call][rank] each word of its record, up to Streams, under a tag
	Done     Flags             // [block][local rank] that block has finished with this rank's memory
	Requests Array[ptxgen.U64] // [block][word of an inbox][inbox] the last request for a row; see [Request]
	Answers  Array[ptxgen.U32] // [block][worker][local rank][word of its inbox] the number of the last one served

	Served Array[ptxgen.U32] // as Requests: the copy warps' own record of what they answered
	Rings  Region            // [channel][node] a ring's private state
	Stages Region            // [block][worker][staging slot]
}

// A ring's private state. The counts run on from call to call, and from dispatch to combine.
var (
	RingSent     = Flags{Region{Start: 0}}              // chunks
	RingTaken    = Flags{Region{Start: 8}}              // chunks
	RingProgress = Array[ptxgen.U32]{Region{Start: 16}} // tokens that the forwarder has handled in this call
	RingTickets  = Flags{Region{Start: 24}}             // [role][slot] the post that last read the slot
)

func newNormalArena(s Shape, r Record, p *packer) NormalArena {
	const roles = 2
	local, workers := s.RanksPerNode, s.SMs*WorkerWarps
	pieces := func(s Shape) int { return s.FanOut() * s.PieceMessage().Bytes }
	stageBytes := max(largestMessage(s), pieces(s))
	if s.BothLayouts {
		stageBytes = max(stageBytes, pieces(s.InLayout(!s.Expanded)))
	}
	words := workers * local * s.InboxWords()
	return NormalArena{
		Epochs:   list[ptxgen.U64](p, s.SMs),
		Swaps:    list[ptxgen.U64](p, s.SMs),
		Records:  table[ptxgen.U64](p, RecordCopies*s.Ranks(), r.Streams.Word()),
		Done:     list[ptxgen.U64](p, s.SMs*local),
		Requests: list[ptxgen.U64](p, words),
		Answers:  list[ptxgen.U32](p, words),
		Served:   list[ptxgen.U32](p, words),
		Rings:    p.region(s.Channels()*s.Nodes, RingTickets.Start+roles*s.RingChunks*SizeOf[ptxgen.U64]()),
		Stages:   p.region(workers*StagingSlots, AlignUp(stageBytes, CacheLine)),
	}
}

// NormalWindow is normal mode's part of a window. Only the NIC raises its counters.
type NormalWindow struct {
	RecordsIn           Region              // [parity of the call][node]
	RecordsOut          Region              // [node]
	RecordsCome         Flags               // [node]
	Verdicts            Array[VerdictWords] // [node]
	VerdictsCome        Flags               // [node]
	Full                Flags               // [channel][node] chunks that have come
	Credits             Flags               // [channel][node] chunks that the peer has read
	ChunksIn, ChunksOut Region              // [channel][other node][ring slot]
}

func newNormalWindow(s Shape, r Record, p *packer) NormalWindow {
	chunks := s.Channels() * (s.Nodes - 1) * s.RingChunks
	chunkBytes := AlignUp(s.ChunkTokens*largestMessage(s), CacheLine)
	return NormalWindow{
		RecordsIn:    p.region(RecordCopies*s.Nodes, r.Bytes),
		RecordsOut:   p.region(s.Nodes, r.Bytes),
		RecordsCome:  list[ptxgen.U64](p, s.Nodes),
		Verdicts:     list[VerdictWords](p, s.Nodes),
		VerdictsCome: list[ptxgen.U64](p, s.Nodes),
		Full:         list[ptxgen.U64](p, s.Channels()*s.Nodes),
		Credits:      list[ptxgen.U64](p, s.Channels()*s.Nodes),
		ChunksIn:     p.region(chunks, chunkBytes),
		ChunksOut:    p.region(chunks, chunkBytes),
	}
}
