package cudriver

import (
	"errors"
	"unsafe"
)

// What a program may do to contexts beside the pool. Only tests play that part.

var (
	cuCtxCreate             = declare("cuCtxCreate_v2")
	cuCtxDestroy            = declare("cuCtxDestroy_v2")
	cuDevicePrimaryCtxReset = declare("cuDevicePrimaryCtxReset_v2")

	cuDeviceGetDevResource      = declare("cuDeviceGetDevResource")
	cuDevSmResourceSplitByCount = declare("cuDevSmResourceSplitByCount")
	cuDevResourceGenerateDesc   = declare("cuDevResourceGenerateDesc")
	cuGreenCtxCreate            = declare("cuGreenCtxCreate")
	cuGreenCtxDestroy           = declare("cuGreenCtxDestroy")
	cuGreenCtxStreamCreate      = declare("cuGreenCtxStreamCreate")
	cuCtxFromGreenCtx           = declare("cuCtxFromGreenCtx")
	cuStreamWaitValue32         = declare("cuStreamWaitValue32_v2")
	cuStreamWriteValue32        = declare("cuStreamWriteValue32_v2")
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

// Push makes the context current. The goroutine must be locked to its thread until PopContext.
func (c Context) Push() error { return noContext.call(cuCtxPushCurrent, uintptr(c)) }

// PopContext undoes Push.
func PopContext() error {
	var popped Context
	return noContext.call(cuCtxPopCurrent, uintptr(unsafe.Pointer(&popped)))
}

// A Green is a green context: a share of a primary context, with streams of its own.
type Green struct {
	Context Context
	handle  uintptr
}

// CreateGreen makes a green context of a few processors.
func (d *Device) CreateGreen() (g Green, err error) {
	const processors, fewProcessors, withDefaultStream = 1, 16, 1
	var whole, share, rest [32]uint64 // each has room for a CUdevResource
	var description uintptr
	shares := uint32(1)
	if err := noContext.call(cuDeviceGetDevResource, d.handle, uintptr(unsafe.Pointer(&whole)), processors); err != nil {
		return g, err
	}
	if err := noContext.call(cuDevSmResourceSplitByCount, uintptr(unsafe.Pointer(&share)), uintptr(unsafe.Pointer(&shares)),
		uintptr(unsafe.Pointer(&whole)), uintptr(unsafe.Pointer(&rest)), 0, fewProcessors); err != nil {
		return g, err
	}
	if err := noContext.call(cuDevResourceGenerateDesc, uintptr(unsafe.Pointer(&description)), uintptr(unsafe.Pointer(&share)), 1); err != nil {
		return g, err
	}
	if err := noContext.call(cuGreenCtxCreate, uintptr(unsafe.Pointer(&g.handle)), description, d.handle, withDefaultStream); err != nil {
		return g, err
	}
	if err := noContext.call(cuCtxFromGreenCtx, uintptr(unsafe.Pointer(&g.Context)), g.handle); err != nil {
		return Green{}, errors.Join(err, g.Destroy())
	}
	return g, nil
}

// CreateStream is cuGreenCtxStreamCreate.
func (g Green) CreateStream() (Stream, error) {
	var stream Stream
	err := noContext.call(cuGreenCtxStreamCreate, uintptr(unsafe.Pointer(&stream)), g.handle, uintptr(NonBlocking), 0)
	return stream, err
}

// Destroy undoes CreateGreen.
func (g Green) Destroy() error { return noContext.call(cuGreenCtxDestroy, g.handle) }

// AwaitValue holds up a stream until the 32 bits at an address have reached a value.
func (c Context) AwaitValue(stream Stream, at uint64, value uint32) error {
	return c.call(cuStreamWaitValue32, uintptr(stream), uintptr(at), uintptr(value), 0)
}

// WriteValue queues the writing of 32 bits.
func (c Context) WriteValue(stream Stream, at uint64, value uint32) error {
	return c.call(cuStreamWriteValue32, uintptr(stream), uintptr(at), uintptr(value), 0)
}
