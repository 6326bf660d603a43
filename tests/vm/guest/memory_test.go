package guest_test

import (
	"os"
	"runtime"
	"syscall"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/warpbell/warpbell/verbs"
)

func TestRegisteredMemoryLivesUntilClose(t *testing.T) {
	l := newLoop(t)
	memory := new([1 << 16]byte)
	alive := weak.Make(memory)
	mr, err := l.pd.Register(memory[:], verbs.FullAccess)
	require.NoError(t, err)
	target := mr.Region().Remote(100)
	runtime.GC() // nothing of the test's refers to the memory or the region now

	copy(l.memory, "survives")
	l.do(t, l.writes(1, target)[0])
	require.NotNil(t, alive.Value())
	require.Equal(t, "survives", string(alive.Value()[100:108]))

	require.NoError(t, l.device.Close())
	runtime.GC()
	require.Nil(t, alive.Value())
}

func TestForeignMemory(t *testing.T) {
	l := newLoop(t)
	mapped, err := unix.Mmap(-1, 0, 8192, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	foreign := verbs.Foreign{Start: verbs.AddressOf(mapped), Size: int64(len(mapped))}
	mr, err := l.pd.RegisterForeign(foreign, verbs.FullAccess)
	require.NoError(t, err)
	copy(l.memory, "far away")
	l.do(t, l.writes(1, mr.Region().Remote(5000))[0])
	require.Equal(t, "far away", string(mapped[5000:5008]))
	require.NoError(t, mr.Close())

	// To the kernel, a GPU's memory is an address range with no pages behind it.
	require.NoError(t, unix.Mprotect(mapped, unix.PROT_NONE))
	_, err = l.pd.RegisterForeign(foreign, verbs.FullAccess)
	require.ErrorIs(t, err, verbs.ErrUnsupported)
	require.ErrorIs(t, err, syscall.EFAULT)
	require.ErrorContains(t, err, "nvidia-peermem")

	foreign.DMABuf, err = os.Open(os.DevNull) // Soft-RoCE refuses before it looks at the file
	require.NoError(t, err)
	_, err = l.pd.RegisterForeign(foreign, verbs.FullAccess)
	require.ErrorIs(t, err, verbs.ErrUnsupported)
	require.ErrorContains(t, err, "a NIC driver that takes it")

	require.NoError(t, foreign.DMABuf.Close())
	_, err = l.pd.RegisterForeign(foreign, verbs.FullAccess)
	require.ErrorIs(t, err, verbs.ErrInvalid)
	require.NoError(t, unix.Munmap(mapped))
}

func TestLockedMemoryLimitIsNamed(t *testing.T) {
	l := newLoop(t)
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 64 << 10, Max: limit.Max}))
	defer func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit)) }()

	// The limit does not bind root. This thread gives up root's capabilities, and ends with the test.
	runtime.LockOSThread()
	var none [2]unix.CapUserData
	require.NoError(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]))

	_, err := l.pd.Register(make([]byte, 1<<20), verbs.FullAccess)
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.ErrorContains(t, err, "limited to 64 KiB")
	require.ErrorContains(t, err, "ulimit -l")
}
