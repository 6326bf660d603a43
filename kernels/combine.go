package kernels

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

var combine = roles{agent: combineAgent, server: combineServer}

// combiner is an agent of combine.
type combiner struct {
	*block
	w     warp.Waiter
	stage stage
}

func combineAgent(k *block) {
	k.dog.Guard(k.Builder, func(w warp.Waiter) {
		c := combiner{k, w, k.newStage()}
		k.byRole(c.gather, c.forward)
	})
}

// gather sums each token of the track from its rows on this node and one partial sum from each other node.
func (c combiner) gather() {
	s := c.shape
	c.eachToken(func(index ptxgen.U32) {
		r, h := c.ownRoute(index)
		out := sum{
			terms:   c.localTerms(r, c.node),
			most:    min(s.TopK, s.RanksPerNode+s.Nodes-1),
			data:    c.tokenData.Index(index, c.msg.rowBytes),
			weights: c.tokenWeights.Index(index, 4*s.TopK),
			biasRow: &index,
		}
		if s.Nodes == 1 {
			c.reduce(out)
			return
		}
		c.eachRing(h, h.opens, func(r ring, _ ptxgen.U32) { r.await(c.w, r.arrival()) })
		partial := ring{c.block, ibgda.Sender, h.node}.incoming(h.slot, h.active)
		lastLocal := out.terms.active.Ballot().Shr(c.Lane()).EqN(1)
		endsNode := h.active.Or(lastLocal)
		out.endsGroup = &endsNode
		out.terms = terms{
			active:  out.terms.active.Or(h.active),
			data:    choose(h.active, partial, out.terms.data),
			weights: choose(h.active, partial.AddN(c.msg.weights), out.terms.weights),
		}
		c.reduce(out)
		c.eachRing(h, h.closes, func(r ring, _ ptxgen.U32) { r.release(c.w) })
	})
}

// forward sums this node's rows for the tokens that came from other nodes, and sends the sums back.
func (c combiner) forward() {
	c.eachChunk(c.w, ring.room, func(r ring, first, tokens ptxgen.U32) {
		r.reclaim(c.w)
		c.For(c.U32(0), tokens, c.U32(1), func(i ptxgen.U32) {
			message := r.outgoing(i, c.Bool(true))
			c.reduce(sum{
				terms:   c.localTerms(c.loadRoute(c.forwardedRoute(r.far, first.Add(i))), r.far),
				most:    c.shape.fanOut(),
				data:    message,
				weights: message.AddN(c.msg.weights),
			})
		})
		r.send(c.w, tokens)
	})
}

// localTerms makes readable the rows on this node of a token whose source is on the given node.
func (c combiner) localTerms(r route, source ptxgen.U32) terms {
	at := c.stops(r, source)
	if !c.id.ordinary() {
		from := c.target(at)
		return terms{at.active, from[tensorData].Index(at.row, c.msg.rowBytes), from[tensorWeights].Index(at.row, 4*c.shape.TopK)}
	}
	i := c.Lane().Sub(warp.First(at.active)) // a node's entries are next to each other
	c.stage.ask(at, i)
	c.stage.await(c.w)
	message := c.stage.message(i)
	return terms{at.active, message, message.AddN(c.msg.weights)}
}

// combineServer copies rows of this rank's ordinary memory to the agents that ask for them.
func combineServer(k *block) {
	copier := warp.NewCopier(k.Builder, k.warp.SubN(agentWarps), serverWarps, copierBudget/2, k.msg.rowBytes)
	k.serve(func(message ptxgen.Global, row ptxgen.U32) {
		copier.Copy(warp.Transfer{
			Src: k.large[tensorData].Index(row, k.msg.rowBytes), Bytes: k.U32(k.msg.rowBytes),
			Dst: message, Active: warp.IsLeader(k.Builder),
			Meanwhile: func() {
				when := ptxgen.When(k.inTopK().And(k.weighted()))
				weight := k.large[tensorWeights].Index(row, 4*k.shape.TopK).Index(k.Lane(), 4).LoadU32(when)
				message.AddN(k.msg.weights).Index(k.Lane(), 4).Store(weight, when)
			},
		})
	}, copier.Settle)
}
