package soft

import (
	"sync/atomic"
	"time"
)

const (
	// spinFor is about two round trips between sleeping ends on one host.
	spinFor = 50 * time.Microsecond
	// maxSkip is the most waits that go by between two tries at spinning.
	maxSkip = 255
	// rallyAfter so many spins have paid, each within rallyGap of the last, the watcher is muted.
	rallyAfter, rallyGap = 8, 2 * spinFor
	// rallyCheck is how long datagrams may lie unseen if a rally ends without a wait that sleeps.
	rallyCheck = time.Millisecond
)

// spinner lets a wait poll for a moment before it sleeps, since waking up takes longer than a round trip on loopback.
// Where that does not pay, as when the peer is far or needs this processor, it is tried ever more rarely.
type spinner struct {
	skip, penalty atomic.Int32
	streaming     atomic.Bool // so much is in flight that waking up is hidden, and the processor is better left to others
}

func (s *spinner) note(streaming bool) {
	if s.streaming.Load() != streaming {
		s.streaming.Store(streaming)
	}
}

// spin tells whether done came true in time.
func (s *spinner) spin(d *device, done *atomic.Bool) bool {
	if s.streaming.Load() {
		return false
	}
	if s.skip.Load() > 0 {
		s.skip.Add(-1)
		return false
	}
	for end := d.clock().add(spinFor); !done.Load(); d.help() {
		if d.clock() > end {
			penalty := min(2*s.penalty.Load()+1, maxSkip)
			s.penalty.Store(penalty)
			s.skip.Store(penalty / 2)
			return false
		}
	}
	s.penalty.Store(s.penalty.Load() / 2)
	return true
}

// rally is a run of spins that paid. While it lasts the waiter takes every datagram itself, and waking the watcher
// for each would only take a processor from one end or the other.
type rally struct {
	length atomic.Int64 // written under mu
	last   instant
	muted  bool
}

// noteSpin extends the rally, or ends it for a wait that is about to sleep.
func (d *device) noteSpin(paid bool) {
	r := &d.rally
	if !paid && r.length.Load() == 0 {
		return
	}
	d.lock()
	defer d.unlock()
	if paid && d.now <= r.last.add(rallyGap) {
		r.length.Add(1)
	} else {
		r.length.Store(0)
	}
	r.last = d.now
	d.checkRally()
}

// checkRally mutes the watcher or lets it hear again. While it is muted, the timer calls this too.
func (d *device) checkRally() {
	if d.closed {
		return
	}
	r := &d.rally
	if mute := r.length.Load() >= rallyAfter && d.now <= r.last.add(rallyGap); mute != r.muted && d.socket.Watcher.Mute(mute) {
		r.muted = mute
	}
	if r.muted {
		d.arm(d.now.add(rallyCheck))
	}
}
