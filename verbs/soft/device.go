package soft

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/soft/internal/roce"
	"github.com/warpbell/warpbell/verbs/soft/internal/udp"
)

// device has no goroutine that owns it. Whoever has cause does the work, under mu: a poster sends, and the watcher,
// the timer or a poller with an empty queue receives, answers, and sends what the answers have made room for.
// Packets are collected while mu is held and leave before it is released, so registered memory is touched only
// under mu. Locks are taken in the order receiving, mu, cq.mu.
type device struct {
	socket  *udp.Socket
	mtu     int
	opened  time.Time
	done    chan struct{} // closed by Close
	watcher sync.WaitGroup

	receiving sync.Mutex   // guards socket.Receiver, and keeps packets in order
	drained   atomic.Int64 // the instant when the socket was last found empty
	wakeAt    atomic.Int64 // the instant that timer is set for; written under mu

	mu         sync.Mutex
	closed     bool    // written under receiving too
	now        instant // when mu was taken
	qps        map[verbs.QPNumber]*qp
	cqs        map[*cq]struct{}
	paths      map[netip.AddrPort]*path
	touched    []*qp // by the batch of packets in hand
	timed      []*qp // all that have a deadline, and some that had
	timer      *time.Timer
	rally      rally
	overflowed bool // a completion has been lost since mu was taken
	events     []verbs.AsyncError
	newEvent   chan struct{} // closed and replaced with each event
	checker    roce.Checker
	pieces     [][]byte           // of one packet's payload
	deliver    func(udp.Datagram) // accept, unless a test stands between
}

func newDevice(socket *udp.Socket, mtu int) *device {
	d := &device{
		socket: socket, mtu: mtu, opened: time.Now(), done: make(chan struct{}), newEvent: make(chan struct{}),
		qps: map[verbs.QPNumber]*qp{}, cqs: map[*cq]struct{}{}, paths: map[netip.AddrPort]*path{},
		pieces: make([][]byte, 0, maxSpans),
	}
	d.deliver = d.accept
	d.wakeAt.Store(int64(never))
	d.timer = time.AfterFunc(time.Duration(never), d.tick)
	d.timer.Stop()
	d.watcher.Go(func() { socket.Watcher.Watch(d.drain) })
	return d
}

func (d *device) lock() {
	d.mu.Lock()
	d.now = d.clock()
}

func (d *device) unlock() {
	for d.overflowed {
		d.overflowed = false
		for _, q := range d.qps {
			if q.state != verbs.Reset && q.state != verbs.Error && (q.sendCQ.overflowed || q.recvCQ.overflowed) {
				d.raise(verbs.QPFatal, q.number)
				q.fail()
			}
		}
	}
	d.socket.Sender.Flush()
	d.mu.Unlock()
}

func (d *device) Info() verbs.DeviceInfo {
	return verbs.DeviceInfo{
		Name: name, Driver: name, Port: verbs.Port{Number: 1, Ethernet: true, GID: d.socket.Local.Addr().As16(), MTU: d.mtu},
		MaxQPs: maxQueuePairs, MaxQueueDepth: maxQueueDepth, MaxCQEntries: maxCQEntries, MaxSpans: maxSpans,
		MaxMessage: maxMessage, MaxReads: maxReads, Atomics: true,
	}
}

func (d *device) raise(event verbs.Event, number verbs.QPNumber) {
	d.events = append(d.events, verbs.AsyncError{Event: event, QP: number})
	close(d.newEvent)
	d.newEvent = make(chan struct{})
}

func (d *device) NextEvent(ctx context.Context) (*verbs.AsyncError, error) {
	for {
		event, next, err := d.takeEvent()
		if event != nil || err != nil {
			return event, err
		}
		select {
		case <-next:
		case <-d.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (d *device) takeEvent() (_ *verbs.AsyncError, next <-chan struct{}, _ error) {
	d.lock()
	defer d.unlock()
	if d.closed {
		return nil, nil, closed("wait for an event")
	}
	if len(d.events) == 0 {
		return nil, d.newEvent, nil
	}
	event := d.events[0]
	d.events = d.events[1:]
	return &event, nil, nil
}

func (d *device) Close() error {
	defer d.watcher.Wait()
	if !d.shut() {
		return nil
	}
	return d.socket.Close()
}

// shut closes all but the socket, and tells whether the device was open.
func (d *device) shut() bool {
	d.receiving.Lock()
	defer d.receiving.Unlock()
	d.lock()
	defer d.unlock()
	if d.closed {
		return false
	}
	d.closed = true
	d.timer.Stop()
	for _, q := range d.qps {
		q.release()
	}
	for c := range d.cqs {
		c.release()
	}
	close(d.done)
	return true
}

// random is a number that a stranger cannot guess.
func random() uint32 {
	var b [4]byte
	_, _ = rand.Read(b[:]) // never fails
	return binary.NativeEndian.Uint32(b[:])
}

// unused is a random key that m lacks, within mask. It is none of those that the standard gives a meaning.
func unused[K ~uint32, V any](m map[K]V, mask K) K {
	for {
		key := K(random()) & mask
		if _, taken := m[key]; !taken && key > 1 && key != mask {
			return key
		}
	}
}
