package app

import (
	"context"
	"errors"
	"sync"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/cluster"
)

// watched is a driver that shows each engine it opens to a function, which ranks may call at once.
type watched struct {
	ibgda.Driver
	opened func(ibgda.Engine)
}

func (d watched) Open(ctx context.Context, dev gpu.Device, s ibgda.Spec) (ibgda.Engine, error) {
	e, err := d.Driver.Open(ctx, dev, s)
	if err == nil {
		d.opened(e)
	}
	return e, err
}

// offGPU remembers the engines that run outside the GPU. They use its memory until they are closed, so they must be
// closed before it is, even when a job's kernels cannot be waited for.
type offGPU struct {
	mu      sync.Mutex
	engines []ibgda.Engine
}

func (o *offGPU) watch(drivers []ibgda.Driver) (all []ibgda.Driver) {
	for _, d := range drivers {
		if !d.OnGPU() {
			d = watched{d, o.add}
		}
		all = append(all, d)
	}
	return all
}

func (o *offGPU) add(e ibgda.Engine) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.engines = append(o.engines, e)
}

// closeCluster closes c, and the engines before its devices.
func (o *offGPU) closeCluster(ctx context.Context, c *cluster.Cluster) error {
	unfinished := c.Each(func(r *cluster.Rank) error { return r.Stream.Sync(ctx) })
	if unfinished == nil {
		return c.Close(context.WithoutCancel(ctx)) // with nothing left to wait for, its buffers close them
	}
	var err error
	for _, e := range o.engines {
		err = errors.Join(err, e.Close())
	}
	return errors.Join(c.Close(ctx), err)
}
