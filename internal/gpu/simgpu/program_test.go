package simgpu_test

import (
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
)

const ms = time.Millisecond

// A runningBench has a program with a block on each of its two pages, and is its gate's keeper.
type runningBench struct {
	*bench
	program       *simgpu.Program
	gate          *simgpu.Gate
	first, second *simgpu.Block
	arrivals      []time.Duration
}

func newRunning(t *testing.T) *runningBench {
	r := &runningBench{bench: newBench(t)}
	r.program = r.Program()
	r.gate = r.program.Gate()
	r.gate.Attach(r)
	r.first, r.second = r.program.Add(r.at, 512), r.program.Add(r.beside, 512)
	return r
}

func (r *runningBench) Arrived()     { r.arrivals = append(r.arrivals, r.clock.Elapsed()) }
func (r *runningBench) Interrupted() {}

func (r *runningBench) quiet() {
	r.gate.Shut(r.t.Context(), 0)
	_, err := r.markWork().Wait(r.t.Context(), time.Hour)
	r.must(err)
}

func (r *runningBench) unmap(at engine.Ptr) { r.must(r.dev.Unmap(at, pageSize)) }

func (r *runningBench) put(at engine.Ptr, page engine.Page) {
	r.must(r.dev.Map(at, pageSize, page))
	r.must(r.dev.SetAccess(at, pageSize))
}

// shadow copies the first block's page to a new one.
func (r *runningBench) shadow() engine.Page {
	page, window := r.create(engine.OnHost), r.at+4*pageSize
	r.put(window, page)
	r.wait(r.copy(window, r.at))
	return page
}

func (r *runningBench) want(progress simgpu.Progress, traffic gpu.Traffic) {
	r.t.Helper()
	if got, at := r.program.Progress(), r.gate.Traffic(); got != progress || at != traffic {
		r.t.Errorf("at %v: %+v and %+v, want %+v and %+v", r.clock.Elapsed(), got, at, progress, traffic)
	}
}

func TestKernelsRunOneAfterAnother(t *testing.T) {
	r := newRunning(t)
	r.program.Run(25*ms, 10*ms, r.first)
	r.program.Run(24*time.Hour, time.Microsecond)
	r.clock.Advance(24 * ms)
	r.want(simgpu.Progress{Worked: 24 * ms, Left: 24*time.Hour + ms}, gpu.Traffic{Passed: 3})
	r.clock.Advance(48 * time.Hour)
	r.want(simgpu.Progress{Worked: 24*time.Hour + 25*ms}, gpu.Traffic{Passed: 3 + 86_400_000_000})
}

func TestAKernelWaitsFromWhenItWasDue(t *testing.T) {
	r := newRunning(t)
	r.program.Run(30*ms, 10*ms)
	r.gate.Shut(t.Context(), 0)
	r.clock.Advance(5 * ms)
	r.want(simgpu.Progress{Worked: 5 * ms, Left: 25 * ms}, gpu.Traffic{Passed: 1})
	r.Work(1, r.at, 512, 95*ms)
	r.wait(r.record(1)) // fires no timer
	r.want(simgpu.Progress{Worked: 10 * ms, Left: 20 * ms, Waited: 90 * ms}, gpu.Traffic{Passed: 1, Waiting: true})
	r.clock.Advance(10 * ms)
	r.gate.Open()
	r.gate.Shut(t.Context(), 0)
	r.want(simgpu.Progress{Worked: 10 * ms, Left: 20 * ms, Waited: 100 * ms}, gpu.Traffic{Passed: 2})
	r.clock.Advance(50 * ms)
	if len(r.arrivals) != 2 || r.arrivals[0] != 100*ms || r.arrivals[1] != 120*ms {
		t.Errorf("the keeper was told at %v, want at 100ms and 120ms", r.arrivals)
	}
}

