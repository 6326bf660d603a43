package instructions

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/ir"
)

// A case that could upset a card comes after those that cannot.
var table = []testCase{
	{name: "u32", rows: integerPairs(32), body: integerOps[uint32]},
	{name: "s32", rows: integerPairs(32), body: integerOps[int32]},
	{name: "u64", rows: integerPairs(64), body: integerOps[uint64]},
	{name: "s64", rows: integerPairs(64), body: integerOps[int64]},
	{name: "word_ops", rows: append(integerPairs(32), noise(4096)...), body: wordOps},
	{name: "predicates", rows: noise(128), body: predicateOps},
	{name: "specials", rows: noise(3 * 96), threads: 96, body: specials},
	{name: "f32", rows: floatPairs(), body: floatOps},
	{name: "fma", rows: floatTriples(), body: fusedMultiplyAdd},
	{name: "narrow_floats", rows: append(everyBF16(), floatPairs()...), body: narrowFloats},
	{name: "f32_to_u32", rows: floatPairs(), body: floatToUnsigned, edit: truncateToUnsigned},
	{name: "collectives", rows: append(integerPairs(32), noise(256)...), body: collectives},
	{name: "branches", rows: noise(256), body: branches},
	{name: "loops", rows: noise(256), body: loops},
	{name: "guarded_arithmetic", rows: noise(128), body: guardedArithmetic, edit: branchesToGuards},
	{name: "global_accesses", rows: noise(128), body: globalAccesses},
	{name: "shared_accesses", rows: noise(128), body: sharedAccesses},
	{name: "host_accesses", rows: noise(128), body: hostAccesses},
	{name: "wide_vectors", rows: noise(128), body: wideVectors, edit: fuseWideAccesses},
	{name: "global_atomics", rows: integerPairs(64), body: globalAtomics},
	{name: "shared_atomics", rows: integerPairs(64), body: sharedAtomics},
	{name: "timer", rows: noise(64), body: timer},
	{name: "named_barriers", rows: noise(2 * 128), threads: 128, body: namedBarriers},
	{name: "largest_block", rows: noise(ir.MaxThreads), threads: ir.MaxThreads, body: largestBlock},
	{name: "polls_between_blocks", rows: noise(4 * 64), body: pollsBetweenBlocks},
	{name: "mbarriers", rows: noise(2 * 64), body: mbarriers},
	{name: "bulk_copies", rows: noise(2 * 64), body: bulkCopies},
	{name: "empty_bulk_copies", rows: noise(64), body: emptyBulkCopies},
}

// row is the inputs x, y and z of a thread.
type row [3]uint64

type testCase struct {
	name    string
	rows    []row // one for each thread; repeated to fill the last block
	threads int   // of a block; 64 unless given
	body    func(k *kernel)
	edit    func(k *ir.Kernel) // reaches the forms of the IR that the builder does not emit
}

// scratchBytes is what each thread has of zeroed global memory, and of host memory.
const scratchBytes = 64

// kernel is a case that is being built, or has been.
type kernel struct {
	*ptxgen.Builder
	id                     ptxgen.U32 // of the thread in the grid
	x, y, z                ptxgen.U64
	results, scratch, host ptxgen.Global

	code   *ir.Kernel
	rows   []row
	checks []check
}

// check is one result of every thread.
type check struct {
	name string
	want func(t thread) uint64
}

// thread is what an expectation knows.
type thread struct {
	k                        *kernel
	id, block, inBlock, lane int
	x, y, z                  uint64
}

func (k *kernel) thread(id int) thread {
	r, n := k.rows[id], k.code.Threads
	return thread{k, id, id / n, id % n, id % ir.WarpSize, r[0], r[1], r[2]}
}

func (t thread) atLane(lane int) thread { return t.k.thread(t.id - t.lane + lane) }

func (t thread) atThread(inBlock int) thread { return t.k.thread(t.id - t.inBlock + inBlock) }

func (c testCase) build(t *testing.T) *kernel {
	threads := max(c.threads, 64)
	k := new(kernel)
	for i := 0; i < len(c.rows) || i%threads != 0; i++ {
		k.rows = append(k.rows, c.rows[i%len(c.rows)])
	}
	var err error
	k.code, err = ptxgen.Build("test_"+c.name, threads, func(b *ptxgen.Builder) {
		k.Builder, k.id = b, b.Block().MulN(threads).Add(b.Thread())
		inputs := b.ParamPtr("inputs").Index(k.id, 24)
		k.results, k.scratch, k.host = b.ParamPtr("results"), b.ParamPtr("scratch"), b.ParamPtr("host")
		k.x, k.y, k.z = inputs.LoadU64(), inputs.AddN(8).LoadU64(), inputs.AddN(16).LoadU64()
		c.body(k)
	})
	require.NoError(t, err)
	if c.edit != nil {
		before := k.code.PTX()
		c.edit(k.code)
		require.NoError(t, k.code.Verify())
		require.NotEqual(t, before, k.code.PTX(), "the edit found nothing to change")
	}
	return k
}

// check stores got, zero-extended, and notes what it should be.
func (k *kernel) check(name string, got ptxgen.Value, want func(t thread) uint64) {
	k.results.AddN(8*len(k.rows)*len(k.checks)).Index(k.id, 8).Store(got)
	k.checks = append(k.checks, check{name, want})
}

func (k *kernel) checkPred(name string, got ptxgen.Pred, want func(t thread) bool) {
	k.check(name, got.U32(), func(t thread) uint64 { return pick[uint64](want(t), 1, 0) })
}

// await polls until done holds. It gives up in time, so that a wrong kernel fails its checks and does not hang a card.
func (k *kernel) await(done func() ptxgen.Pred) {
	deadline := ptxgen.NewVar(k.Now().AddN(int(time.Second / 2)))
	k.PollUntil(deadline, func(exit ptxgen.Exit) {
		exit.If(done())
		exit.If(k.Now().Ge(deadline.Get()))
	})
}

// differences describes, in a line for each check, where got is not want.
func (k *kernel) differences(got, want []uint64, gotFrom, wantFrom string) (lines []string) {
	for i, c := range k.checks {
		var examples string
		wrong := 0
		for id, r := range k.rows {
			if at := i*len(k.rows) + id; got[at] != want[at] {
				if wrong++; wrong <= 2 {
					examples += fmt.Sprintf("; thread %d, xyz %#x: %s %#x, %s %#x", id, r, gotFrom, got[at], wantFrom, want[at])
				}
			}
		}
		if wrong > 0 {
			lines = append(lines, fmt.Sprintf("%s: %d of %d differ%s", c.name, wrong, len(k.rows), examples))
		}
	}
	return lines
}

func pick[T any](cond bool, yes, no T) T {
	if cond {
		return yes
	}
	return no
}
