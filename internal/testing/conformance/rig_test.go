package conformance

import (
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/engine/cuda"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/verify"
	"github.com/gpupolicy/gpupolicy/internal/testing/fakecuda"
)

const (
	small = 2 * units.MiB
	large = 16 * units.MiB
	// busyFor outlasts any few driver calls on a real card.
	busyFor = 300 * time.Millisecond
)

// A program is what uses the memory: it has streams and queues work on them.
type program interface {
	newStream() engine.Stream
	// replace destroys a stream and makes another, which is likely to get its handle.
	replace(engine.Stream) engine.Stream
	// busy holds up a stream. After finish, waiting for the stream will end.
	busy(engine.Stream) (finish func())
	fill(stream engine.Stream, at engine.Ptr, size, seed uint64)
	check(stream engine.Stream, at engine.Ptr, size, seed uint64)
	// capture captures a new blocking stream. end fails the test if that was broken.
	capture() (stream engine.Stream, end func())
	// settle waits for all work, and fails the test if any went wrong.
	settle()
}

// A rig is an open Device, and a program on the same card.
type rig struct {
	*testing.T
	program
	driver engine.Driver
	dev    engine.Device
}

// onEachDevice runs a test on the simulator and on the binding.
func onEachDevice(t *testing.T, test func(*rig)) {
	t.Helper()
	t.Run("sim", func(t *testing.T) {
		driver := simgpu.New()
		t.Cleanup(func() { equal(t, "in use at the end", driver.GPU(0).InUse(), simgpu.InUse{}) })
		test(newRig(t, driver, &simProgram{t: t, gpu: driver.GPU(0)}))
	})
	name := "fake"
	if fakecuda.WantGPU() {
		name = "card"
	}
	t.Run(name, func(t *testing.T) { test(bindingRig(t)) })
}

func bindingRig(t *testing.T) *rig {
	t.Helper()
	return newRig(t, cuda.New(), newCUDAProgram(t))
}

func newRig(t *testing.T, driver engine.Driver, p program) *rig {
	t.Helper()
	dev := get(driver.Open(0))(t)
	t.Cleanup(func() { must(t, dev.Close()) })
	return &rig{T: t, program: p, driver: driver, dev: dev}
}

// reserve, page and place each undo their work when the test ends.
func (r *rig) reserve(size uint64) engine.Ptr {
	r.Helper()
	base := get(r.dev.ReserveAddresses(size))(r)
	r.Cleanup(func() { must(r, r.dev.FreeAddresses(base, size)) })
	return base
}

func (r *rig) page(size uint64, where engine.Location) engine.Page {
	r.Helper()
	page := get(r.dev.CreatePage(size, where))(r)
	r.Cleanup(func() { must(r, r.dev.ReleasePage(page)) })
	return page
}

func (r *rig) place(at engine.Ptr, size uint64, page engine.Page) {
	r.Helper()
	must(r, r.dev.Map(at, size, page))
	r.Cleanup(func() { must(r, r.dev.Unmap(at, size)) })
	must(r, r.dev.SetAccess(at, size))
}

// memory is a fresh page at a fresh address.
func (r *rig) memory(size uint64, where engine.Location) engine.Ptr {
	r.Helper()
	at := r.reserve(size)
	r.place(at, size, r.page(size, where))
	return at
}

func (r *rig) record(stream engine.Stream) engine.Event {
	r.Helper()
	event := get(r.dev.RecordEvent(stream))(r)
	r.Cleanup(func() { r.dev.ReleaseEvent(event) })
	return event
}

func (r *rig) wait(stream engine.Stream) {
	r.Helper()
	must(r, r.dev.WaitEvent(r.Context(), r.record(stream)))
}

func (r *rig) copyAndWait(to, from engine.Ptr, size uint64) {
	r.Helper()
	event := get(r.dev.Copy(to, from, size))(r)
	must(r, r.dev.WaitEvent(r.Context(), event))
	r.dev.ReleaseEvent(event)
}

func (r *rig) done(event engine.Event) bool {
	r.Helper()
	return get(r.dev.EventDone(event))(r)
}

type simProgram struct {
	t    testing.TB
	gpu  *simgpu.GPU
	last engine.Stream
}

func (p *simProgram) newStream() engine.Stream {
	p.last++
	return p.last
}

func (p *simProgram) replace(stream engine.Stream) engine.Stream {
	p.gpu.DestroyStream(stream)
	p.gpu.CreateStream(stream)
	return stream
}

