package alloc_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

func TestOnlyAnAllocationMakesAContext(t *testing.T) {
	r := newRig(t, simgpu.H100(), alloc.Options{Policy: planning(wire.Plan{Floor: GiB})})
	equal(t, "a block of size 0", r.bytes(0), alloc.Block{})
	for _, err := range []error{
		r.Pin(background, alloc.Block{}), r.Unpin(alloc.Block{}, 0),
		r.Free(alloc.Block{}, 0), r.Trim(background, 0), r.SetLimit(0, alloc.Limit{Share: 0.5}), r.KeepStream(0, 7),
		r.StreamDone(0, 7), r.BeginCapture(0), r.EndCapture(0), r.Swap(background, packing()), r.Pause(background), r.Resume(background),
	} {
		r.must(err)
	}
	equal(t, "the number of pools", len(r.Stats()), 0)
	equal(t, "the number of driver calls", r.gpu.Calls(), 0)
	r.bytes(1)
	equal(t, "the limit set before", r.stats().Limit, simgpu.H100().Total/2)
	equal(t, "held", r.stats().Held, 2*MiB)
}

func TestCachedPairIsFreeOfHeapPolicyAndDriver(t *testing.T) {
	policy := planning(wire.Plan{Rules: []wire.Rule{{Client: "*", MaxLive: GiB, RoundSteps: 4}}})
	policy.grow = func(*wire.Pool, *wire.Request, *wire.Growth) error { return nil }
	r := newRig(t, simgpu.H100(), alloc.Options{Policy: policy})
	r.must(r.KeepStream(0, 9))
	pairs := func() {
		for _, request := range []alloc.Request{{Size: 700}, {Size: 40 * MiB, Stream: 9, Client: "torch", Tag: "weights"}} {
			b, err := r.Alloc(background, request)
			if err != nil || r.Free(b, request.Stream) != nil {
				t.Fatal("the pair failed")
			}
		}
	}
	pairs()
	driverCalls, policyCalls := r.gpu.Calls(), r.stats().PolicyCalls
	equal(t, "heap allocations", testing.AllocsPerRun(100, pairs), 0)
	equal(t, "driver calls", r.gpu.Calls(), driverCalls)
	equal(t, "policy calls", r.stats().PolicyCalls, policyCalls)
}

func TestBadRequestsChangeNothing(t *testing.T) {
	r := newRig(t, simgpu.H100(), alloc.Options{Policy: spilling()})
	kept, freed := r.bytes(MiB), r.bytes(MiB)
	r.must(r.Free(freed, 0))
	reused := r.bytes(MiB)
	equal(t, "the reused address", reused.Ptr, freed.Ptr)
	before := r.Totals(0)
	for _, b := range []alloc.Block{freed, {Ptr: kept.Ptr + 512}, {Ptr: 0x1234}, {Ptr: kept.Ptr, Device: 1}, {Ptr: kept.Ptr, Device: -5}} {
		is(t, r.Free(b, 0), alloc.ErrUnknownBlock)
		is(t, r.RecordStream(b, 0), alloc.ErrUnknownBlock)
	}
	for _, request := range []alloc.Request{
		{Size: 1, Device: 3}, {Size: 1, Device: -1}, {Size: 1, Device: 1 << 40},
		{Size: 1, Tag: strings.Repeat("x", 129)}, {Size: 1, Graph: 1, Evictable: true},
	} {
		if _, err := r.Alloc(background, request); err == nil || errors.Is(err, alloc.ErrOutOfMemory) {
			t.Errorf("%+v: got %v, want an error about the request", request, err)
		}
	}
	for _, limit := range []alloc.Limit{{Bytes: MiB}, {Share: 1.5}, {Share: math.NaN()}} {
		if r.SetLimit(0, limit) == nil {
			t.Errorf("the limit %+v was accepted", limit)
		}
	}
	equal(t, "the totals", r.Totals(0), before)
	for _, size := range []uint64{math.MaxUint64, math.MaxUint64 - 511, 1 << 63, 1 << 45} {
		equal(t, "the refused size", r.refused(alloc.Request{Size: size}).Size, size)
	}
	equal(t, "held", r.Totals(0).Held, before.Held)
}

func TestAfterClose(t *testing.T) {
	r := newRig(t, simgpu.H100(), alloc.Options{})
	b := r.bytes(MiB)
	r.must(r.Close())
	_, err := r.Alloc(background, alloc.Request{Size: 1})
	for _, err := range []error{err, r.Free(b, 0), r.Trim(background, 0), r.Swap(background, nil), r.KeepStream(5, 1), r.Pause(background)} {
		is(t, err, alloc.ErrClosed)
	}
}

