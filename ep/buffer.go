package ep

import (
	"context"
	"errors"
	"fmt"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ibgda/loopback"
	"github.com/warpbell/warpbell/internal/own"
	"github.com/warpbell/warpbell/kernels"
)

// Buffer is one rank's kernels, queue pairs and memory for one shape. One goroutine uses it at a time.
//
// Its calls run in the order they were made. They may be on different streams, provided that the stream of the
// last call is still open, and idle on the host, when the next call or Wait is made.
type Buffer struct {
	group  *Group
	shape  kernels.Shape
	mem    *kernels.Memory
	source *source // held so that other ranks can share it
	funcs  [kernels.Count]gpu.Function
	engine *loopback.Engine // nil on one node

	private *own.Set
	exposed *own.Set // what peers can write
	heap    heap
	status  gpu.HostMemory
	base    kernels.Call // what every call has in common
	spare   []gpu.Ptr    // the memory of released handles

	last   gpu.Stream
	moved  gpu.Event // orders a call after one on another stream
	args   []uint64
	broken error
}

// NewBuffer generates and loads the kernels, and connects the ranks. It is collective, and if it fails on one rank
// it fails on all. An error that a different Config would mend matches [ErrConfig].
func (g *Group) NewBuffer(ctx context.Context, c Config) (*Buffer, error) {
	shape, err := c.Shape(g.nodes(), g.ranksPerNode, g.dev.Info())
	settings, err := exchange(ctx, g, "comparing configurations", err, settingsOf(shape))
	if err != nil {
		return nil, err
	}
	for r, theirs := range settings {
		if err := compareSettings(settings[0], theirs, Rank(r)); err != nil {
			return nil, err
		}
	}
	b := &Buffer{group: g, shape: shape, mem: shape.Memory(), source: sourceOf(shape), private: own.New(g.dev), exposed: own.New(g.dev)}
	if err := b.setUp(ctx, c.RegisteredBytes); err != nil {
		// No kernel has run, so no peer has touched anything.
		return nil, errors.Join(err, b.releasePrivate(), b.exposed.Close())
	}
	return b, nil
}

// endpoint is what a rank tells the others about its memory.
type endpoint struct {
	Arena  gpu.Ptr
	Window loopback.Window
}

func (b *Buffer) setUp(ctx context.Context, registered int64) error {
	mine, err := b.allocate(registered)
	endpoints, err := exchange(ctx, b.group, "allocating buffers", err, mine)
	if err != nil {
		return err
	}
	// The last exchange also keeps any rank from calling before all are ready.
	_, err = exchange(ctx, b.group, "connecting", b.connect(ctx, endpoints), struct{}{})
	return err
}

func (b *Buffer) allocate(registered int64) (mine endpoint, err error) {
	g := b.group
	if have := g.dev.Info().MemoryBytes; have > 0 && registered > have {
		return mine, configErrorf("%d bytes of registered memory are more than the %d of %s", registered, have, g.dev.Info().Name)
	}
	if b.funcs, err = b.source.load(g.dev); err != nil {
		return mine, err
	}
	mine.Arena = b.exposed.Alloc(b.mem.ArenaBytes()+registered, gpu.Peer)
	if size := b.mem.WindowBytes(); size > 0 {
		mine.Window = loopback.Register(b.exposed.Alloc(size, gpu.Peer), size)
	}
	b.heap = heap{start: mine.Arena.Add(b.mem.ArenaBytes()), size: registered}
	b.status, b.moved = b.private.Host(kernels.StatusBytes), b.private.Event()
	b.base = kernels.Call{
		Arena: mine.Arena, Window: mine.Window.Start, Status: b.status.Ptr,
		Rank: ibgda.Rank(g.Rank()), Timeout: g.timeout, ExpertAlignment: 1,
		// A call with a bad handle still runs the handshake, to tell the other ranks. It uses this one.
		Handle: b.private.Alloc(b.mem.HandleBytes(), gpu.Private),
	}
	return mine, errors.Join(b.exposed.Err(), b.private.Err())
}

func (b *Buffer) connect(ctx context.Context, endpoints []endpoint) error {
	g := b.group
	var arenas []gpu.Ptr
	var windows []loopback.Window
	for r, e := range endpoints {
		if r/g.ranksPerNode == int(g.Rank())/g.ranksPerNode {
			arenas = append(arenas, e.Arena)
		}
		windows = append(windows, e.Window)
	}
	stream, err := g.dev.NewStream()
	if err != nil {
		return err
	}
	at, table := b.mem.PeerTable(b.base.Arena, arenas)
	if err := errors.Join(stream.Upload(ctx, at, table), stream.Close()); err != nil || b.shape.Nodes == 1 {
		return err
	}
	b.engine, err = loopback.New(ctx, g.dev, loopback.Config{
		Plan: b.Plan(), Options: b.shape.Queues, Windows: windows, SMs: engineSMs(b.shape, g.dev.Info()),
	})
	if err == nil {
		b.base.Queues = b.engine.Table()
	}
	return err
}

// Shape is what the buffer's kernels were generated for, with the tuning that was chosen.
func (b *Buffer) Shape() kernels.Shape { return b.shape }

// Plan is this rank's queue pairs and their owners.
func (b *Buffer) Plan() ibgda.Plan {
	return ibgda.PerSM(ibgda.Rank(b.group.Rank()), b.shape.Nodes, b.shape.RanksPerNode, b.shape.SMs)
}

// Wait waits for the buffer's calls so far. It returns the first [*RefusedError] since the last Wait, and the
// failure that broke the buffer if there is one: a [*TimeoutError] or an [*ibgda.CompletionError].
func (b *Buffer) Wait(ctx context.Context) error {
	if errors.Is(b.broken, ErrClosed) {
		return ErrClosed
	}
	if err := b.drain(ctx); err != nil {
		return err
	}
	return errors.Join(refusal(kernels.TakeVerdict(b.status), b.shape), b.health())
}

func (b *Buffer) drain(ctx context.Context) error {
	if b.last == nil {
		return nil
	}
	if err := b.last.Sync(ctx); err != nil {
		return err
	}
	b.last = nil
	return nil
}

// health is why the buffer takes no more calls, if it does not.
func (b *Buffer) health() error {
	if b.broken == nil {
		if f, failed := kernels.ReadFailure(b.status); failed {
			b.broken = failure(f, b.group)
		}
	}
	return b.broken
}

// Close waits for the buffer's calls and for the other ranks to close, then frees all that the buffer handed out.
// If a rank does not come within the group's timeout, the memory that it could still write is kept until the device
// is closed, and the error names it. Close may be called again.
func (b *Buffer) Close(ctx context.Context) error {
	if errors.Is(b.broken, ErrClosed) {
		return nil
	}
	drained := b.drain(ctx)
	b.broken = ErrClosed
	_, err := exchange(ctx, b.group, "closing", drained, struct{}{})
	switch {
	case drained != nil:
		return fmt.Errorf("closing: kernels may still run, so nothing was freed: %w", drained)
	case err != nil:
		return errors.Join(err, b.releasePrivate())
	}
	return errors.Join(b.releasePrivate(), b.exposed.Close())
}

func (b *Buffer) releasePrivate() (err error) {
	if b.engine != nil {
		err = b.engine.Close()
	}
	return errors.Join(err, b.private.Close())
}
