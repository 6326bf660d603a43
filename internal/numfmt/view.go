package numfmt

import "unsafe"

// Number is a type of fixed size for which every bit pattern is valid.
type Number interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64
}

// Bytes returns the memory of s, without copying. Every supported machine is
// little-endian, as GPUs and tensor files are.
func Bytes[T Number](s []T) []byte {
	var element T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(element)))
}

// FromBytes returns b as numbers, without copying. Trailing bytes that do not
// fill a number are left out. For atomic access, b must be aligned for T.
func FromBytes[T Number](b []byte) []T {
	var element T
	n := len(b) / int(unsafe.Sizeof(element))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), n)
}
