package mlx5

import (
	"context"
	"time"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ibgda/mlx5/internal/devx"
	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/ibv"
)

// SelfTestKernel builds the kernel that Open runs.
var SelfTestKernel = testKernel

// Machine is a test's stand-in for this one.
type Machine struct {
	Devices  []verbs.DeviceInfo // one with no port is down
	Library  string
	Patience time.Duration
}

// OpenOn is Open on another machine.
func (d Driver) OpenOn(ctx context.Context, on Machine, dev gpu.Device, s ibgda.Spec) (ibgda.Engine, error) {
	return d.open(ctx, machine{
		devices: func() (names []string, _ error) {
			for _, info := range on.Devices {
				names = append(names, info.Name)
			}
			return names, nil
		},
		inspect: func(o ibv.Options) (verbs.DeviceInfo, error) {
			for _, info := range on.Devices {
				switch port := info.Port; {
				case info.Name != o.Name || port.Number == 0 || o.Port != 0 && o.Port != port.Number:
				case o.GIDIndex != nil && *o.GIDIndex != port.GIDIndex:
					return verbs.DeviceInfo{}, verbs.ErrInvalid
				default:
					return info, nil
				}
			}
			return verbs.DeviceInfo{}, verbs.ErrUnavailable
		},
		library:  func() (*devx.Library, error) { return devx.Load(on.Library) },
		patience: on.Patience,
	}, dev, s)
}
