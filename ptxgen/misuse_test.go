package ptxgen_test

import (
	"fmt"
	"math"
	"path"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ptxgen"
	"github.com/warpbell/warpbell/ptxgen/ir"
)

// lineBelow is the position, as errors print it, that many lines below its caller's caller.
func lineBelow(n int) string {
	_, file, line, _ := runtime.Caller(2)
	return fmt.Sprintf("ptxgen/%s:%d", path.Base(file), line+n)
}

func nextLine() string { return lineBelow(1) }

type (
	builder = *ptxgen.Builder
	global  = ptxgen.Global
	exit    = ptxgen.Exit
)

// refused checks that body, which is written on the caller's line, fails there with want.
func refused(t *testing.T, want string, body func(b builder, g global)) {
	t.Helper()
	_, err := ptxgen.Build("k", 64, func(b builder) { body(b, b.ParamPtr("g")) })
	var fault *ir.Error
	if assert.ErrorAs(t, err, &fault, want) {
		assert.ErrorContains(t, err, lineBelow(0)+": kernel k: ")
		assert.Contains(t, fault.Msg, want)
	}
}

func TestMisusedValues(t *testing.T) {
	var stale ptxgen.Pred
	old := build(t, func(b builder) { stale = b.Bool(true) })
	before := old.PTX()
	refused(t, "used in another kernel", func(builder, global) { stale.Not() })
	refused(t, "used in another kernel", func(b builder, _ global) { b.Scope(func(e exit) { e.If(stale) }) })
	assert.Equal(t, before, old.PTX())

	refused(t, "before it is given one", func(b builder, _ global) { b.Lane().Add(ptxgen.U32{}) })
	refused(t, "before it is given one", func(builder, global) { ptxgen.Var[ptxgen.U32]{}.Get() })
	refused(t, "before it is given one", func(_ builder, g global) { g.Store(nil) })
	refused(t, "-1 does not fit u32", func(b builder, _ global) { b.Lane().AddN(-1) })
	refused(t, "division by zero", func(b builder, _ global) { b.Lane().DivN(0) })
	refused(t, "division by zero", func(b builder, _ global) { b.S64(1).RemN(0) })
	refused(t, "32-bit integers only", func(b builder, _ global) { b.Now().F32() })
	refused(t, `"g" is declared twice`, func(b builder, _ global) { b.Param("g") })
	refused(t, `parameter "a\nb": want an ASCII letter`, func(b builder, _ global) { b.Param("a\nb") })
}

func TestMisusedControlFlow(t *testing.T) {
	var (
		e exit
		v ptxgen.Var[ptxgen.U64]
	)
	declare := func(b builder) { b.Scope(func(inner exit) { e, v = inner, ptxgen.NewVar(b.Now()) }) }
	refused(t, "outside the scope or loop", func(b builder, _ global) { declare(b); e.Now() })
	refused(t, "in a Var that is declared before", func(b builder, _ global) { declare(b); v.Set(b.U64(0)) })
	refused(t, "the Poll's deadline", func(b builder, _ global) { declare(b); b.PollUntil(v, exit.Now) })
	refused(t, "no scope or loop handed out", func(builder, global) { exit{}.Now() })
	refused(t, "no way out", func(b builder, _ global) { b.Loop(func(exit) { b.Loop(exit.Now) }) })
	refused(t, "no way out", func(b builder, _ global) { b.Poll(func(exit) {}) })
	refused(t, "a Poll inside the Poll", func(b builder, _ global) { b.Poll(func(exit) { b.Poll(exit.Now) }) })
}

