package alloc_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

var gibCard = simgpu.Card{Total: GiB, HostMemory: 8 * GiB}

func leftOf(t *testing.T, err error, why string) uint64 {
	t.Helper()
	var left *alloc.LeftError
	if !errors.As(err, &left) || !strings.Contains(left.Why, why) {
		t.Fatalf("got %v, want what is left because %q", err, why)
	}
	return left.Left
}

func TestAnIdleProgramLeavesWithoutACopyAndWakesWhole(t *testing.T) {
	r := newGatedRig(t, gibCard, leavingWhenIdle())
	weights, inGraph := r.filled(alloc.Request{Size: 100 * MiB}, 1), r.filled(alloc.Request{Size: 5 * KiB, Graph: 1}, 2)
	r.clock.Advance(8 * time.Second)
	equal(t, "shadowed", r.stats().Shadowed, r.stats().Held)
	equal(t, "the state", r.stats().State, "idle")
	equal(t, "the gate's shuts", r.stats().GateShuts, 0)
	before := r.gpu.Calls(simgpu.Copy, simgpu.Map, simgpu.CreatePage)
	r.clock.Advance(time.Minute)
	equal(t, "copies, mappings and new pages", r.gpu.Calls(simgpu.Copy, simgpu.Map, simgpu.CreatePage), before)
	equal(t, "held", r.stats().Held, 0)
	equal(t, "the state", r.stats().State, "offloaded")
	r.expect(weights, 1)
	r.expect(inGraph, 2)
	equal(t, "host", r.stats().Host, 0)
}

func TestWorkBetweenTwoTicksVoidsTheShadows(t *testing.T) {
	r := newGatedRig(t, gibCard, leavingWhenIdle())
	b := r.filled(alloc.Request{Size: 100 * MiB}, 1)
	r.clock.Advance(8 * time.Second)
	r.write(b, 2, 0)
	r.must(r.Suspend(background, ""))
	r.must(r.Unsuspend(background, ""))
	r.expect(b, 2)
}

func TestWorkThatArrivesCallsOffAnOffload(t *testing.T) {
	r := newGatedRig(t, gibCard, ticking(func(p *wire.Pool, out *wire.Adjustment) {
		if p.Idle > 0 && p.Evicted == 0 {
			out.Evict = p.Held
		}
	}))
	b, copies := r.filled(alloc.Request{Size: 512 * MiB}, 1), 0
	r.onCopy = func() {
		if copies++; copies == 4 {
			r.gate.arrive()
		}
	}
	r.clock.Advance(10 * time.Second)
	if s := r.stats(); s.Evicted == 0 || s.Evicted > 64*MiB || s.Host != 0 || r.gate.shut {
		t.Fatalf("evicted %d, left %d on the host, gate shut: %v", s.Evicted, s.Host, r.gate.shut)
	}
	r.expect(b, 1)
}

func TestAProgramThatWakesToAFullCardRunsFromTheHost(t *testing.T) {
	r := newGatedRig(t, gibCard, leavingWhenIdle())
	b := r.filled(alloc.Request{Size: 256 * MiB}, 1)
	r.clock.Advance(time.Minute)
	r.must(r.gpu.SetOutside(GiB - r.gpu.Context() - 64*MiB))
	r.expect(b, 1)
	equal(t, "host", r.onHost(b), 192*MiB)
}

func TestAGateThatCannotShutOpensAgainAndSaysWhy(t *testing.T) {
	r := newGatedRig(t, gibCard, ticking(func(p *wire.Pool, out *wire.Adjustment) { out.Evict = p.Held }))
	b := r.alloc(alloc.Request{Size: 64 * MiB})
	r.write(b, 1, time.Hour)
	r.clock.Advance(30 * time.Minute)
	equal(t, "the failures while that work lasts", r.stats().GateFailures, 1)
	equal(t, "left", leftOf(t, r.Suspend(background, ""), "work did not end"), 64*MiB)
	r.gate.traffic.Inside = true
	leftOf(t, r.Suspend(background, ""), "did not return")
	r.gate.traffic.Inside = false
	equal(t, "shut", r.gate.shut, false)
	r.clock.Advance(31 * time.Minute)
	equal(t, "host", r.onHost(b), 64*MiB)
}

