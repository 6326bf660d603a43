package lowlatency

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// dispatcher is a warp of dispatch.
type dispatcher struct {
	*kernel
	message  abi.Message
	pipeline common.Pipeline
	// Each is [source][local expert]: the number of rows, the first of them among the expert's, and the first among
	// the source's.
	rows, bases, starts abi.Shared[ptxgen.U32]
}

// Dispatch generates a variant of dispatch.
func Dispatch(s abi.Shape, v abi.Variant) (*ptxgen.Kernel, error) {
	return build(s, v, abi.WorkerWarps+notifyWarps, func(k *kernel) phases {
		const tables = 3
		all := abi.NewShared[ptxgen.U32](k.Builder, tables*s.Experts)
		d := dispatcher{
			kernel: k, message: s.LowMessage(v.Format),
			rows: all, bases: all.AtN(s.Experts), starts: all.AtN(2 * s.Experts),
		}
		budget := s.CopierBudget() - tables*s.Experts*abi.SizeOf[ptxgen.U32]()
		if d.message.FitsTMA() {
			shape := common.PipelineShape{Warps: abi.WorkerWarps + notifyWarps, Budget: budget, Stages: 1}
			d.pipeline = common.NewPipeline(k.Builder, k.Warp, shape.Cut(d.message.RowBytes))
		}
		return phases{send: d.send, receive: d.receive}
	})
}

// receive reads each token that came once, and writes it to the row of each of its experts here.
func (d dispatcher) receive(v abi.VerdictWords) {
	first := d.Block().EqN(0)
	stamp := d.Epoch.U32().MulN(abi.MaxInFlight).Add(d.CallSlot).OrN(1 << 31)
	batch := abi.Quad{d.Tokens, d.Owner, stamp.Mul(v.Refused().Not().U32()), d.generation}
	d.mem.Handle.Batch.In(d.Handle).Store(batch, ptxgen.When(first.And(d.Thread().EqN(0))))
	d.IfElse(v.Refused(), func() {
		d.If(first.And(common.Present(d.Counts.Ptr)), func() {
			d.eachWorkThread(d.Shape.LocalExperts(), func(e ptxgen.U32) { d.Counts.At(e).Store(d.U32(0)) })
		})
	}, func() {
		d.tally()
		d.If(d.failed.Load().EqN(0).All(), func() {
			d.FenceAsyncGlobal() // the acquires of the flags, before TMA reads messages
			if d.Variant.Format.Scaled() && d.tilesScales() {
				d.writeScaleTile()
			}
			d.placeArrivals()
			d.BulkWait(0)
		})
	})
}

func (d dispatcher) eachWorkThread(n int, f func(i ptxgen.U32)) {
	d.For(d.Thread(), d.U32(n), d.U32(d.workThreads()), f)
}

// tally fills the block's tables from the headers, and waits for the node's tokens. Block 0 also writes the counts.
func (d dispatcher) tally() {
	s, local := d.Shape, d.Shape.LocalExperts()
	d.eachWorkThread(s.Experts, func(i ptxgen.U32) {
		source := i.DivN(local)
		d.rows.At(i).Store(d.chosenBelow(
			d.from(source, sourceSlot.header), i.RemN(local), d.U32(s.LowLatency.MaxTokens), d.attends(source,
				d.Bool(true))))
	})
	d.work.Sync()

	once := d.Block().EqN(0).And(d.IsLeader())
	scanners := d.workWarps - 1
	d.IfElse(d.Warp.EqN(scanners), func() {
		if !d.masking {
			d.orFail(d.awaitRows)
		}
	}, func() {
		d.For(d.Warp, d.U32(local), d.U32(scanners), func(expert ptxgen.U32) {
			total := d.scan(d.bases, expert, local, s.Ranks())
			d.Counts.At(expert).Store(total, ptxgen.When(once))
			addToStat(d.RowsPerExpert, expert, total.U64(), once)
		})
		d.For(d.U32(scanners-1).Sub(d.Warp), d.U32(s.Ranks()), d.U32(scanners), func(source ptxgen.U32) {
			total := d.scan(d.starts, source.MulN(local), 1, local)
			d.mem.Handle.Rows.At(d.Handle, source).Store(total, ptxgen.When(once))
		})
	})
	d.work.Sync()
}

// scan has a warp write, for n elements of rows that are stride apart, the sum of those before each. It returns the sum
// of all.
func (d dispatcher) scan(into abi.Shared[ptxgen.U32], first ptxgen.U32, stride, n int) ptxgen.U32 {
	total := ptxgen.NewVar(d.U32(0))
	d.Across(n, func(i ptxgen.U32, inside ptxgen.Pred) {
		element := first.Add(i.MulN(stride))
		into.At(element).Store(d.Scan(total, d.rows.At(element).Load(ptxgen.When(inside))), ptxgen.When(inside))
	})
	return total.Get()
}

