package cuda

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
	"github.com/gpupolicy/gpupolicy/internal/gpu/nvml"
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

	// life is held for reading around each driver call, so that Close never
	// destroys the context under one.
	life   sync.RWMutex
	closed bool

	mu         sync.Mutex          // guards all below
	peers      []*cudriver.Device  // only appended to
	users      []cudriver.Location // this card and its peers; only appended to
	copyStream cudriver.Stream     // made at the first Copy
	events     map[engine.Event]*event
	lastEvent  engine.Event
	idleEvents []cudriver.Event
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
func (d *device) checkHandles() error {
	id, err := d.context.ID()
	if errors.Is(err, cudriver.ErrContextDestroyed) || (err == nil && id != d.contextID) {
		return errReset
	}
	return err
}

func (d *device) Info() engine.DeviceInfo {
	return engine.DeviceInfo{Name: d.card.Name, UUID: d.card.UUID, Total: d.card.Total, HostPages: d.card.HostPages}
}

// Processes goes by UUID, since CUDA_VISIBLE_DEVICES renumbers the cards for CUDA alone.
func (d *device) Processes() ([]engine.Process, error) { return nvml.Processes(d.card.UUID) }

// Synchronize waits for the peers too, whose kernels may be using this card's pages.
func (d *device) Synchronize() error {
	d.mu.Lock()
	peers := d.peers
	d.mu.Unlock()
	return d.whileOpen(func() error {
		err := d.context.Synchronize()
		for _, peer := range peers {
			err = errors.Join(err, synchronizePeer(peer))
		}
		return errors.Join(err, d.synchronizeCaller(peers))
	})
}

// synchronizeCaller waits for a context of the program's own that is current on this
// thread, as cuMemFree does: its kernels can reach the pool's pages too.
func (d *device) synchronizeCaller(peers []*cudriver.Device) error {
	current, err := cudriver.CurrentContext()
	if err != nil || current == 0 || current == d.context {
		return err
	}
	if d.card.Holds(current) || slices.ContainsFunc(peers, func(peer *cudriver.Device) bool { return peer.Holds(current) }) {
		return current.Synchronize()
	}
	return nil
}

// synchronizePeer creates no context: a card without one runs nothing.
func synchronizePeer(peer *cudriver.Device) error {
	if active, err := peer.HasContext(); !active || err != nil {
		return err
	}
	context, err := peer.Retain()
	if err != nil {
		return err
	}
	return errors.Join(context.Synchronize(), peer.Release())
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
