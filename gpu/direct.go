package gpu

import "os"

// Direct is a [Device] that can work with a NIC without the CPU in between (GPUDirect RDMA). A real card is one and
// the emulator is not. Each method fails if the card, its driver or the process's rights do not allow it.
type Direct interface {
	Device
	// OrdersRemoteWrites reports whether a running kernel sees another device's writes to this device's memory in
	// the order in which they arrived. If not, a signal there says nothing about the data before it.
	OrdersRemoteWrites() (bool, error)
	// ExportDMABuf returns a dma-buf whose offset 0 is p. The range lies in memory from Alloc, and p and size are
	// multiples of the host's page size. The caller closes the file.
	ExportDMABuf(p Ptr, size int64) (*os.File, error)
	// PreparePeerMemory readies the allocation that holds p to be registered by address, through nvidia-peermem.
	PreparePeerMemory(p Ptr) error
	// Map lets kernels address whole host pages that the device did not allocate. They must not use atomics on them.
	Map(pages []byte, kind PageKind) (Ptr, error)
	// Unmap undoes a Map of the same pages. Close does so too. One of them comes before the pages go away.
	Unmap(pages []byte) error
}

// PageKind says what is behind a host address.
type PageKind uint8

const (
	// RAM is ordinary memory, outside the Go heap.
	RAM PageKind = iota
	// Registers belong to another device, such as a NIC's doorbell.
	Registers
)
