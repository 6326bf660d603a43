package command

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// newTerminal is a pseudo-terminal: what is written to tty shows on screen.
func newTerminal(t *testing.T) (screen, tty *os.File) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	screen = os.NewFile(uintptr(fd), "screen")
	t.Cleanup(func() { _ = screen.Close() })
	require.NoError(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	require.NoError(t, err)
	tty, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	return screen, tty
}

func TestALongRunShowsProgressAndEndsAtCtrlC(t *testing.T) {
	screen, tty := newTerminal(t)
	dir := t.TempDir()
	var stdout bytes.Buffer
	cmd := command(t, "run --json --iters 1000000000"+tiny, "--output", filepath.Join(dir, "out"))
	cmd.Stdout, cmd.Stderr = &stdout, tty
	require.NoError(t, cmd.Start())
	require.NoError(t, tty.Close())

	require.NoError(t, screen.SetReadDeadline(time.Now().Add(time.Minute)))
	shown := bufio.NewReader(screen)
	for line := ""; !strings.Contains(line, "s] round "); {
		var err error
		line, err = shown.ReadString('\r')
		require.NoError(t, err)
	}
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	rest, err := io.ReadAll(shown)
	require.ErrorIs(t, err, unix.EIO) // the command has closed its end
	require.Error(t, cmd.Wait())

	assert.Equal(t, 1, cmd.ProcessState.ExitCode())
	assert.Regexp(t, "\x1b\\[Kwarpbell: interrupted\r\n$", string(rest))
	assert.Equal(t, "interrupted", decode(t, stdout.String(), false).Error)
	assert.Empty(t, filesIn(t, dir))
}
