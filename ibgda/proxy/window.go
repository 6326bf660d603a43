package proxy

import (
	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/internal/gpuwindow"
	"github.com/warpbell/warpbell/verbs"
)

const windowAccess = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteAtomic

// openWindow puts the window in the best memory that the device can reach.
func (e *engine) openWindow(dev gpu.Device, pd verbs.PD) error {
	w, err := gpuwindow.Open(dev, e.spec.WindowBytes, func(m gpuwindow.Memory) (release func() error, err error) {
		var mr verbs.MR
		// The padding after the window is not for peers to write.
		if size := e.spec.WindowBytes; m.Route == gpuwindow.Host {
			mr, err = pd.Register(m.Bytes[:size], windowAccess)
		} else {
			mr, err = pd.RegisterForeign(verbs.Foreign{Start: verbs.Address(m.Address()), Size: size, DMABuf: m.DMABuf}, windowAccess)
		}
		if err != nil {
			return nil, err
		}
		e.region = mr.Region()
		return mr.Close, nil
	})
	if err != nil {
		return err
	}
	e.owned.Defer(w.Close)
	e.window, e.info.Window, e.info.Notes = w.Ptr, w.Route.String(), w.Notes
	return nil
}
