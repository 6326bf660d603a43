#include "textflag.h"

TEXT ·storeRegister(SB), NOSPLIT, $0-16
	MOVD register+0(FP), R0
	MOVD word+8(FP), R1
	DMB  $0x3 // OSH: earlier accesses, as devices see them
	MOVD R1, (R0)
	DSB  $0xe // ST: empties the write-combining buffer
	RET
