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

func (s *spinner) spin(d *device, done *atomic.Bool) {
	if s.streaming.Load() {
		return
	}
	if s.skip.Load() > 0 {
		s.skip.Add(-1)
		return
	}
	for end := d.clock().add(spinFor); !done.Load(); d.help() {
		if d.clock() > end {
			penalty := min(2*s.penalty.Load()+1, maxSkip)
			s.penalty.Store(penalty)
			s.skip.Store(penalty / 2)
			return
		}
	}
	s.penalty.Store(s.penalty.Load() / 2)
}
