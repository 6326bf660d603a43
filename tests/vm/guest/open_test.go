package guest_test

import (
	"fmt"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/ibv"
)

// spareDevice makes device "spare" on a link of the same name that leads nowhere, and has no address.
func spareDevice(t *testing.T) {
	shell(t, "ip link add spare up type dummy", "rdma link add spare type rxe netdev spare")
	t.Cleanup(func() {
		shell(t, "ip link delete spare", "while [ -e /sys/class/infiniband/spare ]; do sleep 0.05; done")
	})
}

func TestOpenDescribesTheDevice(t *testing.T) {
	inGuest(t)
	names, err := ibv.Devices()
	require.NoError(t, err)
	require.Equal(t, []string{"rxe0"}, names)

	info := open(t, ibv.Options{}).Info()
	require.Equal(t, "rxe0", info.Name)
	require.Equal(t, "rxe", info.Driver)
	require.True(t, info.Atomics)
	address := netip.MustParsePrefix(os.Getenv("IPV4")).Addr()
	require.Equal(t, verbs.Port{Number: 1, Ethernet: true, GID: address.As16(), GIDIndex: info.Port.GIDIndex, MTU: 4096}, info.Port)

	// rdma-core's own tool is the judge of the limits.
	for field, value := range map[string]int{"max_qp": info.MaxQPs, "max_qp_wr": info.MaxQueueDepth, "max_cqe": info.MaxCQEntries,
		"max_sge": info.MaxSpans, "max_qp_rd_atom": info.MaxReads} {
		shell(t, "[ -e /run/devinfo ] || ibv_devinfo -v >/run/devinfo", fmt.Sprintf(`grep -E '\s%s:\s+%d$' /run/devinfo`, field, value))
	}
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	inGuest(t)
	for _, c := range []struct {
		options ibv.Options
		kind    error
		text    string
	}{
		{ibv.Options{Name: "mlx5_9"}, verbs.ErrUnavailable, "this machine has rxe0"},
		{ibv.Options{Port: 2}, verbs.ErrUnavailable, "the last port is 1"},
		{ibv.Options{GIDIndex: new(200)}, verbs.ErrInvalid, "no entry 200"},
	} {
		_, err := ibv.Open(c.options)
		require.ErrorIs(t, err, c.kind)
		require.ErrorContains(t, err, c.text)
	}
}

func TestGIDFollowsTheLinksAddresses(t *testing.T) {
	inGuest(t)
	spareDevice(t)
	_, err := ibv.Open(ibv.Options{Name: "spare"})
	require.ErrorIs(t, err, verbs.ErrUnavailable)
	require.ErrorContains(t, err, "give its network interface an IP address")

	chooses := func(address string, index int) { // the kernel fills the table in the background
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			d, err := ibv.Open(ibv.Options{Name: "spare"})
			require.NoError(t, err)
			require.NoError(t, d.Close())
			require.Equal(t, verbs.GID(netip.MustParseAddr(address).As16()), d.Info().Port.GID)
			require.Equal(t, index, d.Info().Port.GIDIndex)
		}, patience, 20*time.Millisecond)
	}
	shell(t, "ip address add 2001:db8:1::1/64 dev spare nodad")
	chooses("2001:db8:1::1", 1)
	shell(t, "ip address add 198.51.100.1/32 dev spare")
	chooses("198.51.100.1", 2)
	shell(t, "ip address add 198.51.100.2/32 dev spare", "ip address delete 198.51.100.1/32 dev spare")
	chooses("198.51.100.2", 3) // behind a hole
}

func TestPortDown(t *testing.T) {
	ctx := inGuest(t)
	spareDevice(t)
	options := ibv.Options{Name: "spare", GIDIndex: new(0)}
	d := open(t, options)
	shell(t, "ip link set spare down")
	event, err := d.NextEvent(ctx)
	require.NoError(t, err)
	require.Equal(t, verbs.PortDown, event.Event)

	_, err = ibv.Open(options)
	require.ErrorIs(t, err, verbs.ErrUnavailable)
	require.ErrorContains(t, err, "not active")
	require.Equal(t, "rxe0", open(t, ibv.Options{}).Info().Name)
}

func TestConnectSaysWhatIsWrong(t *testing.T) {
	l := newLoop(t)
	for _, c := range []struct {
		change func(*verbs.Endpoint)
		kind   error
		text   string
	}{
		{func(e *verbs.Endpoint) { e.UDPPort = 5000 }, verbs.ErrUnsupported, "4791"},
		{func(e *verbs.Endpoint) { e.GID = netip.MustParseAddr("2001:db8::7").As16() }, verbs.ErrInvalid, "IP versions"},
		{func(e *verbs.Endpoint) { e.GID = netip.MustParseAddr("203.0.113.1").As16() }, nil, "can ping"},
	} {
		require.NoError(t, l.qp.Modify(verbs.Reset, verbs.Attributes{}))
		remote := l.qp.Endpoint()
		c.change(&remote)
		var refusal *verbs.CallError
		require.ErrorAs(t, verbs.Connect(l.qp, remote), &refusal)
		require.Equal(t, c.kind, refusal.Kind, refusal)
		require.ErrorContains(t, refusal, c.text)
	}
}
