package soft

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/soft/internal/roce"
)

// script is random requests from a to b, and what they must leave behind. No two share memory, but for the atomics,
// which all work on b's first word, so that each one's answer tells how many were applied before it.
type script struct {
	a, b             *host
	r                *rand.Rand
	used             int
	wantA, wantB     []byte
	sends            []verbs.SendRequest
	receives         []verbs.RecvRequest
	sendsDone, taken []verbs.Completion
}

// split cuts memory into three spans, in reverse order of address, and returns the spans' bytes in want.
func (s *script) split(h *host, want []byte, at, size int) (spans []verbs.Span, pieces [][]byte) {
	for i := range 3 {
		n := size
		if i < 2 {
			n = s.r.IntN(size + 1)
		}
		size -= n
		spans, pieces = append(spans, h.Span(int64(at+size), uint32(n))), append(pieces, want[at+size:][:n])
	}
	return spans, pieces
}

func spread(pieces [][]byte, data []byte) {
	for _, piece := range pieces {
		data = data[copy(piece, data):]
	}
}

func (s *script) add(qa, qb verbs.QPNumber, mtu int, last bool) {
	r := verbs.SendRequest{
		ID: verbs.RequestID(len(s.sends)), Op: verbs.Op(1 + s.r.IntN(7)), Imm: s.r.Uint32(),
		Unsignalled: !last && s.r.IntN(3) == 0, Fence: s.r.IntN(10) == 0,
	}
	size := []int{0, 1 + s.r.IntN(600), mtu, 2 * mtu, s.r.IntN(5 * mtu), s.r.IntN(5 * mtu), s.r.IntN(35 * mtu)}[s.r.IntN(7)]
	if r.Op > verbs.Read {
		size = wordSize
	}
	at := s.used
	s.used += size + 1
	var local [][]byte
	r.Local, local = s.split(s.a, s.wantA, at, size)
	r.Remote = s.b.Remote(int64(at))
	data := bytes.Join(local, nil)
	if r.Op < verbs.Read && size <= 600 && s.r.IntN(2) == 0 {
		r.Local, r.Inline = nil, data
	}
	done := verbs.Completion{ID: r.ID, QP: qa, Op: r.Op}
	taken := verbs.Completion{ID: r.ID, QP: qb, Op: verbs.Recv, Bytes: uint32(size)}
	if r.Op == verbs.WriteImm || r.Op == verbs.SendImm {
		taken.Imm, taken.HasImm = r.Imm, true
	}
	switch r.Op {
	case verbs.Write:
		copy(s.wantB[at:], data)
	case verbs.WriteImm:
		copy(s.wantB[at:], data)
		taken.Op = verbs.RecvWriteImm
		s.receives, s.taken = append(s.receives, verbs.RecvRequest{ID: r.ID}), append(s.taken, taken)
	case verbs.Send, verbs.SendImm:
		spans, pieces := s.split(s.b, s.wantB, at, size)
		spread(pieces, data)
		s.receives, s.taken = append(s.receives, verbs.RecvRequest{ID: r.ID, Local: spans}), append(s.taken, taken)
	case verbs.Read:
		spread(local, s.wantB[at:][:size])
		done.Bytes = uint32(size)
	default:
		spread(local, s.wantB[:wordSize])
		value := binary.NativeEndian.Uint64(s.wantB)
		r.Remote, r.Operand, r.Compare, done.Bytes = s.b.Remote(0), s.r.Uint64(), value+s.r.Uint64N(2), wordSize
		if r.Op == verbs.FetchAdd {
			value += r.Operand
		} else if r.Compare == value {
			value = r.Operand
		}
		binary.NativeEndian.PutUint64(s.wantB, value)
	}
	if s.sends = append(s.sends, r); !r.Unsignalled {
		s.sendsDone = append(s.sendsDone, done)
	}
}

func runScript(t *testing.T, address netip.AddrPort, offload bool, f faults, seed uint64) {
	const requests = 200
	mtu := []int{4096, 256, 1024}[seed%3]
	o := Options{Address: address, MTU: mtu}
	a, b := newHostAt(t, o, offload, requests*8*mtu), newHostAt(t, o, offload, requests*8*mtu)
	fill(a.memory, 1)
	fill(b.memory, 2)
	struckA, struckB := a.afflict(f, seed), b.afflict(f, seed+1000)
	qa, qb := connect(a, b, func(attributes *verbs.Attributes) {
		const nearWrap = roce.Mask24 - 100
		attributes.PSN, attributes.Remote.PSN, attributes.MaxReads = nearWrap, nearWrap, []int{1, 4, maxReads, 2}[seed%4]
	})
	s := script{a: a, b: b, r: rand.New(rand.NewPCG(seed, 2)), used: wordSize, wantA: bytes.Clone(a.memory), wantB: bytes.Clone(b.memory)}
	for i := range requests {
		s.add(qa.Endpoint().QP, qb.Endpoint().QP, mtu, i == requests-1)
	}

	// Each receive is posted only once the last has been taken, so the sender often finds none.
	a.post(qa, s.sends...)
	for i, r := range s.receives {
		b.postRecv(qb, r)
		require.Equal(t, s.taken[i], b.wait(1)[0])
	}
	require.Equal(t, s.sendsDone, a.wait(len(s.sendsDone)))
	require.True(t, bytes.Equal(s.wantA, a.memory), "the requester's memory")
	require.True(t, bytes.Equal(s.wantB, b.memory), "the responder's memory")

	require.Less(t, qa.(*qp).psn(qa.(*qp).posted), qa.(*qp).basePSN, "the PSN must wrap")
	require.NoError(t, b.d.Close())
	require.NoError(t, a.d.Close())
	require.Equal(t, f != faults{}, *struckA > 0 && *struckB > 0)
}

func TestEveryRequestAppliesOnce(t *testing.T) {
	seed := uint64(0)
	for _, network := range []struct {
		name string
		faults
	}{
		{"clean", faults{}},
		{"loss", faults{lose: 0.05}},
		{"duplication", faults{duplicate: 0.1}},
		{"reordering", faults{delay: 0.05}},
		{"corruption", faults{corrupt: 0.05}},
		{"everything", faults{0.05, 0.05, 0.03, 0.03}},
	} {
		for _, address := range []netip.AddrPort{ipv4, ipv6} {
			for _, offload := range []bool{true, false} {
				seed++
				seed := seed
				t.Run(fmt.Sprintf("%s/%s/offload=%t", network.name, address.Addr(), offload), func(t *testing.T) {
					t.Parallel()
					runScript(t, address, offload, network.faults, seed)
				})
			}
		}
	}
}
