package ibv

import (
	"encoding/binary"

	abi "github.com/warpbell/warpbell/internal/libibverbs"
	"github.com/warpbell/warpbell/verbs"
)

var statuses = map[uint32]verbs.Status{
	abi.StatusLocalLength:      verbs.LocalLength,
	abi.StatusLocalOperation:   verbs.LocalOperation,
	abi.StatusLocalProtection:  verbs.LocalProtection,
	abi.StatusFlushed:          verbs.Flushed,
	abi.StatusBadResponse:      verbs.BadResponse,
	abi.StatusLocalAccess:      verbs.LocalAccess,
	abi.StatusRemoteInvalid:    verbs.RemoteInvalid,
	abi.StatusRemoteAccess:     verbs.RemoteAccess,
	abi.StatusRemoteOperation:  verbs.RemoteOperation,
	abi.StatusRetryExceeded:    verbs.RetryExceeded,
	abi.StatusRNRRetryExceeded: verbs.RNRRetryExceeded,
	abi.StatusRemoteAbort:      verbs.RemoteAbort,
}

// completionOf reads only the fields that the status and the operation define: drivers leave the others stale.
func completionOf(wc *abi.WC) verbs.Completion {
	c := verbs.Completion{ID: verbs.RequestID(wc.ID), QP: verbs.QPNumber(wc.QP)}
	if wc.Status != abi.StatusSuccess {
		var known bool
		if c.Status, known = statuses[wc.Status]; !known {
			c.Status = verbs.GeneralError
		}
		return c
	}
	withImm := wc.Flags&abi.WCWithImm != 0
	switch wc.Opcode {
	case abi.WCWrite:
		if c.Op = verbs.Write; withImm {
			c.Op = verbs.WriteImm
		}
	case abi.WCSend:
		if c.Op = verbs.Send; withImm {
			c.Op = verbs.SendImm
		}
	case abi.WCRead:
		c.Op, c.Bytes = verbs.Read, wc.ByteLen
	case abi.WCFetchAdd:
		c.Op = verbs.FetchAdd
	case abi.WCCompareSwap:
		c.Op = verbs.CompareSwap
	case abi.WCRecv, abi.WCRecvWriteImm:
		c.Op, c.Bytes, c.HasImm = verbs.Recv, wc.ByteLen, withImm
		if wc.Opcode == abi.WCRecvWriteImm {
			c.Op = verbs.RecvWriteImm
		}
		if withImm {
			c.Imm = binary.BigEndian.Uint32(wc.Imm[:])
		}
	}
	return c
}
