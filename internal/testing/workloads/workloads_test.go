package workloads

import (
	"cmp"
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/scenario/replay"
	"github.com/gpupolicy/gpupolicy/internal/scenario/torchmodel"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

func load(t *testing.T, choice trace.Choice) engine.Policy {
	library := &replay.Library{}
	t.Cleanup(library.Close)
	policy, err := library.LoadForPool(choice)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func TestEachSeedMakesOneScenarioOfBoundedSize(t *testing.T) {
	for seed := range uint64(5 * len(kinds)) {
		text := New(seed).Scenario()
		if New(seed).Scenario() != text {
			t.Errorf("seed %d makes another scenario the second time", seed)
		}
		tr, err := trace.Read(KindOf(seed), strings.NewReader(text), trace.Options{})
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		result, err := torchmodel.Play(t.Context(), tr, torchmodel.Options{})
		if tr.Close(); err != nil || result.PeakLive == 0 || result.PeakLive > cardBytes/2 || tr.Steps > 4*usualSteps {
			t.Errorf("seed %d has %d steps and %s live: %v", seed, tr.Steps, units.Size(result.PeakLive), err)
		}
	}
}

func TestJudgeTellsAWinFromALoss(t *testing.T) {
	w := Workload{steps: []string{"alloc a 1000MiB count=2\nfree a\nalloc pin 16MiB\nalloc b 1984MiB\n"}}
	o, err := Judge(t.Context(), w, load(t, trace.Choice{Name: "lazyinit"}), false)
	if err != nil {
		t.Fatal(err)
	}
	if o.Default != 2984*units.MiB || o.Expandable != 2000*units.MiB || o.Bound() != 2132*units.MiB || o.Lost || o.Limit < o.PeakLive || o.Limit > 2020*units.MiB {
		t.Errorf("lazyinit: %+v", o)
	}
	short := load(t, trace.Choice{Name: "fraction", Settings: map[string]string{"size": "1GiB"}})
	if o, err = Judge(t.Context(), w, short, true); err != nil || !o.Lost {
		t.Errorf("a fraction that is too small: %+v, %v", o, err)
	}
}

func TestSearchIsCloseAndTellsWhichSideIsLower(t *testing.T) {
	const peer = 10_100 * units.MiB
	for _, need := range []uint64{10_000 * units.MiB, peer - limitStep, peer, peer + limitStep, 11_000 * units.MiB, 30_000 * units.MiB} {
		o := Outcome{PeakLive: 10_000 * units.MiB, Default: 2 * peer, Expandable: peer, PeakHeld: 10_500 * units.MiB}
		o.Lost = need > o.Bound()
		got := o.smallest(func(limit uint64) bool { return limit >= need })
		if got < need || got-need > got/precision || cmp.Compare(got, peer) != cmp.Compare(need, peer) {
			t.Errorf("found %d MiB for a need of %d", got/units.MiB, need/units.MiB)
		}
	}
}