func TestAHeldProgramDoesNotWaitAtTheGate(t *testing.T) {
	r := newRunning(t)
	r.program.Run(30*ms, 10*ms)
	release := r.program.Hold()
	r.gate.Shut(t.Context(), 0)
	r.clock.Advance(time.Second)
	release()
	r.clock.Advance(ms)
	r.want(simgpu.Progress{Worked: 10 * ms, Left: 20 * ms, Waited: ms}, gpu.Traffic{Passed: 1, Waiting: true})
	if len(r.arrivals) != 1 {
		t.Errorf("the keeper was told at %v, want once", r.arrivals)
	}
}

func TestACallWaitsForTheGate(t *testing.T) {
	r := newRunning(t)
	r.gate.Shut(t.Context(), 0)
	for range 2 {
		if r.gate.Enter() {
			t.Error("a call got in")
		}
		r.clock.Advance(ms)
	}
	r.want(simgpu.Progress{}, gpu.Traffic{Waiting: true})
	r.gate.Open()
	r.want(simgpu.Progress{}, gpu.Traffic{Passed: 1})
	if len(r.arrivals) != 1 {
		t.Errorf("the keeper was told at %v, want once", r.arrivals)
	}
}

func TestWhatKernelsMustNotMeet(t *testing.T) {
	const running, unmapped, old = "while a kernel uses it", "no page is mapped", "copied before an earlier kernel"
	work := func(r *runningBench) { r.program.Run(time.Second, ms) }
	for name, c := range map[string]struct {
		steps func(*runningBench)
		want  string
	}{
		"an unmap":        {func(r *runningBench) { work(r); r.unmap(r.at) }, running},
		"a copy":          {func(r *runningBench) { work(r); r.shadow() }, running},
		"ended, not seen": {func(r *runningBench) { work(r); r.clock.Advance(time.Hour); r.unmap(r.at) }, running},
		"a wait with the gate open": {func(r *runningBench) {
			work(r)
			r.must(r.dev.Synchronize())
			r.unmap(r.at)
		}, running},
		"a page with no block":  {func(r *runningBench) { work(r); r.unmap(r.alias) }, ""},
		"a dropped block":       {func(r *runningBench) { r.program.Drop(r.first); r.unmap(r.at); work(r) }, ""},
		"opened with no page":   {func(r *runningBench) { work(r); r.quiet(); r.unmap(r.at); r.gate.Open() }, unmapped},
		"a block with no page":  {func(r *runningBench) { r.program.Add(r.at+5*pageSize, 1); work(r) }, unmapped},
		"a named block":         {func(r *runningBench) { r.program.Run(ms, ms, r.first); r.unmap(r.at) }, running},
		"a block not yet named": {func(r *runningBench) { r.program.Run(time.Second, ms, r.second, r.first); r.unmap(r.at) }, ""},
		"its turn comes": {func(r *runningBench) {
			r.program.Run(time.Second, ms, r.second, r.first)
			r.unmap(r.at)
			r.clock.Advance(ms)
		}, unmapped},
		"a whole move": {func(r *runningBench) {
			work(r)
			r.quiet()
			page := r.shadow()
			r.unmap(r.at)
			r.put(r.at, page)
			r.gate.Open()
		}, ""},
		"a shadow that a kernel has voided": {func(r *runningBench) {
			page := r.shadow()
			work(r)
			r.quiet()
			r.unmap(r.at)
			r.put(r.at, page)
			r.gate.Open()
		}, old},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRunning(t)
			if c.steps(r); c.want == "" {
				r.must(r.Err())
			} else {
				r.wantViolation(c.want)
			}
		})
	}
}

func TestPagesTakeTimeOnlyWhenAsked(t *testing.T) {
	b := newBench(t)
	untimed, before := b.clock.Elapsed(), b.DriverTime()
	b.TimePages()
	b.create(engine.OnHost)
	if cost := b.DriverTime() - before; untimed != 0 || cost == 0 || b.clock.Elapsed() != cost {
		t.Errorf("the clock went from %v to %v for a cost of %v", untimed, b.clock.Elapsed(), cost)
	}
}
