package conformance

import (
	"context"
	"math"
	"time"

	"github.com/warpbell/warpbell/verbs"
)

// long is a message of several packets at any MTU.
const long = 3*4096 + 1

var orderCases = []behaviour{
	{"completions", "A send queue completes in the order of posting, whatever the operations and sizes.", onPair(func(a, b *end) {
		b.receiveAt(30000, 8, 1)
		a.do(a.read(0, 0, long), a.write(15000, 15000, 1), a.send(15000, 8), a.write(16000, 16000, long), a.read(31000, 31000, 1))
	})},
	{"receives", "Messages take receives in the order of posting, not by size or kind.", onPair(func(a, b *end) {
		b.receiveAt(1000, 500, 1)
		b.receiveAt(0, 100, 3)
		a.do(a.send(0, 1), withImm(a.write(10, 2000, 8), 1), a.send(20, 100), withImm(a.send(30, 2), 2))
	})},
	{"write-after-write", "Of two writes to one place, the later one stays.", onPair(func(a, _ *end) {
		a.do(a.write(0, 0, long), a.write(20000, long-8, 8))
	})},
	{"read-after-write", "A read sees the write before it, with no fence.", onPair(func(a, _ *end) {
		a.do(a.write(0, 0, long), a.read(20000, long-64, 64))
	})},
	{"atomic-after-write", "An atomic sees the write before it, with no fence.", onPair(func(a, _ *end) {
		a.do(a.write(0, 0, long), a.fetchAdd(20000, long-9, 3))
	})},
	{"read-after-atomic", "A read sees the atomic before it, with no fence.", onPair(func(a, _ *end) {
		a.do(a.fetchAdd(0, 0, 3), a.read(8, 0, 8))
	})},
	{"send-covers-write", "When a receive completes, the writes before its send are in memory.", onPair(func(a, b *end) {
		b.receiveAt(20000, 8, 1)
		a.start(unsignalled(a.write(0, 0, long)), a.send(0, 8))
		b.recvQ.drain()
		b.checkMemory()
	})},
	{"immediate-covers-write", "When an immediate is delivered, all of its write is in memory.", onPair(func(a, b *end) {
		b.receive()
		a.start(withImm(a.write(0, 0, memoryBytes), someImm))
		b.recvQ.drain()
		b.checkMemory()
	})},
	{"fence-forwards-read", "A fenced write sends what the read before it fetched.", onPair(func(a, _ *end) {
		a.do(a.read(0, 0, long), fenced(a.write(0, 16000, long)))
	})},
	{"fence-protects-read", "A fenced write does not change what the read before it returns.", onPair(func(a, _ *end) {
		a.do(a.read(0, 0, long), fenced(a.write(20000, long-64, 64)))
	})},
	{"fence-after-atomic", "A fenced send carries the result of the atomic before it.", onPair(func(a, b *end) {
		b.receiveAt(100, 8, 1)
		a.do(a.fetchAdd(0, 0, 1), fenced(a.send(0, 8)))
	})},
	{"fence-alone", "A fence with nothing to wait for holds nothing back.", onPair(func(a, _ *end) {
		a.do(fenced(a.write(0, 0, 8)), fenced(a.read(8, 8, 8)))
	})},
	{"source-free-after-completion", "A source may be changed once its request has completed.", onPair(func(a, _ *end) {
		for i := range 8 {
			a.mem.setWord(0, someWord+uint64(i))
			a.do(a.write(0, 8*i, 8))
		}
	})},
}

var completionCases = []behaviour{
	{"identifiers", "All 64 bits of a request's ID come back, and IDs need not differ.", onPair(func(a, _ *end) {
		batch := a.writes(4)
		for i, id := range []verbs.RequestID{math.MaxUint64, 0, 1 << 63, 1 << 63} {
			batch[i].ID = id
		}
		a.do(batch...)
	})},
	{"unsignalled-is-silent", "An unsignalled request that succeeds takes effect, and gives no completion.", onPair(func(a, _ *end) {
		a.do(unsignalled(a.write(0, 0, 8)), unsignalled(a.read(8, 8, 8)), a.write(16, 16, 8))
	})},
	{"unsignalled-send-is-received", "An unsignalled send goes out with nothing behind it, and its receive completes.", onPair(func(a, b *end) {
		b.receiveAt(0, 8, 1)
		a.do(unsignalled(a.send(0, 8)))
		a.staysQuiet()
	})},
	{"unsignalled-failure", "An unsignalled request that fails gives a completion.", onPair(func(a, _ *end) {
		a.fails(unsignalled(a.doomed()), verbs.RemoteAccess)
	})},
	{"separate-queues", "Sends complete on the send CQ, and receives on the receive CQ.", func(r *rig) {
		a, b := r.newSide().newEndOn(r.newQueue(depth), r.newQueue(depth)), r.newSide().newEnd()
		link(a, b)
		a.receiveAt(0, 8, 1)
		b.receiveAt(0, 8, 1)
		a.start(a.send(100, 8))
		b.start(b.send(100, 8))
	}},
	{"poll-empty", "Polling an empty queue returns nothing, without waiting.", func(r *rig) {
		r.newQueue(1).checkEmpty()
	}},
	{"poll-in-parts", "Poll gives no more than there is room for, and keeps the rest.", onPair(func(a, _ *end) {
		a.start(a.writes(7)...)
		for len(a.sendQ.due) > 0 {
			a.sleep(time.Millisecond, "polling")
			n, err := a.sendQ.Poll(nil)
			holds(n == 0 && err == nil, "Poll with no room gave %d, %v", n, err)
			var out [4]verbs.Completion
			n, err = a.sendQ.Poll(out[:3])
			must(err, "polling")
			holds(n <= 3 && out[3] == verbs.Completion{}, "Poll went beyond room for 3 completions")
			for _, c := range out[:n] {
				a.sendQ.accept(c)
			}
		}
	})},
	{"wait-wakes", "A Wait that is asleep wakes for a completion.", onPair(func(a, b *end) {
		b.receiveAt(0, 8, 1)
		var c verbs.Completion
		join := spawn(func() { c = b.recvQ.next("a receive") })
		a.linger()
		a.start(a.send(0, 8))
		join()
		b.recvQ.accept(c)
	})},
	{"wait-cancelled", "Wait ends with its context's error, and the queue works on.", onPair(func(a, _ *end) {
		ctx, cancel := context.WithTimeout(a.ctx, 5*time.Millisecond)
		defer cancel()
		refused(errOf(a.sendQ.Wait(ctx, make([]verbs.Completion, 1))), "waiting past a deadline", context.DeadlineExceeded)
		a.works()
	})},
	{"no-event-on-success", "Traffic that succeeds raises no event, and NextEvent ends with its context's error.", onPair(func(a, _ *end) {
		a.works()
		ctx, cancel := context.WithTimeout(a.ctx, 5*time.Millisecond)
		defer cancel()
		event, err := a.dev.NextEvent(ctx)
		holds(event == nil, "unexpected event: %v", event)
		refused(err, "waiting past a deadline", context.DeadlineExceeded)
	})},
}
