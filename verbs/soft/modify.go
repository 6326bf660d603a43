package soft

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/soft/internal/roce"
	"github.com/warpbell/warpbell/verbs/soft/internal/udp"
)

func (q *qp) Modify(to verbs.State, a verbs.Attributes) error {
	call := fmt.Sprintf("move QP %#x to state %s", uint32(q.number), to)
	q.d.lock()
	defer q.d.unlock()
	var err error
	switch from := q.state; {
	case q.closed:
		err = closed(call)
	case to == verbs.Reset:
		q.reset()
	case to == verbs.Error:
		q.fail()
	case to == verbs.Init && (from == verbs.Reset || from == verbs.Init):
		err = q.initialise(call, a)
	case to == verbs.ReadyToReceive && from == verbs.Init:
		err = q.connect(call, a)
	case to == verbs.ReadyToSend && from == verbs.ReadyToReceive:
		err = q.startSending(call, a)
	default:
		err = refuse(call, verbs.ErrState, "it is in state %s", from)
	}
	if err == nil {
		q.state = to
	}
	return err
}

func (q *qp) initialise(call string, a verbs.Attributes) error {
	if a.Access&^verbs.FullAccess != 0 {
		return refuse(call, verbs.ErrInvalid, "access %#x has unknown rights", a.Access)
	}
	q.access = a.Access
	return nil
}

func (q *qp) connect(call string, a verbs.Attributes) error {
	local, peer := q.d.socket.Local.Addr(), netip.AddrFrom16(a.Remote.GID).Unmap()
	switch {
	case !isUnicast(peer):
		return refuse(call, verbs.ErrInvalid, "the peer's GID %s is not a host's IP address", peer)
	case peer.Is4() != local.Is4():
		return refuse(call, verbs.ErrInvalid, "%s cannot reach %s: open both ends on IPv4, or both on IPv6", local, peer)
	case !slices.Contains(mtus, a.MTU) || a.MTU > q.d.mtu:
		return refuse(call, verbs.ErrInvalid, "the MTU is %d: give one of %v, up to the port's %d", a.MTU, mtus, q.d.mtu)
	case a.RNRDelay < 0:
		return refuse(call, verbs.ErrInvalid, "RNRDelay is negative")
	}
	if err := checkLimits(call,
		limit{"the peer's QP", int(a.Remote.QP), 0, roce.Mask24}, limit{"the peer's PSN", int(a.Remote.PSN), 0, roce.Mask24},
		limit{"MaxReads", a.MaxReads, 0, maxReads}, limit{"ServiceLevel", int(a.ServiceLevel), 0, 15},
	); err != nil {
		return err
	}
	const ecn = 3 // left clear, since nothing here would react to a mark
	to := udp.Destination{Addr: netip.AddrPortFrom(peer, cmp.Or(a.Remote.UDPPort, roce.Port)), TrafficClass: a.TrafficClass &^ ecn}
	q.connection = connection{path: q.d.join(to.Addr), to: to, peerQP: a.Remote.QP, mtu: uint32(a.MTU)}
	q.responder = responder{expected: a.Remote.PSN, notReady: roce.NotReady(a.RNRDelay)}
	return nil
}

func (q *qp) startSending(call string, a verbs.Attributes) error {
	if a.Timeout < 0 {
		return refuse(call, verbs.ErrInvalid, "Timeout is negative")
	}
	if err := checkLimits(call,
		limit{"PSN", int(a.PSN), 0, roce.Mask24}, limit{"MaxReads", a.MaxReads, 0, maxReads},
		limit{"Retries", a.Retries, 0, 7}, limit{"RNRRetries", a.RNRRetries, 0, verbs.EndlessRetries},
	); err != nil {
		return err
	}
	q.requester = requester{
		basePSN: a.PSN, readLimit: a.MaxReads,
		recovery: recovery{timeout: roundTimeout(a.Timeout), retryLimit: a.Retries, rnrLimit: a.RNRRetries},
	}
	return nil
}

// roundTimeout rounds up to one of the standard's 31 values, or down to the largest. It keeps 0.
func roundTimeout(timeout time.Duration) time.Duration {
	const unit = 4096 * time.Nanosecond
	if timeout == 0 {
		return 0
	}
	rounded := 2 * unit
	for rounded < min(timeout, unit<<31) {
		rounded *= 2
	}
	return rounded
}
