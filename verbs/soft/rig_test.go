package soft

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/soft/internal/roce"
	"github.com/warpbell/warpbell/verbs/soft/internal/udp"
)

// hung is how long a test waits for what must happen.
const hung = 30 * time.Second

var ipv4, ipv6 = netip.MustParseAddrPort("127.0.0.1:0"), netip.MustParseAddrPort("[::1]:0")

// host is a device with one of everything but queue pairs.
type host struct {
	t      testing.TB
	ctx    context.Context
	d      *device
	pd     verbs.PD
	cq     verbs.CQ
	mr     verbs.MR
	memory []byte
	verbs.Region
}

func newHost(t testing.TB, size int) *host { return newHostAt(t, Options{}, true, size) }

func newHostAt(t testing.TB, o Options, offload bool, size int) *host {
	d, err := open(o, offload)
	if o.Address == ipv6 && (errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.EAFNOSUPPORT)) {
		t.Skip("this host has no IPv6 loopback")
	}
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), hung)
	t.Cleanup(func() {
		cancel()
		require.NoError(t, d.Close())
	})
	h := &host{t: t, ctx: ctx, d: d, memory: make([]byte, size)}
	h.pd, err = d.NewPD()
	require.NoError(t, err)
	h.cq, err = d.NewCQ(4096)
	require.NoError(t, err)
	h.mr = h.register(h.memory, verbs.FullAccess)
	h.Region = h.mr.Region()
	return h
}

func (h *host) register(buf []byte, access verbs.Access) verbs.MR {
	m, err := h.pd.Register(buf, access)
	require.NoError(h.t, err)
	return m
}

func (h *host) newQP() verbs.QP {
	q, err := h.pd.NewQP(verbs.QPConfig{SendCQ: h.cq, SendDepth: 256, RecvDepth: 256, SendSpans: 3, RecvSpans: 3, MaxInline: 600})
	require.NoError(h.t, err)
	return q
}

func (h *host) spans(offset, size int) []verbs.Span {
	return []verbs.Span{h.Span(int64(offset), uint32(size))}
}

// connect joins a new queue pair of each host. Each tune is applied to both ends' attributes.
func connect(a, b *host, tune ...func(*verbs.Attributes)) (verbs.QP, verbs.QP) {
	qa, qb := a.newQP(), b.newQP()
	a.connect(qa, qb.Endpoint(), tune...)
	b.connect(qb, qa.Endpoint(), tune...)
	return qa, qb
}

func (h *host) connect(q verbs.QP, peer verbs.Endpoint, tune ...func(*verbs.Attributes)) {
	attributes := verbs.DefaultAttributes(q.Endpoint(), peer)
	for _, f := range tune {
		f(&attributes)
	}
	require.NoError(h.t, verbs.ConnectWith(q, attributes))
}

func (h *host) post(q verbs.QP, requests ...verbs.SendRequest) {
	h.t.Helper()
	_, err := q.PostSend(requests)
	require.NoError(h.t, err)
}

func (h *host) postRecv(q verbs.QP, requests ...verbs.RecvRequest) {
	h.t.Helper()
	_, err := q.PostRecv(requests)
	require.NoError(h.t, err)
}

func (h *host) wait(n int) []verbs.Completion {
	h.t.Helper()
	out := make([]verbs.Completion, n)
	for got := 0; got < n; {
		more, err := h.cq.Wait(h.ctx, out[got:])
		require.NoError(h.t, err, "after %d completions of %d", got, n)
		got += more
	}
	return out
}

func (h *host) expect(statuses ...verbs.Status) {
	h.t.Helper()
	for i, c := range h.wait(len(statuses)) {
		require.Equal(h.t, statuses[i].String(), c.Status.String(), "completion %d", i)
	}
}

func (h *host) expectEvent(event verbs.Event, number verbs.QPNumber) {
	h.t.Helper()
	got, err := h.d.NextEvent(h.ctx)
	require.NoError(h.t, err)
	require.Equal(h.t, &verbs.AsyncError{Event: event, QP: number}, got)
}

func (h *host) expectState(q verbs.QP, want verbs.State) {
	h.t.Helper()
	state, err := q.State()
	require.NoError(h.t, err)
	require.Equal(h.t, want, state)
}

// locked runs f while the device does nothing.
func (h *host) locked(f func()) {
	h.d.lock()
	defer h.d.unlock()
	f()
}

// filter shows keep each packet that comes to the host, and drops those that it refuses.
func (h *host) filter(keep func(*roce.Packet) bool) {
	h.locked(func() {
		h.d.deliver = func(datagram udp.Datagram) {
			var p roce.Packet
			if p.Parse(datagram.Data) && keep(&p) {
				h.d.accept(datagram)
			}
		}
	})
}

// faults are the chances of what may befall a packet.
type faults struct{ lose, duplicate, delay, corrupt float64 }

// afflict applies faults to what comes to the host, and returns their count, to be read under the device's lock.
func (h *host) afflict(f faults, seed uint64) *int {
	r, count := rand.New(rand.NewPCG(seed, 1)), new(int)
	strikes := func(chance float64) bool {
		if r.Float64() >= chance {
			return false
		}
		*count++
		return true
	}
	var held []udp.Datagram
	hold := func(datagram udp.Datagram) {
		datagram.Data = bytes.Clone(datagram.Data)
		held = append(held, datagram)
	}
	deliver := func(datagram udp.Datagram) {
		if strikes(f.corrupt) {
			datagram.Data[r.IntN(len(datagram.Data))] ^= byte(1 + r.IntN(255))
		}
		if strikes(f.duplicate) {
			hold(datagram)
		}
		if strikes(f.delay) {
			hold(datagram)
		} else if !strikes(f.lose) {
			h.d.accept(datagram)
		}
		if len(held) > 0 && r.IntN(4) == 0 {
			i := r.IntN(len(held))
			h.d.accept(held[i])
			held = append(held[:i], held[i+1:]...)
		}
	}
	h.locked(func() { h.d.deliver = deliver })
	return count
}

func fill(b []byte, seed byte) {
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
}

func isZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }
