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

func TestEachOwnerHasALimitAndARefusalNamesIt(t *testing.T) {
	r := newRig(t, simgpu.Card{Total: GiB}, alloc.Options{Limit: alloc.Limit{Bytes: 256 * MiB}})
	refusal := func(size uint64, by, words string) {
		t.Helper()
		got := r.refused(alloc.Request{Size: size})
		if got.RefusedBy != by || !strings.Contains(got.Error(), words) {
			t.Fatalf("refused by %q, want %q and the words %q:\n%v", got.RefusedBy, by, words, got)
		}
	}
	r.must(r.SetFrameworkLimit(0, alloc.Limit{Bytes: 128 * MiB}))
	refusal(192*MiB, "framework", "A memory fraction of 0.188 would")
	refusal(512*MiB, "framework", "A limit of 512MiB and a memory fraction of 0.500")

	r.must(r.SetLimit(0, alloc.Limit{}))
	refusal(192*MiB, "framework", "its framework's memory fraction")
	r.must(r.SetLimit(0, alloc.Limit{Bytes: 64 * MiB}))
	limits := r.stats().Limits
	equal(t, "the limits", [2]uint64{limits["operator"], limits["framework"]}, [2]uint64{64 * MiB, 128 * MiB})
	r.must(r.SetFrameworkLimit(0, alloc.Limit{}))
	refusal(96*MiB, "limit", "A limit of 96MiB would")
}

func TestALimitUnderOneLargePageStillServesLargeBlocks(t *testing.T) {
	for _, limit := range []uint64{4 * MiB, 8 * MiB, 14 * MiB} {
		r := newRig(t, simgpu.Card{Total: GiB}, alloc.Options{Limit: alloc.Limit{Bytes: limit}})
		r.must(r.Free(r.bytes(MiB+1), 0))
		r.bytes(limit - 2*MiB)
		r.bytes(2 * MiB)
		equal(t, "who refuses more", r.refused(alloc.Request{Size: 2 * MiB}).RefusedBy, "limit")
		equal(t, "the peak held", r.stats().PeakHeld, limit)
	}
}

func cappedAt(hostCap uint64) *script {
	policy := spilling()
	policy.reserve = planning(wire.Plan{HostCeiling: hostCap}).reserve
	return policy
}

func TestTheHostCapIsTheProcesss(t *testing.T) {
	r := newRigOn(t, simgpu.New(smallCard[0], smallCard[0]), alloc.Options{Policy: cappedAt(128 * MiB)}, unwrapped)
	onSecond := alloc.Request{Size: 352 * MiB, Device: 1}
	first := r.bytes(352 * MiB)
	equal(t, "the first card's part on the host", r.onHost(first), 96*MiB)
	if text := r.refused(onSecond).Error(); !strings.Contains(text, "other devices have 96.0 MiB") {
		t.Fatalf("the report does not say who has the host pages:\n%s", text)
	}

	r.must(r.Free(first, 0)) // its host pages are cache now
	_, err := r.Alloc(background, onSecond)
	r.must(err)
	equal(t, "whether both together pass the cap", r.Stats()[0].HostHeld+r.Stats()[1].HostHeld > 128*MiB, false)
}

func TestARefusedChargeAsksThePolicy(t *testing.T) {
	limited := func(policy *script) *rig {
		return newRig(t, simgpu.Card{Total: GiB}, alloc.Options{Policy: policy, Limit: alloc.Limit{Bytes: 256 * MiB}})
	}
	t.Run("which waits", func(t *testing.T) {
		r := limited(always(wire.Recovery{Action: wire.Sleep, Duration: time.Minute}))
		b := r.bytes(192 * MiB)
		r.clock.AfterFunc(time.Second, func() { r.must(r.Free(b, 0)) })
		r.must(r.Charge(background, 0, 128*MiB))
		equal(t, "the time waited", r.clock.Elapsed(), time.Second)
		equal(t, "held", r.stats().Held, 128*MiB)
	})
	t.Run("which evicts", func(t *testing.T) {
		r := limited(spilling())
		b := r.alloc(alloc.Request{Size: 192 * MiB, Evictable: true})
		r.must(r.Charge(background, 0, 128*MiB))
		equal(t, "the part evicted", r.onHost(b), 64*MiB)
		equal(t, "held", r.stats().Held, 128*MiB)
	})
	t.Run("which fails it", func(t *testing.T) {
		r := limited(always(wire.Recovery{Action: wire.Fail}))
		r.alloc(alloc.Request{Size: 192 * MiB, Evictable: true})
		var refusal *alloc.OutOfMemoryError
		equal(t, "whether it is refused", errors.As(r.Charge(background, 0, 128*MiB), &refusal), true)
		equal(t, "what it was short of", refusal.Short, 64*MiB)
		equal(t, "charged", r.stats().Charged, 0)
	})
}

func TestThePolicyMakesRoomForACallThatTheDriverRefused(t *testing.T) {
	// tries plays the interposer: a neighbour's taking the memory stands for the call.
	tries := func(r *rig, size uint64) (served bool) {
		for search := r.SearchRoom(0, size); r.gpu.SetOutside(size) != nil; {
			if !search.Next(background) {
				return false
			}
		}
		return true
	}
	for name, c := range map[string]struct {
		policy       alloc.Policy
		size         uint64
		served       bool
		held, onHost uint64
	}{
		"the fallback gives up the cache": {nil, 128 * MiB, true, 128 * MiB, 0},
		"the fallback keeps live data":    {nil, 192 * MiB, false, 128 * MiB, 0},
		"a policy evicts":                 {spilling(), 192 * MiB, true, 64 * MiB, 64 * MiB},
		"a policy keeps its cache":        {always(wire.Recovery{Action: wire.Fail}), 128 * MiB, false, 256 * MiB, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, smallCard[0], alloc.Options{Policy: c.policy})
			b := r.alloc(alloc.Request{Size: 128 * MiB, Evictable: true})
			r.must(r.Free(r.bytes(128*MiB), 0))
			equal(t, "served", tries(r, c.size), c.served)
			equal(t, "held and on the host", [2]uint64{r.stats().Held, r.onHost(b)}, [2]uint64{c.held, c.onHost})
		})
	}
}

func TestNothingIsEvictedWhereThatCannotHelp(t *testing.T) {
	for name, ask := range map[string]func(*rig){
		"a charge above the whole limit": func(r *rig) { is(r.t, r.Charge(background, 0, 2*GiB), alloc.ErrOutOfMemory) },
		"a charge above what is left": func(r *rig) {
			r.must(r.Charge(background, 0, 256*MiB))
			is(r.t, r.Charge(background, 0, 896*MiB), alloc.ErrOutOfMemory)
		},
		"a call refused on a card with room": func(r *rig) {
			for search := r.SearchRoom(0, MiB); search.Next(background); {
				r.clock.Advance(time.Millisecond)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, simgpu.Card{Total: 4 * GiB}, alloc.Options{Policy: spilling(), Exclusive: true, Limit: alloc.Limit{Bytes: GiB}})
			r.bytes(512 * MiB)
			ask(r)
			equal(t, "evicted", r.stats().Evicted, 0)
		})
	}
}
