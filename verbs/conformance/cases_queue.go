package conformance

import (
	"slices"

	"github.com/warpbell/warpbell/verbs"
)

var postCases = []behaviour{
	{"empty-batch", "Posting no requests succeeds, and does nothing.", onPair(func(a, _ *end) {
		a.post()
		n, err := a.qp.PostRecv(nil)
		holds(n == 0 && err == nil, "PostRecv of nothing gave %d, %v", n, err)
		a.works()
	})},
	{"unknown-operation", "A request that is no operation of a send queue is refused.", onPair(func(a, _ *end) {
		for _, op := range []verbs.Op{0, verbs.Recv, verbs.RecvWriteImm, 200} {
			a.refuses(a.request(op, 0, 0, 8), verbs.ErrInvalid)
		}
		a.works()
	})},
	{"too-many-spans", "A request with more spans than the queue pair allows is refused.", onPair(func(a, _ *end) {
		a.refuses(withLocal(a.write(0, 0, 0), slices.Repeat(a.mem.spans(0, 1), a.qp.Config().SendSpans+1)...), verbs.ErrInvalid)
		a.works()
	})},
	{"too-many-receive-spans", "A receive with more spans than the queue pair allows is refused.", onPair(func(a, b *end) {
		b.refusesReceive(verbs.ErrInvalid, slices.Repeat(b.mem.spans(0, 1), b.qp.Config().RecvSpans+1)...)
		b.receiveAt(100, 8, 1)
		a.do(a.send(0, 8))
	})},
	{"stops-at-invalid", "Of a batch, the requests before an invalid one are carried out, and those after it are not.", onPair(func(a, _ *end) {
		batch := a.writes(4)
		batch[2].Op = 0
		n, err := a.qp.PostSend(batch)
		refused(err, "posting an invalid request", verbs.ErrInvalid)
		holds(n == 2, "PostSend took %d requests; want 2", n)
		a.succeed(batch[:2]...)
		a.works()
	})},
	{"requests-not-kept", "A batch and its lists of spans may be reused as soon as PostSend returns.", onPair(func(a, b *end) {
		q := a.send(0, 100)
		batch := []request{withLocal(q, slices.Clone(q.Local)...)}
		a.post(batch...)
		batch[0].Local[0] = a.mem.span(500, 50)
		batch[0] = a.write(0, 1000, 8)
		a.linger()
		b.receiveAt(0, 100, 1)
		a.succeed(q)
	})},
	{"receives-not-kept", "A receive's list of spans may be reused as soon as PostRecv returns.", onPair(func(a, b *end) {
		spans := b.mem.spans(0, 100)
		b.receive(spans...)
		b.receives[0].Local = slices.Clone(spans)
		spans[0] = b.mem.span(500, 100)
		a.do(a.send(0, 100))
	})},
}

var fullCases = []behaviour{
	{"send-queue", "A send queue takes its depth in requests, and then returns ErrQueueFull, bare.", onStalled(func(a *end) {
		a.fill()
		a.refuses(a.write(0, 0, 8), verbs.ErrQueueFull)
		a.isIn(verbs.ReadyToSend)
	})},
	{"send-queue-drains", "A send queue that was full carries out what it took, nothing else, and then takes more.", onPair(func(a, b *end) {
		blocked := a.send(0, 8)
		a.post(blocked)
		taken := a.fillFrom(1)
		b.receiveAt(memoryBytes-100, 8, 1)
		a.succeed(blocked)
		a.succeed(taken...)
		a.settle()
		a.do(a.writes(depth)...)
	})},
	{"send-queue-flushes", "A full send queue flushes exactly the requests that it took.", onStalled(func(a *end) {
		taken := a.fill()
		a.moveTo(verbs.Error)
		a.willFlush(taken...)
	})},
	{"receive-queue", "A receive queue takes its depth in requests, refuses more, and has room again once one is used.", onPair(func(a, b *end) {
		room := b.qp.Config().RecvDepth
		batch := make([]verbs.RecvRequest, overfill(room))
		for i := range batch {
			batch[i] = verbs.RecvRequest{ID: b.newID(), Local: b.mem.spans(8*i, 8)}
		}
		n, err := b.qp.PostRecv(batch)
		checkFull(n, err, room, len(batch))
		b.receives = batch[:n]
		a.do(a.send(0, 8))
		b.receiveAt(0, 8, 1)
	})},
	{"unsignalled-are-freed", "A signalled completion frees the places of the unsignalled requests before it.", onPair(func(a, _ *end) {
		for range 4 {
			batch := a.writes(a.qp.Config().SendDepth)
			for i := range batch[1:] {
				batch[i].Unsignalled = true
			}
			a.do(batch...)
		}
	})},
	{"rings-wrap", "Send, receive and completion queues keep their order as they wrap round.", func(r *rig) {
		sends, receives := r.newQueue(depth), r.newQueue(depth)
		a, b := r.newSide().newEndOn(sends, sends), r.newSide().newEndOn(receives, receives)
		link(a, b)
		const batch = 7 // shares no factor with a ring's size
		for round := range 20 {
			b.receiveAt(round*batch*8, 8, batch)
			for i := range batch {
				a.start(a.send(round+i, 8))
			}
			r.settle()
		}
	}},
	{"depth-of-one", "A queue pair of depth one works, a request at a time.", onEnds(func(a, b *end) {
		link(a, b)
		for i := range 5 {
			b.receiveAt(8*i, 8, 1)
			a.do(a.send(i, 8))
		}
	}, func(c *verbs.QPConfig) { c.SendDepth, c.RecvDepth = 1, 1 })},
	{"completion-queue-holds", "A completion queue holds as many completions as it says.", func(r *rig) {
		q := r.newQueue(8)
		a, b := r.newSide().newEnd(), r.newSide().newEndOn(q, q, func(c *verbs.QPConfig) { c.RecvDepth = q.Entries() })
		link(a, b)
		b.receiveAt(0, 8, q.Entries())
		for i := range q.Entries() {
			a.start(a.send(i, 8))
			a.sendQ.drain()
		}
	}},
	{"completion-queue-overflows", "A completion queue that overflows raises an event.", func(r *rig) {
		q := r.newQueue(4)
		q.abandoned = true
		count := 2*q.Entries() + 2
		a, b := r.newSide().newEndOn(q, q, func(c *verbs.QPConfig) { c.SendDepth = count }), r.newSide().newEnd()
		link(a, b)
		b.mem.undefined(0, 8*count)
		a.post(a.writes(count)...)
		r.awaitEvent(verbs.CQOverflow)
		must(b.qp.Close(), "closing a queue pair")
		must(b.mem.mr.Close(), "closing a region")
	}},
}

// overfill is more requests than a queue can take: a device may round its depth up without saying so.
func overfill(room int) int { return 2*room + 16 }

func checkFull(n int, err error, room, offered int) {
	refused(err, "overfilling a queue", verbs.ErrQueueFull)
	holds(err == verbs.ErrQueueFull, "ErrQueueFull is wrapped: %v", err) //nolint:errorlint // being bare is the rule
	holds(n >= room && n < offered, "a queue with room for %d requests took %d of %d", room, n, offered)
}

// fill posts writes until the send queue is full, and returns those that it took.
func (e *end) fill() []request { return e.fillFrom(0) }

func (e *end) fillFrom(used int) []request {
	room := e.qp.Config().SendDepth - used
	batch := e.writes(overfill(room))
	n, err := e.qp.PostSend(batch)
	checkFull(n, err, room, len(batch))
	return batch[:n]
}
