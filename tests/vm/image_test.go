package vm_test

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
)

const qemu = "qemu-system-x86_64"

//go:embed init.sh
var initScript []byte

// rigFile is one of the files that .ci/install-vm unpacks.
func rigFile(name string) string {
	cache, _ := os.UserCacheDir() // without one, the file is reported missing
	return filepath.Join(cache, "warpbell-ci", "vm", name)
}

func findRig() error {
	if runtime.GOARCH != "amd64" {
		return errors.New("the guest runs the host's programs, so it needs an amd64 host")
	}
	for _, program := range []string{qemu, "/bin/busybox", "/bin/ip", "/usr/bin/rdma", "/usr/bin/ibv_rc_pingpong"} {
		if _, err := exec.LookPath(program); err != nil {
			return err
		}
	}
	for _, file := range []string{rigFile("release"), "/etc/libibverbs.d/rxe.driver"} {
		if _, err := os.Stat(file); err != nil {
			return err
		}
	}
	tun, err := os.OpenFile("/dev/net/tun", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return tun.Close()
}

// archive is a cpio archive in the "newc" format, which the kernel unpacks as its first file system.
type archive struct{ bytes.Buffer }

func (a *archive) add(name string, mode uint32, data []byte) {
	// The fields are inode, mode, user, group, links, time, size, four device numbers, the name's size and a checksum.
	fmt.Fprintf(&a.Buffer, "070701%08x%08x%016x%08x%08x%08x%032x%08x%08x%s\x00", 0, mode, 0, 1, 0, len(data), 0, len(name)+1, 0, name)
	a.Write(make([]byte, -a.Len()&3))
	a.Write(data)
	a.Write(make([]byte, -a.Len()&3))
}

func writeInitramfs(path, programs string) error {
	const executable, folder = syscall.S_IFREG | 0o755, syscall.S_IFDIR | 0o755
	var a archive
	a.add("init", executable, initScript)
	a.add("host", folder, nil)
	for name, pattern := range map[string]string{"bin": "/bin/busybox", "modules": rigFile("modules/*"), "programs": programs + "/*"} {
		a.add(name, folder, nil)
		files, err := filepath.Glob(pattern)
		if err != nil {
			return err
		}
		for _, file := range files {
			data, err := os.ReadFile(file)
			if err != nil {
				return err
			}
			a.add(name+"/"+filepath.Base(file), executable, data)
		}
	}
	a.add("TRAILER!!!", 0, nil)
	return os.WriteFile(path, a.Bytes(), 0o600)
}
