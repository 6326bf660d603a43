package soft

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/soft/internal/roce"
	"github.com/warpbell/warpbell/verbs/soft/internal/udp"
)

func readRequest(psn verbs.PSN, remote verbs.Remote, length uint32) roce.Header {
	return roce.Header{Opcode: roce.ReadRequest, PSN: psn, Remote: remote, Length: length}
}

// hearRead expects the answer to a read of whole packets.
func (p *puppet) hearRead(psn verbs.PSN, data []byte) {
	p.t.Helper()
	for ; len(data) > 0; psn, data = psn+1, data[puppetMTU:] {
		got := p.hear()
		require.Equal(p.t, psn, got.PSN)
		require.Equal(p.t, data[:puppetMTU], got.Payload)
	}
}

func TestDuplicateReadMustLieInAnEarlierOne(t *testing.T) {
	const mtu = puppetMTU
	p := newPuppet(newHost(t, 4*mtu))
	p.locked(func() { fill(p.memory, 1) })
	otherKey, badKey := p.register(p.memory, verbs.RemoteRead).Region().Remote(mtu), p.Remote(mtu)
	badKey.Key++
	p.say(readRequest(0, p.Remote(mtu), 2*mtu), nil)
	p.hearRead(0, p.memory[mtu:3*mtu])
	for _, stray := range []roce.Header{
		readRequest(0, badKey, 1), readRequest(0, otherKey, 1),
		readRequest(roce.Mask24, p.Remote(mtu), 1), readRequest(1, p.Remote(mtu), 2*mtu),
		readRequest(0, p.Remote(mtu-1), 1), readRequest(0, p.Remote(mtu+1), 2*mtu), readRequest(0, p.Remote(mtu), 3*mtu),
	} {
		p.say(stray, nil)
	}
	p.say(readRequest(1, p.Remote(2*mtu), mtu), nil)
	p.hearRead(1, p.memory[2*mtu:3*mtu])
}

func TestAllOutstandingReadsCanBeRepeated(t *testing.T) {
	p := newPuppet(newHost(t, puppetMTU))
	for _, first := range []verbs.PSN{0, 1} {
		for psn := first; psn <= maxReads; psn++ {
			p.say(readRequest(psn, p.Remote(0), puppetMTU), nil)
			p.hearRead(psn, p.memory)
		}
	}
}

func TestOneLongDuplicateIsAnsweredInABatch(t *testing.T) {
	const long = (readChunk + 1) * puppetMTU
	p := newPuppet(newHost(t, long))
	whole, rest := readRequest(0, p.Remote(0), long), readRequest(1, p.Remote(puppetMTU), long-puppetMTU)
	p.say(whole, nil)
	p.hearRead(0, p.memory)
	for range 2 {
		p.locked(func() {
			for _, h := range []roce.Header{whole, whole, whole, rest} {
				p.d.accept(udp.Datagram{Data: p.packet(h, nil), From: p.local})
			}
			p.d.finishBatch()
		})
		p.hearRead(0, p.memory)
		p.hearRead(1, p.memory[puppetMTU:])
	}
}
