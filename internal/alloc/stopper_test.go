package alloc_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
)

// A stopper holds one goroutine just before a driver call, so that a test can act from
// another. If the engine has its lock then, the test's next call never returns.
type stopper struct {
	alloc.Driver
	stopped, going chan struct{}

	mu   sync.Mutex
	call simgpu.Call
	left int // calls until the stop
}

// interleave runs a test on a rig whose goroutines it can stop, and wait for.
func interleave(t *testing.T, cards []simgpu.Card, options alloc.Options, test func(*rig, *stopper)) {
	synctest.Test(t, func(t *testing.T) {
		s := &stopper{stopped: make(chan struct{}, 1), going: make(chan struct{})}
		r := newRigOn(t, simgpu.New(cards...), options, func(driver alloc.Driver) alloc.Driver {
			s.Driver = driver
			return s
		})
		defer close(s.going)
		test(r, s)
	})
}

// StopAt stops the n-th such call from now.
func (s *stopper) StopAt(call simgpu.Call, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.call, s.left = call, n
}

func (s *stopper) AwaitStop() { <-s.stopped }
func (s *stopper) Go()        { s.going <- struct{}{} }

func (s *stopper) reach(call simgpu.Call) {
	s.mu.Lock()
	if call == s.call {
		s.left--
	}
	stop := call == s.call && s.left == 0
	s.mu.Unlock()
	if stop {
		s.stopped <- struct{}{}
		<-s.going
	}
}

func (s *stopper) Open(ordinal int) (alloc.Device, error) {
	device, err := s.Driver.Open(ordinal)
	if err != nil {
		return nil, err
	}
	return stoppable{device, device.(gpu.CaptureWatcher), s}, nil
}

type stoppable struct {
	alloc.Device
	gpu.CaptureWatcher
	stopper *stopper
}

func (d stoppable) CreatePage(size uint64, where alloc.Location) (alloc.Page, error) {
	d.stopper.reach(simgpu.CreatePage)
	return d.Device.CreatePage(size, where)
}

func (d stoppable) ReleasePage(page alloc.Page) error {
	d.stopper.reach(simgpu.ReleasePage)
	return d.Device.ReleasePage(page)
}

func (d stoppable) Map(at alloc.Ptr, size uint64, page alloc.Page) error {
	d.stopper.reach(simgpu.Map)
	return d.Device.Map(at, size, page)
}

func (d stoppable) Unmap(at alloc.Ptr, size uint64) error {
	d.stopper.reach(simgpu.Unmap)
	return d.Device.Unmap(at, size)
}

func (d stoppable) Copy(to, from alloc.Ptr, size uint64) (alloc.Event, error) {
	d.stopper.reach(simgpu.Copy)
	return d.Device.Copy(to, from, size)
}

func (d stoppable) WaitEvent(ctx context.Context, event alloc.Event) error {
	d.stopper.reach(simgpu.WaitEvent)
	return d.Device.WaitEvent(ctx, event)
}

func (d stoppable) Synchronize() error {
	d.stopper.reach(simgpu.Synchronize)
	return d.Device.Synchronize()
}

// A task is a call on a goroutine of its own.
type task chan error

func start(call func() error) task {
	result := make(task, 1)
	go func() { result <- call() }()
	return result
}

// waits reports whether the call is still waiting once every goroutine has gone as far as it can.
func (k task) waits() bool {
	synctest.Wait()
	return len(k) == 0
}

func (k task) result() error { return <-k }
