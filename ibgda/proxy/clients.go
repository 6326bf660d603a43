package proxy

import (
	"sync/atomic"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/internal/own"
	"github.com/warpbell/warpbell/ptxgen"
)

// Kernel is what the engine launches after each client, to learn of its end. It raises a word of host memory to the
// client's serial number.
func Kernel() (*ptxgen.Kernel, error) {
	return ptxgen.Build("proxy_client_ended", ptxgen.WarpSize, func(b *ptxgen.Builder) {
		ended, serial := b.ParamPtr("ended"), b.Param("serial")
		b.If(b.Thread().EqN(0), func() {
			// A graph replays old serial numbers. Clients never overlap, so this needs no atomic.
			ended.Store(serial.Max(ended.LoadU64(ptxgen.Relaxed(ptxgen.Sys))), ptxgen.Relaxed(ptxgen.Sys))
		})
	})
}

// clients knows whether a kernel that uses the queues is outstanding. That decides only how eagerly the thread looks.
type clients struct {
	launched atomic.Uint64
	ended    gpu.HostMemory
	marker   gpu.Function
	args     [2]uint64
	woken    chan struct{}
}

func newClients(o *own.Set) *clients {
	var kernel *ptxgen.Kernel
	o.Do(func() (err error) {
		kernel, err = Kernel()
		return err
	})
	return &clients{marker: o.Load(kernel), ended: o.Host(8), woken: make(chan struct{}, 1)}
}

func (c *clients) serve(s gpu.Stream, client gpu.Launch) error {
	if err := s.Launch(client); err != nil {
		return err
	}
	defer c.wake()
	// A kernel and not a copy: streams share copy queues, where this one could hold up those of ranks it waits for.
	c.args = [...]uint64{uint64(c.ended.Ptr), c.launched.Load() + 1}
	if err := s.Launch(gpu.Launch{Func: c.marker, Blocks: 1, Args: c.args[:]}); err != nil {
		return err
	}
	c.launched.Add(1)
	return nil
}

func (c *clients) wake() {
	select {
	case c.woken <- struct{}{}:
	default:
	}
}

func (c *clients) outstanding() bool { return c.ended.Word(0).Load() < c.launched.Load() }
