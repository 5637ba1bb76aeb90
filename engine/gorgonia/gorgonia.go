//go:build gorgonia

package gorgonia

import (
	"context"
	"fmt"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/gpupolicy/gpupolicy/engine"
)

// client is the name under which the memory shows in stats, reports and rules.
const client = "gorgonia"

// An Allocator takes the place of cu.MemAlloc and cu.MemFree on one device. It is
// safe from any goroutine, and needs no current context.
type Allocator struct {
	pool   Pool
	device int
}

// A Pool is a *gpupolicy.Pool or an *engine.Engine.
type Pool interface {
	Alloc(context.Context, engine.Request) (engine.Block, error)
	Free(engine.Block, engine.Stream) error
	RecordStream(engine.Block, engine.Stream) error
}

// New returns an Allocator for one device of a pool.
func New(pool Pool, device cu.Device) *Allocator {
	return &Allocator{pool: pool, device: int(device)}
}

// Stream is the engine's name for a stream, for its calls that an Allocator lacks.
func Stream(stream cu.Stream) engine.Stream {
	return engine.Stream(uintptr(unsafe.Pointer(stream.C())))
}

// Alloc returns memory for work on a stream. Size 0 gives the null pointer. A
// refusal is an *engine.OutOfMemoryError.
func (a *Allocator) Alloc(ctx context.Context, size int64, stream cu.Stream) (cu.DevicePtr, error) {
	if size < 0 {
		return 0, fmt.Errorf("cannot allocate %d bytes", size)
	}
	block, err := a.pool.Alloc(ctx, engine.Request{Size: uint64(size), Device: a.device, Stream: Stream(stream), Client: client})
	return cu.DevicePtr(block.Ptr), err
}

// Free gives back memory that was last used on the stream. It does not wait:
// work queued there may go on using the memory. Freeing the null pointer does nothing.
func (a *Allocator) Free(ptr cu.DevicePtr, stream cu.Stream) error {
	if ptr == 0 {
		return nil
	}
	return a.pool.Free(a.block(ptr), Stream(stream))
}

// RecordStream says that another stream uses the memory too, so that its reuse
// waits for that stream as well. The stream must last until Free.
func (a *Allocator) RecordStream(ptr cu.DevicePtr, stream cu.Stream) error {
	if ptr == 0 {
		return nil
	}
	return a.pool.RecordStream(a.block(ptr), Stream(stream))
}

func (a *Allocator) block(ptr cu.DevicePtr) engine.Block {
	return engine.Block{Device: a.device, Ptr: engine.Ptr(ptr)}
}
