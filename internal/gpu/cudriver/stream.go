package cudriver

import (
	"errors"
	"fmt"
	"unsafe"
)

var (
	cuStreamCreate       = declare("cuStreamCreate")
	cuStreamDestroy      = declare("cuStreamDestroy_v2")
	cuStreamGetID        = declare("cuStreamGetId")
	cuStreamGetCtx       = declare("cuStreamGetCtx")
	cuStreamSynchronize  = declare("cuStreamSynchronize")
	cuStreamWaitEvent    = declare("cuStreamWaitEvent")
	cuStreamIsCapturing  = declare("cuStreamIsCapturing")
	cuStreamBeginCapture = declare("cuStreamBeginCapture_v2")
	cuStreamEndCapture   = declare("cuStreamEndCapture")
	cuGraphDestroy       = declare("cuGraphDestroy")
	cuEventCreate        = declare("cuEventCreate")
	cuEventDestroy       = declare("cuEventDestroy_v2")
	cuEventRecord        = declare("cuEventRecord")
	cuCtxRecordEvent     = declare("cuCtxRecordEvent")
	cuStreamGetGreenCtx  = declare("cuStreamGetGreenCtx")
	cuEventQuery         = declare("cuEventQuery")
	cuEventSynchronize   = declare("cuEventSynchronize")
)

// A Stream is a CUstream.
type Stream uintptr

// The two handles of the default stream that all threads share.
const (
	DefaultStream Stream = 0
	LegacyStream  Stream = 1
	// PerThreadStream is another stream on each thread.
	PerThreadStream Stream = 2
)

// StreamFlags say whether a stream's work is ordered with the default stream's.
type StreamFlags uintptr

// The values of StreamFlags.
const (
	Blocking    StreamFlags = 0
	NonBlocking StreamFlags = 1
)

// An Event is a CUevent.
type Event uintptr

const (
	eventWithoutTiming = 2
	captureModeGlobal  = 0
)

// CreateStream is cuStreamCreate.
func (c Context) CreateStream(flags StreamFlags) (Stream, error) {
	var stream Stream
	err := c.call(cuStreamCreate, uintptr(unsafe.Pointer(&stream)), uintptr(flags))
	return stream, err
}

// DestroyStream is cuStreamDestroy. Queued work goes on.
func (c Context) DestroyStream(stream Stream) error { return c.call(cuStreamDestroy, uintptr(stream)) }

// StreamID is cuStreamGetId. It breaks a capture on the stream.
func (c Context) StreamID(stream Stream) (uint64, error) {
	var id uint64
	err := c.call(cuStreamGetID, uintptr(stream), uintptr(unsafe.Pointer(&id)))
	return id, err
}

// StreamContext is the context in which the stream was created.
func (c Context) StreamContext(stream Stream) (Context, error) {
	var owner Context
	err := c.call(cuStreamGetCtx, uintptr(stream), uintptr(unsafe.Pointer(&owner)))
	return owner, err
}

// WaitStream blocks until the stream's work is done.
func (c Context) WaitStream(stream Stream) error { return c.call(cuStreamSynchronize, uintptr(stream)) }

// StreamWait makes the stream's later work wait for the event.
func (c Context) StreamWait(stream Stream, event Event) error {
	return c.call(cuStreamWaitEvent, uintptr(stream), uintptr(event), 0)
}

// Capturing reports whether work on the stream would go into a graph or break
// one, as work on the default stream does while a blocking stream captures.
func (c Context) Capturing(stream Stream) (bool, error) {
	var state int32
	err := c.call(cuStreamIsCapturing, uintptr(stream), uintptr(unsafe.Pointer(&state)))
	if answered(err, captureImplicit) {
		return true, nil
	}
	return state != 0, err
}

// BeginCapture starts a capture in the mode that forbids most to other threads.
// The goroutine must be locked to its thread until EndCapture.
func (c Context) BeginCapture(stream Stream) error {
	return c.call(cuStreamBeginCapture, uintptr(stream), captureModeGlobal)
}

// EndCapture drops the graph, and fails if something broke the capture.
func (c Context) EndCapture(stream Stream) error {
	var graph uintptr
	if err := c.call(cuStreamEndCapture, uintptr(stream), uintptr(unsafe.Pointer(&graph))); err != nil {
		return err
	}
	return c.call(cuGraphDestroy, graph)
}

// CreateEvent makes an event that keeps no time, which is the cheapest kind.
func (c Context) CreateEvent() (Event, error) {
	var event Event
	err := c.call(cuEventCreate, uintptr(unsafe.Pointer(&event)), eventWithoutTiming)
	return event, err
}

// DestroyEvent is cuEventDestroy. Streams that wait for the event go on waiting.
func (c Context) DestroyEvent(event Event) error { return c.call(cuEventDestroy, uintptr(event)) }

// RecordEvent is cuEventRecord.
func (c Context) RecordEvent(event Event, stream Stream) error {
	return c.call(cuEventRecord, uintptr(event), uintptr(stream))
}

// RecordAll marks the work queued on all the context's streams, and for a primary
// context on those of its green contexts too. It breaks any capture there.
func (c Context) RecordAll(event Event) error {
	err := c.call(cuCtxRecordEvent, uintptr(c), uintptr(event))
	if cuCtxRecordEvent.address == 0 || answered(err, notSupported) {
		return fmt.Errorf("marking all queued work needs CUDA 12.5 (driver 555) or later: %w (%w)", errors.ErrUnsupported, err)
	}
	return err
}

// IsGreen reports whether this is a green context. Do not ask while its default stream captures.
func (c Context) IsGreen() (bool, error) {
	if cuStreamGetGreenCtx.address == 0 {
		return false, nil
	}
	var green uintptr
	err := c.call(cuStreamGetGreenCtx, uintptr(DefaultStream), uintptr(unsafe.Pointer(&green)))
	return green != 0, err
}

// EventDone is cuEventQuery.
func (c Context) EventDone(event Event) (bool, error) {
	err := c.call(cuEventQuery, uintptr(event))
	if answered(err, notReady) {
		return false, nil
	}
	return err == nil, err
}

// WaitEvent blocks until the event is done.
func (c Context) WaitEvent(event Event) error { return c.call(cuEventSynchronize, uintptr(event)) }

// Follow makes a stream's later work wait for what is queued on an earlier one,
// which belongs to this context.
func (c Context) Follow(stream, earlier Stream) error {
	event, err := c.CreateEvent()
	if err != nil {
		return err
	}
	defer func() { _ = c.DestroyEvent(event) }() // the order holds even if this fails
	if err := c.RecordEvent(event, earlier); err != nil {
		return err
	}
	return c.StreamWait(stream, event)
}