func (p *simProgram) busy(stream engine.Stream) func() {
	p.gpu.Work(stream, 0, 0, busyFor)
	return func() {}
}

func (p *simProgram) fill(stream engine.Stream, at engine.Ptr, size, _ uint64) {
	p.gpu.Claim(stream, at, size)
	p.gpu.Work(stream, at, size, 0)
}

func (p *simProgram) check(stream engine.Stream, at engine.Ptr, size, seed uint64) {
	p.fill(stream, at, size, seed)
}

func (p *simProgram) capture() (engine.Stream, func()) {
	stream := p.newStream()
	p.gpu.BeginCapture(stream)
	return stream, func() {
		p.gpu.EndCapture(stream)
		p.settle()
	}
}

func (p *simProgram) settle() {
	p.t.Helper()
	must(p.t, p.gpu.Err())
}

type cudaProgram struct {
	t        testing.TB
	fake     *fakecuda.Fake // nil on a card
	card     *cudriver.Device
	context  cudriver.Context
	verifier *verify.Verifier
	streams  map[engine.Stream]bool
}

// useDriver loads the fake driver, or returns nil if a real card is asked for.
func useDriver(t testing.TB) *fakecuda.Fake {
	t.Helper()
	if fakecuda.WantGPU() {
		return nil
	}
	return fakecuda.Use(t)
}

func newCUDAProgram(t testing.TB) *cudaProgram {
	t.Helper()
	p := &cudaProgram{t: t, streams: map[engine.Stream]bool{}}
	if p.fake = useDriver(t); p.fake != nil {
		t.Cleanup(func() { equal(t, "in use at the end", p.fake.InUse(), fakecuda.InUse{}) })
	}
	p.card = get(cudriver.FindDevice(0))(t)
	p.context = get(p.card.Retain())(t)
	p.verifier = get(verify.Open(0))(t)
	t.Cleanup(func() {
		var failures []error
		for stream := range p.streams {
			failures = append(failures, p.context.DestroyStream(cudriver.Stream(stream)))
		}
		must(t, errors.Join(append(failures, p.verifier.Close(), p.card.Release())...))
	})
	return p
}

func (p *cudaProgram) create(flags cudriver.StreamFlags) engine.Stream {
	stream := engine.Stream(get(p.context.CreateStream(flags))(p.t))
	p.streams[stream] = true
	return stream
}

func (p *cudaProgram) newStream() engine.Stream { return p.create(cudriver.NonBlocking) }

func (p *cudaProgram) replace(stream engine.Stream) engine.Stream {
	must(p.t, p.context.DestroyStream(cudriver.Stream(stream)))
	delete(p.streams, stream)
	return p.newStream()
}

func (p *cudaProgram) busy(stream engine.Stream) func() {
	if p.fake != nil {
		return p.fake.Hold(stream)
	}
	must(p.t, p.verifier.Spin(stream, busyFor))
	return func() {}
}

func (p *cudaProgram) fill(stream engine.Stream, at engine.Ptr, size, seed uint64) {
	p.t.Helper()
	must(p.t, p.verifier.Fill(stream, at, size, seed))
}

func (p *cudaProgram) check(stream engine.Stream, at engine.Ptr, size, seed uint64) {
	p.t.Helper()
	must(p.t, p.verifier.Check(stream, at, size, seed))
}

func (p *cudaProgram) capture() (engine.Stream, func()) {
	stream := p.create(cudriver.Blocking)
	runtime.LockOSThread()
	must(p.t, p.context.BeginCapture(cudriver.Stream(stream)))
	must(p.t, p.verifier.Spin(stream, time.Microsecond))
	return stream, func() {
		p.t.Helper()
		defer runtime.UnlockOSThread()
		must(p.t, p.context.EndCapture(cudriver.Stream(stream)))
	}
}

func (p *cudaProgram) waitFor(stream engine.Stream) error {
	return p.context.WaitStream(cudriver.Stream(stream))
}

func (p *cudaProgram) settle() {
	p.t.Helper()
	if mismatch := get(p.verifier.Wait())(p.t); mismatch != nil {
		p.t.Fatal(mismatch)
	}
}

// A failer is a test, a benchmark or a property's run.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// get(f())(t) is f's value, and ends the test on its error.
func get[T any](value T, err error) func(failer) T {
	return func(t failer) T {
		t.Helper()
		must(t, err)
		return value
	}
}

func equal[T comparable](t failer, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}
