package cuda

import (
	"errors"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
)

// defaultStreamID is far from the driver's ids, which count from zero.
const defaultStreamID = 1 << 62

// StreamID answers a stand-in for a stream that captures, as asking the driver
// would break the capture. That is safe: nothing queued under that id runs.
func (d *device) StreamID(stream engine.Stream) (id uint64, err error) {
	handle := cudriver.Stream(stream)
	err = d.timed(func() error {
		if isDefault(handle) {
			id = defaultStreamID
			_, err := d.greenOf(handle)
			return err
		}
		capturing, err := d.context.Capturing(handle)
		if capturing || err != nil {
			id = gpu.CapturingID | uint64(handle)
			return err
		}
		id, err = d.context.StreamID(handle)
		return err
	})
	return id, err
}

func refuseCapturing(c cudriver.Context, stream cudriver.Stream) error {
	capturing, err := c.Capturing(stream)
	if capturing {
		return engine.ErrCapturing
	}
	return err
}

func (d *device) RecordEvent(stream engine.Stream) (id engine.Event, err error) {
	handle := cudriver.Stream(stream)
	err = d.timed(func() error {
		if err := refuseCapturing(d.context, handle); err != nil {
			return err
		}
		if _, err := d.greenOf(handle); err != nil {
			return err
		}
		if isDefault(handle) && d.sawGreen.Load() {
			return errManyDefaultStreams
		}
		id, err = d.record(handle, false)
		if errors.Is(err, cudriver.ErrInvalidHandle) {
			id, err = d.recordForeign(handle)
		}
		return err
	})
	return id, err
}

// recordForeign marks a stream of another context or card. The mark is passed
// on through a stream of this context, so that it outlives the other.
func (d *device) recordForeign(stream cudriver.Stream) (engine.Event, error) {
	owner, err := d.context.StreamContext(stream)
	if err != nil {
		return 0, err
	}
	relay, err := d.context.CreateStream(cudriver.NonBlocking)
	if err != nil {
		return 0, err
	}
	defer func() { _ = d.context.DestroyStream(relay) }() // the mark holds even if this fails
	if err := owner.Follow(relay, stream); err != nil {
		return 0, err
	}
	return d.record(relay, false)
}

func (d *device) StreamWait(stream engine.Stream, id engine.Event) error {
	handle := cudriver.Stream(stream)
	return d.timed(func() error {
		if err := refuseCapturing(d.context, handle); err != nil {
			return err
		}
		green, err := d.greenOf(handle)
		if green != 0 {
			err = refuseCapturing(green, handle)
		}
		if err != nil {
			return err
		}
		return d.withEvent(id, func(e *event) error {
			// To the engine the two default streams are one, so both wait.
			if err := d.context.StreamWait(handle, e.handle); err != nil || green == 0 {
				return err
			}
			return green.StreamWait(handle, e.handle)
		})
	})
}

func (d *device) Copy(to, from engine.Ptr, size uint64) (engine.Event, error) {
	return d.queueOwn(func(stream cudriver.Stream) error { return d.context.Copy(stream, uint64(to), uint64(from), size) })
}

func (d *device) Zero(at engine.Ptr, size uint64) (engine.Event, error) {
	return d.queueOwn(func(stream cudriver.Stream) error { return d.context.Zero(stream, uint64(at), size) })
}

// queueOwn puts work on the device's own stream, and marks its end.
func (d *device) queueOwn(submit func(cudriver.Stream) error) (id engine.Event, err error) {
	err = d.timed(func() error {
		stream, err := d.streamForCopies()
		if err != nil {
			return err
		}
		if err := submit(stream); err != nil {
			return err
		}
		if id, err = d.record(stream, true); err != nil {
			// The caller gets nothing to wait for, and may unmap either side next.
			return errors.Join(err, d.context.WaitStream(stream))
		}
		return nil
	})
	return id, err
}

func (d *device) streamForCopies() (cudriver.Stream, error) {
	if err := d.checkHandles(); err != nil {
		return 0, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.copyStream == 0 {
		stream, err := d.context.CreateStream(cudriver.NonBlocking)
		if err != nil {
			return 0, err
		}
		d.copyStream = stream
	}
	return d.copyStream, nil
}
