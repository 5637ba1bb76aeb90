// Package gpu is what the allocator needs of a card. The packages below it reach
// the CUDA driver, NVML and host memory, or simulate them.
package gpu

import (
	"context"
	"errors"
)

// Ptr is a device address, a CUdeviceptr.
type Ptr uint64

// Stream is a CUstream. Zero is the default stream.
type Stream uint64

// Page is the driver's handle of one physical allocation. It is never zero.
type Page uint64

// Event marks the work queued on a stream up to some moment. It is never zero.
type Event uint64

// Location is the kind of memory behind a page.
type Location uint8

// A page is device memory, or pinned host memory that kernels reach over the bus.
const (
	OnDevice Location = iota
	OnHost
)

// The errors that the engine expects from a Device, wrapped or not.
var (
	// ErrDriverFull is CreatePage's answer when the card or the host is full.
	ErrDriverFull = errors.New("the driver is out of memory")
	// ErrCapturing is the answer of RecordEvent and StreamWait on a stream whose
	// work goes into a graph. The capture is unharmed.
	ErrCapturing = errors.New("the stream is being captured")
)

// A Driver opens devices. Packages cuda and sim each provide one.
type Driver interface {
	// Open creates the device's context, or joins the one that the process has.
	Open(ordinal int) (Device, error)
}

// DeviceInfo is what never changes about a device.
type DeviceInfo struct {
	Name  string
	UUID  string // as NVML spells it: GPU-xxxxxxxx-...
	Total uint64
	// HostPages is set when the driver can back device addresses with host memory.
	HostPages bool
}

// Process is one user of a card.
type Process struct {
	PID   int    `json:"pid"`
	Name  string `json:"name"` // empty when it cannot be known
	Bytes uint64 `json:"bytes"`
	Self  bool   `json:"self"` // this process
}

// A CaptureWatcher is a Device that can follow a graph capture to its end without
// touching its stream again, which may be destroyed or be another thread's.
type CaptureWatcher interface {
	// WatchCapture returns nil if the stream is under no capture.
	WatchCapture(stream Stream) (CaptureWatch, error)
}

// A CaptureWatch follows one capture, from any thread.
type CaptureWatch interface {
	// Over reports whether the capture is known to have ended.
	Over() bool
	// Covers reports whether a stream of the caller's is under this very capture.
	Covers(stream Stream) bool
	Close()
}

// A NullStreamViewer is a Device on which stream 0 may be another stream for another thread.
type NullStreamViewer interface {
	// ViewNullStream notes which one the calling thread means, so that later waits cover it.
	ViewNullStream() error
}

// A Meter is a Device that knows more of its own process than Processes says.
type Meter interface {
	// ProcessMemory is all that the process has on the card, as nvidia-smi counts it, unless that is hidden.
	ProcessMemory() (bytes uint64, seen bool)
	// ContextMemory is what the context took from the card as it was made, if anybody looked.
	ContextMemory() (bytes uint64, measured bool)
}

// CapturingID is set in what StreamID returns for a stream under capture, whose real id the driver withholds.
const CapturingID = 1 << 63

// A Device is one card's virtual memory and stream calls. It is safe from any
// goroutine, and a call that fails has changed nothing. Sizes and addresses of
// pages are multiples of 2 MiB.
type Device interface {
	Info() DeviceInfo
	// FreeMemory is what nobody holds on the card.
	FreeMemory() (uint64, error)
	// HostMemory is the host memory that the process may use in all, and how much of it is left.
	HostMemory() (total, available uint64, err error)
	// Processes lists the card's users, as far as they can be seen.
	Processes() ([]Process, error)

	// ReserveAddresses returns a range aligned to 16 MiB.
	ReserveAddresses(size uint64) (Ptr, error)
	FreeAddresses(base Ptr, size uint64) error
	CreatePage(size uint64, where Location) (Page, error)
	// ReleasePage gives back a page that is mapped nowhere.
	ReleasePage(page Page) error
	// Map puts a whole page under an address. A page may be under several.
	Map(at Ptr, size uint64, page Page) error
	// SetAccess lets this device and its peers use a range of mapped pages.
	SetAccess(at Ptr, size uint64) error
	// Unmap undoes one Map. It does not wait for queued work.
	Unmap(at Ptr, size uint64) error
	// AllowPeer adds a device to those that later calls of SetAccess let in.
	AllowPeer(ordinal int) error

	// StreamID tells streams apart for good, although handles are reused and the
	// per-thread default stream is one handle for many.
	StreamID(stream Stream) (uint64, error)
	// RecordEvent marks the work queued on the stream so far.
	RecordEvent(stream Stream) (Event, error)
	// Copy queues a copy on a stream of the Device's own, which waits for no other,
	// and marks its end.
	Copy(to, from Ptr, size uint64) (Event, error)
	EventDone(event Event) (bool, error)
	// WaitEvent blocks until the event is done or ctx ends.
	WaitEvent(ctx context.Context, event Event) error
	// StreamWait makes the stream's later work wait for the event. It does not block.
	StreamWait(stream Stream, event Event) error
	// ReleaseEvent ends the use of an event, done or not.
	ReleaseEvent(event Event)
	// Synchronize blocks until all the work queued in the context, and in its peers', is done.
	Synchronize() error

	// Close lets go of the context.
	Close() error
}
