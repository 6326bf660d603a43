package conformance

import "github.com/warpbell/warpbell/verbs"

// upward is the way from Reset to a working connection.
var upward = []verbs.State{verbs.Init, verbs.ReadyToReceive, verbs.ReadyToSend}

var stateCases = []behaviour{
	{"in-order", "A queue pair starts in Reset, and reports each state on its way to ReadyToSend.", onEnds(func(a, b *end) {
		a.isIn(verbs.Reset)
		a.moveTo(upward...)
		b.moveTo(upward...)
		a.works()
	})},
	{"no-skipping-init", "From Reset, neither ready state can be reached.", onEnds(func(a, _ *end) {
		a.cannotMoveTo(verbs.ReadyToReceive, verbs.ReadyToSend)
	})},
	{"no-skipping-receive", "From Init, ReadyToSend cannot be reached.", onEnds(func(a, _ *end) {
		a.moveTo(verbs.Init)
		a.cannotMoveTo(verbs.ReadyToSend)
	})},
	{"no-going-back", "A connected queue pair cannot go back a step, and works on after the attempt.", onPair(func(a, _ *end) {
		a.cannotMoveTo(verbs.ReadyToReceive, verbs.Init)
		a.works()
	})},
	{"error-is-sticky", "From Error, no working state can be reached but through Reset.", onPair(func(a, _ *end) {
		a.moveTo(verbs.Error)
		a.cannotMoveTo(upward...)
	})},
	{"reset-from-any", "Reset can be reached from any state.", onEnds(func(a, _ *end) {
		for steps := range len(upward) + 1 {
			a.moveTo(upward[:steps]...)
			a.moveTo(verbs.Reset)
		}
	})},
	{"error-from-any", "Error can be reached from Init, from both ready states and from itself.", onEnds(func(a, _ *end) {
		for steps := range upward {
			a.moveTo(upward[:steps+1]...)
			a.moveTo(verbs.Error, verbs.Error, verbs.Reset)
		}
	})},
	{"error-from-reset", "Error can be reached from Reset.", onEnds(func(a, _ *end) {
		a.moveTo(verbs.Error)
	})},
	{"receive-in-init", "A receive posted in Init survives Connect, and takes the first send.", onEnds(func(a, b *end) {
		b.moveTo(verbs.Init)
		b.receiveAt(0, 32, 1)
		link(a, b)
		a.do(a.send(0, 32))
	})},
	{"no-receive-in-reset", "A receive cannot be posted in Reset.", onEnds(func(a, _ *end) {
		a.refusesReceive(verbs.ErrState, a.mem.span(0, 8))
	})},
	{"no-send-before-ready", "Nothing can be posted to the send queue before ReadyToSend, nor is it sent later.", onEnds(func(a, b *end) {
		b.connect()
		for _, state := range upward {
			a.refuses(a.write(0, 0, 8), verbs.ErrState)
			a.moveTo(state)
		}
		a.works()
	})},
	{"responder-need-not-send", "A queue pair in ReadyToReceive answers writes, sends and reads.", onEnds(func(a, b *end) {
		a.connect()
		b.moveTo(verbs.Init, verbs.ReadyToReceive)
		b.receiveAt(100, 8, 1)
		a.do(a.write(0, 0, 8), a.send(8, 8), a.read(200, 200, 8))
	})},
	{"reset-drops-receives", "Reset drops posted receives without completions.", onPair(func(a, b *end) {
		b.receiveAt(0, 8, 2)
		reconnect(a, b)
		b.receiveAt(100, 8, 1)
		a.do(a.send(0, 8))
	})},
	{"reset-drops-sends", "Reset drops outstanding requests: they neither complete nor are sent later.", onStalled(func(a *end) {
		a.post(a.writes(3)...)
		a.linger()
		a.moveTo(verbs.Reset)
		a.peer = a.peer.newEnd() // packets still on their way find nobody
		link(a, a.peer)
		a.works()
	})},
	{"reuse-after-failure", "A queue pair that has failed works again after Reset and a new connection.", onPair(func(a, b *end) {
		a.fails(a.doomed(), verbs.RemoteAccess)
		b.breaks()
		reconnect(a, b)
		a.works()
		b.works()
	})},
	{"bad-mtu", "An MTU that the standard lacks is refused, and the state stays.", onEnds(func(a, _ *end) {
		a.moveTo(verbs.Init)
		err := a.qp.Modify(verbs.ReadyToReceive, a.attributes(func(at *verbs.Attributes) { at.MTU = 300 }))
		refused(err, "setting an MTU of 300", verbs.ErrInvalid)
		a.isIn(verbs.Init)
	})},
	{"bad-retries", "More than 7 retries are refused, and the state stays.", onEnds(func(a, _ *end) {
		a.moveTo(verbs.Init, verbs.ReadyToReceive)
		err := a.qp.Modify(verbs.ReadyToSend, a.attributes(func(at *verbs.Attributes) { at.Retries = 8 }))
		refused(err, "setting 8 retries", verbs.ErrInvalid)
		a.isIn(verbs.ReadyToReceive)
	})},
}

