package cudriver

import "unsafe"

var (
	cuMemGetInfo                  = declare("cuMemGetInfo_v2")
	cuMemGetAllocationGranularity = declare("cuMemGetAllocationGranularity")
	cuMemAddressReserve           = declare("cuMemAddressReserve")
	cuMemAddressFree              = declare("cuMemAddressFree")
	cuMemCreate                   = declare("cuMemCreate")
	cuMemRelease                  = declare("cuMemRelease")
	cuMemMap                      = declare("cuMemMap")
	cuMemUnmap                    = declare("cuMemUnmap")
	cuMemSetAccess                = declare("cuMemSetAccess")
	cuMemAllocHost                = declare("cuMemAllocHost_v2")
	cuMemFreeHost                 = declare("cuMemFreeHost")
	cuMemcpyAsync                 = declare("cuMemcpyAsync")
	cuMemsetD8Async               = declare("cuMemsetD8Async")
	cuMemcpyDtoH                  = declare("cuMemcpyDtoH_v2")
	cuMemcpyHtoD                  = declare("cuMemcpyHtoD_v2")
)

const (
	smallPage = 2 << 20

	locationDevice   = 1
	locationHostNode = 3
	allocationPinned = 1
	accessReadWrite  = 3
)

// A Location is a CUmemLocation: where a page lies, or who may use it.
type Location struct{ kind, id int32 }

// Memory is the device's own.
func (d *Device) Memory() Location { return Location{locationDevice, int32(d.handle)} }

// HostMemory is that of one NUMA node.
func HostMemory(node int) Location { return Location{locationHostNode, int32(node)} }

// pageProperties is a CUmemAllocationProp.
type pageProperties struct {
	kind     int32
	sharedAs int32
	location Location
	_        uintptr // for Windows
	_        uint8   // compression
	rdma     bool
	_        [6]uint8
}

// properties asks for RDMA where the card has it: network libraries expect it
// of device memory, as cuMemAlloc always gives it.
func (d *Device) properties(where Location) *pageProperties {
	p := &pageProperties{kind: allocationPinned, location: where, rdma: d.rdma && where.kind == locationDevice}
	if d.exportable && where.kind == locationDevice {
		p.sharedAs = asDescriptor
	}
	return p
}

func (d *Device) hasSmallPages(where Location) (bool, error) {
	var smallest uint64
	err := noContext.call(cuMemGetAllocationGranularity, uintptr(unsafe.Pointer(&smallest)), uintptr(unsafe.Pointer(d.properties(where))), 0)
	return err == nil && smallest != 0 && smallPage%smallest == 0, err
}

// FreeMemory is what nobody holds on the card.
func (c Context) FreeMemory() (uint64, error) {
	var free, total uint64
	err := c.call(cuMemGetInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, err
}

// ReserveAddresses is cuMemAddressReserve.
func (c Context) ReserveAddresses(size, alignment uint64) (uint64, error) {
	var base uint64
	err := c.call(cuMemAddressReserve, uintptr(unsafe.Pointer(&base)), uintptr(size), uintptr(alignment), 0, 0)
	return base, err
}

// FreeAddresses is cuMemAddressFree.
func (c Context) FreeAddresses(base, size uint64) error {
	return c.call(cuMemAddressFree, uintptr(base), uintptr(size))
}

// CreatePage is cuMemCreate, for use by a device.
func (c Context) CreatePage(user *Device, size uint64, where Location) (uint64, error) {
	var page uint64
	err := c.call(cuMemCreate, uintptr(unsafe.Pointer(&page)), uintptr(size), uintptr(unsafe.Pointer(user.properties(where))), 0)
	return page, err
}

// ReleasePage is cuMemRelease.
func (c Context) ReleasePage(page uint64) error { return c.call(cuMemRelease, uintptr(page)) }

// Map is cuMemMap.
func (c Context) Map(at, size, page uint64) error {
	return c.call(cuMemMap, uintptr(at), uintptr(size), 0, uintptr(page), 0)
}

// Unmap is cuMemUnmap.
func (c Context) Unmap(at, size uint64) error { return c.call(cuMemUnmap, uintptr(at), uintptr(size)) }

// SetAccess lets each of the users read and write a mapped range.
func (c Context) SetAccess(at, size uint64, users []Location) error {
	type access struct { // CUmemAccessDesc
		user  Location
		flags int32
	}
	list := make([]access, len(users))
	for i, user := range users {
		list[i] = access{user, accessReadWrite}
	}
	return c.call(cuMemSetAccess, uintptr(at), uintptr(size), uintptr(unsafe.Pointer(unsafe.SliceData(list))), uintptr(len(list)))
}

// AllocHost returns plain pinned host memory, which kernels reach by the same address.
func (c Context) AllocHost(size uint64) (uint64, error) {
	var at uint64
	err := c.call(cuMemAllocHost, uintptr(unsafe.Pointer(&at)), uintptr(size))
	return at, err
}

// FreeHost undoes AllocHost.
func (c Context) FreeHost(at uint64) error { return c.call(cuMemFreeHost, uintptr(at)) }

// Copy queues a copy between any two ranges that the device can reach.
func (c Context) Copy(stream Stream, to, from, size uint64) error {
	return c.call(cuMemcpyAsync, uintptr(to), uintptr(from), uintptr(size), uintptr(stream))
}

// Zero queues the clearing of a range that the device can reach.
func (c Context) Zero(stream Stream, at, size uint64) error {
	return c.call(cuMemsetD8Async, uintptr(at), 0, uintptr(size), uintptr(stream))
}

// Read copies from the device, behind the default stream's work, and waits for the end.
func (c Context) Read(to []byte, from uint64) error {
	return c.call(cuMemcpyDtoH, uintptr(unsafe.Pointer(unsafe.SliceData(to))), uintptr(from), uintptr(len(to)))
}

// Write copies to the device on the default stream.
func (c Context) Write(to uint64, from []byte) error {
	return c.call(cuMemcpyHtoD, uintptr(to), uintptr(unsafe.Pointer(unsafe.SliceData(from))), uintptr(len(from)))
}
