package proxy

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/verbs/soft"
)

func TestThreadsSpinOnlyOnSpareCores(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for cores, want := range map[int]int{1: 0, 2: 0, 3: 1, 6: 3} {
		runtime.GOMAXPROCS(cores)
		e, _ := connected(t, Soft(soft.Options{}), newGPU(t))
		threads, spins := make([]thread, 8), 0
		for i := range threads {
			threads[i].spinners = e.thread.spinners
			threads[i].startSpinning() // asking twice takes one core
			if threads[i].startSpinning() {
				spins++
			}
		}
		require.Equal(t, want, spins, "%d cores", cores)
		for i := range threads {
			threads[i].stopSpinning()
		}
		require.Zero(t, spinning.Load())
	}
}
