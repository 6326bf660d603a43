package cuda

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"

	"github.com/ebitengine/purego"
)

// directEntry is a C function that only [gpu.Direct] needs. It is looked up when called, which is at set-up alone.
type directEntry string

const (
	cuMemGetHandleForAddressRange directEntry = "cuMemGetHandleForAddressRange"
	cuPointerSetAttribute         directEntry = "cuPointerSetAttribute"
	cuMemHostRegister             directEntry = "cuMemHostRegister_v2"
	cuMemHostUnregister           directEntry = "cuMemHostUnregister"
)

// invokeDirect calls into the driver's library, which is loaded already. Tests put a fake in its place.
var invokeDirect = func(fn directEntry, args []uintptr) (result, error) {
	library, err := purego.Dlopen("libcuda.so.1", purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return success, err
	}
	address, err := purego.Dlsym(library, string(fn))
	if err != nil {
		return success, errors.Join(fmt.Errorf("%w: the driver lacks %s: %s", ErrUnsupported, fn, updateDriver), purego.Dlclose(library))
	}
	r, _, _ := purego.SyscallN(address, args...)
	return result(r), purego.Dlclose(library)
}

// callDirect calls fn in the card's context.
func (d *device) callDirect(fn directEntry, args ...uintptr) error {
	if err := d.enter(); err != nil {
		return err
	}
	defer d.leave()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	s := d.card.system
	if err := s.call(cuCtxPushCurrent, d.card.context); err != nil {
		return err
	}
	defer s.raw(cuCtxPopCurrent, 0)
	r, err := invokeDirect(fn, args)
	if failure, failed := errors.AsType[*Error](s.check(cuInit, r)); failed {
		failure.Call = string(fn)
		return failure
	}
	return err
}

func startOf(b []byte) uintptr { return reflect.ValueOf(b).Pointer() }
