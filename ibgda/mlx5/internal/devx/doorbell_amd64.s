#include "textflag.h"

TEXT ·storeRegister(SB), NOSPLIT, $0-16
	MOVQ register+0(FP), AX
	MOVQ word+8(FP), BX
	SFENCE
	MOVQ BX, (AX)
	SFENCE // empties the write-combining buffer
	RET
