package instructions

import (
	"fmt"

	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/ir"
)

// fold is a ptxgen.Fold with its meaning.
type fold[T ptxgen.Integer] struct {
	name string
	fold ptxgen.Fold
	do   func(a, b T) T
}

func folds[T ptxgen.Integer]() []fold[T] {
	return []fold[T]{
		{"add", ptxgen.Sum, func(a, b T) T { return a + b }},
		{"min", ptxgen.Min, func(a, b T) T { return min(a, b) }},
		{"max", ptxgen.Max, func(a, b T) T { return max(a, b) }},
		{"and", ptxgen.And, func(a, b T) T { return a & b }},
		{"or", ptxgen.Or, func(a, b T) T { return a | b }},
	}
}

// over folds the x of the n threads that at numbers.
func (f fold[T]) over(n int, at func(int) thread) T {
	total := T(at(0).x)
	for i := 1; i < n; i++ {
		total = f.do(total, T(at(i).x))
	}
	return total
}

func reductions[T int32 | uint32](k *kernel) {
	for _, f := range folds[T]() {
		k.check(fmt.Sprintf("reduce %s %T", f.name, T(0)), as[T](k.x).Reduce(f.fold),
			func(t thread) uint64 { return raw(f.over(ir.WarpSize, t.atLane)) })
	}
}

func collectives(k *kernel) {
	reductions[uint32](k)
	reductions[int32](k)

	shuffle := func(name string, got ptxgen.U64, from func(t thread) int) {
		k.check("shuffle "+name, got, func(t thread) uint64 {
			lane := from(t)
			return t.atLane(pick(lane >= 0 && lane < ir.WarpSize, lane, t.lane)).z
		})
	}
	shuffle("by lane", k.z.FromLane(k.y.U32()), func(t thread) int { return int(t.y % 32) })
	for _, n := range []int{0, 1, 5, 31, 34} {
		shuffle(fmt.Sprint("idx ", n), k.z.FromLaneN(n), func(thread) int { return n % 32 })
		shuffle(fmt.Sprint("up ", n), k.z.FromBelow(n), func(t thread) int { return t.lane - n%32 })
		shuffle(fmt.Sprint("down ", n), k.z.FromAbove(n), func(t thread) int { return t.lane + n%32 })
		shuffle(fmt.Sprint("xor ", n), k.z.FromXor(n), func(t thread) int { return t.lane ^ n%32 })
	}
	k.check("shuffle s32", k.z.S32().FromXor(3), func(t thread) uint64 { return raw(int32(t.atLane(t.lane ^ 3).z)) })

	// In the rows of pairs x changes slowly, so some warps are all odd and some all even.
	odd := k.xBit(0)
	ballot := func(t thread) (votes uint64) {
		for lane := range ir.WarpSize {
			votes |= t.atLane(lane).x & 1 << lane
		}
		return votes
	}
	k.check("ballot", odd.Ballot(), ballot)
	k.checkPred("all", odd.All(), func(t thread) bool { return ballot(t) == 0xFFFFFFFF })
	k.checkPred("any", odd.Any(), func(t thread) bool { return ballot(t) != 0 })

	cells := k.Shared(8*k.Threads(), 8)
	cells.Index(k.Thread(), 8).Store(k.z)
	k.SyncWarp()
	k.check("sync warp", cells.Index(k.Thread().Xor(k.U32(31)), 8).LoadU64(),
		func(t thread) uint64 { return t.atLane(t.lane ^ 31).z })
}

// namedBarriers has warps 0 and 1 feed warps 2 and 3 through one cell a thread, with a pair of barriers.
func namedBarriers(k *kernel) {
	const rounds = 5
	full, empty, consumers := k.NewBarrier(4), k.NewBarrier(4), k.NewBarrier(2)
	cells := k.Shared(8*64, 8)
	mine, sum := cells.Index(k.Thread().AndN(63), 8), ptxgen.NewVar(k.U64(0))
	k.IfElse(k.Warp().LtN(2), func() {
		k.For(k.U32(0), k.U32(rounds), k.U32(1), func(i ptxgen.U32) {
			mine.Store(k.x.Shr(i))
			full.Arrive()
			empty.Sync()
		})
	}, func() {
		k.For(k.U32(0), k.U32(rounds), k.U32(1), func(ptxgen.U32) {
			full.Sync()
			sum.Set(sum.Get().Add(mine.LoadU64()))
			empty.Sync()
		})
		mine.Store(sum.Get())
		consumers.Sync()
		sum.Set(cells.Index(k.Thread().AndN(63).Xor(k.U32(32)), 8).LoadU64())
	})
	k.check("sum", sum.Get(), func(t thread) (sum uint64) {
		for i := 0; i < rounds && t.inBlock >= 64; i++ {
			sum += t.atThread(t.inBlock&63^32).x >> i
		}
		return sum
	})
}

// largestBlock reverses its inputs through the far end of all the shared memory that a block can have.
func largestBlock(k *kernel) {
	last := k.Threads() - 1
	cells := k.Shared(ir.MaxSharedBytes, 8).AddN(ir.MaxSharedBytes - 8*k.Threads())
	cells.Index(k.Thread(), 8).Store(k.x)
	k.SyncBlock()
	k.check("reversed", cells.Index(k.U32(last).Sub(k.Thread()), 8).LoadU64(),
		func(t thread) uint64 { return t.atThread(last - t.inBlock).x })
}

// pollsBetweenBlocks passes a running sum from each block to the one before it.
func pollsBetweenBlocks(k *kernel) {
	mine := k.scratch.Index(k.id, scratchBytes)
	next, sum := mine.AddN(scratchBytes*k.Threads()), ptxgen.NewVar(k.x)
	k.If(k.Block().AddN(1).Lt(k.Blocks()), func() {
		k.await(func() ptxgen.Pred { return next.LoadU32(ptxgen.Acquire(ptxgen.GPU)).NeN(0) })
		sum.Set(k.x.Add(next.AddN(8).LoadU64()))
	})
	mine.AddN(8).Store(sum.Get())
	k.Fence(ptxgen.GPU) // orders the sum before the flag
	mine.Store(k.U32(1), ptxgen.Relaxed(ptxgen.GPU))
	k.check("sum", sum.Get(), func(t thread) (sum uint64) {
		for id := t.id; id < len(k.rows); id += k.code.Threads {
			sum += k.thread(id).x
		}
		return sum
	})
}
