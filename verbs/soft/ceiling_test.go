package soft

import (
	"errors"
	"hash/crc32"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// BenchmarkCeiling is what any RoCE over loopback must at least do for 1 MiB: send 4096-byte datagrams with both
// offloads, and take a CRC of each at both ends. It has no headers, no acknowledgements and no copy into place, never
// sleeps, and shares no code with the device.
func BenchmarkCeiling(b *testing.B) {
	const size, datagram, train = 1 << 20, 4096, 15 * 4096
	socket := func(option, value int) int {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		require.NoError(b, err)
		b.Cleanup(func() { require.NoError(b, unix.Close(fd)) })
		require.NoError(b, unix.Bind(fd, &unix.SockaddrInet4{Addr: ipv4.Addr().As4()}))
		require.NoError(b, unix.SetsockoptInt(fd, unix.IPPROTO_UDP, option, value))
		require.NoError(b, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 4*size))
		return fd
	}
	out, in := socket(unix.UDP_SEGMENT, datagram), socket(unix.UDP_GRO, 1)
	name, err := unix.Getsockname(in)
	require.NoError(b, err)
	require.NoError(b, unix.Connect(out, name))
	buffer, err := unix.GetsockoptInt(in, unix.SOL_SOCKET, unix.SO_RCVBUF)
	require.NoError(b, err)
	sum := func(data []byte) (total uint32) {
		for ; len(data) > 0; data = data[datagram:] {
			total += crc32.ChecksumIEEE(data[:datagram])
		}
		return total
	}
	source := make([]byte, size)
	fill(source, 1)

	total, window := int64(b.N)*size, int64(min(size, buffer/4))
	var received atomic.Int64
	var sentSum, receivedSum uint32
	failed := make(chan error, 1)
	b.SetBytes(size)
	b.ResetTimer()
	go func() {
		defer close(failed)
		for room := make([]byte, train); received.Load() < total; {
			if n, err := unix.Read(in, room); err == nil {
				receivedSum += sum(room[:n])
				received.Add(int64(n))
			} else if !errors.Is(err, unix.EAGAIN) {
				failed <- err
				return
			}
		}
	}()
	for sent := int64(0); sent < total && len(failed) == 0; {
		if sent-received.Load() < window {
			data := source[sent%size:]
			data = data[:min(train, len(data))]
			sentSum += sum(data)
			if _, err := unix.Write(out, data); err != nil {
				b.Fatal(err)
			}
			sent += int64(len(data))
		}
	}
	require.NoError(b, <-failed)
	require.Equal(b, sentSum, receivedSum)
}
