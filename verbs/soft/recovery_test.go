package soft

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/soft/internal/roce"
)

func neverTimeOut(a *verbs.Attributes) { a.Timeout, a.Retries = 0, 0 }

func write(from, to *host, size int) verbs.SendRequest {
	return verbs.SendRequest{Op: verbs.Write, Local: from.spans(0, size), Remote: to.Remote(0)}
}

func TestDeadPeerExceedsRetries(t *testing.T) {
	const timeout, retries = 10 * time.Millisecond, 2
	a, b := newHost(t, 1<<20), newHost(t, 1<<20)
	b.filter(func(*roce.Packet) bool { return false })
	// Most of these find the window taken by the first.
	var qps []verbs.QP
	for range 20 {
		q, _ := connect(a, b, func(a *verbs.Attributes) { a.Timeout, a.Retries = timeout, retries })
		qps = append(qps, q)
	}
	start := time.Now()
	for _, q := range qps {
		a.post(q, write(a, b, 1<<20), write(a, b, 8))
	}
	for range qps {
		a.expect(verbs.RetryExceeded, verbs.Flushed)
		require.GreaterOrEqual(t, time.Since(start), (retries+1)*timeout)
	}
	a.expectState(qps[0], verbs.Error)
	a.locked(func() { require.Zero(t, qps[0].(*qp).path.flight) })
}

func TestProbesRecoverWithoutTheTimeout(t *testing.T) {
	for _, op := range []verbs.Op{verbs.Write, verbs.Read, verbs.FetchAdd} {
		for _, victim := range []string{"request", "answer"} {
			t.Run(fmt.Sprint(op, "/", victim), func(t *testing.T) {
				a, b := newHost(t, 8), newHost(t, 8)
				qa, _ := connect(a, b, neverTimeOut)
				seen := 0
				map[string]*host{"request": b, "answer": a}[victim].filter(func(*roce.Packet) bool { seen++; return seen > 2 })
				a.post(qa, verbs.SendRequest{Op: op, Local: a.spans(0, 8), Remote: b.Remote(0), Operand: 5})
				a.expect(verbs.Success)
				if op == verbs.FetchAdd {
					require.EqualValues(t, 5, word(b.memory).Load())
					require.True(t, isZero(a.memory), "the answer is that of the first try")
				}
			})
		}
	}
}

func TestDeadQueuePairsLeaveTheWindowToOthers(t *testing.T) {
	a, b := newHost(t, 1<<20), newHost(t, 1<<20)
	for range 3 {
		q, peer := connect(a, b, neverTimeOut)
		require.NoError(t, peer.Close())
		a.post(q, write(a, b, 1<<20))
	}
	live, _ := connect(a, b)
	a.post(live, write(a, b, 1<<20))
	require.Equal(t, verbs.Completion{QP: live.Endpoint().QP, Op: verbs.Write}, a.wait(1)[0])
}

func TestLiveQueuePairDoesNotWaitForADeadOnesProbe(t *testing.T) {
	a, b := newHost(t, 1<<20), newHost(t, 1<<20)
	q, peer := connect(a, b, neverTimeOut)
	require.NoError(t, peer.Close())
	a.post(q, write(a, b, 1<<20))
	dead := q.(*qp)
	require.Eventually(t, func() (probed bool) {
		a.locked(func() {
			if probed = dead.probedAt != 0; probed {
				dead.probeAt = a.d.now.add(2 * hung)
			}
		})
		return probed
	}, hung, time.Millisecond)
	live, _ := connect(a, b)
	a.post(live, write(a, b, 1<<20))
	a.expect(verbs.Success)
	a.locked(func() { require.Zero(t, dead.path.flight) })
}

func TestReceiverNotReady(t *testing.T) {
	const delay, retries = 2 * time.Millisecond, 3
	a, b := newHost(t, 8), newHost(t, 8)
	qa, qb := connect(a, b, func(a *verbs.Attributes) { a.RNRDelay, a.RNRRetries = delay, retries })
	start := time.Now()
	a.post(qa, write(a, b, 8), verbs.SendRequest{Op: verbs.Send}, write(a, b, 8))
	a.expect(verbs.Success, verbs.RNRRetryExceeded, verbs.Flushed)
	require.GreaterOrEqual(t, time.Since(start), retries*delay)
	b.expectState(qb, verbs.ReadyToSend)
}

