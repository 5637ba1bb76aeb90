package cudriver

import "unsafe"

// What a program may do to contexts beside the pool. Only tests play that part.

var (
	cuCtxCreate             = declare("cuCtxCreate_v2")
	cuCtxDestroy            = declare("cuCtxDestroy_v2")
	cuDevicePrimaryCtxReset = declare("cuDevicePrimaryCtxReset_v2")
)

// CreateContext makes a context beside the primary one, and makes it current.
// The goroutine must be locked to its thread until Destroy.
func (d *Device) CreateContext() (Context, error) {
	var context Context
	err := noContext.call(cuCtxCreate, uintptr(unsafe.Pointer(&context)), 0, d.handle)
	return context, err
}

// Destroy undoes CreateContext.
func (c Context) Destroy() error { return noContext.call(cuCtxDestroy, uintptr(c)) }

// Reset destroys the primary context, whoever has retained it.
func (d *Device) Reset() error { return noContext.call(cuDevicePrimaryCtxReset, d.handle) }
