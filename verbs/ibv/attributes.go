package ibv

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"time"

	abi "github.com/warpbell/warpbell/internal/libibverbs"
	"github.com/warpbell/warpbell/verbs"
)

const (
	roceUDPPort = 4791
	hopLimit    = 255
)

var errOtherUDPPort = errors.New("a NIC sends only to UDP port 4791, so the other end must listen there")

// attributes encodes a move, with the mask of exactly the attributes that the kernel requires for it.
func (d *device) attributes(to verbs.State, a verbs.Attributes) (attr abi.QPAttr, mask uintptr, err error) {
	attr.State, mask = stateCodes[to], abi.AttrState
	reads := within("MaxReads", a.MaxReads, 0, d.info.MaxReads)
	switch to {
	case verbs.Init:
		mask |= abi.AttrPKeyIndex | abi.AttrPort | abi.AttrAccess
		attr.Port, attr.Access = uint8(d.info.Port.Number), d.accessFlags(a.Access&^verbs.LocalWrite)
		err = within("Access", int(a.Access), 0, int(verbs.FullAccess))
	case verbs.ReadyToReceive:
		mask |= abi.AttrAV | abi.AttrPathMTU | abi.AttrDestQP | abi.AttrRecvPSN | abi.AttrMaxDestRdAtomic | abi.AttrMinRNRTimer
		attr.DestQP, attr.RecvPSN = uint32(a.Remote.QP), uint32(a.Remote.PSN)
		attr.MaxDestRdAtomic, attr.MinRNRTimer = uint8(a.MaxReads), rnrCode(a.RNRDelay)
		var badMTU, badPath error
		attr.PathMTU, badMTU = mtuCode(a.MTU, d.info.Port.MTU)
		attr.AH, badPath = d.path(a)
		err = cmp.Or(badMTU, badPath, reads, notNegative("RNRDelay", a.RNRDelay),
			within("the other end's QP number", int(a.Remote.QP), 0, max24Bits), within("the other end's PSN", int(a.Remote.PSN), 0, max24Bits))
	case verbs.ReadyToSend:
		mask |= abi.AttrSendPSN | abi.AttrTimeout | abi.AttrRetryCount | abi.AttrRNRRetry | abi.AttrMaxRdAtomic
		attr.SendPSN, attr.Timeout, attr.MaxRdAtomic = uint32(a.PSN), timeoutCode(a.Timeout), uint8(a.MaxReads)
		attr.RetryCount, attr.RNRRetry = uint8(a.Retries), uint8(a.RNRRetries)
		err = cmp.Or(reads, notNegative("Timeout", a.Timeout), within("PSN", int(a.PSN), 0, max24Bits),
			within("Retries", a.Retries, 0, 7), within("RNRRetries", a.RNRRetries, 0, verbs.EndlessRetries))
	}
	return attr, mask, err
}

// path addresses the other end: by LID within an InfiniBand subnet, and else by GID too.
func (d *device) path(a verbs.Attributes) (abi.AHAttr, error) {
	port, remote := d.info.Port, a.Remote
	path := abi.AHAttr{DLID: uint16(remote.LID), SL: a.ServiceLevel, Port: uint8(port.Number)}
	noGID := remote.GID == verbs.GID{}
	if otherSubnet := !noGID && [8]byte(remote.GID[:]) != [8]byte(port.GID[:]); d.grhRequired || otherSubnet {
		path.IsGlobal, path.DGID, path.SGIDIndex = 1, remote.GID, uint8(port.GIDIndex)
		path.HopLimit, path.TrafficClass = hopLimit, a.TrafficClass
	}
	switch {
	case remote.UDPPort != 0 && remote.UDPPort != roceUDPPort:
		return path, fmt.Errorf("%w, not on %d", errOtherUDPPort, remote.UDPPort)
	case d.grhRequired && noGID:
		return path, errors.New("the other end has no GID")
	case !port.Ethernet && remote.LID == 0:
		return path, errors.New("the other end has no LID, so it is not on InfiniBand as this port is")
	case port.Ethernet && netip.AddrFrom16(port.GID).Is4In6() != netip.AddrFrom16(remote.GID).Is4In6():
		return path, fmt.Errorf("%s and the other end's %s are of different IP versions (choose GID indexes that match)", port.GID, remote.GID)
	}
	return path, within("ServiceLevel", int(a.ServiceLevel), 0, 15)
}

func mtuCode(mtu, most int) (uint32, error) {
	if mtu < 256 || mtu > most || mtu&(mtu-1) != 0 {
		return 0, fmt.Errorf("MTU is %d, and must be a power of two from 256 to the port's %d", mtu, most)
	}
	return uint32(abi.MTU256 + bits.TrailingZeros(uint(mtu/256))), nil
}

func notNegative(what string, d time.Duration) error {
	if d < 0 {
		return fmt.Errorf("%s is %s, and must not be negative", what, d)
	}
	return nil
}

// timeoutCode rounds up to 4.096 us << code. Code 0 is no timeout.
func timeoutCode(timeout time.Duration) uint8 {
	if timeout == 0 {
		return 0
	}
	code := uint8(1)
	for code < 31 && 4096*time.Nanosecond<<code < timeout {
		code++
	}
	return code
}

// rnrCode rounds up to the standard's series: from code 1, 10 us times 1, 2, 3, 4, 6, 8, 12 and so on. Code 0 is the
// longest, 655.36 ms.
func rnrCode(delay time.Duration) uint8 {
	const unit = 10 * time.Microsecond
	if delay <= unit {
		return 1
	}
	for code := uint8(2); code < 32; code++ {
		if unit*time.Duration(2+code%2)<<(code/2-1) >= delay {
			return code
		}
	}
	return 0
}