// arrival is where the message of each active lane's token is, and whether it is for this rank.
func (d dispatcher) arrival(source, token ptxgen.U32, active ptxgen.Pred) (message ptxgen.Global, came ptxgen.Pred) {
	pushed := func(slot sourceSlot) ptxgen.U64 { return slot.message(token) }
	if d.masking {
		message = d.from(source, pushed)
	} else {
		message = d.orInWindow(source, d.arenaOf(source, active).Add(d.stagedToken(token)), pushed)
	}
	return message, d.goesTo(d.from(source, sourceSlot.header), token, d.attends(source, active))
}

// placeArrivals shares the tokens that came among all warps. Each rank starts with its own, so that they do not all
// read one source at once.
func (d dispatcher) placeArrivals() {
	s, rowBytes := d.Shape, d.message.RowBytes
	d.spread(d.U32(s.ExpertRows()), func(i ptxgen.U32, inside ptxgen.Pred) {
		source := i.DivN(s.LowLatency.MaxTokens).Add(d.Rank).RemN(s.Ranks())
		token := i.RemN(s.LowLatency.MaxTokens)
		messages, came := d.arrival(source, token, inside)
		var feed common.Feed
		if d.message.FitsTMA() {
			feed = d.pipeline.Start(common.Sources{Active: came, At: messages, Bytes: d.U32(rowBytes), Ends: &came})
		}
		d.EachLane(came, func(lane ptxgen.U32) {
			message := warp.PtrFrom(messages, lane)
			here, rows := d.place(source.FromLane(lane), token.FromLane(lane), message)
			if !d.message.FitsTMA() {
				d.FanOutByRegisters(message, rowBytes, here, rows)
				return
			}
			// The rows should not push messages out of the L2 cache that other ranks have yet to read.
			d.For(d.U32(0), d.U32(rowBytes), d.U32(feed.Step), func(at ptxgen.U32) {
				bytes := d.U32(rowBytes).Sub(at).MinN(feed.Step)
				feed.TakeAndStore(here, rows.Add(at.U64()), bytes, ptxgen.EvictFirst())
			})
		})
	})
}

// place finds the row of each of a token's top-k slots that is here, one a lane, and writes all but their data.
func (d dispatcher) place(source, token ptxgen.U32, message ptxgen.Global) (here ptxgen.Pred, data ptxgen.Global) {
	s := d.Shape
	chosen := d.message.Experts.In(message).At(d.Lane()).Load(ptxgen.When(d.InTopK()))
	var scales common.Scales
	if !d.tilesScales() {
		scales = d.LoadScales(d.message.Scales.In(message))
	}
	var slots slotsHere
	if s.LocalReduce {
		slots.weight = d.message.Weights.In(message).At(d.Lane()).Load(ptxgen.When(d.InTopK()))
	}
	expert := chosen.Sub(d.Rank.MulN(s.LocalExperts()))
	here = d.InTopK().And(expert.LtN(s.LocalExperts()))
	if s.LocalReduce {
		here = d.distinctSlots(&slots, expert, here)
	}
	place := d.chosenBelow(d.from(source, sourceSlot.header), expert, token, here)
	cell := source.MulN(s.LocalExperts()).Add(expert)
	row := d.bases.At(cell).Load(ptxgen.When(here)).Add(place)
	index := expert.MulN(s.ExpertRows()).Add(row)

	slot := d.returnSlot(token, func() ptxgen.U32 { return warp.CountBelow(d.Builder, here) })
	listed := index
	if s.LocalReduce {
		listed = d.listTerms(slots, source.MulN(s.LowLatency.MaxTokens).Add(token), index)
	}
	d.mem.Handle.List.At(d.Handle, source).At(d.starts.At(cell).Load(ptxgen.When(here)).Add(place)).
		Store(abi.Pair{listed, slot}, ptxgen.When(here))
	if s.RowSources {
		wanted := here.And(common.Present(d.Rows.Sources.Ptr))
		d.Rows.Sources.At(index).Store(abi.Pair{source, token}, ptxgen.When(wanted))
	}
	if scales != nil {
		column := d.firstScale(expert, row)
		d.EachLane(here, func(lane ptxgen.U32) { d.StoreScales(common.FromLane(column, lane), s.ExpertRows(), scales) })
	}
	return here, d.Rows.Data.Index(index, d.message.RowBytes)
}
