package soft

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/verbs"
)

// BenchmarkStream posts requests one at a time, with many outstanding, all on the same memory: as perftest and
// ucx_perftest do.
func BenchmarkStream(b *testing.B) {
	for _, c := range []struct {
		name string
		op   verbs.Op
		size int
	}{
		{"write-8B", verbs.Write, 8}, {"write-4KiB", verbs.Write, 4 << 10}, {"write-1MiB", verbs.Write, 1 << 20},
		{"read-1MiB", verbs.Read, 1 << 20}, {"fetch-add", verbs.FetchAdd, 8},
	} {
		b.Run(c.name, func(b *testing.B) {
			from, to := newHost(b, c.size), newHost(b, c.size)
			fill(from.memory, 1)
			q, _ := connect(from, to)
			request := []verbs.SendRequest{{Op: c.op, Local: from.spans(0, c.size), Remote: to.Remote(0)}}
			out, depth := make([]verbs.Completion, 64), q.Config().SendDepth
			b.SetBytes(int64(c.size))
			b.ResetTimer()
			for posted, done := 0, 0; done < b.N; {
				for ; posted < min(b.N, done+depth); posted++ {
					if _, err := q.PostSend(request); err != nil {
						b.Fatal(err)
					}
				}
				n, err := from.cq.Poll(out)
				if err != nil || n > 0 && out[n-1].Status != verbs.Success {
					b.Fatal(err, out[:n])
				}
				done += n
			}
		})
	}
}

// BenchmarkOneWay is half the round trip of an 8-byte write. Each end watches its memory and polls its queue.
func BenchmarkOneWay(b *testing.B) {
	x, y := newHost(b, 16), newHost(b, 16)
	qx, qy := connect(x, y)
	rounds := uint64(b.N+1) / 2
	play := func(h, peer *host, q verbs.QP, lead uint64) error {
		request, out := []verbs.SendRequest{{Op: verbs.Write, Inline: h.memory[8:], Remote: peer.Remote(0)}}, make([]verbs.Completion, 8)
		for i := uint64(1); i <= rounds; i++ {
			for word(h.memory).Load()+lead < i {
				if runtime.GOMAXPROCS(0) == 1 {
					runtime.Gosched()
				}
				if _, err := h.cq.Poll(out); err != nil {
					return err
				}
			}
			word(h.memory[8:]).Store(i)
			request[0].Unsignalled = i%16 != 0
			if _, err := q.PostSend(request); err != nil {
				return err
			}
			if _, err := h.cq.(*cq).take(out); err != nil {
				return err
			}
		}
		return nil
	}
	failed := make(chan error, 2)
	b.ResetTimer()
	go func() { failed <- play(x, y, qx, 1) }()
	go func() { failed <- play(y, x, qy, 0) }()
	require.NoError(b, <-failed)
	require.NoError(b, <-failed)
}
