package alloc_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

func TestEvictionWaitsForTheUnpinnedWorkAndMovesOnlyTheExcess(t *testing.T) {
	r := newRig(t, simgpu.Card{Total: 256 * MiB}, alloc.Options{Policy: spilling()})
	b := r.alloc(alloc.Request{Size: 192 * MiB, Evictable: true})
	is(t, r.Unpin(b, 0), alloc.ErrNotPinned)
	r.must(r.Pin(background, b))
	r.gpu.Work(0, b.Ptr, b.Size, time.Second)
	r.must(r.Unpin(b, 0))
	other := r.alloc(alloc.Request{Size: 96 * MiB, Evictable: true})
	equal(t, "the part evicted", r.onHost(b), 32*MiB)
	equal(t, "the time waited", r.clock.Elapsed().Round(time.Second), time.Second)

	r.must(r.Pin(background, b))
	equal(t, "the pinned block's part on the host", r.onHost(b), 0)
	equal(t, "the other's part on the host", r.onHost(other), 32*MiB)
	r.must(r.Pin(background, other))
	equal(t, "the part that finds no room", r.onHost(other), 32*MiB)
	r.must(r.Free(b, 0))
	is(t, r.Pin(background, b), alloc.ErrUnknownBlock)
}

func TestALoopThatSpillsReusesItsHostPagesInPlace(t *testing.T) {
	r := newRig(t, simgpu.Card{Total: 256 * MiB}, alloc.Options{Policy: spilling()})
	r.bytes(128 * MiB)
	r.must(r.Free(r.bytes(192*MiB), 0))
	maps := r.gpu.Calls(simgpu.Map)
	for range 5 {
		b := r.bytes(192 * MiB)
		equal(t, "the part on the host", r.onHost(b), 64*MiB)
		r.must(r.Free(b, 0))
	}
	equal(t, "maps", r.gpu.Calls(simgpu.Map), maps)
	r.must(r.Trim(background, 0))
	equal(t, "host pages after a trim", r.stats().HostHeld, 0)
}

func TestRestoreBelowNeverTakesTheRoomOfTheRequestAtHand(t *testing.T) {
	policy := always(wire.Recovery{Action: wire.Evict, RestoreBelow: 1 << 62})
	r := newRig(t, simgpu.Card{Total: 256 * MiB}, alloc.Options{Policy: policy, Exclusive: true})
	old := r.bytes(192 * MiB)
	r.must(r.Free(r.bytes(192*MiB), 0))
	equal(t, "the part evicted", r.onHost(old), 128*MiB)
	r.bytes(96 * MiB)
	equal(t, "the part left on the host", r.onHost(old), 32*MiB)
	equal(t, "evicted in all", r.stats().Evicted, 128*MiB)
}

// A pausingDriver's devices run a hook as they begin a wait for the whole context.
type pausingDriver struct {
	alloc.Driver
	hook func()
}

type pausingDevice struct {
	alloc.Device
	driver *pausingDriver
}

func (d *pausingDriver) Open(ordinal int) (alloc.Device, error) {
	device, err := d.Driver.Open(ordinal)
	return pausingDevice{device, d}, err
}

func (d pausingDevice) Synchronize() error {
	if hook := d.driver.hook; hook != nil {
		d.driver.hook = nil
		hook()
	}
	return d.Device.Synchronize()
}

// pastAPeak leaves 64 MiB of a block on the host, due back at the next allocation.
func pastAPeak(t *testing.T) (*rig, alloc.Block, *pausingDriver) {
	driver := &pausingDriver{}
	policy := always(wire.Recovery{Action: wire.Evict, RestoreBelow: 192 * MiB})
	r := newRigOver(t, simgpu.Card{Total: 256 * MiB}, alloc.Options{Policy: policy, Exclusive: true}, func(inner alloc.Driver) alloc.Driver {
		driver.Driver = inner
		return driver
	})
	old := r.bytes(128 * MiB)
	r.must(r.Free(r.bytes(192*MiB), 0))
	return r, old, driver
}

func TestARestoreOutlastsACaptureAndARequestThatLeavesNoRoom(t *testing.T) {
	r, old, _ := pastAPeak(t)
	r.must(r.BeginCapture(0))
	r.must(r.Free(r.bytes(12*MiB), 0))
	r.must(r.EndCapture(0))
	r.must(r.Free(r.bytes(192*MiB), 0))
	equal(t, "the part on the host", r.onHost(old), 64*MiB)
	r.bytes(12 * MiB)
	equal(t, "the part on the host at last", r.onHost(old), 0)
}

func TestAPauseDuringARestoresWaitStopsIt(t *testing.T) {
	r, old, driver := pastAPeak(t)
	driver.hook = func() { r.must(r.Pause(background)) }
	r.bytes(512)
	equal(t, "the part on the host", r.onHost(old), 128*MiB)
}

func TestResumeWithNoRoomLeavesTheDataUsable(t *testing.T) {
	r := newRig(t, simgpu.Card{Total: GiB}, alloc.Options{})
	b := r.bytes(512 * MiB)
	r.gpu.Work(0, b.Ptr, b.Size, time.Second)
	r.must(r.Pause(background))
	equal(t, "held", r.stats().Held, 0)
	r.must(r.gpu.SetOutside(768 * MiB))
	var partial *alloc.ResumeError
	if err := r.Resume(background); !errors.As(err, &partial) || partial.Left != 256*MiB || !errors.Is(err, alloc.ErrOutOfMemory) {
		t.Fatalf("got %v", err)
	}
	r.gpu.Claim(0, b.Ptr, b.Size)
	r.must(r.gpu.SetOutside(0))
	r.must(r.Resume(background))
	equal(t, "the part on the host", r.onHost(b), 0)
	equal(t, "host pages", r.stats().HostHeld, 0)
}

