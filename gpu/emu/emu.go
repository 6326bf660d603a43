// Package emu runs kernels on the CPU, behind [gpu.Device].
//
// A [Machine] holds any number of devices, on any number of nodes. It runs one warp at a time, with the lanes in
// lockstep, and interleaves every block of every launched kernel in an order that its seed decides. It is stricter
// than a card: what would be undefined there is a [Fault] here, and shared memory starts as poison.
//
// Loading a kernel flattens its IR (lower.go), gives its registers slots (compile.go) and picks a handler for each
// instruction (handler.go). Every access passes through one memory layer (memory.go). Bulk copies, which a card's
// Tensor Memory Accelerator (TMA) makes, complete at seeded times (bulk.go). Peer memory stands for NVLink.
//
// # Time
//
// The machine advances only while some goroutine waits for queued work in Sync, Upload or Download. Its clock is
// virtual: warps run side by side, at about a nanosecond an instruction. A warp that waits, in a Poll or at a barrier,
// is parked and costs nothing. When all warps are parked:
//
//   - if one of them watches host memory or memory that was exported or imported, or the host of some open device may
//     yet launch work, the clock follows real time;
//   - outside [Machine.Together] it does so for ten seconds in any case, since another goroutine may be about to call,
//     unless the machine has one device and that has no idle stream;
//   - otherwise it jumps to the next deadline;
//   - and if there is none, that is a [Deadlock].
//
// A run that one goroutine or [Machine.Together] drives, and that never follows real time, replays exactly from its
// seed.
//
// # Hostile mode
//
// With [Options.Hostile], another warp or a NIC may miss a store until PTX's causality order puts the store before it,
// or until a seeded time. A bulk copy needs a proxy fence too. The lanes of one scoped load may see different
// moments, and warps are starved. The lanes of a warp count as one thread, loads are never late, and host memory and
// exported memory stay as in plain mode. [Machine.Trace] tells what happened. See docs/race-finder.md.
//
// # Several processes
//
// Machines share exported memory through a mapping, whose pages are backed as they are touched and which leaves
// nothing behind. Their processes must be of one user and one PID namespace, and their devices of equal node numbers.
// A machine's kernels still run only while its own process waits for them, so wait before blocking on another process.
package emu

import (
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/warpbell/warpbell/gpu"
)

// Options configure a Machine.
type Options struct {
	// Seed decides the order of launches, warps and bulk copies.
	Seed uint64
	// Hostile shows missing fences, at some cost in time and memory. See the package's description.
	Hostile bool
	// SharedBytes, if not zero, is the most shared memory that a block has, as on a card with less than sm_90.
	SharedBytes int
	// L2Bytes is the size of L2 cache that the machine's devices report, which kernels may be tuned for. It has none.
	L2Bytes int64
	// Host, if not empty, is the host that the machine's devices say they are on.
	Host string
	// Domain, if not empty, is an NVLink domain. Its machines share memory of the route [gpu.FabricHandle], whatever
	// their Host.
	Domain string
}

// Machine is a cluster of emulated GPUs with one clock. Its methods may be called from any goroutine.
type Machine struct {
	info gpu.Info

	mu      sync.Mutex // guards the machine and all that it hands out
	changed sync.Cond  // a waiting host may have to leave, or to take over the driving
	devices []*device  // the open ones, oldest first
	memory  addressSpace
	buffers *pool
	hostile *hostile // nil in plain mode
	batch   batch    // of the access under way
	traffic map[Link]Traffic
	fault   *Fault
	closed  bool

	waiting []*stream     // the streams that a host waits for
	driving bool          // one of those hosts is running the machine
	quiet   time.Duration // real time since anything moved
	stirred bool          // some stream may be able to move on

	rng    *rand.Rand // drawn from by the driving host alone, so that goroutine timing cannot reorder the draws
	clock  uint64
	digest uint64
	timers timers
	warps  warpQueues
}

var errClosed = errors.New("emu: the device is closed")

// New returns a machine with no devices.
func New(o Options) *Machine {
	m := &Machine{
		info:    newInfo(o),
		buffers: pools.Get().(*pool),
		rng:     rand.New(rand.NewPCG(o.Seed, 0)),
		clock:   bootTime,
		traffic: map[Link]Traffic{},
	}
	m.changed.L = &m.mu
	if o.Hostile {
		m.hostile = newHostile(m, o.Seed)
	}
	return m
}

// NewDevice adds one rank's GPU to a node. Devices with equal node numbers can touch each other's [gpu.Peer] memory.
func (m *Machine) NewDevice(node int) gpu.Device {
	m.mu.Lock()
	defer m.mu.Unlock()
	d := &device{
		m: m, index: m.memory.addDevice(), node: node, closed: m.closed, imports: map[gpu.Ptr]int{},
		loaded: map[*function]bool{},
	}
	if !d.closed {
		m.devices = append(m.devices, d)
	}
	return d
}

// ScheduleDigest is a hash of which warps have run so far, in what order and for how long.
func (m *Machine) ScheduleDigest() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.digest
}

// Close closes every device. It may be called again.
func (m *Machine) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return
	}
	m.closed = true
	for len(m.devices) > 0 {
		m.devices[0].close()
	}
	pools.Put(m.buffers)
	m.buffers = new(pool)
}
