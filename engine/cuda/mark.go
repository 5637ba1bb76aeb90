package cuda

import (
	"context"
	"errors"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
)

// A wait pauses for a share of the time that it has taken, so it ends little later than the work.
const (
	pauseShare    = 16
	shortestPause = 20 * time.Microsecond
	longestPause  = time.Millisecond
)

var (
	_ gpu.WorkMarker = (*device)(nil)
	_ gpu.Zeroer     = (*device)(nil)

	errMarkClosed = errors.New("the mark is closed")
)

// A workMark is one event in each context that can reach the device's pages. No stream
// waits for them: that could hold up the program's streams behind work that never ends.
type workMark struct {
	device *device
	events []contextEvent
	closed bool
}

type contextEvent struct {
	reacher
	contextID uint64
	handle    cudriver.Event
}

// MarkWork fails with errors.ErrUnsupported before CUDA 12.5. A cuCtxSynchronize on a
// spare thread is no substitute: once given up, it would still run when a capture begins.
func (d *device) MarkWork() (gpu.WorkMark, error) {
	m := &workMark{device: d}
	err := d.timed(func() error {
		if err := d.checkHandles(); err != nil {
			return err
		}
		if err := d.eachReacher(m.add); err != nil {
			m.release()
			return err
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.marks[m] = true
		return nil
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (m *workMark) add(r reacher) error {
	return r.use(func(c cudriver.Context) error {
		id, err := c.ID()
		if err != nil {
			return err
		}
		handle, err := c.CreateEvent()
		if err != nil {
			return err
		}
		if r.card != nil {
			// The event must not lose its context when the program lets go of that.
			if _, err := r.card.Retain(); err != nil {
				return errors.Join(err, c.DestroyEvent(handle))
			}
		}
		m.events = append(m.events, contextEvent{r, id, handle})
		return c.RecordAll(handle)
	})
}

// with makes a driver call on the event, unless a reset has freed it.
func (e contextEvent) with(call func(cudriver.Context, cudriver.Event) error) error {
	return e.use(func(c cudriver.Context) error {
		if err := checkContext(c, e.contextID); err != nil {
			return err
		}
		return call(c, e.handle)
	})
}

func (m *workMark) Wait(ctx context.Context, patience time.Duration) (bool, error) {
	for start := time.Now(); ; {
		if done, err := m.done(); done || err != nil {
			return done, err
		}
		waited := time.Since(start)
		if waited >= patience || ctx.Err() != nil {
			return false, nil //nolint:nilerr // a wait that is given up is no failure
		}
		nap(min(max(waited/pauseShare, shortestPause), longestPause, patience-waited))
	}
}

func (m *workMark) done() (bool, error) {
	done := true
	err := m.device.whileOpen(func() error {
		if m.closed {
			return errMarkClosed
		}
		for _, e := range m.events {
			err := e.with(func(c cudriver.Context, handle cudriver.Event) (err error) {
				done, err = c.EventDone(handle)
				return err
			})
			if !done || err != nil {
				return err
			}
		}
		return nil
	})
	return done && err == nil, err
}

func (m *workMark) Close() {
	d := m.device
	_ = d.timed(func() error { // a closed device has released its marks
		m.release()
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.marks, m)
		return nil
	})
}

// release ignores failures: an event that cannot be destroyed goes with its context.
func (m *workMark) release() {
	for _, e := range m.events {
		_ = e.with(cudriver.Context.DestroyEvent)
		if e.card != nil {
			_ = e.card.Release()
		}
	}
	m.events, m.closed = nil, true
}
