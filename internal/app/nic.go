package app

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ibgda/loopback"
	"github.com/warpbell/warpbell/ibgda/proxy"
	"github.com/warpbell/warpbell/internal/cluster"
	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/ibv"
	"github.com/warpbell/warpbell/verbs/soft"
)

// The values of --nic.
const (
	AutoNIC     = "auto"
	LoopbackNIC = "loopback"
	SoftNIC     = "soft"
	ProxyNIC    = "proxy"
	MLX5NIC     = "mlx5"
)

// NICOptions are the flags that choose an engine. "" means that a flag was not given.
type NICOptions struct{ NIC, Device string }

func (o NICOptions) check() error {
	if o.Device != "" && (o.NIC == LoopbackNIC || o.NIC == SoftNIC) {
		return usagef("--nic %s uses no RDMA device: leave out --device, or use --nic %s", o.NIC, ProxyNIC)
	}
	return oneOf("--nic", o.NIC, []string{AutoNIC, LoopbackNIC, SoftNIC, ProxyNIC}, MLX5NIC)
}

// openRDMA opens an RDMA device by name, or the first that works for "".
type openRDMA func(name string) (verbs.Device, error)

func openNIC(name string) (verbs.Device, error) { return ibv.Open(ibv.Options{Name: name}) }

// network is the engines that a job tries, in order.
type network struct {
	drivers []ibgda.Driver
	notes   []string // why better ones are not among them
}

// network chooses engines for a job of several nodes on such a GPU.
func (o NICOptions) network(device gpu.Info, open openRDMA) (network, error) {
	free := (o.NIC == "" || o.NIC == AutoNIC) && o.Device == ""
	switch {
	case o.NIC == SoftNIC:
		return network{drivers: []ibgda.Driver{proxy.Soft(soft.Options{})}}, nil
	case o.NIC == LoopbackNIC || free && device.Emulated:
		return network{drivers: []ibgda.Driver{loopback.Driver{}}}, nil
	}
	nic, err := probe(open, o.Device)
	switch {
	case err != nil && free:
		return network{[]ibgda.Driver{loopback.Driver{}}, []string{err.Error()}}, nil
	case err != nil:
		return network{}, fmt.Errorf("%w; --nic %s needs no RDMA device", err, SoftNIC)
	}
	return network{drivers: []ibgda.Driver{proxy.Driver{OpenDevice: func(ibgda.Rank) (verbs.Device, error) { return open(nic.Name) }}}}, nil
}

func probe(open openRDMA, name string) (verbs.DeviceInfo, error) {
	nic, err := open(name)
	if err != nil {
		return verbs.DeviceInfo{}, err
	}
	return nic.Info(), nic.Close()
}

// engineOf describes the engine of a connected job of several nodes. Ranks run the same one, but each may have fallen
// back by itself.
func engineOf(c *cluster.Cluster, notes []string) *ibgda.EngineInfo {
	var all []ibgda.EngineInfo
	for _, r := range c.Ranks {
		all = append(all, r.Buffer.Engine())
	}
	return mergeEngines(all, notes)
}

func mergeEngines(byRank []ibgda.EngineInfo, notes []string) *ibgda.EngineInfo {
	first := byRank[0]
	merged := first
	merged.Notes = slices.Concat(notes, first.Notes)
	for rank, info := range byRank {
		if info.Window != first.Window || info.Doorbell != first.Doorbell {
			merged.Notes = append(merged.Notes, fmt.Sprintf("rank %d: window in %s, doorbell rung by %s", rank, info.Window, info.Doorbell))
		}
		for _, note := range info.Notes {
			if !slices.Contains(first.Notes, note) {
				merged.Notes = append(merged.Notes, fmt.Sprintf("rank %d: %s", rank, note))
			}
		}
	}
	return &merged
}

// offGPU remembers the engines that run outside the GPU. They use its memory until they are closed, so they must be
// closed before it is, even when a job's kernels cannot be waited for.
type offGPU struct {
	mu      sync.Mutex
	engines []ibgda.Engine
}

type watchedDriver struct {
	ibgda.Driver
	opened *offGPU
}

func (o *offGPU) watch(drivers []ibgda.Driver) (watched []ibgda.Driver) {
	for _, d := range drivers {
		watched = append(watched, watchedDriver{d, o})
	}
	return watched
}

func (d watchedDriver) Open(ctx context.Context, dev gpu.Device, s ibgda.Spec) (ibgda.Engine, error) {
	e, err := d.Driver.Open(ctx, dev, s)
	if err == nil && !d.OnGPU() {
		d.opened.mu.Lock()
		defer d.opened.mu.Unlock()
		d.opened.engines = append(d.opened.engines, e)
	}
	return e, err
}

// closeCluster closes c, and the engines before its devices.
func (o *offGPU) closeCluster(ctx context.Context, c *cluster.Cluster) error {
	err := c.Each(func(r *cluster.Rank) error { return r.Stream.Sync(ctx) })
	if err == nil {
		return c.Close(context.WithoutCancel(ctx)) // with nothing left to wait for, its buffers close them
	}
	var errs []error
	for _, e := range o.engines {
		errs = append(errs, e.Close())
	}
	return errors.Join(c.Close(ctx), errors.Join(errs...))
}
