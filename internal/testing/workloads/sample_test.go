package workloads

import (
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// The first seeds of make bench-versus. All are tried at the bound, and the first few are searched too.
const sampleSeeds, searchedSeeds = 120, 40

func TestLazyinitNeedsNoMoreThanPyTorch(t *testing.T) {
	if testing.Short() {
		t.Skip("long")
	}
	policy := load(t, trace.Choice{Name: "lazyinit"})
	lower := 0
	for seed := uint64(1); seed <= sampleSeeds; seed++ {
		o, err := Judge(t.Context(), New(seed), policy, seed > searchedSeeds)
		if err != nil {
			t.Fatal(err)
		}
		if o.Lost {
			t.Errorf("seed %d is refused under %s, and the better model needs %s. %s: %s", seed, units.Size(o.Bound()), units.Size(o.Peer()), o.Kind, o.About)
		}
		if seed <= searchedSeeds && o.Limit < o.Peer() {
			lower++
		}
	}
	if lower <= searchedSeeds/2 {
		t.Errorf("lazyinit needs less than the better model for only %d of %d workloads", lower, searchedSeeds)
	}
}
