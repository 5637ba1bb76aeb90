package alloc

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// The captureBook knows the graph captures of all of an engine's devices, and keeps
// them apart from the calls that would break them. Its lock comes after a pool's.
// Wherever it takes a device, AllDevices stands for any.
type captureBook struct {
	mu   sync.Mutex
	calm sync.Cond // signalled when a hazard ends
	// declared counts captures, and hazards the waits and moves under way, by device.
	declared, hazards map[int]int
	watches           []captureWatch
	// undeclared is set for good by the first watch. Until then there is nothing to poll.
	undeclared atomic.Bool
}

// A captureWatch follows a capture that the engine came across without being told.
type captureWatch struct {
	gpu.CaptureWatch
	device int
}

func (b *captureBook) init() {
	b.calm.L, b.declared, b.hazards = &b.mu, map[int]int{}, map[int]int{}
}

// declare counts a capture that begins, or with -1 one that has ended.
func (b *captureBook) declare(device, change int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.declared[device] += change
	b.declared[AllDevices] += change
}

func (b *captureBook) anyDeclared() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.declared[AllDevices] > 0
}

// awaitCalm waits for the hazards to a device that began before its capture was declared.
// The caller must hold no pool's lock, since they need theirs to end.
func (b *captureBook) awaitCalm(device int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.hazards[device]+b.hazards[AllDevices] > 0 {
		b.calm.Wait()
	}
}

// enter begins a hazard to a device's captures, unless it has one.
func (b *captureBook) enter(device int) (leave func(), ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.declared[device] > 0 || b.pollWatches(device) {
		return nil, false
	}
	b.hazards[device]++
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.hazards[device]--
		b.calm.Broadcast()
	}, true
}

func (b *captureBook) sawUndeclared() bool { return b.undeclared.Load() }

// watching reports whether a watched capture is still going on.
func (b *captureBook) watching(device int) bool {
	if !b.sawUndeclared() {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.pollWatches(device)
}

func (b *captureBook) pollWatches(device int) (going bool) {
	b.dropWatches(func(w captureWatch) bool { return w.Over() })
	return slices.ContainsFunc(b.watches, func(w captureWatch) bool { return device == AllDevices || w.device == device })
}

func (b *captureBook) dropWatches(drop func(captureWatch) bool) {
	b.watches = slices.DeleteFunc(b.watches, func(w captureWatch) bool {
		dropped := drop(w)
		if dropped {
			w.Close()
		}
		return dropped
	})
}

// watch starts to follow the capture that a stream is under, if there is one.
func (b *captureBook) watch(device int, stream Stream, watcher gpu.CaptureWatcher) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pollWatches(device)
	if slices.ContainsFunc(b.watches, func(w captureWatch) bool { return w.device == device && w.Covers(stream) }) {
		return nil
	}
	w, err := watcher.WatchCapture(stream)
	if w != nil {
		b.watches = append(b.watches, captureWatch{w, device})
	}
	if w != nil || err != nil {
		b.undeclared.Store(true)
	}
	return err
}

// forget drops the watches of a device that is about to close.
func (b *captureBook) forget(device int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dropWatches(func(w captureWatch) bool { return w.device == device })
}
