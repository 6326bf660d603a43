package conformance

import (
	"time"

	"github.com/warpbell/warpbell/verbs"
)

// noticeable is a delay that a case can tell from none. Only lower bounds are checked, and at half their value, as a
// coarse timer may fire early.
const noticeable = 40 * time.Millisecond

func rnrRetries(n int) tune { return func(at *verbs.Attributes) { at.RNRRetries = n } }

// impatient suits only cases that expect a timeout: on a busy machine it may come at any time.
func impatient(at *verbs.Attributes) { at.Timeout, at.Retries = 4*time.Millisecond, 1 }

// lateReceive posts requests of which the first needs a receive, and gives it one only after a while.
func lateReceive(a *end, size int, requests ...request) {
	a.post(requests...)
	a.linger()
	a.noCompletions()
	a.peer.receiveAt(0, size, 1)
	a.succeed(requests...)
	a.settle()
}

func takesAtLeast(least time.Duration, step func()) {
	start := time.Now()
	step()
	took := time.Since(start)
	holds(took >= least/2, "the request failed after %v; want at least %v", took, least)
}

var rnrCases = []behaviour{
	{"no-retries", "With no RNR retries, a send that finds no receive fails.", onPair(func(a, _ *end) {
		a.fails(a.send(0, 8), verbs.RNRRetryExceeded)
	}, rnrRetries(0))},
	{"retries-run-out", "Six RNR retries are a finite number.", onPair(func(a, _ *end) {
		a.fails(a.send(0, 8), verbs.RNRRetryExceeded)
	}, rnrRetries(6))},
	{"endless", "With endless RNR retries, a send waits for a receive, and is then delivered.", onPair(func(a, _ *end) {
		lateReceive(a, 8, a.send(0, 8))
	})},
	{"long-send", "A send of several packets that had to wait is delivered whole, and once.", onPair(func(a, b *end) {
		lateReceive(a, 4*a.mtu(), a.send(0, 3*a.mtu()+1))
		b.receiveAt(0, 4*a.mtu(), 1)
		a.staysQuiet()
	})},
	{"write-immediate-fails", "A write with immediate needs a receive, as a send does.", onPair(func(a, b *end) {
		b.mem.undefined(0, 8)
		a.fails(withImm(a.write(0, 0, 8), someImm), verbs.RNRRetryExceeded)
	}, rnrRetries(0))},
	{"write-immediate-resumes", "A long write whose last packet had to wait for a receive arrives whole.", onPair(func(a, _ *end) {
		lateReceive(a, 8, withImm(a.write(0, 100, 2*a.mtu()+9), someImm))
	})},
	{"holds-back-later", "No request overtakes a send that waits for a receive.", onPair(func(a, b *end) {
		requests := []request{a.send(0, 8), a.write(100, 100, 8), a.read(200, 200, 8)}
		a.post(requests...)
		a.staysQuiet()
		b.receiveAt(0, 8, 1)
		a.succeed(requests...)
	})},
	{"repeats-nothing-earlier", "Retrying a send does not repeat the atomic before it.", onPair(func(a, b *end) {
		add, q := a.fetchAdd(104, 104, 1), a.send(0, 8)
		a.post(add, q)
		a.linger()
		b.receiveAt(0, 8, 1)
		a.succeed(add, q)
	})},
	{"own-counter", "RNR retries do not use up the retries for timeouts.", onPair(func(a, _ *end) {
		lateReceive(a, 8, a.send(0, 8))
	}, func(at *verbs.Attributes) { at.Retries, at.Timeout = 1, time.Minute })},
	{"delay-is-responders", "A sender waits between tries for as long as the responder asks.", onEnds(func(a, b *end) {
		a.connect(rnrRetries(2))
		b.connect(func(at *verbs.Attributes) { at.RNRDelay = noticeable })
		takesAtLeast(noticeable, func() { a.fails(a.send(0, 8), verbs.RNRRetryExceeded) })
	})},
	{"responder-unharmed", "Having no receive is no error of the responder's.", onPair(func(a, b *end) {
		a.fails(a.send(0, 8), verbs.RNRRetryExceeded)
		b.staysQuiet()
		b.isIn(verbs.ReadyToSend)
	}, rnrRetries(0))},
	{"other-direction-flows", "A queue pair whose send is waiting still answers its peer.", onPair(func(a, b *end) {
		a.post(a.send(0, 8))
		b.works()
	})},
}

