// Package gpu is the little that Warpbell asks of a GPU: memory, kernels, streams, events and graphs.
// Package gpu/cuda provides it on a real card and package gpu/emu on the CPU.
package gpu

import (
	"context"
	"time"

	"github.com/warpbell/warpbell/ptxgen/ir"
)

// Ptr is an address as kernels see it. Zero is no address.
type Ptr uint64

// Add is the address n bytes on.
func (p Ptr) Add(n int64) Ptr { return p + Ptr(n) }

// Sharing says whose kernels may touch an allocation. The emulator enforces it.
type Sharing uint8

const (
	// Private memory is for the kernels of the Device that allocated it.
	Private Sharing = iota
	// Peer memory is also for the other devices of the node, and for fabric kernels. Those with the same Info.ID use
	// the same address; [Device.Export] offers it to the rest.
	Peer
)

// Handle names exported memory to any device that can reach it. It is opaque, and can be sent to another process.
// Whoever has it can use the memory.
type Handle []byte

// Info describes a device.
type Info struct {
	Name     string // the card's name, or "emulator"
	Emulated bool
	// Host differs for two Devices that are sure not to reach each other's memory, unless they have a Domain in common.
	Host string
	// Domain names the card's NVLink domain, by its cluster's UUID and its clique, if that can span hosts.
	Domain string
	// ID is equal for two Devices of a process that draw on the same SMs and streams.
	ID string
	// PCI is the card's address as sysfs writes it, such as "0000:18:00.0". The emulator has none.
	PCI string
	// SMs is how many blocks are sure to run at once, and Streams how many streams are sure to make progress
	// while kernels on the others wait for them. Zero means no limit.
	SMs, Streams int
	MemoryBytes  int64
	L2Bytes      int64 // zero on the emulator, unless it is told otherwise
	// SharedBytes is the most shared memory that a block can have. Zero means [ir.MaxSharedBytes].
	SharedBytes int
}

// Device is one rank's view of a GPU. Its methods may be called from any goroutine.
//
// On a real card Load, Unload, Free, Import, Release, Close, [Stream.Capture] and [Graph.Close] may wait for every
// running kernel, so do not call them while a kernel waits for one that is yet to be launched.
type Device interface {
	Info() Info
	// Alloc returns zeroed memory, aligned to 256 bytes. The size must be positive.
	Alloc(size int64, sharing Sharing) (Ptr, error)
	// AllocHost returns zeroed, pinned host memory that this device's kernels can load from and store to.
	// They must not use atomics on it.
	AllocHost(size int64) (HostMemory, error)
	// Free releases what Alloc or AllocHost returned.
	Free(p Ptr) error
	// Export names a Peer allocation, given its start. Free it only once no importer has it any more.
	Export(p Ptr) (Handle, error)
	// Import returns this device's address for what a device exported, or says why it cannot reach that. Kernels
	// may load and store there. Atomics are safe only on one GPU or over NVLink: see [Sharer.LacksAtomics].
	Import(h Handle) (Ptr, error)
	// Release undoes one Import. No queued work may use the memory.
	Release(p Ptr) error
	// Load compiles a kernel. It stays loaded until Unload or Close.
	Load(k *ir.Kernel) (Function, error)
	// Unload undoes one Load. No queued work and no open Graph may use the function.
	Unload(f Function) error
	NewStream() (Stream, error)
	NewEvent() (Event, error)
	// Close releases all that the device handed out. It may be called again. Host memory that was not freed stays
	// mapped for as long as the Device is referenced, because other goroutines may still be polling it.
	Close() error
}

// Function is a loaded kernel.
type Function interface {
	Kernel() *ir.Kernel
}

// Launch is one run of a kernel.
type Launch struct {
	Func   Function
	Blocks int
	Args   []uint64 // one for each of the kernel's Params; copied by Stream.Launch
	// Fabric marks a kernel that stands in for a NIC. The emulator lets it touch the Peer memory of every node.
	Fabric bool
}

// Stream is a queue of work that runs in order. One goroutine uses it at a time.
// Only Upload, Download and Sync wait for the device.
type Stream interface {
	Launch(l Launch) error
	Copy(dst, src Ptr, size int64) error
	Fill(dst Ptr, value byte, size int64) error
	// Record makes e stand for the work queued so far.
	Record(e Event) error
	// WaitFor holds later work back until the work that e now stands for is done.
	WaitFor(e Event) error
	// Upload waits for the queued work, then copies from the host.
	Upload(ctx context.Context, dst Ptr, src []byte) error
	// Download waits for the queued work, then copies to the host.
	Download(ctx context.Context, dst []byte, src Ptr) error
	// Sync waits for the queued work. If ctx ends first, the work goes on.
	Sync(ctx context.Context) error
	// Capture calls queue, and records what it puts on the stream instead of running it. A stream that waits for an
	// event recorded in the capture is captured too, and this stream must in turn wait for all its work. No wait may
	// be for an event recorded outside, and an event recorded inside is of no use later until it is recorded again.
	// Whatever the error, every stream is usable afterwards.
	Capture(queue func() error) (Graph, error)
	// Capturing reports whether the stream's work is being recorded, by Capture or by a host framework.
	Capturing() (bool, error)
	Close() error
}

// Event marks a point in a stream. Streams of other Devices with the same Info.ID may wait for it too.
type Event interface {
	// Since is the device's time from start to this event. Both must have been reached.
	Since(start Event) (time.Duration, error)
	Close() error
}
