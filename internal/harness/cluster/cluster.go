// Package cluster runs a job, or this process's part of one: a device, a stream and a goroutine for each rank.
//
// Ranks wait for each other, so collective calls go through [Cluster.Each], which runs all ranks at once and on the
// emulator follows the seed. In a job of several processes a [Team] lets them compare values and fail together.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/warpbell/warpbell/ep"
	"github.com/warpbell/warpbell/ep/bootstrap"
	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/gpu/cuda"
	"github.com/warpbell/warpbell/gpu/emu"
	"github.com/warpbell/warpbell/internal/harness/internal/onelaunch"
	"github.com/warpbell/warpbell/kernels"
)

// GPU is a kind of device.
type GPU string

// The kinds. Auto is CUDA if a card is present, and else the emulator.
const (
	Auto GPU = "auto"
	CUDA GPU = "cuda"
	Emu  GPU = "emu"
)

// Options describe a job.
type Options struct {
	GPU                 GPU
	Nodes, RanksPerNode int
	Seed                uint64 // of the emulator's schedule
	Hostile             bool   // likewise
	SharedBytes         int    // of the emulator's blocks, if less than sm_90's
	L2Bytes             int64  // that the emulator reports
	Host, Domain        string // where the emulator says that it is
	Timeout             time.Duration
	Logger              *slog.Logger // may be nil
	// OneLaunch runs all ranks' blocks in one launch, for profilers that run one kernel at a time.
	OneLaunch bool
	// Team, if set, says which ranks are here. Each takes the GPU of its index on the host, modulo their number. Nodes
	// is then left out, and so is RanksPerNode if they are to be discovered: [Cluster.Group] fills both in.
	Team *Team
}

// Rank is one member of the job.
type Rank struct {
	ID     ep.Rank
	Index  int // in Cluster.Ranks
	Device gpu.Device
	Stream gpu.Stream
	Group  *ep.Group
	Buffer *ep.Buffer // after Connect
}

// Shape is what the rank's buffer was made for.
func (r *Rank) Shape() kernels.Shape { return r.Buffer.Shape() }

// Cluster is the job.
type Cluster struct {
	Options Options // with GPU as it turned out
	Info    gpu.Info
	Ranks   []*Rank      // of this process
	Machine *emu.Machine // nil on a real card

	devices []gpu.Device
}

// Open opens the first device, which settles Info and costs little. The others wait for Connect.
func Open(o Options) (*Cluster, error) {
	c := &Cluster{Options: o}
	if o.GPU != Emu {
		switch dev, err := c.open(0); {
		case err == nil:
			c.Options.GPU, c.devices = CUDA, []gpu.Device{dev}
		case o.GPU == CUDA || !errors.Is(err, cuda.ErrUnavailable):
			return nil, err
		}
	}
	if c.devices == nil {
		c.Options.GPU = Emu
		c.Machine = emu.New(emu.Options{
			Seed: o.Seed, Hostile: o.Hostile, SharedBytes: o.SharedBytes, L2Bytes: o.L2Bytes,
			Host: o.Host, Domain: o.Domain,
		})
		c.devices = []gpu.Device{c.emulate(0)}
	}
	c.Info = c.devices[0].Info()
	return c, nil
}

// Share is this process's ranks.
func (c *Cluster) Share() (first ep.Rank, count int) {
	if t := c.Options.Team; t != nil {
		return t.Peers[0].Rank(), len(t.Peers)
	}
	return 0, c.Options.Nodes * c.Options.RanksPerNode
}

func (c *Cluster) open(index int) (gpu.Device, error) {
	if c.Options.Team == nil {
		return cuda.Open(0)
	}
	cards, err := cuda.Count()
	if err != nil {
		return nil, err
	}
	return cuda.Open((c.Options.Team.Launch.LocalRank + index) % cards)
}

// emulate keeps nodes that were given apart, so that reaching into another is a fault.
func (c *Cluster) emulate(index int) gpu.Device {
	if c.Options.RanksPerNode < 1 {
		return c.Machine.NewDevice(0)
	}
	first, _ := c.Share()
	return c.Machine.NewDevice((int(first) + index) / c.Options.RanksPerNode)
}

