package gpuwindow

import (
	"errors"
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/gpu/emu"
)

// card is an emulated device that passes for a gpu.Direct. Its allocations are aligned to no more than is promised.
type card struct {
	gpu.Direct
	dev       gpu.Device
	unordered bool
	live      map[gpu.Ptr]int64
	prepared  gpu.Ptr
	exported  []*os.File
}

const skew = 256

func newCard(t *testing.T) *card {
	machine := emu.New(emu.Options{})
	t.Cleanup(machine.Close)
	return &card{dev: machine.NewDevice(0), live: map[gpu.Ptr]int64{}}
}

func (c *card) Info() gpu.Info                    { return c.dev.Info() }
func (c *card) OrdersRemoteWrites() (bool, error) { return !c.unordered, nil }

func (c *card) Alloc(size int64, _ gpu.Sharing) (gpu.Ptr, error) {
	m, err := c.AllocHost(size)
	return m.Ptr, err
}

func (c *card) AllocHost(size int64) (gpu.HostMemory, error) {
	m, err := c.dev.AllocHost(size + skew)
	c.live[m.Ptr+skew] = size
	return gpu.HostMemory{Bytes: m.Bytes[skew:], Ptr: m.Ptr + skew}, err
}

func (c *card) Free(p gpu.Ptr) error {
	delete(c.live, p)
	return c.dev.Free(p - skew)
}

func (c *card) PreparePeerMemory(p gpu.Ptr) error {
	c.prepared = p
	return nil
}

func (c *card) ExportDMABuf(gpu.Ptr, int64) (*os.File, error) {
	file, err := os.Open(os.DevNull)
	c.exported = append(c.exported, file)
	return file, err
}

var errRefused = errors.New("refused")

func from(first Route, release func() error) Register {
	return func(m Memory) (func() error, error) {
		if m.Route < first {
			return nil, errRefused
		}
		return release, nil
	}
}

func TestTheFirstRouteThatWorksIsTaken(t *testing.T) {
	notes := []string{"GPU memory by dma-buf: refused", "GPU memory by peermem: refused"}
	for route := range Host + 1 {
		c, releases := newCard(t), 0
		w, err := Open(c, Alignment+1, func(m Memory) (func() error, error) {
			assert.Zero(t, m.Address()%Alignment)
			assert.EqualValues(t, 2*Alignment, m.Size)
			assert.Equal(t, m.Route == DMABuf, m.DMABuf != nil)
			assert.Equal(t, m.Route == PeerMemory, c.prepared == m.Ptr)
			assert.Equal(t, m.Route == Host, int64(len(m.Bytes)) == m.Size)
			assert.Len(t, c.live, 1)
			for start, size := range c.live {
				assert.True(t, start <= m.Ptr && m.Ptr.Add(m.Size) <= start.Add(size))
			}
			return from(route, func() error {
				releases++
				assert.Len(t, c.live, 1, "freed while registered")
				return nil
			})(m)
		})
		require.NoError(t, err)
		assert.Equal(t, route, w.Route)
		assert.ElementsMatch(t, notes[:route], w.Notes)
		assert.ErrorIs(t, c.exported[0].Close(), os.ErrClosed)
		require.NoError(t, errors.Join(w.Close(), w.Close()))
		assert.Equal(t, 1, releases)
		assert.Empty(t, c.live)
	}
}

func TestUnfitDevicesUseTheHost(t *testing.T) {
	unordered := newCard(t)
	unordered.unordered = true
	for want, dev := range map[string]gpu.Device{"out of order": unordered, "cannot reach the memory of the emulator": newCard(t).dev} {
		w, err := Open(dev, 1, from(DMABuf, nil))
		require.NoError(t, err)
		assert.Equal(t, Host, w.Route)
		assert.Contains(t, w.Notes[0], want)
	}
}

func TestNoRouteWorks(t *testing.T) {
	c := newCard(t)
	_, err := Open(c, 1, from(Host+1, nil))
	require.ErrorIs(t, err, errRefused)
	assert.ErrorContains(t, err, "dma-buf: refused; GPU memory by peermem: refused; pinned host memory: refused")
	assert.Empty(t, c.live)
	for _, size := range []int64{0, -1, math.MaxInt64} {
		_, err = Open(c, size, from(DMABuf, nil))
		assert.ErrorContains(t, err, "must be positive")
	}
}

func TestMemoryThatStaysRegisteredIsKept(t *testing.T) {
	c := newCard(t)
	w, err := Open(c, 1, from(DMABuf, func() error { return errRefused }))
	require.NoError(t, err)
	require.ErrorIs(t, w.Close(), errRefused)
	assert.Len(t, c.live, 1)
}
