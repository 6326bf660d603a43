package app

import (
	"github.com/warpbell/warpbell/internal/reference"
	"github.com/warpbell/warpbell/internal/trial"
)

// Traffic is what one dispatch moves; combine moves as much back. It follows from the routing, and is not measured.
type Traffic struct {
	Tokens       int64   `json:"tokens"` // of all ranks
	Rows         int64   `json:"rows"`   // one for each token and rank that it reaches
	RowsPerToken float64 `json:"rows_per_token"`
	// NetworkTokens counts a token once for each other node that it reaches.
	NetworkTokens int64     `json:"network_tokens"`
	TokensByRank  []int     `json:"tokens_by_rank"`
	RowsByRank    []int     `json:"rows_by_rank"` // received
	Matrix        [][]int32 `json:"matrix"`       // rows, by source rank and then destination
}

func trafficOf(p *trial.Plan) Traffic {
	var t Traffic
	topology := p.Batch.Topology
	for r := range reference.Rank(topology.Ranks()) {
		layout, tokens, rows := p.Routing.Layout(r), p.Routing.Tokens(r), len(p.Routing.Received(r))
		t.Tokens, t.Rows = t.Tokens+int64(tokens), t.Rows+int64(rows)
		t.TokensByRank, t.RowsByRank = append(t.TokensByRank, tokens), append(t.RowsByRank, rows)
		t.Matrix = append(t.Matrix, layout.PerRank)
		for node, n := range layout.PerNode {
			if node != int(r)/topology.RanksPerNode {
				t.NetworkTokens += int64(n)
			}
		}
	}
	t.RowsPerToken = float64(t.Rows) / float64(max(1, t.Tokens))
	return t
}