func TestAnotherStreamWaitsOnTheGPU(t *testing.T) {
	r := newRig(t, simgpu.H100(), alloc.Options{Policy: packing()})
	b := r.alloc(alloc.Request{Size: 64 * MiB, Stream: 1})
	r.must(r.RecordStream(b, 2))
	r.gpu.Work(1, b.Ptr, b.Size, time.Second)
	r.gpu.Work(2, b.Ptr, b.Size, time.Second)
	r.must(r.Free(b, 1))
	equal(t, "the address", r.alloc(alloc.Request{Size: 64 * MiB, Stream: 3}).Ptr, b.Ptr)
	equal(t, "waits on the GPU", r.gpu.Calls(simgpu.StreamWait), 2)
	equal(t, "time spent waiting on the CPU", r.clock.Elapsed(), 0)
}

func TestBusyPagesMoveWithoutAWait(t *testing.T) {
	r := newRig(t, simgpu.H100(), alloc.Options{Policy: packing()})
	first := r.bytes(64 * MiB)
	r.bytes(16 * MiB)
	r.gpu.Work(0, first.Ptr, first.Size, time.Second)
	r.must(r.Free(first, 0))
	r.bytes(96 * MiB)
	equal(t, "page moves", r.stats().PageMoves, 4)
	equal(t, "held", r.stats().Held, 112*MiB)
	equal(t, "time spent waiting", r.clock.Elapsed(), 0)
	equal(t, "what the running kernel still reaches", len(r.gpu.Backing(first.Ptr, first.Size)), 4)
}

func TestShortLivedStreamsAndTagsDoNotPileUp(t *testing.T) {
	r := newRig(t, simgpu.H100(), alloc.Options{})
	for i := range 5000 {
		stream := alloc.Stream(1 + i)
		b := r.alloc(alloc.Request{Size: KiB, Stream: stream, Tag: fmt.Sprint("request ", i)})
		r.gpu.Work(stream, b.Ptr, b.Size, 0)
		r.must(r.Free(b, stream))
		r.gpu.DestroyStream(stream)
	}
	if lanes, tags, events := r.LaneCount(0), len(r.stats().Tags), r.gpu.InUse().Events; lanes > 40 || tags > 1024 || events > 40 {
		t.Errorf("%d streams, %d tags and %d events are kept", lanes, tags, events)
	}
	equal(t, "held", r.stats().Held, 2*MiB)
}

func TestRulesHoldWithAFullCache(t *testing.T) {
	asked := 0
	policy := planning(wire.Plan{Floor: GiB, Rules: []wire.Rule{
		{Client: "*", MaxLive: 100 * MiB}, {Tag: "optimizer", Placement: wire.PlaceHost},
		{Tag: "asked", Placement: wire.PlaceAsk}, {Tag: "rounded", RoundSteps: 1},
	}})
	policy.grow = func(_ *wire.Pool, r *wire.Request, out *wire.Growth) error {
		asked++
		out.Refuse = r.Missing == 0
		return nil
	}
	r := newRig(t, simgpu.H100(), alloc.Options{Policy: policy})
	first := r.alloc(alloc.Request{Size: 80 * MiB, Client: "a"})
	r.alloc(alloc.Request{Size: 80 * MiB, Client: "b"})
	refusal := r.refused(alloc.Request{Size: 30 * MiB, Client: "a"})
	equal(t, "the cause", refusal.RefusedBy, "rule")
	equal(t, "the shortfall", refusal.Short, 10*MiB)
	r.must(r.Free(first, 0))
	equal(t, "the part on the host", r.onHost(r.alloc(alloc.Request{Size: 30 * MiB, Client: "a", Tag: "optimizer"})), 30*MiB)
	rounded := r.alloc(alloc.Request{Size: 20 * MiB, Tag: "rounded"})
	equal(t, "the rounded size", uint64(r.bytes(10*MiB).Ptr-rounded.Ptr), 32*MiB)
	equal(t, "questions so far", asked, 0)
	equal(t, "the cause", r.refused(alloc.Request{Size: 10 * MiB, Tag: "asked"}).RefusedBy, "policy")
	equal(t, "client b", r.stats().Clients["b"], alloc.Usage{Live: 80 * MiB, PeakLive: 80 * MiB})
}

