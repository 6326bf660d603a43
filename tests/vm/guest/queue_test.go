package guest_test

import (
	"cmp"
	"context"
	"errors"
	"os"
	"runtime"
	"runtime/pprof"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/ibv"
)

func TestPostingAndPollingAllocateNothing(t *testing.T) {
	l := newLoop(t)
	sends := append(l.writes(3, l.region.Remote(8)),
		verbs.SendRequest{Op: verbs.SendImm, Inline: []byte("inline")},
		verbs.SendRequest{Op: verbs.FetchAdd, Local: []verbs.Span{l.region.Span(16, 8)}, Remote: l.region.Remote(24), Operand: 1})
	receives := []verbs.RecvRequest{{Local: []verbs.Span{l.region.Span(32, 8)}}}
	out := make([]verbs.Completion, len(sends)+len(receives))
	const runs = 50
	var failure error
	allocations := testing.AllocsPerRun(runs, func() {
		_, receiveErr := l.qp.PostRecv(receives)
		_, sendErr := l.qp.PostSend(sends)
		failure = cmp.Or(failure, receiveErr, sendErr)
		for got := 0; got < len(out) && failure == nil; {
			n, err := l.cq.Poll(out[got:])
			got, failure = got+n, cmp.Or(err, l.ctx.Err())
		}
	})
	require.NoError(t, failure)
	require.Zero(t, allocations)
	require.EqualValues(t, runs+1, l.memory[24], "the fetch-adds, with the one that warms up")

	receives = make([]verbs.RecvRequest, l.qp.Config().RecvDepth+1)
	require.Zero(t, testing.AllocsPerRun(runs, func() { _, failure = l.qp.PostRecv(receives) }))
	require.Equal(t, verbs.ErrQueueFull, failure)
}

func TestPollTakesMoreThanOneLibraryCallsWorth(t *testing.T) {
	l := newLoop(t)
	arrivals, err := l.device.NewCQ(depth)
	require.NoError(t, err)
	l.qp = l.connect(t, l.cq, arrivals)
	var want []verbs.Completion
	for id := range verbs.RequestID(depth) {
		_, err := l.qp.PostRecv([]verbs.RecvRequest{{ID: id}})
		require.NoError(t, err)
		l.do(t, verbs.SendRequest{Op: verbs.Send}) // Soft-RoCE completes a receive before it acknowledges the send
		want = append(want, verbs.Completion{ID: id, QP: l.qp.Endpoint().QP, Op: verbs.Recv})
	}
	out := make([]verbs.Completion, depth+1)
	n, err := arrivals.Poll(out)
	require.NoError(t, err)
	require.Equal(t, want, out[:n])
}

func TestWaitersHoldNoThreadAndEachGetOneCompletion(t *testing.T) {
	const waiters = 100
	l := newLoop(t)
	threads := pprof.Lookup("threadcreate").Count()
	var group errgroup.Group
	out := make([]verbs.Completion, waiters)
	for i := range out {
		group.Go(func() error {
			_, err := l.cq.Wait(l.ctx, out[i:i+1])
			return err
		})
		time.Sleep(time.Millisecond)
	}
	require.Less(t, pprof.Lookup("threadcreate").Count()-threads, waiters/2)

	post(t, l.qp, l.writes(waiters, l.region.Remote(8))...)
	require.NoError(t, group.Wait())
	seen := map[verbs.RequestID]bool{}
	for _, c := range out {
		require.NoError(t, c.Err())
		seen[c.ID] = true
	}
	require.Len(t, seen, waiters)
}

func TestWaitsHonourTheirContext(t *testing.T) {
	l := newLoop(t)
	ctx, cancel := context.WithTimeout(l.ctx, 20*time.Millisecond)
	defer cancel()
	_, err := l.cq.Wait(ctx, make([]verbs.Completion, 1))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	_, err = l.device.NextEvent(ctx)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	for _, request := range l.writes(200, l.region.Remote(8)) { // a lost wake-up would hang one of these
		l.do(t, request)
	}
}

func TestOverflowRaisesAnEventAndEndsWaits(t *testing.T) {
	l := newLoop(t)
	cq, err := l.device.NewCQ(1)
	require.NoError(t, err)
	qp := l.connect(t, cq, cq)
	post(t, qp, l.writes(cq.Entries()+3, l.region.Remote(8))...)
	event, err := l.device.NextEvent(l.ctx)
	require.NoError(t, err)
	require.Equal(t, verbs.CQOverflow, event.Event)
	for err == nil {
		_, err = cq.Wait(l.ctx, make([]verbs.Completion, 1))
	}
	require.ErrorAs(t, err, &event)
	require.Equal(t, verbs.CQOverflow, event.Event)
	require.NoError(t, errors.Join(qp.Close(), cq.Close()))
}

func TestCloseDuringUseIsAnError(t *testing.T) {
	for range 5 {
		l := newLoop(t)
		writes, out := l.writes(1, l.region.Remote(8)), make([]verbs.Completion, 1)
		uses := []func() error{
			func() error {
				_, err := l.qp.PostSend(writes)
				_, waited := l.cq.Wait(l.ctx, out)
				return cmp.Or(err, waited)
			},
			func() error { _, err := l.qp.State(); return err },
			func() error { _, err := l.device.NextEvent(l.ctx); return err },
			func() error {
				mr, err := l.pd.Register(l.memory, 0)
				if err != nil {
					return err
				}
				return mr.Close()
			},
		}
		ended := make(chan error)
		for _, use := range uses {
			go func() {
				var err error
				for ; err == nil; runtime.Gosched() {
					err = use()
				}
				ended <- err
			}()
		}
		time.Sleep(20 * time.Millisecond)
		require.NoError(t, l.device.Close())
		for range uses {
			require.ErrorIs(t, <-ended, verbs.ErrClosed)
		}
	}
}

func TestCloseLeavesNothingBehind(t *testing.T) {
	inGuest(t)
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(entries)
	}
	require.NoError(t, newLoop(t).device.Close()) // the library and Go's poller keep some for good
	before := descriptors()
	for range 3 {
		require.NoError(t, newLoop(t).device.Close())
		_, err := ibv.Open(ibv.Options{Port: 2})
		require.Error(t, err)
	}
	require.Equal(t, before, descriptors())
	shell(t, `[ -z "$(rdma resource show mr; rdma resource show cq | grep -v ib_core || true)" ]`)
}
