package alloc_test

import (
	"context"
	"maps"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/bracket"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
)

// A process is a member whose threads are goroutines. It needs a synctest bubble, in which its waits cost nothing.
type process struct {
	*alloc.Engine
	t        *testing.T
	machine  *simgpu.Driver
	gate     bracket.Gate
	copyTime time.Duration // of each page
	// told wakes whoever carries demands to an arbiter.
	told chan struct{}

	mu      sync.Mutex
	demands map[int]alloc.Demand
	words   map[devicePage]map[uint64]uint64 // by offset
}

type devicePage struct {
	device int
	page   alloc.Page
}

func newProcess(t *testing.T, machine *simgpu.Driver, policy alloc.Policy) *process {
	t.Helper()
	p := &process{
		t: t, machine: machine.NewProcess(), copyTime: 5 * time.Millisecond, told: make(chan struct{}, 1),
		demands: map[int]alloc.Demand{}, words: map[devicePage]map[uint64]uint64{},
	}
	var err error
	if p.Engine, err = alloc.New(alloc.Options{Driver: p, Policy: policy, Clock: bubbleClock{}}, alloc.Wiring{Gate: &p.gate, Arbiter: p}); err != nil {
		t.Fatal(err)
	}
	return p
}

func (p *process) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Error(err)
	}
}

func (p *process) end() {
	p.t.Helper()
	err := p.Audit()
	for try := 0; err != nil && try < 100; try++ { // the pages that a timer has in hand are on no list
		time.Sleep(p.copyTime)
		err = p.Audit()
	}
	p.check(err)
	p.check(p.Close())
	for device := 0; p.machine.GPU(device) != nil; device++ {
		p.check(p.machine.GPU(device).Err())
		if left := p.machine.GPU(device).InUse(); left != (simgpu.InUse{}) {
			p.t.Errorf("Close left %+v", left)
		}
	}
}

func (p *process) Look(device int) (alloc.DeviceInfo, *uint64, error) {
	free := p.machine.GPU(device).Free()
	return p.machine.GPU(device).Info(), &free, nil
}

func (p *process) Tell(device int, demand alloc.Demand) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.demands[device] = demand
	select {
	case p.told <- struct{}{}:
	default:
	}
}

func (p *process) takeDemands() map[int]alloc.Demand {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer clear(p.demands)
	return maps.Clone(p.demands)
}

// kernel puts a new value in the first word of a block on each of its pages. Unless old is zero, they must have that.
func (p *process) kernel(ctx context.Context, stream alloc.Stream, b alloc.Block, old, value uint64) {
	p.gate.Enter(ctx)
	defer func() { p.check(p.gate.Leave()) }()
	card := p.machine.GPU(b.Device)
	card.Work(stream, b.Ptr, b.Size, 0)
	runtime.Gosched()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range card.Backing(b.Ptr, b.Size) {
		page := devicePage{b.Device, e.Page}
		if p.words[page] == nil {
			p.words[page] = map[uint64]uint64{}
		}
		if got := p.words[page][e.Offset]; old != 0 && got != old {
			p.t.Errorf("the word at %#x is %#x, want %#x", e.At, got, old)
		}
		p.words[page][e.Offset] = value
	}
}

func (p *process) Open(ordinal int) (alloc.Device, error) {
	device, err := p.machine.Open(ordinal)
	if err != nil {
		return nil, err
	}
	return slowDevice{device, device.(gpu.WorkMarker), p, ordinal}, nil
}

// A slowDevice takes time over a copy, so that other goroutines act in mid-move.
type slowDevice struct {
	alloc.Device
	gpu.WorkMarker
	process *process
	ordinal int
}

func (d slowDevice) Copy(to, from alloc.Ptr, size uint64) (alloc.Event, error) {
	event, err := d.Device.Copy(to, from, size)
	if p := d.process; err == nil {
		pageAt := func(at alloc.Ptr) devicePage {
			return devicePage{d.ordinal, p.machine.GPU(d.ordinal).Backing(at, 1)[0].Page}
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.words[pageAt(to)] = maps.Clone(p.words[pageAt(from)])
	}
	return event, err
}

func (d slowDevice) WaitEvent(ctx context.Context, event alloc.Event) error {
	time.Sleep(d.process.copyTime)
	return d.Device.WaitEvent(ctx, event)
}

func (d slowDevice) ReleasePage(page alloc.Page) error {
	runtime.Gosched()
	return d.Device.ReleasePage(page)
}

// A bubbleClock sets no timer that is due at once. In a bubble, those can crash Go's race detector.
type bubbleClock struct{ alloc.SystemClock }

func (c bubbleClock) AfterFunc(d time.Duration, f func()) (stop func()) {
	if d > 0 {
		return c.SystemClock.AfterFunc(d, f)
	}
	go f()
	return func() {} // callers allow for a call that is on its way
}
