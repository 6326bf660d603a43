package libibverbs

import (
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestLoadSaysWhatIsMissing(t *testing.T) {
	_, err := load("libwarpbell-absent.so")
	require.ErrorContains(t, err, "install rdma-core")
	_, err = load("libc.so.6")
	require.ErrorContains(t, err, "libc.so.6 lacks ibv_")
}

func system(t *testing.T) *Library {
	l, err := Load()
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	require.NoError(t, err)
	return l
}

func TestSetDefaultKeepsAValue(t *testing.T) {
	const name = "WARPBELL_TEST_DEFAULT"
	l := system(t)
	l.SetDefault(name, "first")
	l.SetDefault(name, "second")
	var pins runtime.Pinner
	defer pins.Unpin()
	require.Equal(t, "first", unix.BytePtrToString(At[byte](Call(l.Lookup("getenv"), pinString(&pins, name)))))
}

// The C library's functions stand in for those that need a device.
func TestErrnoIsTheCallsOwn(t *testing.T) {
	l := system(t)
	const none = ^uintptr(0)
	require.Equal(t, syscall.EBADF, l.Do(l.Lookup("close"), none))
	_, err := l.Create(l.Lookup("malloc"), none)
	require.Equal(t, syscall.ENOMEM, err)

	abs := l.Lookup("abs") // it leaves errno alone
	require.NoError(t, l.Do(abs, 0))
	require.Equal(t, syscall.EBUSY, l.Do(abs, uintptr(syscall.EBUSY)))
	_, err = l.Create(abs, 0)
	require.Equal(t, syscall.EIO, err)
	require.Zero(t, l.Lookup("ibv_no_such_function"))
}