func TestLostRefusalIsRepeated(t *testing.T) {
	a, b := newHost(t, 16), newHost(t, 8)
	qa, _ := connect(a, b)
	seen := 0
	a.filter(func(*roce.Packet) bool { seen++; return seen > 1 })
	a.post(qa, write(a, b, 16))
	a.expect(verbs.RemoteAccess)
}

// The probes are the first and the last request, and neither is the one refused.
func TestLostRefusalIsRepeatedForAnyPacket(t *testing.T) {
	a, b := newHost(t, 16), newHost(t, 8)
	qa, _ := connect(a, b)
	refusals := 0
	a.filter(func(p *roce.Packet) bool {
		if !p.Syndrome.IsAck() {
			refusals++
		}
		return refusals > 2 // the first, and the one that the third request draws
	})
	a.post(qa, write(a, b, 8), write(a, b, 16), write(a, b, 8))
	a.expect(verbs.Success, verbs.RemoteAccess, verbs.Flushed)
}

func TestFenceHoldsAWriteUntilTheReadIsAnswered(t *testing.T) {
	a, b := newHost(t, 16), newHost(t, 8)
	copy(b.memory, "original")
	qa, _ := connect(a, b)
	seen := 0
	a.filter(func(*roce.Packet) bool { seen++; return seen > 1 }) // so that the read runs again
	a.post(qa, verbs.SendRequest{Op: verbs.Read, Local: a.spans(0, 8), Remote: b.Remote(0)},
		verbs.SendRequest{Op: verbs.Write, Inline: []byte("replaced"), Remote: b.Remote(0), Fence: true})
	a.expect(verbs.Success, verbs.Success)
	require.Equal(t, "original", string(a.memory[:8]))
	require.Equal(t, "replaced", string(b.memory))
}

// The receiver's socket holds far less than the senders' first windows together.
func TestIncast(t *testing.T) {
	const senders, qps, size = 12, 16, 96 << 10
	for _, offload := range []bool{true, false} {
		t.Run(fmt.Sprint("offload=", offload), func(t *testing.T) {
			sink := newHostAt(t, Options{}, offload, wordSize+senders*qps*size)
			sink.limitBuffer(208 << 10)
			arrived := 0
			sink.filter(func(*roce.Packet) bool { arrived++; return true })
			hosts, all := make([]*host, senders), make([]verbs.QP, senders*qps)
			for i := range hosts {
				hosts[i] = newHostAt(t, Options{}, offload, size+qps*wordSize)
				fill(hosts[i].memory, byte(i))
			}
			for i := range all {
				all[i], _ = connect(hosts[i%senders], sink)
			}
			sink.d.receiving.Lock()
			for i, q := range all {
				h := hosts[i%senders]
				h.post(q, verbs.SendRequest{Op: verbs.Write, Local: h.spans(0, size), Remote: sink.Remote(int64(wordSize + i*size)), Unsignalled: true},
					verbs.SendRequest{Op: verbs.FetchAdd, Local: h.spans(size+i/senders*wordSize, wordSize), Remote: sink.Remote(0), Operand: 1})
			}
			sink.d.receiving.Unlock()
			for _, h := range hosts {
				h.expect(slices.Repeat([]verbs.Status{verbs.Success}, qps)...)
			}
			require.EqualValues(t, len(all), binary.NativeEndian.Uint64(sink.memory))
			for i := range all {
				require.True(t, bytes.Equal(hosts[i%senders].memory[:size], sink.memory[wordSize+i*size:][:size]), "queue pair %d", i)
			}
			require.NoError(t, sink.d.Close())
			needed := len(all) * (size/roce.MaxMTU + 1)
			t.Logf("%d packets came for %d", arrived, needed)
			require.Less(t, arrived, 2*needed, "most of the receiver's work was wasted")
		})
	}
}
