package proxy

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// spinFor is how long a thread with a core to itself goes on without naps, once it has found no work.
	spinFor = 20 * time.Millisecond
	// Naps grow with the time since the last work.
	shortestNap, longestNap = 20 * time.Microsecond, time.Millisecond
	// idleNap is the pause between looks when no client is known to run.
	idleNap = 20 * time.Millisecond
	// strayFor is how long a client that came without Serve is thought to run after its last request.
	strayFor = 100 * time.Millisecond
)

// spinning counts the process's threads that spin. Half the cores are left to devices in Go, hosts and the emulator.
var spinning atomic.Int32

// thread is the goroutine that runs a replayer.
type thread struct {
	replayer *replayer
	clients  *clients
	stopping atomic.Bool
	done     chan struct{}

	timer    *time.Timer
	spinners int32 // that the process can afford
	spins    bool
}

func startThread(r *replayer, c *clients) *thread {
	t := &thread{replayer: r, clients: c, done: make(chan struct{}), timer: time.NewTimer(idleNap)}
	// The runtime notices packets and timers promptly only on a core that has nothing to do, and two leave none.
	if cores := runtime.GOMAXPROCS(0); cores > 2 {
		t.spinners = int32(cores / 2)
	}
	go t.run()
	return t
}

// stop returns once the thread touches nothing any more.
func (t *thread) stop() {
	t.stopping.Store(true)
	t.clients.wake()
	<-t.done
}

func (t *thread) run() {
	defer close(t.done)
	defer t.timer.Stop()
	defer t.stopSpinning()
	var lastWork time.Time
	stray := false
	for !t.stopping.Load() {
		// Asked before the pass: a client that the pass serves may have ended by the time it returns.
		served := t.clients.outstanding()
		if t.replayer.pass() {
			lastWork, stray = time.Now(), !served
			continue
		}
		quiet, nap := time.Since(lastWork), idleNap
		if served || t.replayer.awaiting || stray && quiet < strayFor {
			if quiet < spinFor && t.startSpinning() {
				runtime.Gosched()
				continue
			}
			nap = min(max(quiet/8, shortestNap), longestNap)
		}
		t.stopSpinning()
		t.timer.Reset(nap)
		select {
		case <-t.timer.C:
		case <-t.clients.woken:
			lastWork = time.Now()
		}
	}
}

func (t *thread) startSpinning() bool {
	if others := spinning.Load(); !t.spins && others < t.spinners {
		t.spins = spinning.CompareAndSwap(others, others+1)
	}
	return t.spins
}

func (t *thread) stopSpinning() {
	if t.spins {
		t.spins = false
		spinning.Add(-1)
	}
}
