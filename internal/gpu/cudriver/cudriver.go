// Package cudriver calls the CUDA driver API. It opens libcuda.so.1 at run
// time, so that building needs no toolkit and starting needs no GPU.
//
// A method of [Context] makes that context current and relaxes the thread's
// capture mode for the length of the call, then puts both back. So it is safe
// from any goroutine, and from a thread that has a context of its own.
package cudriver

import (
	"fmt"
	"sync"
	"unsafe"
)

const libraryName = "libcuda.so.1"

// OldestVersion is the first with host pages in the virtual memory calls.
const OldestVersion Version = 12020

// A Version of CUDA is 1000 times its major number plus 10 times its minor.
type Version int

func (v Version) String() string { return fmt.Sprintf("%d.%d", v/1000, v%1000/10) }

// A function is one symbol of the driver. Its address is zero if the driver lacks it.
type function struct {
	name    string
	address uintptr
}

var functions []*function

func declare(name string) *function {
	f := &function{name: name}
	functions = append(functions, f)
	return f
}

var (
	cuInit                            = declare("cuInit")
	cuDriverGetVersion                = declare("cuDriverGetVersion")
	cuGetErrorName                    = declare("cuGetErrorName")
	cuGetErrorString                  = declare("cuGetErrorString")
	cuCtxPushCurrent                  = declare("cuCtxPushCurrent_v2")
	cuCtxPopCurrent                   = declare("cuCtxPopCurrent_v2")
	cuThreadExchangeStreamCaptureMode = declare("cuThreadExchangeStreamCaptureMode")
)

var library struct {
	sync.Mutex
	loaded bool
}

func load() error {
	library.Lock()
	defer library.Unlock()
	if library.loaded {
		return nil
	}
	lookup, err := openLibrary()
	if err != nil {
		return err
	}
	for _, f := range functions {
		f.address = lookup(f.name)
	}
	library.loaded = true
	return nil
}

// DriverVersion loads the driver and says which CUDA it implements.
func DriverVersion() (Version, error) {
	if err := load(); err != nil {
		return 0, err
	}
	var version int32
	err := noContext.call(cuDriverGetVersion, uintptr(unsafe.Pointer(&version)))
	return Version(version), err
}

// Init loads and starts the driver, and creates no context. Call it before all else.
func Init() error {
	version, err := DriverVersion()
	if err != nil {
		return err
	}
	if version < OldestVersion {
		return fmt.Errorf("%w: it implements CUDA %v, and %v (driver 535) or later is needed", ErrOldDriver, version, OldestVersion)
	}
	for _, guard := range []*function{cuCtxPushCurrent, cuCtxPopCurrent, cuThreadExchangeStreamCaptureMode} {
		if guard.address == 0 {
			return guard.missing()
		}
	}
	return noContext.call(cuInit, 0)
}

// SeesDevices starts a driver of any age, and reports whether it has a device for this process.
func SeesDevices() bool { return load() == nil && noContext.call(cuInit, 0) == nil }

func (f *function) missing() error {
	return fmt.Errorf("%w: %s has no %s", ErrOldDriver, libraryName, f.name)
}

// call makes one driver call. A pointer must be converted to uintptr in the
// list of arguments itself, which keeps its target alive and in place.
//
//go:uintptrescapes
func (c Context) call(f *function, args ...uintptr) error {
	if f.address == 0 {
		return f.missing()
	}
	if s := invoke(c, f.address, args); s != success {
		return &callError{call: f.name, status: s}
	}
	return nil
}
