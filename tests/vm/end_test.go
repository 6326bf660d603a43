package vm_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"net/rpc"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/soft"
)

const (
	memoryBytes = 160 << 10
	queueDepth  = 64
	roceUDPPort = 4791
)

// End is a queue pair with one region, driven by calls, so that a test treats the host's and the guest's alike.
type End struct {
	open   func(netip.Addr) (verbs.Device, error)
	device verbs.Device
	cq     verbs.CQ
	qp     verbs.QP
	memory []byte
}

// Opened is what a test needs to know of an End.
type Opened struct {
	Endpoint verbs.Endpoint
	Region   verbs.Region
	GIDIndex int
}

func (e *End) Open(address netip.Addr, opened *Opened) (err error) {
	if e.device, err = e.open(address); err != nil {
		return err
	}
	pd, err := e.device.NewPD()
	if err != nil {
		return err
	}
	if e.cq, err = e.device.NewCQ(2 * queueDepth); err != nil {
		return err
	}
	config := verbs.QPConfig{SendCQ: e.cq, SendDepth: queueDepth, RecvDepth: queueDepth, SendSpans: 2, RecvSpans: 2, MaxInline: 64}
	if e.qp, err = pd.NewQP(config); err != nil {
		return err
	}
	e.memory = make([]byte, memoryBytes)
	mr, err := pd.Register(e.memory, verbs.FullAccess)
	if err != nil {
		return err
	}
	*opened = Opened{e.qp.Endpoint(), mr.Region(), e.device.Info().Port.GIDIndex}
	return nil
}

func (e *End) Close(bool, *bool) error { return e.device.Close() }

func (e *End) Connect(a verbs.Attributes, _ *bool) error { return verbs.ConnectWith(e.qp, a) }

func (e *End) PostSend(requests []verbs.SendRequest, taken *int) (err error) {
	*taken, err = e.qp.PostSend(requests)
	return err
}

func (e *End) PostRecv(requests []verbs.RecvRequest, taken *int) (err error) {
	*taken, err = e.qp.PostRecv(requests)
	return err
}

// Wait collects that many completions.
func (e *End) Wait(count int, completions *[]verbs.Completion) error {
	ctx, cancel := context.WithTimeout(context.Background(), callDeadline/2)
	defer cancel()
	*completions = make([]verbs.Completion, count)
	for got := 0; got < count; {
		n, err := e.cq.Wait(ctx, (*completions)[got:])
		if got += n; err != nil {
			return err
		}
	}
	return nil
}

// Store fills the start of the region.
func (e *End) Store(data []byte, stored *int) error {
	*stored = copy(e.memory, data)
	return nil
}

// Load gives the start of the region.
func (e *End) Load(size int, data *[]byte) error {
	*data = append(*data, e.memory[:size]...)
	return nil
}

// handle is a test's hold on an open End.
type handle struct {
	Opened
	caller *caller
}

func call[Reply any](t *testing.T, h *handle, method string, args any) (reply Reply) {
	t.Helper()
	require.NoError(t, h.caller.start("End."+method, args, &reply)(callDeadline), "%s at %s", method, h.Endpoint.GID)
	return reply
}

func openEnd(t *testing.T, c *caller, address netip.Addr) *handle {
	h := &handle{caller: c}
	h.Opened = call[Opened](t, h, "Open", address)
	t.Cleanup(func() { call[bool](t, h, "Close", true) })
	return h
}

// openSoft opens an End on the host's side of the tap link.
func openSoft(t *testing.T, n network) *handle {
	server := rpc.NewServer()
	require.NoError(t, server.Register(&End{open: func(address netip.Addr) (verbs.Device, error) {
		return soft.Open(soft.Options{Address: netip.AddrPortFrom(address, roceUDPPort)})
	}}))
	near, far := net.Pipe()
	t.Cleanup(func() { require.NoError(t, errors.Join(near.Close(), far.Close())) })
	go server.ServeConn(far)
	return openEnd(t, &caller{rpc.NewClient(near)}, n.host.Addr())
}

func (h *handle) post(t *testing.T, requests ...verbs.SendRequest) {
	t.Helper()
	require.Equal(t, len(requests), call[int](t, h, "PostSend", requests))
}

func (h *handle) receive(t *testing.T, requests ...verbs.RecvRequest) {
	t.Helper()
	require.Equal(t, len(requests), call[int](t, h, "PostRecv", requests))
}

func (h *handle) wait(t *testing.T, count int) []verbs.Completion {
	t.Helper()
	return call[[]verbs.Completion](t, h, "Wait", count)
}