var transportCases = []behaviour{
	{"peer-not-ready", "A queue pair in Init does not answer, so the requester's retries run out.", onEnds(func(a, b *end) {
		b.moveTo(verbs.Init)
		a.connect(impatient)
		a.fails(a.write(0, 0, 8), verbs.RetryExceeded)
		b.isIn(verbs.Init)
	})},
	{"peer-in-error", "A queue pair in Error carries out nothing, and does not answer.", onPair(func(a, b *end) {
		b.moveTo(verbs.Error)
		a.fails(a.write(0, 0, 8), verbs.RetryExceeded)
	}, impatient)},
	{"peer-closed", "A request to a closed queue pair runs out of retries, and those behind it are flushed.", onPair(func(a, b *end) {
		requests := []request{a.read(0, 0, 8), a.write(8, 8, 8)}
		must(b.qp.Close(), "closing a queue pair")
		a.post(requests...)
		a.willFail(requests[0], verbs.RetryExceeded)
		a.willFlush(requests[1])
	}, impatient)},
	{"timeout-is-waited", "A requester does not give up before its timeout.", onEnds(func(a, _ *end) {
		a.connect(func(at *verbs.Attributes) { at.Timeout, at.Retries = noticeable, 1 })
		takesAtLeast(noticeable, func() { a.fails(a.write(0, 0, 8), verbs.RetryExceeded) })
	})},
	{"no-timeout", "With a timeout of zero, an unanswered request stays outstanding.", onStalled(func(a *end) {
		a.post(a.write(0, 0, 8))
		a.staysQuiet()
		a.isIn(verbs.ReadyToSend)
	})},
	{"retransmits", "Requests that were lost, as the peer connected late, are sent again and take effect once.", onEnds(func(a, b *end) {
		b.moveTo(verbs.Init)
		b.receiveAt(0, 8, 2)
		a.connect()
		a.start(a.send(0, 8), a.write(100, 100, 2*a.mtu()))
		a.linger()
		b.moveTo(verbs.ReadyToReceive)
	})},
	{"sequence-wraps", "Packet sequence numbers wrap at 24 bits, in the middle of a write or of a read.", onPair(func(a, b *end) {
		a.do(a.write(0, 0, 4*a.mtu()), a.write(1, 20000, 8))
		b.do(b.read(0, 7, 4*b.mtu()), b.write(20100, 20100, 8))
	}, func(at *verbs.Attributes) { at.PSN, at.Remote.PSN = 1<<24-2, 1<<24-2 })},
	{"wrong-sequence", "A request from ahead of the expected sequence number is not carried out.", onEnds(func(a, b *end) {
		b.connect()
		a.connect(impatient, func(at *verbs.Attributes) { at.PSN = (at.PSN + 1000) % (1 << 24) })
		a.fails(a.write(0, 0, 8), verbs.RetryExceeded)
	})},
	{"small-mtu", "A connection can use a smaller MTU than its port's.", onPair(func(a, b *end) {
		b.receiveAt(4000, 1000, 1)
		a.do(a.write(0, 0, 1000), a.send(1, 1000), a.read(2000, 2000, 1000))
	}, func(at *verbs.Attributes) { at.MTU = 256 })},
	{"to-itself", "A queue pair can be connected to itself.", func(r *rig) {
		a := r.newSide().newEnd()
		a.peer = a
		a.connect()
		a.receiveAt(2000, 100, 1)
		a.do(a.write(0, 1001, 100), a.send(0, 100))
	}},
}
