package ibv

import (
	"context"
	"runtime"
	"sync"

	abi "github.com/warpbell/warpbell/internal/libibverbs"
	"github.com/warpbell/warpbell/verbs"
)

// events holds asynchronous errors until they are read. They are taken from the kernel at once, because it forgets
// those of an object that is destroyed.
type events struct {
	ready  signal
	closed chan struct{}
	fatal  sync.Once

	mu    sync.Mutex
	queue []*verbs.AsyncError
}

// signal wakes one sleeper, now or when one comes.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func newEvents() *events { return &events{ready: make(signal, 1), closed: make(chan struct{})} }

func (e *events) close() { close(e.closed) }

func (e *events) isClosed() bool {
	select {
	case <-e.closed:
		return true
	default:
		return false
	}
}

func (e *events) push(event verbs.Event, qp verbs.QPNumber) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.queue = append(e.queue, &verbs.AsyncError{Event: event, QP: qp})
	e.ready.raise()
}

func (e *events) pop() (event *verbs.AsyncError) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.queue) > 0 {
		event, e.queue = e.queue[0], e.queue[1:]
	}
	if len(e.queue) > 0 {
		e.ready.raise()
	}
	return event
}

func (d *device) NextEvent(ctx context.Context) (*verbs.AsyncError, error) {
	for !d.events.isClosed() {
		if event := d.events.pop(); event != nil {
			return event, nil
		}
		select {
		case <-d.events.ready:
		case <-d.events.closed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, d.closed("wait for an event")
}

var qpEvents = map[uint32]verbs.Event{
	abi.EventQPFatal: verbs.QPFatal, abi.EventQPRequest: verbs.QPInvalidRequest, abi.EventQPAccess: verbs.QPAccess,
}

// takeAsyncEvent may read the event's object: destroying that waits for the acknowledgement.
func (d *device) takeAsyncEvent() error {
	var pins runtime.Pinner
	defer pins.Unpin()
	var event abi.AsyncEvent
	address := abi.Pin(&pins, &event)
	if err := d.lib.Do(d.lib.GetAsyncEvent, d.handle, address); err != nil {
		return err
	}
	defer abi.Call(d.lib.AckAsyncEvent, address)
	switch event.Type {
	case abi.EventQPFatal, abi.EventQPRequest, abi.EventQPAccess:
		d.events.push(qpEvents[event.Type], verbs.QPNumber(abi.At[abi.QP](event.Element).Number))
	case abi.EventCQError:
		if c, ok := d.cqs.Load(event.Element); ok && c.(*cq).fail(verbs.CQOverflow) {
			d.events.push(verbs.CQOverflow, 0)
		}
	case abi.EventPortError:
		if int(int32(event.Element)) == d.info.Port.Number {
			d.events.push(verbs.PortDown, 0)
		}
	case abi.EventDeviceFatal:
		d.lost()
	}
	return nil
}

// lost ends the waits for completions of a device that will deliver no more.
func (d *device) lost() {
	if d.events.isClosed() {
		return
	}
	for _, c := range d.cqs.Range {
		c.(*cq).fail(verbs.DeviceFatal)
	}
	d.events.fatal.Do(func() { d.events.push(verbs.DeviceFatal, 0) })
}

func (d *device) takeCQEvent() error {
	var pins runtime.Pinner
	defer pins.Unpin()
	var out struct{ cq, context uintptr }
	if err := d.lib.Do(d.lib.GetCQEvent, d.channel, abi.Pin(&pins, &out.cq), abi.AddressOf(&out.context)); err != nil {
		return err
	}
	if c, ok := d.cqs.Load(out.cq); ok {
		c.(*cq).wake.raise()
	}
	abi.Call(d.lib.AckCQEvents, out.cq, 1)
	return nil
}
