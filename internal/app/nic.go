package app

import (
	"errors"
	"fmt"
	"slices"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ibgda/loopback"
	"github.com/warpbell/warpbell/ibgda/mlx5"
	"github.com/warpbell/warpbell/ibgda/proxy"
	"github.com/warpbell/warpbell/internal/rdma"
	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/ibv"
	"github.com/warpbell/warpbell/verbs/soft"
)

// The values of --nic. The last is also the name of a ConnectX's driver.
const (
	AutoNIC     = "auto"
	LoopbackNIC = "loopback"
	SoftNIC     = "soft"
	ProxyNIC    = "proxy"
	MLX5NIC     = "mlx5"
)

var nics = []string{AutoNIC, LoopbackNIC, SoftNIC, ProxyNIC, MLX5NIC}

// NICOptions are the flags that choose an engine. "" means that a flag was not given.
type NICOptions struct{ NIC, Device string }

func (o NICOptions) check() error {
	if o.Device != "" && (o.NIC == LoopbackNIC || o.NIC == SoftNIC) {
		return usagef("--nic %s uses no NIC of this machine: leave out --device, or use --nic %s", o.NIC, ProxyNIC)
	}
	return oneOf("--nic", o.NIC, nics)
}

// rdmaDevices is a machine's RDMA devices.
type rdmaDevices struct {
	list  func() ([]string, error)
	probe func(rdma.Choice) (verbs.DeviceInfo, error)
}

var thisMachine = rdmaDevices{ibv.Devices, rdma.Choice.Probe}

// find describes the device of that name. For "" it takes the first ConnectX that opens, or else the first device.
func (m rdmaDevices) find(name string) (found verbs.DeviceInfo, err error) {
	if name != "" {
		if found, err = m.probe(rdma.Choice{Name: name}); errors.Is(err, rdma.ErrChoice) {
			err = Usage(err)
		}
		return found, err
	}
	names, err := m.list()
	for _, name := range names {
		switch info, refusal := m.probe(rdma.Choice{Name: name}); {
		case refusal != nil:
			err = errors.Join(err, refusal)
		case info.Driver == MLX5NIC:
			return info, nil
		case found.Name == "":
			found = info
		}
	}
	if found.Name != "" {
		return found, nil
	}
	return found, err
}

// network is the engines that a job tries, in order.
type network struct {
	drivers []ibgda.Driver
	notes   []string // why better ones are not among them
}

func only(d ibgda.Driver, notes ...string) network { return network{[]ibgda.Driver{d}, notes} }

// network chooses engines for a job of several nodes on such a GPU.
func (o NICOptions) network(device gpu.Info, m rdmaDevices) (network, error) {
	free := (o.NIC == "" || o.NIC == AutoNIC) && o.Device == ""
	switch {
	case o.NIC == SoftNIC:
		return only(proxy.Soft(soft.Options{})), nil
	case o.NIC == LoopbackNIC || free && device.Emulated:
		return only(loopback.Driver{}), nil
	}
	nic, err := m.find(o.Device)
	switch {
	case err != nil && free:
		return only(loopback.Driver{}, err.Error()), nil
	case err != nil:
		return network{}, fmt.Errorf("%w; --nic %s needs no RDMA device", err, SoftNIC)
	}
	drivers, err := driversOn(rdma.Choice{Name: nic.Name}, nic.Driver, o.NIC)
	return network{drivers: drivers}, err
}

// driversOn is the engines that --nic leaves open on a device with that driver, best first.
func driversOn(device rdma.Choice, driver, nic string) ([]ibgda.Driver, error) {
	direct := mlx5.Driver{Device: device.Name, Port: device.Port, GIDIndex: device.GIDIndex}
	replayed := proxy.Driver{OpenDevice: func(ibgda.Rank) (verbs.Device, error) { return device.Open() }}
	switch {
	case nic == MLX5NIC && driver != MLX5NIC:
		return nil, usagef("--nic %s needs a ConnectX NIC, and %s has the %s driver: name one with --device, or use --nic %s", nic, device.Name, driver, ProxyNIC)
	case nic == MLX5NIC:
		return []ibgda.Driver{direct}, nil
	case nic == ProxyNIC || driver != MLX5NIC:
		return []ibgda.Driver{replayed}, nil
	}
	return []ibgda.Driver{direct, replayed}, nil
}

// describe is the engine of a whole job. Its ranks run the same one, but each may have fallen back by itself.
func (n network) describe(byRank []ibgda.EngineInfo) *ibgda.EngineInfo {
	first := byRank[0]
	merged := first
	merged.Notes = slices.Concat(n.notes, first.Notes)
	for rank, info := range byRank {
		if info.Window != first.Window || info.Doorbell != first.Doorbell {
			merged.Notes = append(merged.Notes, fmt.Sprintf("rank %d: window: %s; doorbell: %s", rank, info.Window, info.Doorbell))
		}
		for _, note := range info.Notes {
			if !slices.Contains(first.Notes, note) {
				merged.Notes = append(merged.Notes, fmt.Sprintf("rank %d: %s", rank, note))
			}
		}
	}
	return &merged
}
