package soft

import (
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/soft/internal/roce"
)

// puppet is the other end of a queue pair, played packet by packet on a plain socket. Both ends start at PSN 0.
type puppet struct {
	t     testing.TB
	conn  *net.UDPConn
	local netip.AddrPort
	id    uint16 // that its CRCs claim
	*host
	q verbs.QP
}

const puppetMTU = 256

func newPuppet(h *host) *puppet {
	p := (&puppet{t: h.t, host: h, q: h.newQP()}).at(ipv4)
	peer := verbs.Endpoint{GID: p.local.Addr().As16(), UDPPort: p.local.Port(), QP: 7, MTU: puppetMTU, MaxReads: 2}
	h.connect(p.q, peer, func(a *verbs.Attributes) { a.PSN = 0 })
	return p
}

// at is the puppet on another socket.
func (p puppet) at(addr netip.AddrPort) *puppet {
	var err error
	p.conn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr))
	require.NoError(p.t, err)
	p.t.Cleanup(func() { require.NoError(p.t, p.conn.Close()) })
	require.NoError(p.t, p.conn.SetDeadline(time.Now().Add(hung)))
	p.local = p.conn.LocalAddr().(*net.UDPAddr).AddrPort()
	return &p
}

func (p *puppet) packet(h roce.Header, payload []byte) []byte {
	h.QP = p.q.(*qp).number // the device may be locked
	return p.seal(append(append(h.Append(nil, len(payload)), payload...), make([]byte, roce.Pad(len(payload)))...))
}

func (p *puppet) seal(body []byte) []byte {
	packet := slices.Concat(body, make([]byte, roce.CRCSize))
	envelope := roce.Envelope{From: p.local, To: p.d.socket.Local, ID: p.id}
	new(roce.Checker).Begin(&envelope, len(packet), body[:12]).Add(body[12:]).Put(packet[len(body):])
	return packet
}

func (p *puppet) say(h roce.Header, payload []byte) {
	_, err := p.conn.WriteToUDPAddrPort(p.packet(h, payload), p.d.socket.Local)
	require.NoError(p.t, err)
}

func (p *puppet) hear() (packet roce.Packet) {
	p.t.Helper()
	b := make([]byte, 2*puppetMTU)
	n, err := p.conn.Read(b)
	require.NoError(p.t, err)
	p.locked(func() {}) // shows the race detector that the device's work came first
	require.True(p.t, packet.Parse(b[:n]))
	require.True(p.t, new(roce.Checker).Verify(&roce.Envelope{From: p.d.socket.Local, To: p.local}, b[:n], 63))
	return packet
}

func (p *puppet) hearAck(syndrome roce.Syndrome, psn verbs.PSN) {
	p.t.Helper()
	got := p.hear()
	require.Equal(p.t, roce.Header{Opcode: roce.Ack, QP: 7, PSN: psn, Syndrome: syndrome, Messages: got.Messages}, got.Header)
}

var writeOnly = roce.Segment(roce.WriteFirst, true, true, false)

// writeByte writes one byte of 0xff at an offset.
func (p *puppet) writeByte(psn verbs.PSN, offset int64) {
	p.say(roce.Header{Opcode: writeOnly, PSN: psn, AckRequest: true, Remote: p.Remote(offset), Length: 1}, []byte{0xff})
}

func TestGapDrawsOneNAKAndDuplicatesApplyNothing(t *testing.T) {
	p := newPuppet(newHost(t, 4))
	p.writeByte(1, 1)
	p.writeByte(2, 2)
	p.writeByte(0, 0)
	p.hearAck(roce.OutOfSequence, 0)
	p.hearAck(roce.Accepted, 0)
	p.writeByte(0, 3)
	p.hearAck(roce.Accepted, 0)
	require.Equal(t, []byte{0xff, 0, 0, 0}, p.memory)
}

func TestStrangersAreDropped(t *testing.T) {
	p := newPuppet(newHost(t, 4))
	p.at(ipv4).writeByte(0, 1)
	p.at(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), p.local.Port())).writeByte(0, 2)
	p.id = 64 // which no device of this package sends
	p.writeByte(0, 3)
	p.id = 63
	p.writeByte(0, 0)
	p.hearAck(roce.Accepted, 0)
	require.Equal(t, []byte{0xff, 0, 0, 0}, p.memory)
}

func TestOtherDevicesSendFromAnyPortWithAnyIdentification(t *testing.T) {
	h := newHost(t, 4)
	// The address is as good as random, so that tests can run side by side.
	port := h.d.socket.Local.Port()
	ip := netip.AddrFrom4([4]byte{127, 77, byte(port >> 8), byte(port)})
	listener := (&puppet{t: t, host: h, q: h.newQP()}).at(netip.AddrPortFrom(ip, roce.Port))
	h.connect(listener.q, verbs.Endpoint{GID: ip.As16(), QP: 7, MTU: puppetMTU})
	listener.at(ipv4).writeByte(0, 1)
	talker := listener.at(netip.AddrPortFrom(ip, 0))
	talker.id = 0xbeef
	talker.writeByte(0, 0)
	listener.hearAck(roce.Accepted, 0)
	require.Equal(t, []byte{0xff, 0, 0, 0}, h.memory)
}

