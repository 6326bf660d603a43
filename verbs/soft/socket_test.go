package soft

import (
	"net/netip"
	"os"
	"strconv"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/warpbell/warpbell/verbs/soft/internal/roce"
)

// descriptor finds the host's socket among the process's files.
func (h *host) descriptor() int {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(h.t, err)
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		name, _ := unix.Getsockname(fd)
		if in, ok := name.(*unix.SockaddrInet4); ok && netip.AddrPortFrom(netip.AddrFrom4(in.Addr), uint16(in.Port)) == h.d.socket.Local {
			return fd
		}
	}
	require.FailNow(h.t, "the device has no IPv4 socket")
	return -1
}

// limitBuffer is as if net.core.rmem_max were size, unknown to the peers.
func (h *host) limitBuffer(size int) {
	require.NoError(h.t, unix.SetsockoptInt(h.descriptor(), unix.SOL_SOCKET, unix.SO_RCVBUF, size))
}

// overhear returns the payloads of the packets that wait for the puppet.
func (p *puppet) overhear() (payloads [][]byte) {
	raw, err := p.conn.SyscallConn()
	require.NoError(p.t, err)
	require.NoError(p.t, raw.Control(func(fd uintptr) {
		for {
			b := make([]byte, 2*puppetMTU)
			n, err := unix.Read(int(fd), b)
			if err != nil {
				return
			}
			var packet roce.Packet
			require.True(p.t, packet.Parse(b[:n]))
			payloads = append(payloads, packet.Payload)
		}
	}))
	return payloads
}
