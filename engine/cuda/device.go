package cuda

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
	"github.com/gpupolicy/gpupolicy/internal/gpu/footprint"
)

var (
	errClosed = errors.New("the device is closed")
	errReset  = errors.New("the program has reset the device under the pool; close the pool before cudaDeviceReset")
)

type device struct {
	driver    *Driver
	card      *cudriver.Device
	context   cudriver.Context
	contextID uint64
	host      hostMemory
	self      footprint.Finder
	// sawGreen is set for good once stream 0 has come from a thread with a green context.
	sawGreen atomic.Bool

	// life is held for reading around each driver call, so that Close never
	// destroys the context under one.
	life   sync.RWMutex
	closed bool

	mapped mappings

	mu         sync.Mutex          // guards all below
	peers      []*cudriver.Device  // only appended to
	users      []cudriver.Location // this card and its peers; only appended to
	copyStream cudriver.Stream     // made at the first Copy or Zero
	events     map[engine.Event]*event
	lastEvent  engine.Event
	idleEvents []cudriver.Event
	marks      map[*workMark]bool // those not closed yet
}

// whileOpen runs driver calls, unless the device is closed.
func (d *device) whileOpen(calls func() error) error {
	d.life.RLock()
	defer d.life.RUnlock()
	if d.closed {
		return errClosed
	}
	return calls()
}

// timed is whileOpen for calls that count as driver time.
func (d *device) timed(calls func() error) error {
	defer d.driver.countSince(time.Now())
	return d.whileOpen(calls)
}

// checkHandles comes before any use of the device's own events and stream. A
// reset frees them, and the driver crashes on a stale one.
func (d *device) checkHandles() error { return checkContext(d.context, d.contextID) }

func checkContext(c cudriver.Context, wantedID uint64) error {
	id, err := c.ID()
	if errors.Is(err, cudriver.ErrContextDestroyed) || (err == nil && id != wantedID) {
		return errReset
	}
	return err
}

func (d *device) Info() engine.DeviceInfo {
	return engine.DeviceInfo{Name: d.card.Name, UUID: d.card.UUID, Total: d.card.Total, HostPages: d.card.HostPages}
}

func (d *device) Close() error {
	d.life.Lock()
	defer d.life.Unlock()
	if d.closed {
		return nil
	}
	d.closed = true

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.checkHandles() != nil {
		d.events, d.idleEvents, d.copyStream = nil, nil, 0
	}
	for m := range d.marks {
		m.release()
	}
	d.marks = nil
	var failures []error
	for _, e := range d.events {
		d.idleEvents = append(d.idleEvents, e.handle)
	}
	for _, handle := range d.idleEvents {
		failures = append(failures, d.context.DestroyEvent(handle))
	}
	d.events, d.idleEvents = nil, nil
	if d.copyStream != 0 {
		failures = append(failures, d.context.DestroyStream(d.copyStream))
	}
	return errors.Join(append(failures, d.card.Release())...)
}