func reconnect(a, b *end) {
	a.moveTo(verbs.Reset)
	b.moveTo(verbs.Reset)
	link(a, b)
}

var flushCases = []behaviour{
	{"receives", "A move to Error flushes posted receives, in order.", onPair(func(a, _ *end) {
		a.receiveAt(0, 8, 5)
		a.moveTo(verbs.Error)
		a.receivesWillFlush()
	})},
	{"outstanding", "A move to Error flushes outstanding requests, in order.", onStalled(func(a *end) {
		requests := append(a.writes(3), a.read(0, 0, 8), a.send(0, 8))
		a.post(requests...)
		a.moveTo(verbs.Error)
		a.willFlush(requests...)
	})},
	{"unsignalled", "A flushed request completes even if it is unsignalled.", onStalled(func(a *end) {
		requests := []request{unsignalled(a.write(0, 0, 8)), unsignalled(a.write(8, 8, 8))}
		a.post(requests...)
		a.moveTo(verbs.Error)
		a.willFlush(requests...)
	})},
	{"send-posted-in-error", "A request posted in Error is taken, flushed and not carried out.", onPair(func(a, _ *end) {
		a.moveTo(verbs.Error)
		a.fails(a.write(0, 0, 8), verbs.Flushed)
		a.staysQuiet()
	})},
	{"receive-posted-in-error", "A receive posted in Error is taken and flushed.", onPair(func(a, _ *end) {
		a.moveTo(verbs.Error)
		a.receiveAt(0, 8, 2)
		a.receivesWillFlush()
	})},
	{"after-remote-failure", "Requests before one that the responder rejects succeed; those after it are flushed, with no effect.", onPair(func(a, _ *end) {
		failsAmongOthers(a, a.doomed(), verbs.RemoteAccess)
	})},
	{"after-local-failure", "Requests before one with a bad local key succeed; those after it are flushed, with no effect.", onPair(func(a, _ *end) {
		failsAmongOthers(a, withBadLocalKey(a.write(500, 500, 200)), verbs.LocalProtection)
	})},
	{"own-receives", "A failure in the send queue flushes the same queue pair's receives.", onPair(func(a, _ *end) {
		a.receiveAt(0, 8, 3)
		a.receivesWillFlush()
		a.fails(a.doomed(), verbs.RemoteAccess)
	})},
	{"responder", "A responder that rejects a request goes to Error, and flushes its receives.", onPair(func(a, b *end) {
		b.receiveAt(0, 8, 3)
		b.receiveWillFail(verbs.Flushed, verbs.LocalAccess, verbs.RemoteAccess)
		b.receivesWillFlush()
		a.fails(a.doomed(), verbs.RemoteAccess)
		b.breaks()
	})},
	{"keeps-earlier-completions", "Completions that were waiting to be polled stay successes after a move to Error.", onPair(func(a, b *end) {
		b.receiveAt(0, 8, 3)
		a.start(a.send(0, 8), a.send(8, 8))
		a.sendQ.drain()
		b.linger()
		b.moveTo(verbs.Error)
		b.receivesWillFlush()
	})},
	{"only-once", "A second move to Error flushes nothing again.", onPair(func(a, _ *end) {
		a.receiveAt(0, 8, 2)
		a.moveTo(verbs.Error)
		a.receivesWillFlush()
		a.settle()
		a.moveTo(verbs.Error)
		a.staysQuiet()
	})},
}

func failsAmongOthers(a *end, bad request, status verbs.Status) {
	writes := a.writes(5)
	a.post(writes[0], writes[1], bad, writes[2], writes[3], writes[4])
	a.succeed(writes[:2]...)
	a.willFail(bad, status)
	a.willFlush(writes[2:]...)
	a.settle()
	a.breaks()
}