func TestTheGateNeverShutsDuringACapture(t *testing.T) {
	r := newGatedRig(t, gibCard, leavingWhenIdle())
	r.bytes(64 * MiB)
	r.must(r.BeginCapture(1)) // on another card
	r.clock.Advance(time.Minute)
	leftOf(t, r.Suspend(background, ""), "capture")
	r.must(r.Unsuspend(background, ""))
	equal(t, "the gate's shuts", r.stats().GateShuts, 0)
	r.must(r.EndCapture(1))
}

func TestARequestEvictsOrdinaryBlocksBehindTheGate(t *testing.T) {
	r := newGatedRig(t, gibCard, spilling())
	r.must(r.SetLimit(0, alloc.Limit{Bytes: 256 * MiB}))
	old := r.filled(alloc.Request{Size: 192 * MiB}, 1)
	equal(t, "the new block's part on the host", r.onHost(r.bytes(128*MiB)), 0)
	equal(t, "the old block's", r.onHost(old), 64*MiB)
	r.expect(old, 1)
}

func TestASuspendedProgramWaitsUntilResumedInterruptedOrEnding(t *testing.T) {
	for name, release := range map[string]func(*gatedRig){
		"resumed":     func(r *gatedRig) { r.must(r.Unsuspend(background, "")) },
		"interrupted": func(r *gatedRig) { r.gate.keeper.Interrupted() },
		"ending":      func(r *gatedRig) { r.StopTicks() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newGatedRig(t, gibCard, leavingWhenIdle())
			b := r.filled(alloc.Request{Size: 64 * MiB}, 1)
			r.must(r.Suspend(background, ""))
			r.gate.arrive()
			r.must(r.Resume(background)) // the program cannot lift it
			r.clock.Advance(time.Hour)
			equal(t, "shut", r.gate.shut, true)
			equal(t, "held", r.stats().Held, 0)
			release(r)
			r.expect(b, 1)
		})
	}
}

func TestASuspendedProgramsNewBlocksStartOnTheHost(t *testing.T) {
	r := newGatedRig(t, gibCard, spilling())
	r.must(r.Free(r.bytes(256*MiB), 0))
	r.bytes(64 * MiB)
	var late alloc.Block
	r.onCopy = func() { r.onCopy, late = nil, r.bytes(32*MiB) }
	r.must(r.Suspend(background, ""))
	later := r.bytes(5 * KiB)
	equal(t, "held", r.stats().Held, 0)
	r.must(r.Unsuspend(background, ""))
	equal(t, "host", r.onHost(late)+r.onHost(later), 0)
}

func TestTheGateStaysShutWhileDataCannotBeMapped(t *testing.T) {
	r := newGatedRig(t, gibCard, leavingWhenIdle())
	b := r.filled(alloc.Request{Size: 64 * MiB}, 1)
	r.clock.Advance(time.Minute)
	r.gpu.Inject(func(call simgpu.Call) error {
		if call == simgpu.Map {
			return errors.New("refused")
		}
		return nil
	})
	r.gate.arrive()
	r.clock.Advance(time.Second)
	equal(t, "shut", r.gate.shut, true)
	r.gpu.Inject(nil)
	r.expect(b, 1)
}

func TestAnAnchoredBlockComesBackAndHoldsItsPages(t *testing.T) {
	r := newGatedRig(t, gibCard, leavingWhenIdle())
	r.must(r.Free(r.bytes(64*MiB), 0)) // so that the two share a large page
	shared, neighbour := r.filled(alloc.Request{Size: 20 * MiB}, 1), r.filled(alloc.Request{Size: 44 * MiB}, 2)
	r.clock.Advance(time.Minute)
	r.must(r.Anchor(background, shared))
	pages := r.gpu.Backing(shared.Ptr, shared.Size)
	r.clock.Advance(time.Minute)
	equal(t, "left", leftOf(t, r.Suspend(background, ""), "anchored"), 32*MiB)
	r.must(r.Pause(background))
	r.must(r.Unsuspend(background, ""))
	equal(t, "its last page", r.gpu.Backing(shared.Ptr, shared.Size)[1], pages[1])
	equal(t, "where that is", pages[1].Where, alloc.OnDevice)
	r.expect(neighbour, 2)
	r.must(r.Free(shared, 0))
	r.must(r.Suspend(background, ""))
	equal(t, "held", r.stats().Held, 0)
}

