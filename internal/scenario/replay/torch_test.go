package replay

import (
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/scenario/torchmodel"
)

func TestTheModelsGetWhatAProcessLimitLeaves(t *testing.T) {
	// Each block is a whole number of pages for both models.
	const blocks = "alloc a 1000MiB; alloc b 1000MiB; alloc c 1000MiB; alloc d 1000MiB"
	for limits, served := range map[string]uint64{
		"limit 3GiB":                             3,
		"limit 3GiB process":                     2,
		"limit 25% process":                      3,
		"limit 3GiB process aside=2GiB":          1,
		"limit 1GiB process":                     0,
		"limit 1GiB; limit 3GiB process":         1,
		"limit 3GiB process; limit none":         2,
		"limit 3GiB process; limit none process": 4,
		"limit 1GiB; limit none process":         1,
	} {
		for _, variant := range torchmodel.Variants {
			got := must(runTorch(t.Context(), scenario(t, "device 16GiB; context 1GiB;"+limits+";"+blocks), variant, Options{}))(t)
			if got.PeakHeld != served*1000*units.MiB || got.Refusals != 4-served {
				t.Errorf("%s: the %v model held %s and refused %d, want %d served", limits, variant, units.Size(got.PeakHeld), got.Refusals, served)
			}
		}
	}
}
