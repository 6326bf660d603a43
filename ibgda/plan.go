package ibgda

import (
	"fmt"
	"strings"
	"text/tabwriter"
)

// Rank numbers a GPU within a job. The ranks of a node are consecutive.
type Rank int

// Role is the job of some of a block's warps.
type Role uint8

const (
	// Sender warps handle their own rank's tokens.
	Sender Role = iota
	// Forwarder warps handle the tokens of other nodes.
	Forwarder

	roleCount = iota
)

func (r Role) String() string {
	if r == Sender {
		return "sender"
	}
	return "forwarder"
}

// Owner is who may post to a queue pair: the warps of one role in one block. A block stands for an SM.
type Owner struct {
	SM   int
	Role Role
}

// Assignment gives one queue pair, connected to Peer, to its Owner.
type Assignment struct {
	Owner Owner
	Peer  Rank
}

// Plan is one rank's queue pairs and their owners.
type Plan struct {
	Rank                     Rank
	Nodes, RanksPerNode, SMs int
	QPs                      []Assignment //nolint:revive // queue pairs, not queries a second
}

// PerSM gives each role of each SM its own queue pair to the rank with the same local index on every other node.
func PerSM(rank Rank, nodes, ranksPerNode, sms int) Plan {
	p := Plan{Rank: rank, Nodes: nodes, RanksPerNode: ranksPerNode, SMs: sms}
	for sm := range sms {
		for role := range Role(roleCount) {
			for node := range nodes {
				if peer := p.peerOn(node); peer != rank {
					p.QPs = append(p.QPs, Assignment{Owner{sm, role}, peer})
				}
			}
		}
	}
	return p
}

func (p Plan) peerOn(node int) Rank { return Rank(node*p.RanksPerNode + int(p.Rank)%p.RanksPerNode) }

// Check reports whether every owner has exactly one queue pair to each of its peers, and whether a device with room
// for limit queue pairs can hold them.
func (p Plan) Check(limit int) error {
	if p.Nodes < 1 || p.RanksPerNode < 1 || p.SMs < 1 || p.Rank < 0 || int(p.Rank) >= p.Nodes*p.RanksPerNode {
		return fmt.Errorf("no plan fits rank %d of %d nodes x %d ranks with %d SMs", p.Rank, p.Nodes, p.RanksPerNode, p.SMs)
	}
	if len(p.QPs) > limit {
		return fmt.Errorf("the plan needs %d queue pairs and the device has %d: use fewer SMs", len(p.QPs), limit)
	}
	needed := PerSM(p.Rank, p.Nodes, p.RanksPerNode, p.SMs).QPs
	missing := make(map[Assignment]bool, len(needed))
	for _, a := range needed {
		missing[a] = true
	}
	for i, a := range p.QPs {
		if !missing[a] {
			return fmt.Errorf("QP %d is of no use: %s", i, a.describe("needs no further one"))
		}
		delete(missing, a)
	}
	for _, a := range needed {
		if missing[a] {
			return fmt.Errorf("the plan is incomplete: %s", a.describe("has no queue pair"))
		}
	}
	return nil
}

func (a Assignment) describe(what string) string {
	return fmt.Sprintf("the %s of SM %d %s to rank %d", a.Owner.Role, a.Owner.SM, what, a.Peer)
}

// String is the plan as a table.
func (p Plan) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "rank %d: %d queue pairs\n", p.Rank, len(p.QPs))
	if len(p.QPs) == 0 {
		return out.String()
	}
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "QP\tSM\trole\tpeer") // a strings.Builder never fails
	for i, a := range p.QPs {
		_, _ = fmt.Fprintf(table, "%d\t%d\t%s\t%d\n", i, a.Owner.SM, a.Owner.Role, a.Peer)
	}
	_ = table.Flush()
	return out.String()
}
