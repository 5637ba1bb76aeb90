package engine_test

// Engine's methods only forward, and several share a signature. Each test here
// asks for an effect that no other method, and no other order of arguments, has.

import (
	"errors"
	"testing"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/hostabi"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/policies"
)

// The tests use the second card, so that a dropped argument shows.
const device, size = 1, 32 * units.MiB

type rig struct {
	*engine.Engine
	t    *testing.T
	card *simgpu.GPU
}

func newRig(t *testing.T) rig {
	t.Helper()
	driver := simgpu.New(simgpu.H100(), simgpu.H100())
	e, err := engine.New(engine.Options{Driver: driver, Clock: driver.Clock()})
	r := rig{e, t, driver.GPU(device)}
	r.gives(nil, err)
	t.Cleanup(func() { r.gives(nil, errors.Join(e.Close(), r.card.Err())) })
	return r
}

func (r rig) gives(want, got error) {
	r.t.Helper()
	if !errors.Is(got, want) {
		r.t.Fatalf("got %v, want %v", got, want)
	}
}

func (r rig) alloc(request engine.Request) engine.Block {
	r.t.Helper()
	request.Device, request.Size = device, size
	block, err := r.Alloc(r.t.Context(), request)
	r.gives(nil, err)
	return block
}

func (r rig) holds(live, held uint64) {
	r.t.Helper()
	if got := r.Totals(device); got.Live != live || got.Held != held {
		r.t.Fatalf("got %+v, want %d live and %d held", got, live, held)
	}
}

func TestNewChecksItsOptions(t *testing.T) {
	if e, err := engine.New(engine.Options{Driver: simgpu.New(), Limit: engine.Limit{Share: 2}}); e != nil || !errors.Is(err, engine.ErrInvalid) {
		t.Errorf("got %v, %v", e, err)
	}
}

func TestABlocksLife(t *testing.T) {
	r := newRig(t)
	block := r.alloc(engine.Request{Tag: "weights"})
	r.gives(nil, r.RecordStream(block, 3))
	r.holds(size, size)
	info, found := r.Find(device, block.Ptr+1)
	if listed := r.Blocks(device); !found || info.Block != block || len(listed) != 1 || listed[0] != info {
		t.Errorf("found %+v, and listed %+v", info, listed)
	}
	if _, found := r.Find(0, block.Ptr); found || len(r.Blocks(0)) > 0 {
		t.Error("the block is on the other card too")
	}
	r.gives(nil, r.Free(block, 0))
	r.gives(engine.ErrUnknownBlock, r.Free(block, 0))
	r.holds(0, size)
	r.gives(nil, r.Trim(t.Context(), device))
	r.holds(0, 0)
	r.ResetPeaks(device)
	if totals, stats := r.Totals(device), r.Stats(); totals.PeakLive != 0 || stats[0].Tags["weights"].PeakLive != size {
		t.Errorf("after ResetPeaks: %+v, %+v", totals, stats)
	}
}

func TestAFreeRecordsAnEventUnlessItsStreamIsKept(t *testing.T) {
	const stream = 3
	r := newRig(t)
	recordsAnEvent := func() bool {
		block, before := r.alloc(engine.Request{Stream: stream}), r.card.Calls(simgpu.RecordEvent)
		r.gives(nil, r.Free(block, stream))
		return r.card.Calls(simgpu.RecordEvent) > before
	}
	if r.gives(nil, r.KeepStream(device, stream)); recordsAnEvent() {
		t.Error("an event after KeepStream")
	}
	if r.gives(nil, r.StreamDone(device, stream)); !recordsAnEvent() {
		t.Error("no event after StreamDone")
	}
}

func TestPinsPairUp(t *testing.T) {
	r := newRig(t)
	block := r.alloc(engine.Request{Evictable: true})
	r.gives(nil, r.Pin(t.Context(), block))
	r.gives(nil, r.Unpin(block, 0))
	r.gives(engine.ErrNotPinned, r.Unpin(block, 0))
	r.gives(engine.ErrNotEvictable, r.Pin(t.Context(), r.alloc(engine.Request{})))
}

func TestAGraphKeepsItsMemoryUntilItIsReleased(t *testing.T) {
	const graph = 7
	r := newRig(t)
	r.gives(nil, r.BeginCapture(device))
	block := r.alloc(engine.Request{Graph: graph})
	r.gives(nil, r.Free(block, 0))
	r.gives(nil, r.EndCapture(device))
	r.gives(engine.ErrInvalid, r.EndCapture(device))

	again, err := r.AllocAt(engine.Request{Device: device, Size: size, Graph: graph}, block.Ptr)
	if r.gives(nil, err); again.Ptr != block.Ptr {
		t.Errorf("asked for %#x, got %+v", block.Ptr, again)
	}
	r.gives(nil, errors.Join(r.Free(again, 0), r.Trim(t.Context(), device)))
	r.holds(0, size)
	r.gives(nil, errors.Join(r.ReleaseGraph(device, graph), r.Trim(t.Context(), device)))
	r.holds(0, 0)
}

func TestAllowPeerOpensTheFirstDeviceToTheSecond(t *testing.T) {
	r := newRig(t)
	r.alloc(engine.Request{})
	if r.gives(nil, r.AllowPeer(device, 0)); r.card.Calls(simgpu.AllowPeer) != 1 {
		t.Error("the device was not told of its peer")
	}
}

func TestPauseEmptiesTheCardAndResumeFillsIt(t *testing.T) {
	r := newRig(t)
	r.alloc(engine.Request{})
	r.gives(nil, r.Pause(t.Context()))
	r.holds(size, 0)
	r.gives(nil, r.Resume(t.Context()))
	r.holds(size, size)
}

func TestALimitRefuses(t *testing.T) {
	r := newRig(t)
	r.gives(nil, r.SetLimit(device, engine.Limit{Bytes: size}))
	r.alloc(engine.Request{})
	_, err := r.Alloc(t.Context(), engine.Request{Device: device, Size: size})
	if r.gives(engine.ErrOutOfMemory, err); !errors.As(err, new(*engine.OutOfMemoryError)) {
		t.Errorf("got a %T", err)
	}
}

func TestASwappedPolicyDecides(t *testing.T) {
	module, err := policies.Read("lazyinit")
	if err != nil {
		t.Fatal(err)
	}
	policy, err := hostabi.Load(module, hostabi.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = policy.Close() })
	r := newRig(t)
	r.gives(nil, r.Swap(t.Context(), policy))
	r.alloc(engine.Request{})
	if name, decisions := r.Stats()[0].Policy, r.Decisions(device); name != "lazyinit" || len(decisions) == 0 || len(r.Decisions(0)) > 0 {
		t.Errorf("under %s, with the decisions %+v", name, decisions)
	}
}

func TestCloseGivesEverythingBack(t *testing.T) {
	r := newRig(t)
	block := r.alloc(engine.Request{})
	r.gives(nil, r.Close())
	r.gives(engine.ErrClosed, r.Free(block, 0))
	if left := r.card.InUse(); left != (simgpu.InUse{}) {
		t.Errorf("left on the card: %+v", left)
	}
}
