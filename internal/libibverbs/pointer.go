package libibverbs

import (
	"runtime"
	"unsafe"
)

// Pin returns the address of *v, for C to use until pins is unpinned. That pins the whole of an array that holds *v.
func Pin[T any](pins *runtime.Pinner, v *T) uintptr {
	pins.Pin(v)
	return AddressOf(v)
}

func pinString(pins *runtime.Pinner, s string) uintptr { return Pin(pins, &append([]byte(s), 0)[0]) }

// AddressOf is the address of *v, which must be pinned.
func AddressOf[T any](v *T) uintptr { return uintptr(unsafe.Pointer(v)) }

// At is the T at an address that C gave.
func At[T any](address uintptr) *T { return *(**T)(unsafe.Pointer(&address)) }

// ArrayAt is the n elements at an address that C gave.
func ArrayAt[T any](address uintptr, n int) []T { return unsafe.Slice(At[T](address), n) }
