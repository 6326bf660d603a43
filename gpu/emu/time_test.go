package emu_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/gpu/emu"
	"github.com/warpbell/warpbell/ptxgen"
)

// elapsed is the virtual time that a kernel takes.
func (r rank) elapsed(k *ptxgen.Kernel, blocks int) time.Duration {
	start := r.mark()
	r.launch(k, blocks, r.alloc(4))
	end := r.mark()
	require.NoError(r.t, r.sync())
	return must(end.Since(start))
}

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestClockJumpsToTheFirstDeadlineOfAnyLane(t *testing.T) {
	got := lone(t, 1).elapsed(build(1, func(b *ptxgen.Builder, _ ptxgen.Global) {
		deadline := ptxgen.NewVar(b.Now().Add(b.Lane().Xor(b.U32(7)).U64().AddN(1).MulN(int(time.Hour))))
		b.PollUntil(deadline, func(exit ptxgen.Exit) { exit.If(b.Now().Ge(deadline.Get()).Any()) })
	}), 1)
	assert.InDelta(t, time.Hour, got, float64(time.Millisecond))
}

func TestWarpsRunSideBySideInVirtualTime(t *testing.T) {
	const passes = 20_000
	k := build(4, func(b *ptxgen.Builder, _ ptxgen.Global) {
		b.For(b.U32(0), b.U32(passes), b.U32(1), func(ptxgen.U32) {})
	})
	for _, blocks := range []int{1, 8} {
		got := lone(t, 1).elapsed(k, blocks)
		assert.Greater(t, got, 3*passes*time.Nanosecond)
		assert.Less(t, got, 20*passes*time.Nanosecond)
	}
}

func TestClockFollowsRealTimeWhileAHostMayYetLaunch(t *testing.T) {
	m := newMachine(t, 1)
	r, late := newRank(t, m, 0), newRank(t, m, 0)
	const patience = 10 * time.Millisecond
	began := time.Now()
	r.elapsed(build(1, awaitFlagFor(int(patience))), 1)
	assert.Greater(t, time.Since(began), patience*9/10, "the clock jumped")

	flag := r.alloc(4)
	r.launch(build(1, awaitFlag), 1, flag)
	require.ErrorIs(t, r.stream.Sync(briefly(t)), context.DeadlineExceeded)
	time.AfterFunc(patience, func() { late.launch(build(1, raiseFlag), 1, flag) })
	require.NoError(t, r.sync())

	r.launch(build(1, awaitFlag), 1, r.alloc(4))
	require.NoError(t, late.Close())
	assert.Len(t, faultOf(t, r.sync(), emu.Deadlock).Waiters, 1)
}

func TestHostMemoryIsPolledInRealTime(t *testing.T) {
	for name, wait := range map[string]body{"no deadlock": awaitFlag, "no jump": awaitFlagFor(int(time.Hour))} {
		t.Run(name, func(t *testing.T) {
			r := lone(t, 1)
			host := must(r.AllocHost(16))
			r.launch(build(1, func(b *ptxgen.Builder, p ptxgen.Global) {
				wait(b, p)
				p.AddN(8).Store(p.LoadU64(ptxgen.Relaxed(ptxgen.Sys)).AddN(1), ptxgen.Release(ptxgen.Sys))
			}), 1, host.Ptr)
			require.ErrorIs(t, r.stream.Sync(briefly(t)), context.DeadlineExceeded)
			time.AfterFunc(time.Millisecond, func() { host.Word(0).Store(41) })
			require.NoError(t, r.sync())
			assert.EqualValues(t, 42, host.Word(8).Load())
		})
	}
}

func TestSyncHonoursItsContextAndTheWorkGoesOn(t *testing.T) {
	r := lone(t, 1)
	flag := r.alloc(4)
	r.launch(build(2, func(b *ptxgen.Builder, p ptxgen.Global) {
		b.Loop(func(exit ptxgen.Exit) { exit.If(raised(p)) })
	}), 2, flag)
	require.ErrorIs(t, r.stream.Sync(briefly(t)), context.DeadlineExceeded)
	require.NoError(t, must(r.NewStream()).Upload(t.Context(), flag, []byte{1}))
	assert.NoError(t, r.sync())
}

func TestParkedWarpWakesWhileAnotherSpins(t *testing.T) {
	r := lone(t, 1)
	p := r.alloc(8)
	r.launch(build(2, func(b *ptxgen.Builder, p ptxgen.Global) {
		b.IfElse(b.Warp().EqN(0), func() {
			awaitFlag(b, p)
			raiseFlag(b, p.AddN(4))
		}, func() {
			b.For(b.U32(0), b.U32(10_000), b.U32(1), func(ptxgen.U32) {})
			raiseFlag(b, p)
			b.Loop(func(exit ptxgen.Exit) { exit.If(raised(p.AddN(4))) })
		})
	}), 1, p)
	assert.Equal(t, []uint32{1, 1}, r.words(p, 2))
}

func TestTogetherHoldsTheMachineForARunningHost(t *testing.T) {
	m := newMachine(t, 1)
	r, slow := newRank(t, m, 0), newRank(t, m, 0)
	gaveUp := make(chan struct{})
	errs := m.Together(devices(r, slow), func(i int) error {
		if i == 1 {
			<-gaveUp
			return nil
		}
		defer close(gaveUp)
		return errors.Join(r.stream.Fill(r.alloc(4), 1, 4), r.stream.Sync(briefly(t)))
	})
	assert.ErrorIs(t, errs[0], context.DeadlineExceeded)
	assert.ErrorContains(t, errs[0], "the host of device 1")
	assert.NoError(t, r.sync())
}

func TestClosingTheMachineEndsAWait(t *testing.T) {
	m := newMachine(t, 1)
	r := newRank(t, m, 0)
	r.launch(build(1, awaitFlag), 1, must(r.AllocHost(4)).Ptr)
	time.AfterFunc(5*time.Millisecond, m.Close)
	assert.ErrorContains(t, r.sync(), "closed")
}
