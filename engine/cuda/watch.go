package cuda

import (
	"errors"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
)

// A captureWatch follows a capture through a witness: an empty stream of the device's
// own that has joined it. The witness adds nothing to the graph, need not be joined
// back, and stops capturing when the capture ends or its first stream is destroyed.
type captureWatch struct {
	device  *device
	stream  cudriver.Stream
	thread  int // tells one per-thread default stream from another
	witness cudriver.Stream
}

func (d *device) WatchCapture(stream engine.Stream) (watch gpu.CaptureWatch, err error) {
	w := &captureWatch{device: d, stream: cudriver.Stream(stream), thread: threadID()}
	err = d.timed(func() error {
		if _, err := d.greenOf(w.stream); err != nil {
			return err
		}
		if capturing, err := d.context.Capturing(w.stream); !capturing || err != nil {
			return err
		}
		if err := w.join(); err != nil {
			return err
		}
		watch = w
		return nil
	})
	return watch, err
}

func (w *captureWatch) join() (err error) {
	if isDefault(w.stream) {
		// It only shows another stream's capture, which an event on it would break. It is its own witness.
		w.witness = cudriver.LegacyStream
		return nil
	}
	context := w.device.context
	if w.witness, err = context.CreateStream(cudriver.NonBlocking); err != nil {
		return err
	}
	if err := context.Follow(w.witness, w.stream); err != nil {
		return errors.Join(err, context.DestroyStream(w.witness))
	}
	return nil
}

// Over is false after an error, unless a reset has ended all captures.
func (w *captureWatch) Over() bool {
	capturing := true
	err := w.device.timed(func() (err error) {
		if err = w.device.checkHandles(); err == nil {
			capturing, err = w.device.context.Capturing(w.witness)
		}
		return err
	})
	return (err == nil && !capturing) || errors.Is(err, errReset)
}

func (w *captureWatch) Covers(stream engine.Stream) bool {
	return w.stream == cudriver.Stream(stream) && (w.stream != cudriver.PerThreadStream || w.thread == threadID())
}

func (w *captureWatch) Close() {
	// A witness that cannot be destroyed holds no memory, and goes with the context.
	_ = w.device.timed(func() error {
		if w.witness == cudriver.LegacyStream || w.device.checkHandles() != nil {
			return nil
		}
		return w.device.context.DestroyStream(w.witness)
	})
}
