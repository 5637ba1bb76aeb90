package alloc

import "github.com/gpupolicy/gpupolicy/internal/gpu"

// The engine speaks of devices in the words of package gpu, which describes each.
type (
	Ptr        = gpu.Ptr
	Stream     = gpu.Stream
	Location   = gpu.Location
	Page       = gpu.Page
	Event      = gpu.Event
	Driver     = gpu.Driver
	Device     = gpu.Device
	DeviceInfo = gpu.DeviceInfo
	Process    = gpu.Process
)

const OnDevice, OnHost = gpu.OnDevice, gpu.OnHost

var ErrDriverFull, ErrCapturing = gpu.ErrDriverFull, gpu.ErrCapturing
