package emu

import (
	"cmp"
	"slices"
)

// The longest delays, in virtual nanoseconds.
const (
	launchLatency = 4_000
	bulkLatency   = 2_000
	lazyLatency   = 200_000 // of a bulk store that puts its work off until it is waited for
)

// timer is work that the machine does by itself at a set time: starting a launch, or moving a bulk copy on.
type timer struct {
	due  uint64
	dev  *device
	fire func() // nil once cancelled
}

type timers struct {
	pending  []*timer
	firing   []*timer
	earliest uint64 // no pending timer is due before this
}

// soon draws a time up to latency from now.
func (m *Machine) soon(latency uint64) uint64 { return m.clock + latency - m.rng.Uint64N(latency*7/8) }

func (ts *timers) add(t *timer) {
	ts.pending = append(ts.pending, t)
	ts.earliest = min(ts.earliest, t.due)
}

func (ts *timers) drop(d *device) {
	ts.pending = slices.DeleteFunc(ts.pending, func(t *timer) bool { return t.dev == d })
}

// next forgets the cancelled timers and returns the time of the first of the others.
func (ts *timers) next() (due uint64, ok bool) {
	ts.earliest = never
	ts.pending = slices.DeleteFunc(ts.pending, func(t *timer) bool {
		if t.fire != nil {
			ts.earliest = min(ts.earliest, t.due)
		}
		return t.fire == nil
	})
	return ts.earliest, len(ts.pending) > 0
}

func (m *Machine) fireTimers() {
	ts := &m.timers
	if m.clock < ts.earliest {
		return
	}
	ts.pending = slices.DeleteFunc(ts.pending, func(t *timer) bool {
		if t.due <= m.clock {
			ts.firing = append(ts.firing, t)
		}
		return t.due <= m.clock
	})
	slices.SortStableFunc(ts.firing, func(a, b *timer) int { return cmp.Compare(a.due, b.due) })
	for _, t := range ts.firing {
		if t.fire != nil && m.fault == nil {
			t.fire()
		}
	}
	clear(ts.firing)
	ts.firing = ts.firing[:0]
	ts.next()
}
