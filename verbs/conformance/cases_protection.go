package conformance

import (
	"math"

	"github.com/warpbell/warpbell/verbs"
)

// receiveFaults are the statuses of a receive that a case about something else accepts.
var receiveFaults = []verbs.Status{verbs.LocalLength, verbs.LocalProtection, verbs.LocalOperation, verbs.LocalAccess, verbs.RemoteInvalid}

var keyCases = []behaviour{
	{"remote-write", "A write with a wrong remote key fails, and stores nothing.", onPair(func(a, _ *end) {
		a.fails(withBadRemoteKey(a.write(0, 0, 64)), verbs.RemoteAccess)
	})},
	{"remote-read", "A read with a wrong remote key fails, and reveals nothing.", onPair(func(a, _ *end) {
		a.fails(withBadRemoteKey(a.read(0, 0, 64)), verbs.RemoteAccess)
	})},
	{"remote-atomic", "An atomic with a wrong remote key fails, and neither changes nor reveals the word.", onPair(func(a, _ *end) {
		a.fails(withBadRemoteKey(a.fetchAdd(0, 0, 1)), verbs.RemoteAccess)
	})},
	{"remote-immediate", "A write with a wrong remote key does not deliver its immediate.", onPair(func(a, b *end) {
		b.receiveAt(1000, 8, 1)
		b.receiveWillFail(verbs.LocalAccess, verbs.RemoteAccess, verbs.Flushed)
		a.fails(withImm(a.doomed(), someImm), verbs.RemoteAccess)
	})},
	{"remote-of-other-region", "A remote key opens only its own region.", onPair(func(a, b *end) {
		q := a.write(0, 0, 8)
		q.Remote.Key = b.region(64, verbs.FullAccess).RemoteKey
		a.fails(q, verbs.RemoteAccess)
	})},
	{"remote-of-other-domain", "A remote key is good only through queue pairs of its protection domain.", onPair(func(a, _ *end) {
		a.fails(withRemote(a.write(0, 0, 8), a.newSide().mem.Remote(0)), verbs.RemoteAccess)
	})},
	{"remote-after-close", "A remote key that has been in use is invalid once its region is closed.", onPair(func(a, b *end) {
		a.works()
		must(b.mem.mr.Close(), "closing a region")
		a.fails(a.write(0, 0, 8), verbs.RemoteAccess)
	})},
	{"local-source", "A write with a wrong local key fails, and sends nothing.", onPair(func(a, _ *end) {
		a.fails(withBadLocalKey(a.write(0, 0, 200)), verbs.LocalProtection)
	})},
	{"local-later-span", "The key of every span is checked, not only the first.", onPair(func(a, b *end) {
		b.mem.undefined(0, 100)
		a.fails(withBadLocalKey(withLocal(a.write(0, 0, 0), a.mem.span(0, 100), a.mem.span(200, 100))), verbs.LocalProtection)
	})},
	{"local-read-target", "A read with a wrong local key fails, and stores nothing.", onPair(func(a, _ *end) {
		a.fails(withBadLocalKey(a.read(0, 0, 200)), verbs.LocalProtection)
	})},
	{"local-receive", "A receive with a wrong key fails with a protection error, and its sender with a remote operation error.", onPair(func(a, b *end) {
		s := b.mem.span(0, 200)
		s.Key ^= keyFlip
		b.receive(s)
		b.receiveWillFail(verbs.LocalProtection)
		a.fails(a.send(0, 200), verbs.RemoteOperation)
	})},
	{"local-of-other-domain", "A local key is good only on queue pairs of its protection domain.", onPair(func(a, _ *end) {
		a.fails(withLocal(a.write(0, 0, 0), a.newSide().mem.span(0, 200)), verbs.LocalProtection)
	})},
	{"local-after-close", "A local key that has been in use is invalid once its region is closed.", onPair(func(a, _ *end) {
		a.works()
		must(a.mem.mr.Close(), "closing a region")
		a.fails(a.write(0, 0, 200), verbs.LocalProtection)
	})},
	{"registered-twice", "Two regions over one buffer have keys of their own, and one outlives the other.", onPair(func(a, b *end) {
		second := register(b.pd, b.mem.bytes(), verbs.FullAccess).Region()
		holds(second.RemoteKey != b.mem.RemoteKey, "two regions have the remote key %#x", second.RemoteKey)
		must(b.mem.mr.Close(), "closing a region")
		a.do(withRemote(a.write(0, 0, 64), second.Remote(0)))
	})},
}