func TestALimitBelowLiveDropsTheCacheAndKeepsTheData(t *testing.T) {
	r := newRig(t, simgpu.H100(), alloc.Options{})
	a, b, c := r.bytes(64*MiB), r.bytes(64*MiB), r.bytes(64*MiB)
	r.gpu.Work(0, a.Ptr, a.Size, time.Second)
	r.must(r.Free(a, 0))
	r.must(r.SetLimit(0, alloc.Limit{Bytes: 32 * MiB}))
	equal(t, "held while work is queued", r.stats().Held, 192*MiB)
	r.clock.Advance(2 * time.Second)
	equal(t, "held", r.stats().Held, 128*MiB)
	equal(t, "the cause", r.refused(alloc.Request{Size: 1}).RefusedBy, "limit")
	r.must(r.Free(b, 0))
	equal(t, "held after a free", r.stats().Held, 64*MiB)
	r.gpu.Claim(0, c.Ptr, c.Size)
}

func TestTrimKeepsTheFloor(t *testing.T) {
	r := newRig(t, simgpu.H100(), alloc.Options{Policy: planning(wire.Plan{Floor: 100 * MiB})})
	b := r.bytes(GiB)
	r.gpu.Work(0, b.Ptr, b.Size, time.Second)
	r.must(r.Free(b, 0))
	r.must(r.Trim(background, alloc.AllDevices))
	equal(t, "held", r.stats().Held, 100*MiB)
}

func TestChargedMemoryCountsAgainstTheLimit(t *testing.T) {
	r := newRig(t, simgpu.H100(), alloc.Options{Limit: alloc.Limit{Bytes: 256 * MiB}})
	r.bytes(64 * MiB)
	r.must(r.Free(r.bytes(192*MiB), 0))
	r.must(r.Charge(background, 0, 160*MiB))
	equal(t, "held", r.stats().Held, 96*MiB)
	is(t, r.Charge(background, 0, 64*MiB), alloc.ErrOutOfMemory)
	is(t, r.Charge(background, 0, math.MaxUint64), alloc.ErrOutOfMemory)
	_ = r.refused(alloc.Request{Size: 64 * MiB})
	r.Discharge(0, 160*MiB)
	r.bytes(192 * MiB)
}

func TestLookup(t *testing.T) {
	r := newRig(t, simgpu.H100(), alloc.Options{})
	a, b := r.alloc(alloc.Request{Size: 1000, Tag: "a"}), r.bytes(40*MiB)
	info, _ := r.Find(alloc.AllDevices, a.Ptr+999)
	equal(t, "the block at an inner address", info, alloc.BlockInfo{Block: a, Tag: "a"})
	_, found := r.Find(0, a.Ptr+1000)
	equal(t, "whether padding is found", found, false)
	equal(t, "the number of blocks", len(r.Blocks(0)), 2)
	r.must(r.Free(b, 0))
	equal(t, "whether a freed address is ours", r.Owns(uint64(b.Ptr)), true)
	equal(t, "whether a foreign address is ours", r.Owns(0x1000), false)
	r.ResetPeaks(0)
	equal(t, "the peak since the reset", r.Totals(0).PeakLive, 1000)
	equal(t, "the peak in all", r.stats().PeakLive, 40*MiB+1000)
}

func TestAStreamIsNotTouchedAfterStreamDone(t *testing.T) {
	r := newRig(t, simgpu.H100(), alloc.Options{})
	b := r.bytes(MiB)
	r.must(r.RecordStream(b, 7))
	for stream := range alloc.Stream(100) { // enough to have idle streams forgotten
		r.must(r.Free(r.alloc(alloc.Request{Size: 256 * KiB, Stream: 100 + stream}), 100+stream))
	}
	r.gpu.Work(7, b.Ptr, b.Size, time.Second)
	r.must(r.StreamDone(0, 7))
	r.gpu.DestroyStream(7)
	r.must(r.Free(b, 0))
	equal(t, "the address", r.bytes(MiB).Ptr, b.Ptr)
}

func TestMemoryThatGotNoEventIsStillUsed(t *testing.T) {
	r := newRig(t, simgpu.Card{Total: 16 * MiB}, alloc.Options{})
	r.bytes(8 * MiB)
	b := r.alloc(alloc.Request{Size: 8 * MiB, Stream: 7})
	r.gpu.Work(7, b.Ptr, b.Size, time.Second)
	r.gpu.Inject(simgpu.FailNth(1, simgpu.RecordEvent))
	r.must(r.Free(b, 7))
	r.bytes(8 * MiB)
	equal(t, "the time waited", r.clock.Elapsed(), time.Second)
}
