package emu

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/internal/hostos"
	"github.com/warpbell/warpbell/ptxgen/ir"
)

var machines atomic.Int64

func newInfo(o Options) gpu.Info {
	info := gpu.Info{
		Name: "emulator", Emulated: true, ID: fmt.Sprintf("emulator-%d", machines.Add(1)),
		Host: cmp.Or(o.Host, hostos.Host()), Domain: o.Domain, SharedBytes: o.SharedBytes, L2Bytes: o.L2Bytes,
	}
	var host unix.Sysinfo_t
	if unix.Sysinfo(&host) == nil {
		info.MemoryBytes = int64(host.Totalram) * int64(host.Unit)
	}
	return info
}

type device struct {
	m        *Machine
	index    deviceIndex
	node     int
	streams  []*stream
	imports  map[gpu.Ptr]int
	disowned []gpu.Ptr // oldest first
	loaded   map[*function]bool
	host     hostState
	waiters  int // goroutines that wait for its streams
	nicSteps int // timers that its NICs have set
	closed   bool
	gone     atomic.Bool // closed, for those who do not hold the machine's lock
}

// locked runs f under the machine's lock, if the device is open.
func (d *device) locked(f func() error) error {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	if d.closed {
		return errClosed
	}
	return f()
}

// lockedValue is [device.locked] for a function with a result.
func lockedValue[T any](d *device, f func() (T, error)) (none T, _ error) {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	if d.closed {
		return none, errClosed
	}
	return f()
}

func (d *device) Info() gpu.Info {
	info := d.m.info
	if d.node != 0 {
		node := fmt.Sprint(", emulated node ", d.node)
		info.Host += node
		if info.Domain != "" {
			info.Domain += node
		}
	}
	return info
}

func (d *device) Alloc(size int64, sharing gpu.Sharing) (gpu.Ptr, error) {
	if sharing != gpu.Private && sharing != gpu.Peer {
		return 0, fmt.Errorf("emu: sharing %d: want gpu.Private or gpu.Peer", sharing)
	}
	memory, err := d.alloc(size, &region{owner: d, sharing: sharing})
	return memory.Ptr, err
}

func (d *device) AllocHost(size int64) (gpu.HostMemory, error) {
	return d.alloc(size, &region{owner: d, host: true, outside: true})
}

func (d *device) alloc(size int64, r *region) (gpu.HostMemory, error) {
	return lockedValue(d, func() (gpu.HostMemory, error) {
		if err := d.m.memory.place(r, size, mapZeros); err != nil {
			return gpu.HostMemory{}, fmt.Errorf("emu: allocating %d bytes: %w", size, err)
		}
		return gpu.HostMemory{Bytes: r.bytes[:size:size], Ptr: r.base}, nil
	})
}

func (d *device) Free(p gpu.Ptr) error {
	return d.locked(func() error {
		r := d.allocation(p)
		if r == nil {
			return fmt.Errorf("emu: freeing %#x, which is not a live allocation of device %d", p, d.index)
		}
		return r.free()
	})
}

// allocation is the live one of d's that starts at p, if any.
func (d *device) allocation(p gpu.Ptr) *region {
	if r := d.m.memory.find(p); r != nil && r.base == p && r.owner == d && !r.freed && !r.imported && !r.adopted {
		return r
	}
	return nil
}

type function struct {
	dev     *device
	program *program
}

func (f *function) Kernel() *ir.Kernel { return f.program.kernel }

func (d *device) Load(k *ir.Kernel) (gpu.Function, error) {
	if k == nil {
		return nil, errors.New("emu: loading a nil kernel")
	}
	if has := d.m.info.SharedBytes; has > 0 && k.SharedBytes > has {
		return nil, fmt.Errorf("emu: kernel %s needs %d bytes of shared memory, and a block has %d",
			k.Name, k.SharedBytes, has)
	}
	return lockedValue(d, func() (gpu.Function, error) {
		p, err := programOf(k, d.m.hostile != nil)
		if err != nil {
			return nil, err
		}
		f := &function{d, p}
		d.loaded[f] = true
		return f, nil
	})
}

func (d *device) Unload(loaded gpu.Function) error {
	return d.locked(func() error {
		f, _ := loaded.(*function)
		if !d.loaded[f] {
			return errors.New("emu: unloading a function that this device did not load or has already unloaded")
		}
		delete(d.loaded, f)
		return nil
	})
}

func (d *device) NewStream() (gpu.Stream, error) {
	return lockedValue(d, func() (gpu.Stream, error) {
		return d.addStream(), nil
	})
}

func (d *device) addStream() *stream {
	d.streams = slices.DeleteFunc(d.streams, func(s *stream) bool { return s.closed && len(s.queue) == 0 })
	s := &stream{dev: d}
	d.streams = append(d.streams, s)
	return s
}

func (d *device) NewEvent() (gpu.Event, error) {
	return lockedValue(d, func() (gpu.Event, error) {
		return &event{dev: d}, nil
	})
}

// Close abandons the device's work, as the death of its process would.
func (d *device) Close() error {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	if !d.closed {
		d.close()
	}
	return nil
}

// Err is not nil once the device is closed.
func (d *device) Err() error {
	if d.gone.Load() {
		return errClosed
	}
	return nil
}

func (d *device) close() {
	m := d.m
	d.closed = true
	d.gone.Store(true)
	for _, s := range d.streams {
		s.abandon()
	}
	d.streams = nil
	clear(d.loaded)
	m.warps.drop(d)
	m.timers.drop(d)
	m.memory.freeAll(d.index)
	m.devices = slices.DeleteFunc(m.devices, func(other *device) bool { return other == d })
	m.stirred = true
	m.changed.Broadcast()
}