// OpenRanks gives every rank a device and a stream. Connect does it too.
func (c *Cluster) OpenRanks() (err error) {
	if c.Ranks != nil {
		return nil
	}
	first, count := c.Share()
	for i := len(c.devices); i < count; i++ {
		var dev gpu.Device
		if c.Machine != nil {
			dev = c.emulate(i)
		} else if dev, err = c.open(i); err != nil {
			return err
		}
		c.devices = append(c.devices, dev)
	}
	if c.Options.OneLaunch {
		wrapped, err := onelaunch.Wrap(c.devices)
		if err != nil {
			return err
		}
		c.devices = wrapped
	}
	for i, dev := range c.devices {
		stream, err := dev.NewStream()
		if err != nil {
			return err
		}
		c.Ranks = append(c.Ranks, &Rank{ID: first + ep.Rank(i), Index: i, Device: dev, Stream: stream})
	}
	return nil
}

// Group joins the ranks of the job. Connect does it too.
func (c *Cluster) Group(ctx context.Context) error {
	if err := c.OpenRanks(); err != nil || c.Options.Team != nil && c.Ranks[0].Group != nil {
		return err
	}
	peers := bootstrap.InProcess(len(c.Ranks))
	if c.Options.Team != nil {
		peers = c.Options.Team.Peers
	}
	err := c.Freely(func(r *Rank) (err error) {
		r.Group, err = ep.NewGroup(ctx, r.Device, peers[r.Index],
			ep.GroupConfig{RanksPerNode: c.Options.RanksPerNode, Timeout: c.Options.Timeout, Logger: c.Options.Logger})
		return err
	})
	if err == nil {
		c.Options.Nodes, c.Options.RanksPerNode = c.Ranks[0].Group.Nodes(), c.Ranks[0].Group.RanksPerNode()
	}
	return err
}

// Shape is what a buffer's kernels would be generated for. With a Team it comes after Group.
func (c *Cluster) Shape(config ep.Config) (kernels.Shape, error) {
	if c.Options.Team != nil {
		return c.Ranks[0].Group.Shape(config)
	}
	return config.Shape(c.Options.Nodes, c.Options.RanksPerNode, c.Info)
}

// Connect gives every rank a buffer.
func (c *Cluster) Connect(ctx context.Context, config func(ep.Rank) ep.Config) error {
	// Asked first, so that a job that cannot fit opens no device for each of its ranks.
	if c.Options.Team == nil {
		if _, err := c.Shape(config(0)); err != nil {
			return err
		}
	}
	if err := c.Group(ctx); err != nil {
		return err
	}
	return c.Freely(func(r *Rank) (err error) {
		r.Buffer, err = r.Group.NewBuffer(ctx, config(r.ID))
		return err
	})
}

// Freely is Each with no regard to the seed. It is for calls that make or close engines: one may run a kernel while
// other ranks wait for it on the host, which a seeded run does not allow.
func (c *Cluster) Freely(f func(r *Rank) error) error { return cmp.Or(c.freely(f)...) }

// Errors runs f for all ranks at once, and returns each one's error. On the emulator the run follows the seed.
func (c *Cluster) Errors(f func(r *Rank) error) []error {
	if c.Machine != nil && !c.Options.OneLaunch {
		return c.Machine.Together(c.devices[:len(c.Ranks)], func(i int) error { return f(c.Ranks[i]) })
	}
	return c.freely(f)
}

func (c *Cluster) freely(f func(r *Rank) error) []error {
	errs := make([]error, len(c.Ranks))
	var all sync.WaitGroup
	for i, r := range c.Ranks {
		all.Go(func() { errs[i] = f(r) })
	}
	all.Wait()
	return errs
}

// Each is Errors for a caller that wants only the first.
func (c *Cluster) Each(f func(r *Rank) error) error { return cmp.Or(c.Errors(f)...) }

// Run has every rank queue work on its stream, and waits for it.
func (c *Cluster) Run(ctx context.Context, queue func(*Rank) error) error {
	return c.Each(func(r *Rank) error { return errors.Join(queue(r), r.Stream.Sync(ctx)) })
}

// Sync waits for every rank's stream.
func (c *Cluster) Sync(ctx context.Context) error {
	return c.Each(func(r *Rank) error { return r.Stream.Sync(ctx) })
}

// Close closes the buffers, then the devices and all that they handed out.
func (c *Cluster) Close(ctx context.Context) error {
	// Work that is done is worth closing properly, even once ctx has ended.
	if c.Sync(ctx) == nil {
		ctx = context.WithoutCancel(ctx)
	}
	errs := []error{c.Freely(func(r *Rank) error {
		if r.Buffer == nil {
			return nil
		}
		return r.Buffer.Close(ctx)
	})}
	for _, dev := range c.devices {
		errs = append(errs, dev.Close())
	}
	c.Ranks, c.devices = nil, nil
	return errors.Join(errs...)
}
