// Package cuda is the engine's Driver for NVIDIA GPUs.
//
// It opens libcuda.so.1 at the first Open, so a program builds with only Go and
// a C compiler, and starts on a machine without a GPU. Built without cgo, Open
// fails with [ErrNoDriver].
//
// Each device works in its primary context, the one that the CUDA runtime and
// the frameworks use. Every call leaves the thread's current context as it was.
// A program with a context of its own may use the memory there and pass the
// streams that it created there; but stream 0 means the primary context's, and
// Synchronize waits for such a context only if it is current on the caller's thread.
// Synchronize always waits for green contexts. Each has a stream 0 of its own, so once
// a thread has passed that, RecordEvent fails on stream 0 and the engine waits with
// Synchronize instead. After cudaDeviceReset, the calls on streams and events fail
// until the Device is closed and opened again.
package cuda

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
)

// Why Open may fail, for errors.Is.
var (
	// ErrNoDriver means that libcuda.so.1 is missing, is the toolkit's stub, or
	// does not match the kernel's module.
	ErrNoDriver = cudriver.ErrNoDriver
	// ErrOldDriver means that the driver is older than CUDA 12.2.
	ErrOldDriver = cudriver.ErrOldDriver
	// ErrNoDevice means that no visible card has that ordinal.
	ErrNoDevice = cudriver.ErrNoDevice
	// ErrNoVirtualMemory means that the card cannot map pages of 2 MiB.
	ErrNoVirtualMemory = errors.New("the device does not support virtual memory management")
)

// A Driver opens the machine's GPUs. It is safe from any goroutine.
type Driver struct {
	spent atomic.Int64 // nanoseconds
}

// New returns a Driver. It loads nothing.
func New() *Driver { return &Driver{} }

// Open creates the device's primary context, or joins it.
func (d *Driver) Open(ordinal int) (engine.Device, error) {
	card, err := cudriver.FindDevice(ordinal)
	if err != nil {
		return nil, err
	}
	if !card.VirtualMemory {
		return nil, fmt.Errorf("%w: device %d, %s", ErrNoVirtualMemory, ordinal, card.Name)
	}
	context, err := retainMeasured(card)
	if err != nil {
		return nil, fmt.Errorf("creating a context on device %d: %w", ordinal, markNoMemory(err))
	}
	contextID, err := context.ID()
	if err != nil {
		return nil, errors.Join(err, card.Release())
	}
	if err := errors.Join(card.TryRDMA(context), card.TryExport(context), card.TryHostPages(context)); err != nil {
		return nil, errors.Join(err, card.Release())
	}
	return &device{
		driver: d, card: card, context: context, contextID: contextID,
		users:  []cudriver.Location{card.Memory()},
		events: map[engine.Event]*event{},
		marks:  map[*workMark]bool{},
	}, nil
}

// DriverTime is the time that all its devices have spent in driver calls and in
// waiting for their own copies. It leaves out making contexts, and waiting for
// the program's work.
func (d *Driver) DriverTime() time.Duration { return time.Duration(d.spent.Load()) }

func (d *Driver) countSince(start time.Time) { d.spent.Add(int64(time.Since(start))) }

// markNoMemory gives the driver's refusal the name that the engine knows.
func markNoMemory(err error) error {
	if errors.Is(err, cudriver.ErrOutOfMemory) {
		return fmt.Errorf("%w: %w", engine.ErrDriverFull, err)
	}
	return err
}