var boundsCases = []behaviour{
	{"edges", "The first and the last byte of a region can be written and read.", onPair(func(a, b *end) {
		b.mem = b.region(101, verbs.FullAccess)
		a.do(a.write(0, 0, 1), a.write(1, 100, 1), a.read(memoryBytes-101, 0, 101))
	})},
	{"write-before-start", "A write that starts one byte before its region fails.", onPair(func(a, b *end) {
		b.mem.undefined(0, 15)
		a.fails(a.write(0, -1, 16), verbs.RemoteAccess)
	})},
	{"write-past-end", "A write that ends one byte past its region fails, and that byte is untouched.", onPair(func(a, b *end) {
		b.mem.undefined(memoryBytes-15, 15)
		a.fails(a.write(0, memoryBytes-15, 16), verbs.RemoteAccess)
	})},
	{"write-last-packet", "A write fails if only its last packet leaves the region.", onPair(func(a, b *end) {
		b.mem = b.region(2*a.mtu(), verbs.FullAccess)
		b.mem.undefined(0, b.mem.size())
		a.fails(a.write(0, 0, b.mem.size()+8), verbs.RemoteAccess)
	})},
	{"address-wraps", "An address and length whose sum wraps round are out of bounds.", onPair(func(a, b *end) {
		a.fails(withRemote(a.write(0, 0, 16), verbs.Remote{Start: math.MaxUint64 - 7, Key: b.mem.RemoteKey}), verbs.RemoteAccess)
	})},
	{"address-high-bits", "All 64 bits of a remote address are checked.", onPair(func(a, _ *end) {
		q := a.write(0, 0, 16)
		q.Remote.Start += 1 << 32
		a.fails(q, verbs.RemoteAccess)
	})},
	{"read-past-end", "A read that ends one byte past its region fails, and does not reveal that byte.", onPair(func(a, _ *end) {
		a.mem.undefined(0, 15)
		a.fails(a.read(0, memoryBytes-15, 16), verbs.RemoteAccess)
	})},
	{"atomic-across-end", "An atomic on a word that is half outside its region fails.", onPair(func(a, b *end) {
		b.mem = b.region(12, verbs.FullAccess)
		a.fails(a.fetchAdd(0, 8, 1), verbs.RemoteAccess)
	})},
	{"source-past-end", "A source that ends past its region fails, and the byte beyond is not sent.", onPair(func(a, b *end) {
		b.mem.undefined(0, 199)
		a.fails(a.write(memoryBytes-199, 0, 200), verbs.LocalProtection)
	})},
	{"read-target-past-end", "A read into a span that ends past its region fails, and the byte beyond is untouched.", onPair(func(a, _ *end) {
		a.mem.undefined(memoryBytes-199, 199)
		a.fails(a.read(memoryBytes-199, 0, 200), verbs.LocalProtection)
	})},
	{"receive-past-end", "A receive that ends past its region fails, and the byte beyond is untouched.", onPair(func(a, b *end) {
		b.mem.undefined(memoryBytes-199, 199)
		b.receiveAt(memoryBytes-199, 200, 1)
		b.receiveWillFail(receiveFaults...)
		a.fails(a.send(0, 200), verbs.RemoteOperation)
	})},
	{"receive-too-small", "A send longer than its receive fails as an invalid request, and the receive with a length error.", onPair(func(a, b *end) {
		b.mem.undefined(0, 200)
		b.receiveAt(0, 200, 1)
		b.receiveWillFail(verbs.LocalLength)
		a.fails(a.send(0, 201), verbs.RemoteInvalid)
	})},
	{"no-spill", "A send whose later packets overrun its receive does not spill into the next one.", onPair(func(a, b *end) {
		b.mem.undefined(0, a.mtu())
		b.receiveAt(0, a.mtu(), 2)
		b.receiveWillFail(receiveFaults...)
		b.receivesWillFlush()
		a.fails(a.send(0, 2*a.mtu()), verbs.RemoteInvalid, verbs.RemoteOperation)
	})},
}

// allowing limits what the other end may do through a queue pair.
func allowing(access verbs.Access) tune { return func(at *verbs.Attributes) { at.Access = access } }

