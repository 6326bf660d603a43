package ibgda_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ptxgen"
)

func ExamplePerSM() {
	fmt.Print(ibgda.PerSM(1, 2, 4, 2))
	// Output:
	// rank 1: 4 queue pairs
	// QP  SM  role       peer
	// 0   0   sender     5
	// 1   0   forwarder  5
	// 2   1   sender     5
	// 3   1   forwarder  5
}

func TestPerSMGivesEachOwnerItsOwnPairToEachPeer(t *testing.T) {
	const nodes, perNode, sms = 4, 3, 5
	for rank := range ibgda.Rank(nodes * perNode) {
		p := ibgda.PerSM(rank, nodes, perNode, sms)
		require.NoError(t, p.Check(sms*2*(nodes-1)))
		seen := map[ibgda.Assignment]bool{}
		for _, a := range p.QPs {
			require.Equal(t, rank%perNode, a.Peer%perNode)
			require.NotEqual(t, rank/perNode, a.Peer/perNode)
			seen[a] = true
		}
		require.Len(t, seen, sms*2*(nodes-1))
	}
	require.Empty(t, ibgda.PerSM(3, 1, 8, 16).QPs)
}

func TestCheckRefusesABadPlan(t *testing.T) {
	for text, spoil := range map[string]func(*ibgda.Plan){
		"the forwarder of SM 1 has no queue pair to rank 2": func(p *ibgda.Plan) { p.QPs = p.QPs[:3] },
		"the sender of SM 0 needs no further one to rank 2": func(p *ibgda.Plan) { p.QPs[1].Owner.Role = ibgda.Sender },
		"QP 0 is of no use":                        func(p *ibgda.Plan) { p.QPs[0].Peer = 3 },
		"needs 5 queue pairs and the device has 4": func(p *ibgda.Plan) { p.QPs = append(p.QPs, p.QPs[0]) },
		"no plan fits rank 9":                      func(p *ibgda.Plan) { p.Rank = 9 },
	} {
		p := ibgda.PerSM(0, 2, 2, 2)
		spoil(&p)
		require.ErrorContains(t, p.Check(4), text)
	}
}

func TestOptionsValidate(t *testing.T) {
	require.NoError(t, ibgda.Options{Depth: 32768, Scope: ptxgen.Sys, Placement: ibgda.OnHost}.Validate())
	for _, depth := range []int{0, 1, 48, 65536} {
		require.ErrorContains(t, ibgda.Options{Depth: depth, Scope: ptxgen.GPU}.Validate(), "power of two")
	}
	require.ErrorContains(t, ibgda.Options{Depth: 8, Scope: ptxgen.GPU, Placement: ibgda.OnHost}.Validate(), "scope")
	require.ErrorContains(t, ibgda.Options{Depth: 8, Scope: ptxgen.CTA}.Validate(), "scope")
}
