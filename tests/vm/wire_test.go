package vm_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/verbs"
)

// pair is a connection across the tap link, with what each end's memory must hold.
type pair struct {
	requester, responder *handle
	local, remote        []byte
	mtu                  int
}

// eachWay runs a check with verbs/soft as the requester and as the responder, on both IP versions.
func eachWay(t *testing.T, tune func(*verbs.Attributes), check func(*testing.T, *pair)) {
	m := guest(t)
	for _, n := range []network{ipv4, ipv6} {
		for _, way := range []string{"soft to rxe", "rxe to soft"} {
			t.Run(n.name+"/"+way, func(t *testing.T) {
				p := &pair{requester: openSoft(t, n), responder: openEnd(t, m.agent, n.guest.Addr())}
				if way == "rxe to soft" {
					p.requester, p.responder = p.responder, p.requester
				}
				p.local = p.prepare(t, p.requester, p.responder, 1, tune)
				p.remote = p.prepare(t, p.responder, p.requester, 2, tune)
				check(t, p)
				p.checkMemory(t)
			})
		}
	}
}

// prepare connects an end and fills its memory with noise.
func (p *pair) prepare(t *testing.T, h, peer *handle, seed byte, tune func(*verbs.Attributes)) []byte {
	a := verbs.DefaultAttributes(h.Endpoint, peer.Endpoint)
	require.Equal(t, 4096, a.MTU)
	a.Timeout, a.RNRDelay = 2*time.Second, 10*time.Millisecond
	if tune != nil {
		tune(&a)
	}
	p.mtu = a.MTU
	call[bool](t, h, "Connect", a)
	memory := make([]byte, memoryBytes)
	_, err := rand.NewChaCha8([32]byte{seed}).Read(memory)
	require.NoError(t, err)
	call[int](t, h, "Store", memory)
	return memory
}

func (p *pair) checkMemory(t *testing.T) {
	require.True(t, bytes.Equal(p.local, call[[]byte](t, p.requester, "Load", memoryBytes)), "the requester's memory is wrong")
	require.True(t, bytes.Equal(p.remote, call[[]byte](t, p.responder, "Load", memoryBytes)), "the responder's memory is wrong")
}

// batch is requests that are posted together, each on bytes of its own, and the completions that they must give.
type batch struct {
	*pair
	used           int
	sends          []verbs.SendRequest
	receives       []verbs.RecvRequest
	sent, received []verbs.Completion
}

func halves(region verbs.Region, offset, size int) []verbs.Span {
	return []verbs.Span{region.Span(int64(offset), uint32(size/2)), region.Span(int64(offset+size/2), uint32(size-size/2))}
}

// add appends a request, and applies it to the expected memory.
func (b *batch) add(op verbs.Op, size int) *verbs.SendRequest {
	at, id := b.used, verbs.RequestID(len(b.sends)+1)
	b.used += size&^7 + 16
	local, remote := b.local[at:at+size], b.remote[at:at+size]
	r := verbs.SendRequest{
		ID: id, Op: op, Local: halves(b.requester.Region, at, size), Remote: b.responder.Region.Remote(int64(at)), Imm: 0x01020300 + uint32(id),
	}
	sent := verbs.Completion{ID: id, QP: b.requester.Endpoint.QP, Op: op}
	switch op {
	case verbs.Read:
		sent.Bytes = uint32(copy(local, remote))
	case verbs.FetchAdd, verbs.CompareSwap:
		old := binary.NativeEndian.Uint64(remote)
		r.Local, r.Operand, r.Compare = []verbs.Span{b.requester.Region.Span(int64(at), 8)}, 0xf1e2d3c4b5a69788, old^uint64(id%2)
		copy(local, remote)
		if op == verbs.FetchAdd {
			binary.NativeEndian.PutUint64(remote, old+r.Operand)
		} else if r.Compare == old {
			binary.NativeEndian.PutUint64(remote, r.Operand)
		}
	default:
		copy(remote, local)
		if op != verbs.Write {
			b.expectReceive(r, at, size)
		}
	}
	b.sends, b.sent = append(b.sends, r), append(b.sent, sent)
	return &b.sends[len(b.sends)-1]
}

func (b *batch) expectReceive(r verbs.SendRequest, at, size int) {
	c := verbs.Completion{ID: r.ID, QP: b.responder.Endpoint.QP, Op: verbs.Recv, Bytes: uint32(size)}
	if r.Op != verbs.Send {
		c.Imm, c.HasImm = r.Imm, true
	}
	if r.Op == verbs.WriteImm {
		c.Op = verbs.RecvWriteImm
	}
	b.receives = append(b.receives, verbs.RecvRequest{ID: r.ID, Local: halves(b.responder.Region, at, size+5)})
	b.received = append(b.received, c)
}