func TestMisusedMemory(t *testing.T) {
	gpu := ptxgen.GPU
	refused(t, "needs an ordering", func(b builder, g global) { ptxgen.Atomic(g, ptxgen.Sum, b.Lane()) })
	refused(t, "needs an ordering", func(b builder, g global) { ptxgen.Atomic(g, ptxgen.Sum, b.Lane(), ptxgen.MMIO()) })
	refused(t, "Release is for stores", func(_ builder, g global) { g.LoadU32(ptxgen.Release(gpu)) })
	refused(t, "Acquire is for loads", func(b builder, g global) { g.Store(b.Lane(), ptxgen.Acquire(gpu)) })
	refused(t, "go together", func(_ builder, g global) { g.LoadU32(ptxgen.Relaxed(0)) })
	refused(t, "an Access is nil", func(_ builder, g global) { g.LoadU32(nil) })
	refused(t, "a vector of 3", func(_ builder, g global) { g.LoadVec(3) })
	refused(t, "a vector of 0", func(_ builder, g global) { g.StoreVec(nil) })
	refused(t, "the type is pred", func(b builder, g global) { g.Store(b.Bool(true)) })
	refused(t, "cache hint", func(b builder, _ global) { b.Shared(4, 4).LoadU32(ptxgen.NoAllocate()) })
	refused(t, "cache hint", func(_ builder, g global) { g.LoadU32(ptxgen.EvictLast(), ptxgen.Relaxed(gpu)) })
	refused(t, "MMIO moves one value", func(_ builder, g global) { g.LoadVec(2, ptxgen.MMIO()) })
	refused(t, "MMIO moves one value", func(b builder, _ global) { b.Shared(4, 4).LoadU32(ptxgen.MMIO()) })
	refused(t, "24 bytes: want a multiple of 16", func(b builder, g global) { b.BulkStore(g, b.Shared(32, 16), b.U32(24)) })
	refused(t, "no ordering", func(b builder, g global) { b.BulkStore(g, b.Shared(16, 16), b.U32(16), ptxgen.Release(gpu)) })
	refused(t, "0 arrivals", func(b builder, _ global) { ptxgen.MbarrierAt(b.Shared(8, 8)).Init(0) })
	refused(t, "a block has 232448", func(b builder, _ global) { b.Shared(8, 8); b.Shared(math.MaxInt, 8) })
	refused(t, "a power of two", func(b builder, _ global) { b.Shared(8, 3) })
}

func TestMisusedCollectives(t *testing.T) {
	reserveAll := func(b builder) {
		for range ir.MaxBarriers - 1 {
			b.NewBarrier(1).Sync()
		}
	}
	refused(t, "barriers 0 to 15", func(b builder, _ global) { reserveAll(b); b.NewBarrier(1).Sync() })
	refused(t, "96 threads", func(b builder, _ global) { b.NewBarrier(3).Arrive() })
	refused(t, "the type is u64", func(b builder, _ global) { b.Now().Reduce(ptxgen.Sum) })
	refused(t, "want the fold", func(b builder, _ global) { b.Lane().Reduce(ptxgen.Exchange) })
}

func TestEscapedValueNamesBothLines(t *testing.T) {
	var made, used string
	_, err := ptxgen.Build("k", 32, func(b builder) {
		var x ptxgen.U64
		b.If(b.Bool(true), func() {
			made = nextLine()
			x = b.Now()
		})
		used = nextLine()
		x.AddN(1)
	})
	assert.EqualError(t, err, used+": kernel k: add: the value made at "+made+
		" is used outside its branch or loop: carry it out in a Var that is declared before them")
}

func TestBadHeaderPointsAtBuild(t *testing.T) {
	for _, c := range []struct {
		name    string
		threads int
		want    string
	}{{"", 32, "the name"}, {"a b", 32, "the name"}, {"é", 32, "the name"}, {"k", 48, "48 threads"}, {"k", 2048, "2048 threads"}} {
		line := nextLine()
		_, err := ptxgen.Build(c.name, c.threads, func(builder) {})
		require.ErrorContains(t, err, c.want)
		assert.ErrorContains(t, err, line)
	}
}

func TestOtherPanicsPassThrough(t *testing.T) {
	assert.PanicsWithValue(t, "mine", func() { build(t, func(builder) { panic("mine") }) })
}
