// Package peerlatency models the link between the GPUs of a node, for ranks that share one card. It rewrites a finished
// kernel so that, with a round trip of L:
//
//   - nothing read from a peer can be used sooner than L after the read was issued. Reads overlap, as on hardware;
//   - a write to a peer is acknowledged after L. A release or a fence waits for the block's stores, and BulkWait for
//     the thread's bulk stores;
//   - a flag, which is a store with a scope, arrives after L/2. Its thread is held for that long.
//
// Bandwidth is not modelled. A peer's address has a bit set that makes it invalid, and only the rewritten accesses
// clear it. So an access that the model missed is a fault, and never a fast one.
package peerlatency

import (
	"time"

	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/ir"
)

// peerBit marks a peer's address.
const peerBit = 1 << 62

// Mark makes an address a peer's where p holds.
func Mark(b *ptxgen.Builder, address ptxgen.U64, p ptxgen.Pred) ptxgen.U64 {
	return address.Or(ptxgen.Select(p, b.U64(peerBit), b.U64(0)))
}

// Reloaded is for an address that went through memory, where the model cannot follow it.
func Reloaded(address ptxgen.U64) ptxgen.U64 { return address.Or(address.AndN(peerBit)) }

// Apply rewrites k in place. It takes 8 bytes of shared memory, and the 8 that follow each mbarrier.
func Apply(k *ptxgen.Kernel, roundTrip time.Duration) error {
	r := &rewriter{emitter: newEmitter(k), roundTrip: roundTrip, marked: markedRegisters(k)}
	k.Body = r.collect(func() {
		r.prologue()
		r.rewrite(k.Body, nil)
	})
	return k.Verify()
}

// markedRegisters finds those that can hold a peer's address, or half of one: all that are computed from peerBit.
func markedRegisters(k *ptxgen.Kernel) map[ir.Reg]bool {
	marked := map[ir.Reg]bool{}
	for before := -1; before != len(marked); {
		before = len(marked)
		walk(k.Body, func(s ir.Stmt) {
			in, ok := s.(*ir.Instr)
			if !ok || in.Op >= ir.OpLoad && in.Op != ir.OpShuffle || in.Op == ir.OpSetp {
				return
			}
			for _, src := range in.Src {
				if marked[src.Reg] || src.Imm == peerBit {
					marked[in.Dst[0]] = true
				}
			}
		})
	}
	return marked
}

func walk(stmts []ir.Stmt, visit func(ir.Stmt)) {
	for _, s := range stmts {
		visit(s)
		switch s := s.(type) {
		case *ir.If:
			walk(s.Then, visit)
			walk(s.Else, visit)
		case *ir.Block:
			walk(s.Body, visit)
		}
	}
}
