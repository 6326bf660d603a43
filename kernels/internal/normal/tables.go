package normal

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/warp"
)

// tables is what the handshake leaves in a block's shared memory.
type tables struct {
	// agreed is the verdict of the records' heads alone, and verdict the job's last word.
	agreed, verdict abi.Shared[abi.VerdictWords]
	rooms           abi.Shared[abi.VerdictWords] // [local rank] whether it has room for its rows
	targets         abi.Shared[ptxgen.U64]       // [local rank][row tensor] its address, or 0
	strides         abi.Shared[abi.Pair]         // [local rank] of its scales
	bases           abi.Shared[ptxgen.U32]       // as in a handle
	groupEnds       abi.Shared[ptxgen.U32]       // [group of this rank] where its padding starts
	rows            abi.Shared[ptxgen.U32]       // that this rank receives
	bytes           int
}

func (k *kernel) newTables() (t tables) {
	local := k.Shape.RanksPerNode
	t.agreed = reserve[abi.VerdictWords](k, &t, 1)
	t.verdict = reserve[abi.VerdictWords](k, &t, 1)
	t.rooms = reserve[abi.VerdictWords](k, &t, local)
	t.targets = reserve[ptxgen.U64](k, &t, local*k.rowTensors())
	t.strides = reserve[abi.Pair](k, &t, local)
	t.bases = reserve[ptxgen.U32](k, &t, k.bins.Total)
	t.groupEnds = reserve[ptxgen.U32](k, &t, max(1, k.bins.Groups))
	t.rows = reserve[ptxgen.U32](k, &t, 1)
	return t
}

func reserve[T abi.Element](k *kernel, t *tables, n int) abi.Shared[T] {
	t.bytes += n * abi.SizeOf[T]()
	return abi.NewShared[T](k.Builder, n)
}

// rowBudget is the shared memory that the tables leave for rows.
func (k *kernel) rowBudget() int { return k.Shape.CopierBudget() - k.tables.bytes }

func (k *kernel) rowTensors() int { return len(k.Rows.All(k.writesSources())) }

// takeTargets has each active lane fill in the registered row tensors of one rank of the node.
func (k *kernel) takeTargets(w warp.Waiter, local ptxgen.U32, active ptxgen.Pred) {
	first, words := k.targetWords()
	values := k.awaitHead(w, k.RankOf(k.Node, local), active, first, words)
	if k.strided() {
		k.tables.strides.At(local).Store(abi.Pair(values), ptxgen.When(active))
	}
	arena := k.PeerArena(local, active)
	for i := range k.rowTensors() {
		halves := values[abi.HeadTensors-first+2*i:]
		offset := ptxgen.Join(halves[0], halves[1])
		address := ptxgen.Select(offset.NeN(0), arena.Addr().Add(offset), offset)
		k.tables.targets.Row(local, k.rowTensors()).AtN(i).Store(address, ptxgen.When(active))
	}
}

// tensorsOf is the registered row tensors of each destination's rank.
func (k *kernel) tensorsOf(d destination) (t abi.RowTensors) {
	at := k.tables.targets.Row(d.local, k.rowTensors())
	for i, tensor := range t.All(k.writesSources()) {
		*tensor = k.PeerAddress(at.AtN(i).Load(ptxgen.When(d.active)))
	}
	if k.strided() {
		t.Strides = k.tables.strides.At(d.local).Load(ptxgen.When(d.active))
	}
	return t
}

// storeBase keeps the row at which a source starts in a bin of this node, if this rank places that source's rows.
func (k *kernel) storeBase(source, bin, row ptxgen.U32, active ptxgen.Pred) {
	perNode := k.Shape.RanksPerNode
	places := active.And(source.RemN(perNode).Eq(k.Local))
	k.tables.bases.Row(source.DivN(perNode), k.bins.PerNode).At(bin).Store(row, ptxgen.When(places))
}

// loadBases has the whole block take the bases that dispatch left in the handle.
func (k *kernel) loadBases() {
	k.For(k.Thread(), k.U32(k.bins.Total), k.U32(k.Threads()), func(i ptxgen.U32) {
		k.tables.bases.At(i).Store(k.mem.Handle.Bases.At(k.Handle, i).Load())
	})
}
