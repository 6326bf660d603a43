package warp

import "github.com/warpbell/warpbell/ptxgen"

// Reason is a kernel's own number for what it waited for, or for what went wrong. It is never zero.
type Reason uint32

// Cause is what a lane would say if it failed now. Fields that are left out read as zero.
type Cause struct {
	Reason       Reason
	Peer, Detail ptxgen.U32
	Want, Seen   ptxgen.U64
}

// Failure is a Cause as the host reads it, with the warp that gave it.
type Failure struct {
	Reason       Reason
	Peer, Detail uint32
	Want, Seen   uint64
	Block, Warp  int
}

// The failure record, in 8-byte words.
const (
	recordReason = 8 * iota
	recordPeer
	recordDetail
	recordWant
	recordSeen
	recordBlock
	recordThread

	// FailureBytes is the size of a [Watchdog]'s record.
	FailureBytes
)

func (c Cause) store(b *ptxgen.Builder, record ptxgen.Global) {
	narrow := func(at int, v ptxgen.U32) {
		if v != (ptxgen.U32{}) {
			record.AddN(at).Store(v.U64())
		}
	}
	wide := func(at int, v ptxgen.U64) {
		if v != (ptxgen.U64{}) {
			record.AddN(at).Store(v)
		}
	}
	narrow(recordPeer, c.Peer)
	narrow(recordDetail, c.Detail)
	wide(recordWant, c.Want)
	wide(recordSeen, c.Seen)
	narrow(recordBlock, b.Block())
	narrow(recordThread, b.Thread())
	// Pairs with ReadFailure's first load: a host that sees the reason sees the rest.
	record.AddN(recordReason).Store(b.U64(uint64(c.Reason)), ptxgen.Release(ptxgen.Sys))
}

// ReadFailure decodes a [Watchdog]'s record, of which load returns the 8 bytes at an offset.
// It reports false if no warp has failed.
func ReadFailure(load func(offset int) uint64) (Failure, bool) {
	reason := Reason(load(recordReason))
	if reason == 0 {
		return Failure{}, false
	}
	return Failure{
		Reason: reason,
		Peer:   uint32(load(recordPeer)),
		Detail: uint32(load(recordDetail)),
		Want:   load(recordWant),
		Seen:   load(recordSeen),
		Block:  int(load(recordBlock)),
		Warp:   int(load(recordThread)) / ptxgen.WarpSize,
	}, true
}
