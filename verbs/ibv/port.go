package ibv

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	abi "github.com/warpbell/warpbell/internal/libibverbs"
	"github.com/warpbell/warpbell/verbs"
)

// describe chooses the port and fills in d.info. sysfs is the device's folder there.
func (d *device) describe(sysfs string, o Options) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	var attr abi.DeviceAttr
	if err := d.lib.Do(d.lib.QueryDevice, d.handle, abi.Pin(&pins, &attr)); err != nil {
		return d.failed("query the device", err)
	}
	number, port, err := d.activePort(o.Port, int(attr.Ports))
	if err != nil {
		return err
	}
	ethernet := port.LinkLayer == abi.LinkLayerEthernet
	table := gidTable{size: min(int(port.GIDTableLen), maxGIDs), ethernet: ethernet, entry: func(index int) gidEntry {
		return d.gidEntry(sysfs, number, index)
	}}
	index, gid, err := table.choose(o.GIDIndex)
	if err != nil {
		kind := verbs.ErrUnavailable
		if o.GIDIndex != nil {
			kind = verbs.ErrInvalid
		}
		return d.callError(fmt.Sprintf("choose a GID of port %d", number), kind, err)
	}
	d.grhRequired = ethernet || port.Flags&abi.PortGRHRequired != 0
	d.info = verbs.DeviceInfo{
		Name: d.info.Name, Driver: driverOf(sysfs),
		Port: verbs.Port{
			Number: number, Ethernet: ethernet, GID: gid, GIDIndex: index, LID: verbs.LID(port.LID),
			MTU: 256 << (max(port.ActiveMTU, abi.MTU256) - abi.MTU256),
		},
		MaxQPs: int(attr.MaxQP), MaxQueueDepth: int(attr.MaxQPWR), MaxCQEntries: int(attr.MaxCQE),
		MaxSpans: int(attr.MaxSGE), MaxMessage: int(port.MaxMessage),
		MaxReads: int(min(attr.MaxQPRdAtom, attr.MaxQPInitRdAtom, math.MaxUint8)),
		Atomics:  attr.AtomicCap != abi.AtomicNone,
	}
	return nil
}

// activePort returns the wanted port, or for 0 the first that is active.
func (d *device) activePort(wanted, ports int) (int, abi.PortAttr, error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	var attr abi.PortAttr
	first, last, call := 1, ports, "find an active port"
	if wanted != 0 {
		first, last, call = wanted, wanted, fmt.Sprint("open port ", wanted)
	}
	if last > ports {
		return 0, attr, d.refuse(call, verbs.ErrUnavailable, "the last port is %d", ports)
	}
	for number := first; number <= last; number++ {
		if err := d.lib.Do(d.lib.QueryPort, d.handle, uintptr(number), abi.Pin(&pins, &attr)); err != nil {
			return 0, attr, d.failed(fmt.Sprint("query port ", number), err)
		}
		if attr.State == abi.PortActive {
			return number, attr, nil
		}
	}
	return 0, attr, d.refuse(call, verbs.ErrUnavailable,
		"the link is not active (check the cable, and that the network interface is up or a subnet manager runs)")
}

// gidEntry gives the zero entry for one that cannot be read, such as another network namespace's.
func (d *device) gidEntry(sysfs string, port, index int) gidEntry {
	var pins runtime.Pinner
	defer pins.Unpin()
	var gid verbs.GID
	if d.lib.Do(d.lib.QueryGID, d.handle, uintptr(port), uintptr(index), abi.Pin(&pins, &gid)) != nil || gid == (verbs.GID{}) {
		return gidEntry{}
	}
	return gidEntry{gid, readLine(fmt.Sprintf("%s/ports/%d/gid_attrs/types/%d", sysfs, port, index)) == "RoCE v2"}
}

// driverOf names a device's driver, or gives "unknown".
func driverOf(sysfs string) string {
	if readLine(sysfs+"/node_desc") == "rxe" { // it has no hardware of its own
		return "rxe"
	}
	link, err := os.Readlink(sysfs + "/device/driver")
	if err != nil {
		return "unknown"
	}
	family, _, _ := strings.Cut(filepath.Base(link), "_") // as in mlx5_core and bnxt_en
	return family
}

// readLine gives "" for a file that cannot be read.
func readLine(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}
