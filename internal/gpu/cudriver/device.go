package cudriver

import (
	"bytes"
	"fmt"
	"unsafe"
)

var (
	cuDeviceGetCount           = declare("cuDeviceGetCount")
	cuDeviceGet                = declare("cuDeviceGet")
	cuDeviceGetName            = declare("cuDeviceGetName")
	cuDeviceGetUUID            = declare("cuDeviceGetUuid_v2")
	cuDeviceTotalMem           = declare("cuDeviceTotalMem_v2")
	cuDeviceGetAttribute       = declare("cuDeviceGetAttribute")
	cuDeviceCanAccessPeer      = declare("cuDeviceCanAccessPeer")
	cuDevicePrimaryCtxRetain   = declare("cuDevicePrimaryCtxRetain")
	cuDevicePrimaryCtxRelease  = declare("cuDevicePrimaryCtxRelease_v2")
	cuDevicePrimaryCtxGetState = declare("cuDevicePrimaryCtxGetState")
	cuCtxGetID                 = declare("cuCtxGetId")
	cuCtxGetCurrent            = declare("cuCtxGetCurrent")
	cuCtxGetDevice             = declare("cuCtxGetDevice")
	cuCtxSynchronize           = declare("cuCtxSynchronize")
)

// Values of CUdevice_attribute.
const (
	attributeComputeMajor      = 75
	attributeComputeMinor      = 76
	attributeVirtualMemory     = 102
	attributeDescriptors       = 103
	attributeRDMAWithVirtual   = 110
	attributeHostNode          = 134
	attributeHostVirtualMemory = 141
)

// A Context is a CUcontext.
type Context uintptr

// noContext leaves the thread's context and capture mode alone.
const noContext Context = 0

// A Device is one card, as far as it can be known without a context.
type Device struct {
	Ordinal int
	Name    string
	UUID    string // as NVML spells it
	Total   uint64
	Compute string // the compute capability, such as 9.0

	VirtualMemory bool // on pages of 2 MiB
	HostPages     bool
	HostNode      int // the nearest NUMA node, or 0 where there is none

	handle     uintptr
	rdma       bool
	exportable bool
}

// DeviceCount starts the driver and counts the visible devices.
func DeviceCount() (int, error) {
	if err := Init(); err != nil {
		return 0, err
	}
	var count int32
	err := noContext.call(cuDeviceGetCount, uintptr(unsafe.Pointer(&count)))
	return int(count), err
}

// FindDevice starts the driver and describes a device. It creates no context.
func FindDevice(ordinal int) (*Device, error) {
	count, err := DeviceCount()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= count {
		return nil, fmt.Errorf("%w: asked for device %d, and the driver sees %d%s", ErrNoDevice, ordinal, count, visibilityHint())
	}
	var handle int32
	if err := noContext.call(cuDeviceGet, uintptr(unsafe.Pointer(&handle)), uintptr(ordinal)); err != nil {
		return nil, err
	}
	d := &Device{Ordinal: ordinal, handle: uintptr(handle)}
	if err := d.readIdentity(); err != nil {
		return nil, err
	}
	if err := d.readAbilities(); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *Device) readIdentity() error {
	var name [256]byte
	if err := noContext.call(cuDeviceGetName, uintptr(unsafe.Pointer(&name)), uintptr(len(name)), d.handle); err != nil {
		return err
	}
	text, _, _ := bytes.Cut(name[:], []byte{0})
	d.Name = string(text)

	var id [16]byte
	if err := noContext.call(cuDeviceGetUUID, uintptr(unsafe.Pointer(&id)), d.handle); err != nil {
		return err
	}
	kind := "GPU"
	if bytes.Contains(text, []byte(" MIG ")) { // no attribute says that a device is a slice of a card
		kind = "MIG"
	}
	d.UUID = fmt.Sprintf("%s-%x-%x-%x-%x-%x", kind, id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	return noContext.call(cuDeviceTotalMem, uintptr(unsafe.Pointer(&d.Total)), d.handle)
}

// readAbilities takes a failed question for a no, but for the one that is vital.
func (d *Device) readAbilities() error {
	major, _ := d.attribute(attributeComputeMajor)
	minor, _ := d.attribute(attributeComputeMinor)
	d.Compute = fmt.Sprintf("%d.%d", major, minor)

	virtual, err := d.attribute(attributeVirtualMemory)
	if err != nil || virtual == 0 {
		return err
	}
	if d.VirtualMemory, err = d.hasSmallPages(d.Memory()); !d.VirtualMemory {
		return err
	}
	rdma, _ := d.attribute(attributeRDMAWithVirtual)
	d.rdma = rdma != 0
	node, _ := d.attribute(attributeHostNode)
	d.HostNode = max(node, 0)

	// Drivers had host pages some releases before they had the attribute.
	if supported, err := d.attribute(attributeHostVirtualMemory); err != nil || supported != 0 {
		d.HostPages, _ = d.hasSmallPages(HostMemory(d.HostNode))
	}
	return nil
}

func (d *Device) attribute(which uintptr) (int, error) {
	var value int32
	err := noContext.call(cuDeviceGetAttribute, uintptr(unsafe.Pointer(&value)), which, d.handle)
	return int(value), err
}

// CanReach reports whether this device's kernels can use another's memory.
func (d *Device) CanReach(other *Device) (bool, error) {
	var can int32
	err := noContext.call(cuDeviceCanAccessPeer, uintptr(unsafe.Pointer(&can)), d.handle, other.handle)
	return can != 0, err
}

// Retain creates the device's primary context, or joins it.
func (d *Device) Retain() (Context, error) {
	var context Context
	err := noContext.call(cuDevicePrimaryCtxRetain, uintptr(unsafe.Pointer(&context)), d.handle)
	return context, err
}

// Release undoes one Retain. The last one destroys the context.
func (d *Device) Release() error { return noContext.call(cuDevicePrimaryCtxRelease, d.handle) }

// HasContext reports whether the process has the device's primary context.
func (d *Device) HasContext() (bool, error) {
	var flags, active int32
	err := noContext.call(cuDevicePrimaryCtxGetState, d.handle, uintptr(unsafe.Pointer(&flags)), uintptr(unsafe.Pointer(&active)))
	return active != 0, err
}

// ID changes when a primary context is reset and made again, which its handle does not.
func (c Context) ID() (uint64, error) {
	var id uint64
	err := noContext.call(cuCtxGetID, uintptr(c), uintptr(unsafe.Pointer(&id)))
	return id, err
}

// Synchronize blocks until all the context's work is done, and for a primary context
// that of its green contexts too. It breaks any capture there.
func (c Context) Synchronize() error { return c.call(cuCtxSynchronize) }

// CurrentContext is the calling thread's, or zero.
func CurrentContext() (Context, error) {
	var context Context
	err := noContext.call(cuCtxGetCurrent, uintptr(unsafe.Pointer(&context)))
	return context, err
}

// Holds reports whether a context is on this card.
func (d *Device) Holds(c Context) (bool, error) {
	var handle int32
	err := c.call(cuCtxGetDevice, uintptr(unsafe.Pointer(&handle)))
	return err == nil && uintptr(handle) == d.handle, err
}
