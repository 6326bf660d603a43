package gpu

import (
	"sync/atomic"
	"unsafe"
)

// HostMemory is memory that the host and kernels both address.
type HostMemory struct {
	Bytes []byte // valid until Ptr is freed
	Ptr   Ptr
}

// Word is the aligned 8 bytes at offset, for use while kernels run.
func (m HostMemory) Word(offset int) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer((*[8]byte)(m.Bytes[offset:])))
}

// Load reads the Word at offset.
func (m HostMemory) Load(offset int) uint64 { return m.Word(offset).Load() }
