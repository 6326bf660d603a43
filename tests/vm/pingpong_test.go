package vm_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/verbs"
)

// ibv_rc_pingpong's server swaps a line of text over TCP, and then sends back each message that it gets.
func TestSoftIsThePeerOfPingPong(t *testing.T) {
	const port, size, rounds, mtu = 18515, 10000, 20, 4096
	m := guest(t)
	rxe := openEnd(t, m.agent, ipv4.guest.Addr())
	server := m.start(t, "ibv_rc_pingpong", "--ib-dev", device, "--gid-idx", strconv.Itoa(rxe.GIDIndex), "--events",
		"--port", strconv.Itoa(port), "--size", strconv.Itoa(size), "--iters", strconv.Itoa(rounds), "--mtu", strconv.Itoa(mtu))

	h := openSoft(t, ipv4)
	remote := swapEndpoints(t, netip.AddrPortFrom(ipv4.guest.Addr(), port), h.Endpoint)
	remote.MTU, remote.MaxReads = mtu, 1
	a := verbs.DefaultAttributes(h.Endpoint, remote)
	a.Timeout = 2 * time.Second
	call[bool](t, h, "Connect", a)

	for round := range rounds {
		message := bytes.Repeat(fmt.Appendf(nil, "round %3d;", round), size/10)
		call[int](t, h, "Store", message)
		h.receive(t, verbs.RecvRequest{Local: halves(h.Region, size, size)})
		h.post(t, verbs.SendRequest{Op: verbs.Send, Local: halves(h.Region, 0, size)})
		require.ElementsMatch(t, []verbs.Completion{{QP: h.Endpoint.QP, Op: verbs.Send}, {QP: h.Endpoint.QP, Op: verbs.Recv, Bytes: size}}, h.wait(t, 2))
		require.Equal(t, message, call[[]byte](t, h, "Load", 2*size)[size:])
	}
	outcome := server()
	require.Empty(t, outcome.Failure, outcome.Stderr)
	require.Contains(t, outcome.Stdout, fmt.Sprint(2*size*rounds, " bytes in"))
}

func swapEndpoints(t *testing.T, server netip.AddrPort, local verbs.Endpoint) (remote verbs.Endpoint) {
	var conn net.Conn
	require.Eventually(t, func() bool {
		conn, _ = net.DialTimeout("tcp", server.String(), callDeadline)
		return conn != nil
	}, callDeadline, 50*time.Millisecond, "ibv_rc_pingpong does not listen")
	defer func() { require.NoError(t, conn.Close()) }()
	require.NoError(t, conn.SetDeadline(time.Now().Add(callDeadline)))

	line := fmt.Appendf(nil, "%04x:%06x:%06x:%x\x00", local.LID, local.QP, local.PSN, local.GID[:])
	_, err := conn.Write(line)
	require.NoError(t, err)
	_, err = io.ReadFull(conn, line)
	require.NoError(t, err)
	var gid []byte
	_, err = fmt.Sscanf(string(line), "%x:%x:%x:%x\x00", &remote.LID, &remote.QP, &remote.PSN, &gid)
	require.NoError(t, err, "%q", line)
	copy(remote.GID[:], gid)
	_, err = conn.Write([]byte("done\x00"))
	require.NoError(t, err)
	return remote
}
