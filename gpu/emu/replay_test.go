package emu_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ptxgen"
)

// outcomes is the set of the first words that a racy kernel leaves, over many seeds.
func outcomes(t *testing.T, k *ptxgen.Kernel, blocks int) map[uint32]bool {
	seen := map[uint32]bool{}
	for seed := range uint64(64) {
		r := lone(t, seed)
		p := r.alloc(256)
		r.launch(k, blocks, p)
		seen[r.word(p)] = true
	}
	return seen
}

func TestSeedReplaysWhateverTheHostsTiming(t *testing.T) {
	// Every thread folds the ticket that it drew into a sum, which thus depends on the whole order.
	k := build(2, func(b *ptxgen.Builder, p ptxgen.Global) {
		ticket := ptxgen.Atomic(p, ptxgen.Sum, b.U32(1), ptxgen.Relaxed(ptxgen.Sys))
		ptxgen.Atomic(p.AddN(4), ptxgen.Sum, ticket.Mul(b.Thread().Add(b.Block())), ptxgen.Relaxed(ptxgen.Sys))
	})
	run := func(seed uint64) (digest uint64, seen string) {
		m := newMachine(t, seed)
		ranks := []rank{newRank(t, m, 0), newRank(t, m, 0), newRank(t, m, 0)}
		p, logs := ranks[0].alloc(8), make([][]any, len(ranks))
		require.NoError(t, errors.Join(m.Together(devices(ranks...), func(i int) error {
			r := ranks[i]
			for range 3 + i {
				time.Sleep(rand.N(300 * time.Microsecond))
				start := r.mark()
				r.launch(k, 3, p)
				end := r.mark()
				logs[i] = append(logs[i], r.alloc(1), r.words(p, 2), must(end.Since(start)))
			}
			return nil
		})...))
		return m.ScheduleDigest(), fmt.Sprint(logs)
	}
	digests, views := map[uint64]bool{}, map[string]bool{}
	const seeds = 6
	for seed := range uint64(seeds) {
		digest, seen := run(seed)
		for range 3 {
			again, seenAgain := run(seed)
			require.Equal(t, digest, again)
			require.Equal(t, seen, seenAgain)
		}
		digests[digest], views[seen] = true, true
	}
	assert.Len(t, digests, seeds)
	assert.Len(t, views, seeds)
}

func TestSeedsExposeALostUpdate(t *testing.T) {
	k := build(1, func(_ *ptxgen.Builder, p ptxgen.Global) { p.Store(p.LoadU32().AddN(1)) })
	assert.Equal(t, map[uint32]bool{1: true, 2: true}, outcomes(t, k, 2))
}

func TestSeedsStartStreamsInEitherOrder(t *testing.T) {
	last := map[uint32]bool{}
	for seed := range uint64(16) {
		r := lone(t, seed)
		p, other := r.alloc(4), must(r.NewStream())
		require.NoError(t, errors.Join(r.stream.Fill(p, 1, 1), other.Fill(p, 2, 1), other.Sync(t.Context())))
		last[r.word(p)] = true
	}
	assert.Len(t, last, 2)
}

const poisoned = 0x7F7F7F7F

func TestSharedMemoryStartsAsPoisonOnEveryLaunch(t *testing.T) {
	const size = 20 << 10
	k := build(1, func(b *ptxgen.Builder, p ptxgen.Global) {
		cell := b.Shared(size, 4).Index(b.Lane(), size/ptxgen.WarpSize)
		p.Index(b.Lane(), 4).Store(cell.LoadU32())
		cell.Store(b.U32(0))
	})
	r := lone(t, 1)
	p := r.alloc(4 * ptxgen.WarpSize)
	for range 2 {
		r.launch(k, 1, p)
		for _, word := range r.words(p, ptxgen.WarpSize) {
			require.EqualValues(t, poisoned, word)
		}
	}
}

func TestBulkCopiesNeedTheirWaits(t *testing.T) {
	// Each kernel leaves 1 at p if it waits as it should.
	store := func(b *ptxgen.Builder, to ptxgen.Global) ptxgen.Shared {
		cell := b.Shared(16, 16)
		cell.Store(b.U32(1))
		b.BulkStore(to, cell, b.U32(16))
		b.BulkCommit()
		return cell
	}
	for _, c := range []struct {
		name  string
		wrong uint32
		body  func(b *ptxgen.Builder, p ptxgen.Global, wait bool)
	}{
		{"load", poisoned, func(b *ptxgen.Builder, p ptxgen.Global, wait bool) {
			cell, m := b.Shared(16, 16), newMbarrier(b)
			landed := func() { b.Poll(func(exit ptxgen.Exit) { exit.If(m.TryWait(b.U32(0))) }) }
			cell.Store(b.U32(1))
			p.AddN(16).Store(b.U32(1))
			m.Arrive(b.U32(16))
			b.BulkLoad(cell, p.AddN(16), b.U32(16), m)
			if wait {
				landed()
			}
			p.Store(cell.LoadU32())
			landed()
		}},
		{"source of a store", 2, func(b *ptxgen.Builder, p ptxgen.Global, wait bool) {
			cell := store(b, p)
			if b.BulkWaitRead(1); wait {
				b.BulkWaitRead(0)
			}
			cell.Store(b.U32(2))
			b.BulkWaitRead(0) // the end of the launch waits for the write
		}},
		{"destination of a store", 0, func(b *ptxgen.Builder, p ptxgen.Global, wait bool) {
			store(b, p.AddN(16))
			if b.BulkWaitRead(0); wait {
				b.BulkWait(0)
			}
			p.Store(p.AddN(16).LoadU32())
		}},
	} {
		for wait, want := range map[bool]uint32{true: 1, false: c.wrong} {
			k := build(1, alone(func(b *ptxgen.Builder, p ptxgen.Global) { c.body(b, p, wait) }))
			assert.Equal(t, map[uint32]bool{want: true}, outcomes(t, k, 1), "%s, wait %t", c.name, wait)
		}
	}
}
