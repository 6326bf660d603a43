// Package loopback is an engine for ranks that share one GPU and one process. Each rank's NIC is a generated kernel
// that runs beside the rank's own: it watches doorbells, checks every request's form, keys and bounds as hardware
// does, moves the bytes and writes completions. The first error stops a queue pair, and later requests are flushed.
package loopback

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/internal/mlx5"
	"github.com/warpbell/warpbell/internal/own"
)

// maxPairs is the engine's limit, about that of a ConnectX-7.
const maxPairs = 1 << 17

// firstNumber keeps QP numbers apart from indices, and from the 0 and 1 that InfiniBand reserves.
const firstNumber = 0x100

// Window is a rank's window, as it tells its peers.
type Window struct {
	Start gpu.Ptr
	Bytes int64
	Key   ibgda.Key
}

// Register makes a Window of gpu.Peer memory, under a fresh key.
func Register(start gpu.Ptr, size int64) Window {
	return Window{start, size, ibgda.Key(rand.Uint32() | 1)}
}

func (w Window) region() ibgda.Region { return ibgda.Region{Start: ibgda.Address(w.Start), Key: w.Key} }

// Config describes one rank's engine.
type Config struct {
	Plan    ibgda.Plan
	Options ibgda.Options
	Windows []Window // of every rank
	SMs     int      // that the engine takes while it runs: 1 to 32
}

func (c Config) validate() error {
	if err := errors.Join(c.Options.Validate(), c.Plan.Check(maxPairs)); err != nil {
		return err
	}
	switch ranks := c.Plan.Nodes * c.Plan.RanksPerNode; {
	case len(c.Plan.QPs) == 0:
		return errors.New("the plan has no queue pairs: one node needs no engine")
	case len(c.Windows) != ranks:
		return fmt.Errorf("%d windows for %d ranks", len(c.Windows), ranks)
	case c.SMs < 1 || c.SMs > maxSMs:
		return fmt.Errorf("an engine on %d SMs: want 1 to %d", c.SMs, maxSMs)
	}
	return nil
}

// Engine is one rank's NIC. It takes a stream of the device, and SMs only during [Engine.Serve].
type Engine struct {
	owned      *own.Set
	stream     gpu.Stream
	fork, join gpu.Event
	launch     gpu.Launch
	table      gpu.Ptr
	pairs      []ibgda.QueuePair
}

// New makes and connects the queue pairs of a plan.
func New(ctx context.Context, dev gpu.Device, c Config) (*Engine, error) {
	if err := c.validate(); err != nil {
		return nil, fmt.Errorf("loopback engine: %w", err)
	}
	e := &Engine{owned: own.New(dev)}
	if err := e.setUp(ctx, c); err != nil {
		return nil, errors.Join(fmt.Errorf("loopback engine: %w", err), e.Close())
	}
	return e, nil
}

func (e *Engine) setUp(ctx context.Context, c Config) error {
	kernel, err := Kernel(c.Options, len(c.Plan.QPs), c.SMs)
	if err != nil {
		return err
	}
	o, stride := e.owned, int64(queueBytes(c.Options))
	e.stream, e.fork, e.join = o.Stream(), o.Event(), o.Event()
	var queues gpu.Ptr
	if size := stride * int64(len(c.Plan.QPs)); c.Options.Placement == ibgda.OnHost {
		queues = o.Host(size).Ptr
	} else {
		queues = o.Alloc(size, gpu.Private)
	}

	local := c.Windows[c.Plan.Rank]
	state := make([]byte, stateContexts+contextBytes*len(c.Plan.QPs))
	invalid := bytes.Repeat([]byte{mlx5.CompletionFill}, c.Options.Depth*mlx5.CompletionBytes)
	for i, a := range c.Plan.QPs {
		queue, remote := queues.Add(int64(i)*stride), c.Windows[a.Peer]
		q := ibgda.QueuePair{
			Number:           ibgda.QPNumber(firstNumber + i),
			Ring:             queue.Add(queueRing),
			Record:           queue.Add(queueRecord),
			Doorbell:         queue.Add(queueDoorbell),
			Completions:      queue.Add(int64(queueCompletions(c.Options))),
			CompletionRecord: queue.Add(queueCompletionRecord),
			Local:            local.region(),
			Remote:           remote.region(),
		}
		e.pairs = append(e.pairs, q)
		encodeContext(state[stateContexts+i*contextBytes:], q.Number, remote)
		o.Do(func() error { return e.stream.Upload(ctx, q.Completions, invalid) })
	}
	e.table = o.Upload(ctx, e.stream, ibgda.EncodeTable(c.Plan, e.pairs))
	e.launch = gpu.Launch{Func: o.Load(kernel), Blocks: c.SMs, Fabric: true, Args: []uint64{
		uint64(o.Upload(ctx, e.stream, state)), uint64(queues),
		uint64(local.Start), uint64(local.Bytes), uint64(local.Key),
		uint64(e.table.Add(ibgda.TableFinished)), uint64(c.Plan.SMs),
	}}
	return o.Err()
}

func encodeContext(context []byte, number ibgda.QPNumber, remote Window) {
	le := binary.LittleEndian
	le.PutUint64(context[contextRemoteStart:], uint64(remote.Start))
	le.PutUint64(context[contextRemoteBytes:], uint64(remote.Bytes))
	le.PutUint32(context[contextRemoteKey:], uint32(remote.Key))
	le.PutUint32(context[contextNumber:], uint32(number))
}

// Table is the address to give [ibgda.OpenTable].
func (e *Engine) Table() gpu.Ptr { return e.table }

// Serve launches client on s with the engine beside it. Every block of the client must call [ibgda.Table.Finish],
// which is what stops the engine. Later work on s waits for both.
func (e *Engine) Serve(s gpu.Stream, client gpu.Launch) error {
	if err := s.Record(e.fork); err != nil {
		return err
	}
	// The client goes first: its waits have deadlines, so it ends even if the engine cannot be launched.
	if err := s.Launch(client); err != nil {
		return err
	}
	if err := e.stream.WaitFor(e.fork); err != nil {
		return err
	}
	if err := e.stream.Launch(e.launch); err != nil {
		return err
	}
	if err := e.stream.Record(e.join); err != nil {
		return err
	}
	return s.WaitFor(e.join)
}

// Close releases the queue pairs. No call to Serve may still be running on the device.
func (e *Engine) Close() error { return e.owned.Close() }