func TestMalformedRequestsEndTheConnection(t *testing.T) {
	type step struct {
		op           roce.Opcode
		length, size int
	}
	const mtu = puppetMTU
	first, middle, last := roce.WriteFirst, roce.WriteFirst+1, roce.WriteFirst+2
	for why, steps := range map[string][]step{
		"reserved opcode":        {{0x15, 0, 0}},
		"middle with no first":   {{middle, 0, mtu}},
		"first after first":      {{first, 2 * mtu, mtu}, {first, 2 * mtu, mtu}},
		"send within a write":    {{first, 2 * mtu, mtu}, {roce.SendFirst + 2, 0, mtu}},
		"short first":            {{first, 2 * mtu, mtu - 4}},
		"over the MTU":           {{writeOnly, mtu + 4, mtu + 4}},
		"more than announced":    {{writeOnly, 4, 8}},
		"less than announced":    {{first, 3 * mtu, mtu}, {last, 0, mtu}},
		"middle beyond the end":  {{first, mtu + 1, mtu}, {middle, 0, mtu}},
		"read with a payload":    {{roce.ReadRequest, 4, 4}},
		"longer than any region": {{roce.ReadRequest, maxMessage + 1, 0}},
	} {
		t.Run(why, func(t *testing.T) {
			p := newPuppet(newHost(t, 4*mtu))
			for i, s := range steps {
				p.say(roce.Header{Opcode: s.op, PSN: verbs.PSN(i), Remote: p.Remote(0), Length: uint32(s.length)}, make([]byte, s.size))
			}
			p.hearAck(roce.InvalidRequest, verbs.PSN(len(steps)-1))
			p.expectEvent(verbs.QPInvalidRequest, p.q.Endpoint().QP)
			p.expectState(p.q, verbs.Error)
		})
	}
}

func TestRegionClosedWithinAMessage(t *testing.T) {
	p, data := newPuppet(newHost(t, 2*puppetMTU)), make([]byte, puppetMTU)
	fill(data, 1)
	p.say(roce.Header{Opcode: roce.WriteFirst, AckRequest: true, Remote: p.Remote(0), Length: 2 * puppetMTU}, data)
	p.hearAck(roce.Accepted, 0)
	require.NoError(t, p.mr.Close())
	p.say(roce.Header{Opcode: roce.WriteFirst + 2, PSN: 1}, data)
	p.hearAck(roce.AccessError, 1)
	require.True(t, isZero(p.memory[puppetMTU:]))
}

func TestDuplicateReadRunsAgain(t *testing.T) {
	p := newPuppet(newHost(t, 1))
	read := roce.Header{Opcode: roce.ReadRequest, Remote: p.Remote(0), Length: 1}
	for _, value := range []byte{1, 2} {
		p.locked(func() { p.memory[0] = value })
		p.say(read, nil)
		require.Equal(t, []byte{value}, p.hear().Payload)
	}
	require.NoError(t, p.mr.Close())
	p.say(read, nil)
	p.hearAck(roce.AccessError, 0)
	p.expectState(p.q, verbs.ReadyToSend)
}

func TestBadAnswers(t *testing.T) {
	for why, c := range map[string]struct {
		op     verbs.Op
		answer roce.Header
		size   int
		want   verbs.Status
	}{
		"data for a write":  {verbs.Write, roce.Header{Opcode: roce.ReadOnly}, 8, verbs.BadResponse},
		"atomic for a read": {verbs.Read, roce.Header{Opcode: roce.AtomicAck}, 0, verbs.BadResponse},
		"read for atomic":   {verbs.FetchAdd, roce.Header{Opcode: roce.ReadOnly}, 8, verbs.BadResponse},
		"too much":          {verbs.Read, roce.Header{Opcode: roce.ReadOnly}, 12, verbs.LocalLength},
		"reserved syndrome": {verbs.Write, roce.Header{Opcode: roce.Ack, Syndrome: 0x7f}, 0, verbs.BadResponse},
	} {
		t.Run(why, func(t *testing.T) {
			p := newPuppet(newHost(t, 16))
			p.post(p.q, verbs.SendRequest{Op: c.op, Local: p.spans(0, 8)})
			p.say(roce.Header{Opcode: roce.Ack, PSN: 1}, nil) // of what was never sent
			p.say(c.answer, make([]byte, c.size))
			p.expect(c.want)
		})
	}
}

func TestReadsKeepToMaxReads(t *testing.T) {
	p := newPuppet(newHost(t, 8))
	add := verbs.SendRequest{Op: verbs.FetchAdd, Local: p.spans(0, 8)}
	p.post(p.q, add, add, add)
	// The third would come before the probes.
	for range 4 {
		require.Less(t, p.hear().PSN, verbs.PSN(2))
	}
	p.say(roce.Header{Opcode: roce.AtomicAck}, nil)
	for psn := p.hear().PSN; psn != 2; psn = p.hear().PSN {
		require.Less(t, psn, verbs.PSN(2))
	}
}