func TestWithoutAGateOnlyEvictableBlocksCanBeTaken(t *testing.T) {
	r := newRig(t, gibCard, alloc.Options{})
	plain, cache := r.bytes(32*MiB), r.alloc(alloc.Request{Size: 64 * MiB, Evictable: true})
	equal(t, "left", leftOf(t, r.Suspend(background, ""), "no gate"), plain.Size)
	equal(t, "host", r.onHost(cache), cache.Size)
	r.must(r.Unsuspend(background, ""))
	equal(t, "host", r.onHost(cache), 0)
}

func TestMeetLimitSaysWhyItCannot(t *testing.T) {
	r := newGatedRig(t, gibCard, packing())
	r.bytes(256 * MiB)
	r.must(r.SetLimit(0, alloc.Limit{Bytes: 64 * MiB}))
	equal(t, "left", leftOf(t, r.MeetLimit(background, 0), `as "spill" does`), 192*MiB)
	r.must(r.Swap(background, ticking(func(p *wire.Pool, out *wire.Adjustment) { out.Evict = p.Held - min(p.Held, p.Limit) })))
	r.must(r.MeetLimit(background, 0))
	equal(t, "held", r.stats().Held, 64*MiB)
}

func TestTheMarginIsTakenOnlyToAvoidARefusal(t *testing.T) {
	policy := spilling()
	policy.reserve = planning(wire.Plan{Margin: 128 * MiB, HostCeiling: 64 * MiB}).reserve
	r := newRig(t, gibCard, alloc.Options{Policy: policy})
	r.bytes(16 * MiB)
	r.must(r.gpu.SetOutside(GiB - r.gpu.Context() - 272*MiB))
	equal(t, "host", r.onHost(r.bytes(192*MiB)), 64*MiB)
	equal(t, "host", r.onHost(r.bytes(128*MiB)), 0)
	_ = r.refused(alloc.Request{Size: 16 * MiB})
}

func TestADiscardedTagCostsNoHostAndComesBackAsZeros(t *testing.T) {
	r := newGatedRig(t, gibCard, spilling())
	r.must(r.Free(r.bytes(48*MiB), 0)) // so that some blocks share large pages
	weights := r.filled(alloc.Request{Size: 20 * MiB, Tag: "weights"}, 1)
	var cache []alloc.Block
	for range 5 {
		cache = append(cache, r.filled(alloc.Request{Size: 21 * MiB, Tag: "kv"}, 2))
	}
	r.must(r.PauseTag(background, "kv", true))
	equal(t, "held", r.stats().Held, 32*MiB)
	equal(t, "host pages", r.stats().HostHeld, 0)
	is(t, r.Anchor(background, cache[0]), alloc.ErrInvalid)
	r.must(r.Free(cache[2], 0))
	fresh := r.filled(alloc.Request{Size: 10 * MiB}, 3)
	r.must(r.Audit())
	r.must(r.ResumeTag(background, "kv"))
	r.expect(weights, 1)
	r.expect(fresh, 3)
	for _, i := range []int{0, 1, 3, 4} {
		r.expect(cache[i], 0)
	}
}

func TestAPausedTagStaysOnTheHostUntilItIsResumed(t *testing.T) {
	r := newGatedRig(t, gibCard, ticking(func(p *wire.Pool, out *wire.Adjustment) { out.Restore = p.Host }))
	cache := r.filled(alloc.Request{Size: 64 * MiB, Tag: "kv"}, 1)
	r.must(r.PauseTag(background, "kv", false))
	r.clock.Advance(time.Minute)
	equal(t, "host", r.onHost(cache), cache.Size)
	r.must(r.ResumeTag(background, "kv"))
	equal(t, "host", r.onHost(cache), 0)
	r.expect(cache, 1)
	is(t, r.Suspend(background, "typo"), alloc.ErrInvalid)
}
