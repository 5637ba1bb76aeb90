package render

import (
	"github.com/gpupolicy/gpupolicy/internal/scenario/replay"
	"github.com/gpupolicy/gpupolicy/internal/scenario/torchmodel"
)

// modelledMark tells a model's row from the recorded run's.
const modelledMark = " (modelled)"

func torchLabel(variant torchmodel.Variant) string {
	if variant == torchmodel.Expandable {
		return "PyTorch expandable"
	}
	return "PyTorch default"
}

// torchWayOut says so where a setting of PyTorch's own would avoid the recorded failure.
func torchWayOut(c *replay.Comparison) []string {
	refuses := map[torchmodel.Variant]bool{}
	for _, r := range c.Torch {
		refuses[r.Allocator] = r.Refusals > 0
	}
	if !byTorch(c.Trace) || !roomIsSet(c) || !refuses[torchmodel.Default] || refuses[torchmodel.Expandable] {
		return nil
	}
	return []string{"As modelled, PyTorch itself refuses nothing here with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."}
}