var accessCases = []behaviour{
	{"region-without-write", "A region without RemoteWrite cannot be written.", onPair(func(a, b *end) {
		b.mem = b.region(64, verbs.FullAccess&^verbs.RemoteWrite)
		a.fails(a.write(0, 0, 8), verbs.RemoteAccess)
	})},
	{"region-without-read", "A region without RemoteRead cannot be read.", onPair(func(a, b *end) {
		b.mem = b.region(64, verbs.FullAccess&^verbs.RemoteRead)
		a.fails(a.read(0, 0, 8), verbs.RemoteAccess)
	})},
	{"region-without-atomic", "A region without RemoteAtomic takes no atomics, though it can be read and written.", onPair(func(a, b *end) {
		b.mem = b.region(64, verbs.FullAccess&^verbs.RemoteAtomic)
		a.fails(a.fetchAdd(0, 0, 1), verbs.RemoteAccess)
	})},
	{"least-rights", "Each operation needs only its own right.", onPair(func(a, b *end) {
		a.do(withRemote(withLocal(a.write(0, 0, 0), a.region(8, 0).span(0, 8)), b.region(8, verbs.LocalWrite|verbs.RemoteWrite).Remote(0)))
		a.do(withRemote(a.read(0, 0, 8), b.region(8, verbs.RemoteRead).Remote(0)))
		a.do(withRemote(a.fetchAdd(0, 0, 1), b.region(8, verbs.LocalWrite|verbs.RemoteAtomic).Remote(0)))
	})},
	{"rights-follow-key", "A key has its own region's rights, though another region over the same memory has more.", onPair(func(a, b *end) {
		a.fails(withRemote(a.write(0, 0, 8), register(b.pd, b.mem.bytes(), verbs.RemoteRead).Region().Remote(0)), verbs.RemoteAccess)
	})},
	{"read-into-read-only", "A read cannot fill a region without LocalWrite.", onPair(func(a, _ *end) {
		a.mem = a.region(200, 0)
		a.fails(a.read(0, 0, 200), verbs.LocalProtection)
	})},
	{"receive-into-read-only", "A receive cannot fill a region without LocalWrite.", onPair(func(a, b *end) {
		b.receive(b.region(200, 0).span(0, 200))
		b.receiveWillFail(receiveFaults...)
		a.fails(a.send(0, 200), verbs.RemoteOperation)
	})},
	{"queue-pair-without-write", "A queue pair without RemoteWrite rejects writes, whatever the region allows.", onPair(func(a, _ *end) {
		a.fails(a.write(0, 0, 8), verbs.RemoteAccess, verbs.RemoteInvalid)
	}, allowing(verbs.FullAccess&^verbs.RemoteWrite))},
	{"queue-pair-without-read", "A queue pair without RemoteRead rejects reads, whatever the region allows.", onPair(func(a, _ *end) {
		a.fails(a.read(0, 0, 8), verbs.RemoteAccess, verbs.RemoteInvalid)
	}, allowing(verbs.FullAccess&^verbs.RemoteRead))},
	{"queue-pair-without-atomic", "A queue pair without RemoteAtomic rejects atomics, whatever the region allows.", onPair(func(a, _ *end) {
		a.fails(a.fetchAdd(0, 0, 1), verbs.RemoteAccess, verbs.RemoteInvalid)
	}, allowing(verbs.FullAccess&^verbs.RemoteAtomic))},
	{"send-needs-no-right", "A queue pair that grants no rights still takes sends.", onPair(func(a, b *end) {
		b.receiveAt(0, 8, 1)
		a.do(a.send(0, 8))
	}, allowing(0))},
	{"remote-needs-local-write", "A region cannot have RemoteWrite or RemoteAtomic without LocalWrite.", func(r *rig) {
		pd := r.newPD()
		refused(errOf(pd.Register(make([]byte, 64), verbs.RemoteWrite)), "registering with RemoteWrite alone", verbs.ErrInvalid)
		refused(errOf(pd.Register(make([]byte, 64), verbs.RemoteAtomic)), "registering with RemoteAtomic alone", verbs.ErrInvalid)
	}},
	{"violation-event", "The responder learns of an access violation from an event that names its queue pair.", onPair(func(a, b *end) {
		a.fails(a.doomed(), verbs.RemoteAccess)
		named := b.awaitEvent(verbs.QPAccess)
		holds(named == b.number(), "the event names QP %#x; want %#x", named, b.number())
	})},
}
