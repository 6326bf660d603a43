package normal

import (
	"github.com/warpbell/warpbell/kernels/internal/common"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// copyBudget is the shared memory of combine's copy warps.
func (k *kernel) copyBudget() int { return min(k.copyWarps, 1) * k.rowBudget() / 2 }

// stagesOf is how many the pipelines of some of a block's warps can have.
func (k *kernel) stagesOf(warps int) int {
	if warps+k.workers+k.copyWarps > common.MaxMbarriers {
		return 1
	}
	return 2
}

// copyPipeline is the shape of a copy warp's.
func (k *kernel) copyPipeline() common.PipelineShape {
	return common.PipelineShape{Warps: k.copyWarps, Budget: k.copyBudget(), Stages: k.stagesOf(k.copyWarps)}
}

// piece is the part of a row that each active lane is asked for, and the message that it goes to.
type piece struct {
	terms
	bytes   ptxgen.U32
	message ptxgen.Global
}

func (k *kernel) pieceOf(j copyJob) piece {
	from := j.Piece.MulN(k.piece.RowBytes)
	return piece{
		terms:   k.rowsAt(destination{active: j.active, row: j.Row}, k.Rows).from(from),
		bytes:   k.U32(k.msg.RowBytes).Sub(from).MinN(k.piece.RowBytes),
		message: j.slot.Index(j.Index, k.piece.Bytes),
	}
}

// pushPieces is a copy warp that copies pieces of this rank's ordinary memory to the workers that ask for them.
func (k *kernel) pushPieces() {
	pipeline := common.NewPipeline(k.Builder, k.copyWarpIndex(), k.copyPipeline().Cut(k.piece.RowBytes))
	k.serve(ptxgen.Release(ptxgen.Sys), func(j copyJob) {
		p := k.pieceOf(j)
		pipeline.CopyEach(j.active, p.message, p.data, p.bytes, func() { k.stageWeights(j, p) })
		pipeline.Settle()
	})
}

// pushSums is a copy warp for local reduction. It sums a piece of a token's rows into the message of the first. Each
// row's weight still has a message to itself.
func (k *kernel) pushSums() {
	vectors := common.MostVectors
	if k.Shape.Nodes > 1 { // the block has more warps, and each fewer registers
		vectors = 4
	}
	pipeline := common.NewPipeline(k.Builder, k.copyWarpIndex(), k.copyPipeline().ForSums(k.piece.RowBytes, vectors))
	k.serve(ptxgen.Release(ptxgen.Sys), func(j copyJob) {
		p := k.pieceOf(j)
		last := j.ordinal.AddN(1).Eq(j.Rows)
		feed := pipeline.Start(common.Sources{Active: j.active, At: p.data, Bytes: p.bytes, Ends: &last, Once: true})
		k.stageWeights(j, p)
		k.EachLane(j.first(), func(lane ptxgen.U32) {
			rows := terms{active: k.lanesOf(j, lane)}
			span := common.Span{From: k.U32(0), To: p.bytes.FromLane(lane)}
			k.reduce(feed, rows, output{data: warp.PtrFrom(p.message, lane)}, span)
		})
	})
}

// stageWeights copies a row's weights along with its first piece.
func (k *kernel) stageWeights(j copyJob, p piece) {
	k.If(j.active.And(j.Piece.EqN(0)).And(k.Weighted()), func() {
		weights := make([]ptxgen.U32, k.bins.RowSlots)
		for i := range weights {
			weights[i] = p.weights.AtN(i).Load()
		}
		for i, w := range weights {
			k.piece.Weights.In(p.message).AtN(i).Store(w)
		}
	})
}
