package cudriver

import (
	"runtime"
	"unsafe"
)

var (
	cuModuleLoadData    = declare("cuModuleLoadData")
	cuModuleUnload      = declare("cuModuleUnload")
	cuModuleGetFunction = declare("cuModuleGetFunction")
	cuLaunchKernel      = declare("cuLaunchKernel")
	cuModuleGetGlobal   = declare("cuModuleGetGlobal_v2")
)

// A Module is a CUmodule.
type Module uintptr

// A Kernel is a CUfunction.
type Kernel uintptr

func cString(text string) *byte { return unsafe.SliceData(append([]byte(text), 0)) }

// LoadModule compiles PTX.
func (c Context) LoadModule(ptx string) (Module, error) {
	var module Module
	err := c.call(cuModuleLoadData, uintptr(unsafe.Pointer(&module)), uintptr(unsafe.Pointer(cString(ptx))))
	return module, err
}

// UnloadModule undoes LoadModule.
func (c Context) UnloadModule(module Module) error { return c.call(cuModuleUnload, uintptr(module)) }

// FindKernel is cuModuleGetFunction.
func (c Context) FindKernel(module Module, name string) (Kernel, error) {
	var kernel Kernel
	err := c.call(cuModuleGetFunction, uintptr(unsafe.Pointer(&kernel)), uintptr(module), uintptr(unsafe.Pointer(cString(name))))
	return kernel, err
}

// Launch queues a kernel on a grid of one dimension. Each parameter has 64 bits.
func (c Context) Launch(stream Stream, kernel Kernel, blocks, threads int, parameters ...uint64) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	pointers := make([]*uint64, len(parameters))
	for i := range parameters {
		pointers[i] = &parameters[i]
		pins.Pin(pointers[i])
	}
	return c.call(cuLaunchKernel, uintptr(kernel), uintptr(blocks), 1, 1, uintptr(threads), 1, 1,
		0, uintptr(stream), uintptr(unsafe.Pointer(unsafe.SliceData(pointers))), 0)
}

// FindGlobal is the address of a module's variable.
func (c Context) FindGlobal(module Module, name string) (uint64, error) {
	var at, size uint64
	err := c.call(cuModuleGetGlobal, uintptr(unsafe.Pointer(&at)), uintptr(unsafe.Pointer(&size)), uintptr(module), uintptr(unsafe.Pointer(cString(name))))
	return at, err
}
