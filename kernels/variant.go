package kernels

import (
	"cmp"

	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/internal/numfmt"
)

// Op is what a kernel does.
type Op uint8

// The operations.
const (
	// LayoutCount and then LayoutPlace turn a batch's top-k indices into counts and routes, for normal mode. For
	// a small batch LayoutCount does both.
	LayoutCount = Op(abi.LayoutCount)
	LayoutPlace = Op(abi.LayoutPlace)
	// Dispatch and Combine are those of normal mode, for training and prefill.
	Dispatch = Op(abi.Dispatch)
	Combine  = Op(abi.Combine)
	// LowLatencyDispatch and LowLatencyCombine are for decoding.
	LowLatencyDispatch = Op(abi.LowDispatch)
	LowLatencyCombine  = Op(abi.LowCombine)
)

// Variant names one of a shape's kernels. A field that does not matter to its Op is ignored.
type Variant struct {
	Op Op
	// Format is that of the rows that a dispatch writes, as ep.DType prints it. Empty means "bf16".
	Format string
	// Ordinary is for rows that are not in registered memory. It does not matter to layout or to LowLatencyDispatch.
	Ordinary bool
	// Expanded picks normal mode's kernel for that layout, of a shape with BothLayouts. Other shapes leave it false.
	Expanded bool
}

// String is the kernel's name in PTX. Two variants name the same kernel if their strings are equal.
func (v Variant) String() string {
	return abi.KernelName(abi.Op(v.Op), cmp.Or(v.Format, numfmt.Wide.String()), v.Ordinary, v.Expanded)
}
