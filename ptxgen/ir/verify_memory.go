package ir

import (
	"errors"
	"fmt"
)

const (
	bulkAlign      = 16
	maxAccessBytes = 16
	maxMbarCount   = 1<<20 - 1 // of arrivals, and of bytes
	maxBulkGroups  = 63        // that a wait can leave unfinished
)

func checkMemory(in *Instr) error {
	if in.Space > Shared || in.Order > MMIO || in.Scope > Sys || in.Hint > EvictLast {
		return errors.New("unknown space, ordering, scope or hint")
	}
	switch in.Op {
	case OpLoad, OpStore:
		if err := checkWidth(in); err != nil {
			return err
		}
		return checkAccess(in)
	case OpAtomic:
		if in.Fold > FoldCAS {
			return errors.New("unknown fold")
		}
		return checkAccess(in)
	case OpFence:
		return refuse(in.Scope == 0 || in.Order != AcqRel && in.Order != SeqCst, "want AcqRel or SeqCst, with a scope")
	case OpMbarInit:
		return constantWithin("arrivals", in.Src[1], 1, maxMbarCount)
	case OpMbarArrive:
		return constantWithin("bytes", in.Src[1], 0, maxMbarCount)
	case OpMbarTryWait:
		return constantWithin("as the parity", in.Src[1], 0, 1)
	case OpBulkLoad, OpBulkStore:
		return checkBulk(in)
	case OpBulkWait, OpBulkRead:
		return within("groups", int64(in.N), 0, maxBulkGroups)
	}
	return nil
}

func checkWidth(in *Instr) error {
	switch n := in.elements(); {
	case n != 1 && n != 2 && n != 4:
		return fmt.Errorf("a vector of %d: want 1, 2 or 4", n)
	case n*in.Type.Bits()/8 > maxAccessBytes:
		return fmt.Errorf("a vector of %d %s: one access moves at most %d bytes", n, in.Type, maxAccessBytes)
	case in.N != 0 && (in.N != 1 && in.N != 2 || n != 1 || in.Type != U32):
		return errors.New("a narrow access moves 1 or 2 bytes of one u32")
	}
	return nil
}

func checkAccess(in *Instr) error {
	switch {
	case in.Op == OpLoad && in.Order != Weak && in.Order != Relaxed && in.Order != Acquire && in.Order != MMIO:
		return errors.New("the ordering can be Relaxed, Acquire or MMIO; Release is for stores and atomics")
	case in.Op == OpStore && in.Order != Weak && in.Order != Relaxed && in.Order != Release && in.Order != MMIO:
		return errors.New("the ordering can be Relaxed, Release or MMIO; Acquire is for loads and atomics")
	case in.Op == OpAtomic && (in.Order < Relaxed || in.Order > AcqRel):
		return errors.New("it needs an ordering: Relaxed, Acquire, Release or AcqRel")
	case (in.Order == Weak) != (in.Scope == 0):
		return errors.New("an ordering and a scope go together")
	case in.Order == MMIO && (in.Space != Global || in.Scope != Sys || in.elements() != 1):
		return errors.New("MMIO moves one value in global memory, at Sys scope")
	case in.Hint != NoHint && (in.Space != Global || in.Order != Weak):
		return errors.New("a cache hint is for global memory, and does not go with an ordering")
	}
	return nil
}

func checkBulk(in *Instr) error {
	size := in.Src[2]
	switch {
	case in.Order != Weak || in.Scope != 0:
		return errors.New("it takes no ordering: use a fence")
	case size.IsImm() && size.Imm%bulkAlign != 0:
		return fmt.Errorf("%d bytes: want a multiple of %d", size.Imm, bulkAlign)
	}
	return constantWithin("bytes", size, 0, MaxSharedBytes)
}

// constantWithin checks a 32-bit operand, if it is a constant.
func constantWithin(what string, o Operand, lo, hi int64) error {
	if !o.IsImm() {
		return nil
	}
	return within(what, int64(o.Imm), lo, hi)
}
