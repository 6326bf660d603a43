package vm_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/ibv"
)

// device is the guest's Soft-RoCE device on the tap link.
const device = "rxe0"

// serveAgent answers the host's calls, over a virtual serial port.
func serveAgent() error {
	ports, err := filepath.Glob("/dev/vport*p1")
	if err != nil || len(ports) != 1 {
		return errors.Join(err, fmt.Errorf("the serial ports are %q", ports))
	}
	port, err := os.OpenFile(ports[0], os.O_RDWR, 0)
	if err != nil {
		return err
	}
	server := rpc.NewServer()
	_, err = port.WriteString("!")
	if err := errors.Join(err, server.Register(Shell{}), server.Register(&End{open: openRXE})); err != nil {
		return err
	}
	server.ServeConn(port)
	return errors.New("the host hung up")
}

// openRXE opens the device with the GID of one of its addresses.
func openRXE(address netip.Addr) (verbs.Device, error) {
	for index := range 8 {
		if d, err := ibv.Open(ibv.Options{Name: device, GIDIndex: &index}); err == nil {
			if d.Info().Port.GID == address.As16() {
				return d, nil
			}
			if err := d.Close(); err != nil {
				return nil, err
			}
		}
	}
	return nil, fmt.Errorf("%s has no GID for %s", device, address)
}

// Shell runs programs.
type Shell struct{}

// Outcome is how a program ended.
type Outcome struct {
	Stdout, Stderr string
	Failure        string // empty for success
}

func (Shell) Run(args []string, outcome *Outcome) error {
	ctx, cancel := context.WithTimeout(context.Background(), commandDeadline)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = "/run", &stdout, &stderr, 10*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) } // a Go program then says where it is
	if err := cmd.Run(); err != nil {
		outcome.Failure = errors.Join(err, ctx.Err()).Error()
	}
	outcome.Stdout, outcome.Stderr = stdout.String(), stderr.String()
	return nil
}
