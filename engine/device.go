package engine

import "github.com/gpupolicy/gpupolicy/internal/gpu"

// What an Engine needs of a card.
type (
	// A Driver opens devices. Packages cuda and sim each provide one.
	Driver = gpu.Driver
	// A Device is one card's virtual memory and stream calls.
	Device = gpu.Device
	// DeviceInfo is what never changes about a device.
	DeviceInfo = gpu.DeviceInfo
	// Process is one user of a card.
	Process = gpu.Process
	// Ptr is a device address, a CUdeviceptr.
	Ptr = gpu.Ptr
	// Stream is a CUstream. Zero is the default stream.
	Stream = gpu.Stream
	// Page is the driver's handle of one physical allocation.
	Page = gpu.Page
	// Event marks the work queued on a stream up to some moment.
	Event = gpu.Event
	// Location is the kind of memory behind a page.
	Location = gpu.Location
)

// A page is device memory, or pinned host memory that kernels reach over the bus.
const (
	OnDevice = gpu.OnDevice
	OnHost   = gpu.OnHost
)

// The errors that the engine expects from a Device, wrapped or not.
var (
	// ErrDriverFull is CreatePage's answer when the card or the host is full.
	ErrDriverFull = gpu.ErrDriverFull
	// ErrCapturing is the answer of RecordEvent and StreamWait on a stream whose
	// work goes into a graph. The capture is unharmed.
	ErrCapturing = gpu.ErrCapturing
)