func TestTheHostIsNeverFilled(t *testing.T) {
	r := newRig(t, simgpu.Card{Total: GiB, HostMemory: 512 * MiB}, alloc.Options{Policy: spilling()})
	r.bytes(GiB)
	if refusal := r.refused(alloc.Request{Size: 500 * MiB}); refusal.RefusedBy != "host" || !strings.Contains(refusal.Error(), "host cap") {
		t.Errorf("got %v", refusal)
	}
	is(t, r.Pause(background), alloc.ErrOutOfMemory)
	equal(t, "host pages", r.stats().HostHeld, 0)
}

func TestADriverWithoutHostPagesIsNamedOnce(t *testing.T) {
	var log bytes.Buffer
	r := newRig(t, simgpu.Card{Total: GiB, NoHostPages: true},
		alloc.Options{Policy: spilling(), Exclusive: true, Logger: hclog.New(&hclog.LoggerOptions{Output: &log})})
	r.bytes(GiB)
	_ = r.refused(alloc.Request{Size: MiB})
	_ = r.refused(alloc.Request{Size: MiB})
	equal(t, "warnings", strings.Count(log.String(), "cannot back"), 1)
}

func TestAGraphKeepsItsMemoryUntilItIsReleased(t *testing.T) {
	r := newRig(t, simgpu.Card{Total: 256 * MiB}, alloc.Options{Policy: spilling(), Exclusive: true})
	cached := r.bytes(256 * MiB)
	r.gpu.Work(0, cached.Ptr, cached.Size, time.Second)
	r.must(r.Free(cached, 0))

	r.must(r.BeginCapture(0))
	r.gpu.BeginCapture(5)
	inGraph := alloc.Request{Size: 128 * MiB, Stream: 5, Graph: 1}
	scratch := r.alloc(inGraph)
	r.must(r.Free(scratch, 5))
	again := r.alloc(inGraph)
	equal(t, "the address reused within the capture", again.Ptr, scratch.Ptr)
	r.must(r.Free(again, 5))
	if r.Pause(background) == nil {
		t.Error("paused during a capture")
	}
	r.gpu.EndCapture(5)
	r.must(r.EndCapture(0))

	r.must(r.Trim(background, 0))
	equal(t, "held after a trim", r.stats().Held, 128*MiB)
	outside := r.bytes(192 * MiB)
	equal(t, "the part that the graph leaves no room for", r.onHost(outside), 64*MiB)
	r.must(r.Free(outside, 0))

	revived, err := r.AllocAt(alloc.Request{Size: MiB, Graph: 1}, scratch.Ptr+4*alloc.Ptr(MiB))
	r.must(err)
	if _, err := r.AllocAt(alloc.Request{Size: 8 * MiB, Graph: 1}, scratch.Ptr); err == nil {
		t.Error("made a block over a live one")
	}
	r.must(r.Free(revived, 0))

	r.must(r.ReleaseGraph(0, 1))
	equal(t, "the part on the host", r.onHost(r.bytes(256*MiB)), 0)
}

func TestEvictionWaitsForRecordedStreams(t *testing.T) {
	r := newRig(t, simgpu.Card{Total: 64 * MiB}, alloc.Options{Policy: spilling()})
	b := r.alloc(alloc.Request{Size: 64 * MiB, Evictable: true})
	r.must(r.Pin(background, b))
	r.must(r.RecordStream(b, 7))
	r.gpu.Work(7, b.Ptr, b.Size, time.Second)
	r.must(r.Unpin(b, 0))
	r.bytes(64 * MiB)
	equal(t, "the time waited", r.clock.Elapsed().Round(time.Second), time.Second)
}

func TestAReleasedGraphServesTheNextCapture(t *testing.T) {
	r := newRig(t, simgpu.Card{Total: GiB}, alloc.Options{})
	for graph := range alloc.Graph(3) {
		r.must(r.BeginCapture(0))
		r.gpu.BeginCapture(5)
		r.must(r.Free(r.alloc(alloc.Request{Size: GiB, Stream: 5, Graph: 1 + graph}), 5))
		r.gpu.EndCapture(5)
		r.must(r.EndCapture(0))
		r.must(r.ReleaseGraph(0, 1+graph))
	}
}

func TestThePolicySeesEveryCandidateHoweverMany(t *testing.T) {
	const count = 2*wire.MaxCandidates + 10
	for _, wanted := range []int{0, count / 2, count - 1} {
		policy := always(wire.Recovery{Action: wire.Evict})
		policy.evict = func(_ *wire.Pool, e *wire.Eviction, out *wire.Victims) error {
			pick := slices.IndexFunc(e.Candidates, func(c wire.Candidate) bool { return c.Tag == "wanted" })
			out.Order = append(out.Order, uint32(max(pick, 0)))
			return nil
		}
		r := newRig(t, simgpu.Card{Total: count * 16 * MiB}, alloc.Options{Policy: policy})
		var b alloc.Block
		for i := range count {
			if request := (alloc.Request{Size: 16 * MiB, Evictable: true}); i == wanted {
				request.Tag = "wanted"
				b = r.alloc(request)
			} else {
				r.alloc(request)
			}
		}
		r.bytes(16 * MiB)
		equal(t, "the wanted block's part on the host", r.onHost(b), b.Size)
	}
}
