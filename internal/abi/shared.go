package abi

import (
	"cmp"

	"github.com/warpbell/warpbell/ptxgen/ir"
)

const (
	// minSharedBytes is what a block of sm_120 has, which is the least of any card that runs the kernels.
	minSharedBytes = 99 << 10
	// MaxCopyWarps is the most warps of a block that copy between staging slots and ordinary memory.
	MaxCopyWarps = 8
)

// SharedBudget is the shared memory that a block may take.
func (s Shape) SharedBudget() int { return cmp.Or(s.SharedBytes, ir.MaxSharedBytes) }

// CopierBudget is the shared memory that a block leaves for TMA (bulk) copies of rows.
func (s Shape) CopierBudget() int { return s.SharedBudget() - 2*CacheLine }

// MaxPieceBytes is about what a copy warp can have in flight. The copy warps share half of the CopierBudget.
func (s Shape) MaxPieceBytes() int {
	buffers := s.CopierBudget()/2 - 2*CacheLine
	return buffers / MaxCopyWarps / WarpBytes * WarpBytes
}
