package simgpu

import "github.com/gpupolicy/gpupolicy/internal/gpu"

// A captureWatch follows one capture of a stream or, with none, any that the default stream shows.
type captureWatch struct {
	gpu     *GPU
	stream  *stream
	capture int // stream.captures as the watch began
}

func (d *device) WatchCapture(handle gpu.Stream) (gpu.CaptureWatch, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.stream(handle); s.capturing {
		return &captureWatch{d.GPU, s, s.captures}, nil
	}
	if handle == 0 && len(d.capturing) > 0 {
		return &captureWatch{gpu: d.GPU}, nil
	}
	return nil, nil
}

func (w *captureWatch) Over() bool {
	w.gpu.mu.Lock()
	defer w.gpu.mu.Unlock()
	if w.stream == nil {
		return len(w.gpu.capturing) == 0
	}
	return w.stream.captures != w.capture
}

func (w *captureWatch) Covers(handle gpu.Stream) bool {
	w.gpu.mu.Lock()
	defer w.gpu.mu.Unlock()
	return w.stream == w.gpu.streams[handle] || (w.stream == nil && handle == 0)
}

func (w *captureWatch) Close() {}
