package simgpu_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
)

const pageSize = 2 * units.MiB

// A bench has one page under two addresses, and a second page beside them.
type bench struct {
	*simgpu.GPU
	t                 testing.TB
	clock             *simgpu.Clock
	dev               engine.Device
	page              engine.Page
	at, alias, beside engine.Ptr
}

func newBench(t testing.TB) *bench {
	driver := simgpu.New()
	b := &bench{GPU: driver.GPU(0), t: t, clock: driver.Clock()}
	var err error
	b.dev, err = driver.Open(0)
	b.must(err)
	b.at, err = b.dev.ReserveAddresses(8 * pageSize)
	b.must(err)
	b.alias, b.beside = b.at+pageSize, b.at+2*pageSize
	b.page = b.create(engine.OnDevice)
	b.must(b.dev.Map(b.at, pageSize, b.page))
	b.must(b.dev.Map(b.alias, pageSize, b.page))
	b.must(b.dev.Map(b.beside, pageSize, b.create(engine.OnHost)))
	b.must(b.dev.SetAccess(b.at, 3*pageSize))
	return b
}

func (b *bench) must(err error) {
	if err != nil {
		b.t.Helper() // too slow to call for each step of a benchmark
		b.t.Fatal(err)
	}
}

func (b *bench) create(where engine.Location) engine.Page {
	page, err := b.dev.CreatePage(pageSize, where)
	b.must(err)
	return page
}

func (b *bench) record(stream engine.Stream) engine.Event {
	event, err := b.dev.RecordEvent(stream)
	b.must(err)
	return event
}

func (b *bench) order(stream, earlier engine.Stream) {
	b.must(b.dev.StreamWait(stream, b.record(earlier)))
}

func (b *bench) wait(event engine.Event) { b.must(b.dev.WaitEvent(context.Background(), event)) }

func (b *bench) poll(event engine.Event) {
	_, err := b.dev.EventDone(event)
	b.must(err)
}

func (b *bench) copy(to, from engine.Ptr) engine.Event {
	event, err := b.dev.Copy(to, from, pageSize)
	b.must(err)
	return event
}

