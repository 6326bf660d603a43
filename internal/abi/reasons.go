package abi

import (
	"fmt"

	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// What a warp can wait for. The failure's Peer is the rank that has to act.
const (
	WaitRecord = ibgda.FirstFreeReason + iota
	WaitVerdict
	WaitCredit
	WaitChunk
	WaitCopy
	WaitDone
	WaitSend
	WaitBlocks
)

var awaited = map[warp.Reason]string{
	ibgda.ReasonRoom:       "room in the send ring to rank %d",
	ibgda.ReasonTurn:       "its turn at the doorbell of the queue to rank %d",
	ibgda.ReasonCompletion: "the NIC to complete a request to rank %d",
	WaitRecord:             "rank %d to start the call",
	WaitVerdict:            "rank %d to accept the call",
	WaitCredit:             "rank %d to make room in a ring",
	WaitChunk:              "rows from rank %d",
	WaitCopy:               "rank %d to copy a row",
	WaitDone:               "rank %d to finish the call",
	WaitSend:               "rank %d to send",
	WaitBlocks:             "the other warps of rank %d",
}

// Awaited says in words what the warp of a failure waited for.
func Awaited(f warp.Failure) string {
	if what, ok := awaited[f.Reason]; ok {
		return fmt.Sprintf(what, f.Peer)
	}
	return fmt.Sprintf("rank %d, for unknown reason %d", f.Peer, f.Reason)
}

// Waiter names the role of the warp that failed, and returns a test for the queue pair that it used to reach the peer.
// The role is empty if it is that of the queue pair's owner.
func (s Shape) Waiter(f warp.Failure) (role string, concerns func(ibgda.QueueState) bool) {
	owner := ibgda.Owner{SM: f.Block, Role: ibgda.Sender}
	switch f.Reason {
	case WaitRecord, WaitVerdict:
		role = "handshake"
	case WaitCredit, WaitChunk, WaitCopy:
		if f.Warp >= s.Senders() {
			owner.Role = ibgda.Forwarder
		}
		role = owner.Role.String()
	case WaitDone:
		role = "closing"
	case WaitSend, WaitBlocks:
		role, owner.Role = "listening", ibgda.Direct
	}
	return role, func(q ibgda.QueueState) bool {
		if f.Reason < ibgda.FirstFreeReason {
			return q.QP == ibgda.QPNumber(f.Detail)
		}
		stripe := 0
		if f.Reason == WaitCredit || f.Reason == WaitChunk {
			stripe = (f.Block*s.Senders() + f.Warp%s.Senders()) % s.Strategy.Plan.Stripes() // of its channel
		}
		// Every block listens to every rank, and one block has the queue pair to it.
		return q.Peer == ibgda.Rank(f.Peer) && q.Owner.Role == owner.Role && q.Stripe == stripe &&
			(q.Owner == owner || owner.Role == ibgda.Direct)
	}
}