func (b *batch) run(t *testing.T) {
	b.responder.receive(t, b.receives...)
	b.requester.post(t, b.sends...)
	b.finish(t)
}

func (b *batch) finish(t *testing.T) {
	sent := b.requester.wait(t, len(b.sent))
	for i := range sent {
		if sent[i].Op != verbs.Read {
			sent[i].Bytes = 0 // it has no meaning
		}
	}
	require.Equal(t, b.sent, sent)
	if len(b.received) > 0 {
		require.Equal(t, b.received, b.responder.wait(t, len(b.received)))
	}
}

func TestSoftAndRXEMoveData(t *testing.T) {
	for _, op := range []verbs.Op{verbs.Write, verbs.WriteImm, verbs.Send, verbs.SendImm, verbs.Read} {
		t.Run(op.String(), func(t *testing.T) {
			eachWay(t, nil, func(t *testing.T, p *pair) {
				b := &batch{pair: p}
				for _, size := range []int{0, 1, 2, 3, 4, p.mtu - 1, p.mtu, p.mtu + 1, 2 * p.mtu, 3*p.mtu + 7, 25*p.mtu + 2} {
					b.add(op, size)
				}
				if at := b.used; op != verbs.Read {
					r := b.add(op, 61)
					r.Local, r.Inline = nil, p.local[at:at+61]
				}
				b.run(t)
			})
		})
	}
}

func TestSoftAndRXEDoAtomics(t *testing.T) {
	eachWay(t, nil, func(t *testing.T, p *pair) {
		b := &batch{pair: p}
		for range 4 { // with three to a round, compare-swaps match and miss in turn
			b.add(verbs.FetchAdd, 8)
			b.add(verbs.CompareSwap, 8)
			b.add(verbs.Write, 8)
		}
		b.run(t)
	})
}

func TestSoftAndRXEMixOperationsAcrossTheSequenceWrap(t *testing.T) {
	for _, mtu := range []int{256, 1024} {
		t.Run(fmt.Sprint("MTU ", mtu), func(t *testing.T) {
			const nearWrap = 1<<24 - 50
			eachWay(t, func(a *verbs.Attributes) { a.MTU, a.PSN, a.Remote.PSN = mtu, nearWrap, nearWrap }, func(t *testing.T, p *pair) {
				b, random := &batch{pair: p}, rand.New(rand.NewPCG(1, uint64(mtu)))
				for range queueDepth {
					op, size := verbs.Write+verbs.Op(random.IntN(int(verbs.CompareSwap))), 8
					if op < verbs.FetchAdd {
						size = random.IntN(memoryBytes/queueDepth - 16)
					}
					b.add(op, size)
				}
				b.run(t)
			})
		})
	}
}

func TestSoftAndRXEReportAMissingReceive(t *testing.T) {
	eachWay(t, func(a *verbs.Attributes) { a.RNRRetries = 2 }, func(t *testing.T, p *pair) {
		p.requester.post(t, verbs.SendRequest{Op: verbs.Send, Local: halves(p.requester.Region, 0, 2*p.mtu)})
		require.Equal(t, verbs.RNRRetryExceeded, p.requester.wait(t, 1)[0].Status)
	})
}

func TestSoftAndRXEWaitForALateReceive(t *testing.T) {
	eachWay(t, nil, func(t *testing.T, p *pair) {
		b := &batch{pair: p}
		b.add(verbs.Send, 2*p.mtu+1)
		b.add(verbs.FetchAdd, 8)
		p.requester.post(t, b.sends...)
		time.Sleep(50 * time.Millisecond) // lets it be turned away; a slow guest only makes the test easier
		p.responder.receive(t, b.receives...)
		b.finish(t)
	})
}

func TestSoftAndRXERefuseAWrongKey(t *testing.T) {
	eachWay(t, nil, func(t *testing.T, p *pair) {
		target := p.responder.Region.Remote(0)
		target.Key ^= 0x55
		p.requester.post(t, verbs.SendRequest{Op: verbs.Write, Local: halves(p.requester.Region, 0, 100), Remote: target})
		require.Equal(t, verbs.RemoteAccess, p.requester.wait(t, 1)[0].Status)
	})
}