// Each case starts with a second of work by stream 1 on the first KiB at b.at.
func TestViolations(t *testing.T) {
	const unordered, unmapped = "without a wait for the work on stream 1", "unmapped while work queued on stream 1"
	for name, c := range map[string]struct {
		steps func(*bench)
		want  string
	}{
		"the same stream":     {func(b *bench) { b.Claim(1, b.alias, 512) }, ""},
		"other bytes":         {func(b *bench) { b.Claim(2, b.at+1024, 512) }, ""},
		"another stream":      {func(b *bench) { b.Claim(2, b.at+512, 1024) }, unordered},
		"through an alias":    {func(b *bench) { b.Claim(2, b.alias, 512) }, unordered},
		"after a wait":        {func(b *bench) { b.order(2, 1); b.Claim(2, b.alias, 512) }, ""},
		"a chain of waits":    {func(b *bench) { b.Follow(2, 1); b.order(3, 2); b.Claim(3, b.at, 512) }, ""},
		"a chain in disorder": {func(b *bench) { b.order(3, 2); b.order(2, 1); b.Claim(3, b.at, 512) }, unordered},
		"work after the event": {func(b *bench) {
			b.order(2, 1)
			b.Work(1, b.at, 512, 0)
			b.Claim(2, b.at, 512)
		}, unordered},
		"done but unseen": {func(b *bench) { b.clock.Advance(time.Hour); b.Claim(2, b.at, 512) }, unordered},
		"seen running":    {func(b *bench) { b.poll(b.record(1)); b.Claim(2, b.at, 512) }, unordered},
		"seen done":       {func(b *bench) { b.clock.Advance(time.Second); b.poll(b.record(1)); b.Claim(2, b.at, 512) }, ""},
		"seen by way of another": {func(b *bench) {
			b.order(2, 1)
			b.wait(b.record(2))
			b.must(b.dev.Unmap(b.at, pageSize))
		}, ""},
		"unmapping it":                     {func(b *bench) { b.must(b.dev.Unmap(b.at, pageSize)) }, unmapped},
		"unmapping its alias":              {func(b *bench) { b.must(b.dev.Unmap(b.alias, pageSize)) }, ""},
		"a stream's wait is not the CPU's": {func(b *bench) { b.order(2, 1); b.must(b.dev.Unmap(b.at, pageSize)) }, unmapped},
		"releasing it": {func(b *bench) {
			b.must(errors.Join(b.dev.Unmap(b.at, pageSize), b.dev.Unmap(b.alias, pageSize), b.dev.ReleasePage(b.page)))
		}, "released while work queued on stream 1"},
		"releasing a mapped page": {func(b *bench) { _ = b.dev.ReleasePage(b.page) }, "still mapped"},
		"copying it":              {func(b *bench) { b.copy(b.beside, b.at) }, "given to the copy stream " + unordered},
		"using a copy in flight": {func(b *bench) {
			b.must(b.dev.Synchronize())
			b.copy(b.beside, b.at)
			b.Claim(1, b.beside, 512)
		}, "work on the copy stream"},
		"using a finished copy": {func(b *bench) {
			b.must(b.dev.Synchronize())
			b.wait(b.copy(b.beside, b.at))
			b.Claim(1, b.beside, 512)
		}, ""},
		"past the mappings": {func(b *bench) { b.Claim(1, b.beside, pageSize+1) }, "no page is mapped"},
		"without access": {func(b *bench) {
			b.must(b.dev.Map(b.beside+pageSize, pageSize, b.page))
			b.Work(1, b.beside+pageSize, 1, 0)
		}, "without SetAccess"},
		"synchronizing a capture": {func(b *bench) { b.BeginCapture(2); _ = b.dev.Synchronize() }, "broke the capture"},
		"a destroyed stream":      {func(b *bench) { b.DestroyStream(1); _, _ = b.dev.RecordEvent(1) }, "destroyed"},
		"a reused handle":         {func(b *bench) { b.DestroyStream(1); b.CreateStream(1); b.Claim(1, b.at, 1) }, unordered},
		"releasing an event twice": {func(b *bench) {
			event := b.record(1)
			b.dev.ReleaseEvent(event)
			b.dev.ReleaseEvent(event)
		}, "unknown event"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.Work(1, b.at, 1024, time.Second)
			c.steps(b)
			if err := b.Err(); (err == nil) != (c.want == "") || (err != nil && !strings.Contains(err.Error(), c.want)) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestBackingShowsPagesAndHoles(t *testing.T) {
	b := newBench(t)
	got := b.Backing(b.alias+512, 4*pageSize)
	want := []simgpu.Extent{
		{At: b.alias + 512, Size: pageSize - 512, Page: b.page, Offset: 512},
		{At: b.beside, Size: pageSize, Page: b.page + 1, Where: engine.OnHost},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTheCardIsShared(t *testing.T) {
	driver := simgpu.New(simgpu.Card{Total: 10 * pageSize, Context: 2 * pageSize, NoHostPages: true})
	b := &bench{GPU: driver.GPU(0), t: t}
	b.must(b.SetOutside(9 * pageSize))
	if _, err := driver.Open(0); !errors.Is(err, engine.ErrDriverFull) || b.Context() != 0 {
		t.Fatalf("with no room for a context, Open gave %v", err)
	}
	b.must(b.SetOutside(7 * pageSize))
	var err error
	b.dev, err = driver.Open(0)
	b.must(err)
	b.create(engine.OnDevice)
	if _, err := b.dev.CreatePage(pageSize, engine.OnDevice); !errors.Is(err, engine.ErrDriverFull) {
		t.Errorf("a page on a full card: %v", err)
	}
	if _, err := b.dev.CreatePage(pageSize, engine.OnHost); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a host page where there are none: %v", err)
	}
	if err := b.SetOutside(8 * pageSize); !errors.Is(err, engine.ErrDriverFull) {
		t.Errorf("others took what the process holds: %v", err)
	}
	if want := (simgpu.InUse{DeviceBytes: pageSize, Pages: 1, Opens: 1}); b.InUse() != want || b.Context() != 2*pageSize {
		t.Errorf("in use: %+v, and a context of %d", b.InUse(), b.Context())
	}
}

func TestAnInjectedFaultIsCountedAndChangesNothing(t *testing.T) {
	b := newBench(t)
	before, spent := b.InUse(), b.DriverTime()
	b.Inject(simgpu.FailNth(2, simgpu.Unmap, simgpu.CreatePage))
	b.must(b.dev.Synchronize())
	b.must(b.dev.Unmap(b.alias, pageSize))
	if _, err := b.dev.CreatePage(pageSize, engine.OnDevice); !errors.Is(err, simgpu.ErrInjected) {
		t.Errorf("the second call gave %v", err)
	}
	b.must(b.dev.Map(b.alias, pageSize, b.page))
	if b.InUse() != before || b.Calls(simgpu.CreatePage) != 3 {
		t.Errorf("in use: %+v after %d calls of CreatePage", b.InUse(), b.Calls(simgpu.CreatePage))
	}
	if got := b.DriverTime() - spent; got != 23*time.Microsecond || b.clock.Elapsed() != 0 {
		t.Errorf("an unmap and a map cost %v, and the clock is at %v", got, b.clock.Elapsed())
	}
	b.create(engine.OnDevice)
}

// BenchmarkAllocAndFree is what a strict replay asks of the simulator for one block.
func BenchmarkAllocAndFree(b *testing.B) {
	card := newBench(b)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		at := card.at + engine.Ptr(i*7919%2048)*1024
		card.Claim(0, at, 512)
		card.Work(0, at, 512, 0)
	}
	card.must(card.Err())
}
