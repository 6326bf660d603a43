package ir

// Op is an operation. Below, d is Dst[0] and a, b, c are Src[0], Src[1], Src[2], all of the instruction's Type
// unless stated. Float operations round to nearest even and keep subnormals; a NaN result is 0x7FFFFFFF.
type Op uint8

// Arithmetic.
const (
	OpMov     Op = iota + 1 // d = a; any type
	OpAdd                   // d = a + b; integers wrap
	OpSub                   // d = a - b
	OpMul                   // d = a * b; the low half for integers
	OpMulWide               // d (U64) = a * b; Type is U32
	OpDiv                   // d = a / b; integer division by zero is undefined, and a fault on the emulator
	OpRem                   // d = a % b; integers
	OpMin                   // for F32, a NaN loses to a number, and -0 is below +0
	OpMax                   // likewise
	OpFma                   // d = a*b + c, rounded once; F32
	OpAnd                   // integers and Pred
	OpOr                    // integers and Pred
	OpXor                   // integers and Pred
	OpNot                   // integers and Pred
	OpShl                   // d = a << b; b is U32 and is clamped to the width
	OpShr                   // d = a >> b, likewise; arithmetic for signed types
	OpPopc                  // d (U32) = the bits set in a
	OpClz                   // d (U32) = the leading zeros of a
	OpBrev                  // d = a with its bits reversed
	OpPrmt                  // d = the bytes of {b,a} that c's low four nibbles pick (prmt.b32, default mode)
	OpSetp                  // d (Pred) = a Cmp b; every F32 comparison with a NaN is false, except Ne
	OpSelp                  // d = c (Pred) ? a : b; not for Pred

	// OpCvt is d = a (From). Integers extend by From's sign or truncate. 32-bit integers round to F32. F32 truncates
	// and saturates to them, NaN giving 0.
	OpCvt
	OpPackBF16   // d (U32) = a in the low half and b in the high half, each F32 rounded to BF16; NaN is 0x7FFF
	OpPackE4M3   // d (U32) = a in byte 0 and b in byte 1, each F32 rounded to E4M3 and saturated; NaN is 0x7F
	OpUnpackE4M3 // d (F32) = byte 0 of a (U32), read as E4M3

	OpSpecial // d = the Special register
	OpParam   // d (U64) = argument N
)

// Memory. An address is U64 in Global space and U32 in Shared space, and is aligned to the size of the access.
const (
	// OpLoad is Dst = [a+Offset], for 1, 2 or 4 registers of at most 16 bytes in all. An N of 1 or 2 loads that many
	// bytes into one U32.
	OpLoad  Op = iota + 64
	OpStore    // [a+Offset] = Src[1:], likewise
	// OpAtomic is d = [a+Offset]; [a+Offset] = Fold(d, b), for U32 or U64. With FoldCAS, it stores c if d == b.
	// Dst may be empty.
	OpAtomic

	OpFence           // fence.acq_rel at Scope, or fence.sc when Order is SeqCst
	OpFenceProxyAsync // orders ordinary accesses to Space against bulk copies, both ways

	OpMbarInit    // the 8-byte mbarrier at shared address a expects b arrivals a phase
	OpMbarArrive  // arrives at mbarrier a, first raising the bytes that the phase waits for by b
	OpMbarTryWait // d (Pred) = the phase of mbarrier a with parity b (0 or 1) is complete; acquires at CTA scope

	// Bulk copies are the Tensor Memory Accelerator's (TMA). Their addresses and sizes are multiples of 16.

	OpBulkLoad   // copies c (U32) bytes from global b to shared a, counting them at mbarrier Src[3]
	OpBulkStore  // copies c bytes from shared b to global a, in the lane's open group
	OpBulkCommit // closes the lane's open group
	OpBulkWait   // waits until at most N of the lane's groups are unfinished
	OpBulkRead   // waits until at most N of the lane's groups still read their source
)

// Cooperation. All 32 lanes of a warp run these together, unguarded; OpSleep is free of that rule.
const (
	OpShuffle   Op = iota + 128 // d = a of the lane that Shuffle and b pick; 32-bit. A lane out of range keeps its own
	OpBallot                    // d (U32) = a mask of the lanes where a (Pred) holds
	OpVote                      // d (Pred) = a over the warp, by FoldAnd or FoldOr
	OpReduce                    // d = a over the warp, by Fold (add, min, max, and, or); U32 or S32
	OpSyncWarp                  // a barrier of the warp, which orders its lanes' memory accesses
	OpBarSync                   // waits at barrier N until a (constant, a multiple of 32) threads have come
	OpBarArrive                 // counts as come to barrier N of a threads, and goes on
	OpSleep                     // gives way for about N nanoseconds
)

// Cmp is a comparison.
type Cmp uint8

// The comparisons.
const (
	Eq Cmp = iota
	Ne
	Lt
	Le
	Gt
	Ge
)

// Fold is how an atomic or a warp reduction merges two values.
type Fold uint8

// The folds. FoldExch and FoldCAS are for atomics alone.
const (
	FoldAdd Fold = iota
	FoldMin
	FoldMax
	FoldAnd
	FoldOr
	FoldExch
	FoldCAS
)

// Shuffle is how OpShuffle picks the lane to read, from the low five bits of b.
type Shuffle uint8

// The shuffles.
const (
	ShuffleIdx  Shuffle = iota // lane b
	ShuffleUp                  // own lane - b
	ShuffleDown                // own lane + b
	ShuffleXor                 // own lane ^ b
)

// Special is a register that the hardware fills. All are U32 but GlobalTimer.
type Special uint8

// The special registers.
const (
	ThreadID    Special = iota // within the block
	LaneID                     // within the warp
	BlockID                    // within the grid
	BlockCount                 // of the grid
	SharedBase                 // the address of the block's shared memory
	GlobalTimer                // nanoseconds, U64
)

// Space is an address space.
type Space uint8

// The address spaces.
const (
	Global Space = iota
	Shared
)

// Order is the memory ordering of an access or a fence. All but Weak take a Scope.
type Order uint8

// The orderings of the PTX memory model.
const (
	Weak Order = iota
	Relaxed
	Acquire
	Release
	AcqRel
	SeqCst // fences only
	MMIO   // a relaxed access to a device register, done exactly once: scalar, Global, Sys
)

// Scope is the set of threads that an ordering holds for.
type Scope uint8

// The scopes, narrowest first.
const (
	CTA Scope = iota + 1 // the block
	GPU                  // the device
	Sys                  // every device, the host and the NIC
)

// Hint is cache advice for a weak Global access or a bulk copy. It never changes a result.
type Hint uint8

// The hints.
const (
	NoHint     Hint = iota
	NoAllocate      // keep it out of L1; means nothing to a bulk copy
	EvictFirst      // as NoAllocate, and first to leave L2
	EvictLast       // as NoAllocate, and last to leave L2
)
