package mlx5

import (
	"context"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpbell/warpbell/gpu"
)

const (
	wordBytes = 8
	// The relay spins for this long after a doorbell or a launch. Then it naps for an eighth of the time that it has
	// been idle, up to longestNap. It never stops looking, because a replayed CUDA graph rings unannounced.
	spinFor    = 2 * time.Millisecond
	longestNap = time.Millisecond
)

// relay rings doorbells for kernels that cannot reach the registers. Each slot has a word of host memory, where
// kernels store what they would have stored in the register.
//
// A word that is overwritten unseen loses nothing, for the later one covers it. Nor can a word come round to its last
// value unseen: that takes 65536 requests, and a ring holds fewer.
type relay struct {
	words     gpu.HostMemory
	doorbells []doorbell
	rung      []uint64
	launched  chan struct{}
}

// newRelay points every doorbell at its word.
func newRelay(words gpu.HostMemory, doorbells []doorbell) *relay {
	for slot := range doorbells {
		doorbells[slot].at = words.Ptr.Add(int64(slot) * wordBytes)
	}
	return &relay{words: words, doorbells: doorbells, rung: make([]uint64, len(doorbells)), launched: make(chan struct{}, 1)}
}

// start runs the relay until stop returns.
func (r *relay) start() (stop func() error) {
	ctx, quit := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.run(ctx) })
	return func() error {
		quit()
		running.Wait()
		return nil
	}
}

// wake says that doorbells are about to come.
func (r *relay) wake() {
	select {
	case r.launched <- struct{}{}:
	default:
	}
}

func (r *relay) run(ctx context.Context) {
	for busy := time.Now(); ctx.Err() == nil; {
		if r.pass() || r.rest(time.Since(busy)) {
			busy = time.Now()
		}
	}
}

// rest gives way, for longer the longer the relay has been idle, and reports whether a kernel was launched.
func (r *relay) rest(idle time.Duration) bool {
	switch nap := idle / 8; {
	case idle < spinFor:
		runtime.Gosched()
	case nap < longestNap:
		// Go's timers would round this up to a millisecond. An interrupted sleep is only shorter.
		length := unix.NsecToTimespec(int64(nap))
		_ = unix.Nanosleep(&length, nil)
	default:
		select {
		case <-r.launched:
			return true
		case <-time.After(longestNap):
		}
	}
	select {
	case <-r.launched:
		return true
	default:
		return false
	}
}

// pass rings for every word that has changed, and reports whether any had.
func (r *relay) pass() (rang bool) {
	for slot, bell := range r.doorbells {
		// Pairs with the kernel's fence before its store: the requests and the record are in place.
		if word := r.words.Word(slot * wordBytes).Load(); word != r.rung[slot] {
			bell.register.Ring(word)
			r.rung[slot], rang = word, true
		}
	}
	return rang
}
