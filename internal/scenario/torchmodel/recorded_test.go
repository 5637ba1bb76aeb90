package torchmodel

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// recordedCap is the one that llama_lora_oom and llama_lora_expandable ran under.
const recordedCap = 7_598_076_234

// failUnderATightCap are the jobs that ran out of memory on the default allocator, capped at 1.05 times live. None did on expandable segments.
var failUnderATightCap = []string{"gpt2_fixed", "llama_lora", "llama_serve"}

func recorded(t *testing.T, name string) *trace.Trace {
	tr, err := trace.Open(filepath.Join("../../../testdata/traces", name+".pickle.gz"), trace.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(tr.Close)
	return tr
}

func play(t *testing.T, tr *trace.Trace, options Options) Result {
	t.Helper()
	result, err := Play(t.Context(), tr, options)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestPeaksOfTheRecordedJobs(t *testing.T) {
	// As torch.cuda.max_memory_reserved() gave them, in PyTorch 2.11 on an H100.
	for name, measured := range map[string]map[Variant]uint64{
		"gpt2_fixed":        {Default: 14938013696, Expandable: 14250147840},
		"llama_lora":        {Default: 22431137792, Expandable: 8768192512},
		"llama_serve":       {Default: 8281653248, Expandable: 7304380416},
		"prefetch_streams":  {Default: 14048821248, Expandable: 6058672128},
		"resnet_multiscale": {Default: 14359199744, Expandable: 10263461888},
	} {
		t.Run(name, func(t *testing.T) {
			if testing.Short() && name != "prefetch_streams" {
				t.Skip("long")
			}
			tr := recorded(t, name)
			for _, variant := range Variants {
				got := play(t, tr, Options{Variant: variant})
				if got.PeakHeld != measured[variant] {
					t.Errorf("%s: modelled %d, measured %d", variant, got.PeakHeld, measured[variant])
				}
				capped := play(t, tr, Options{Variant: variant, Limit: got.PeakLive + got.PeakLive/20})
				if failed := variant == Default && slices.Contains(failUnderATightCap, name); (capped.Refused > 0) != failed {
					t.Errorf("%s: under a cap of 1.05 times live the model refuses %d, and on a card the job failed: %v", variant, capped.Refused, failed)
				}
			}
		})
	}
}

func TestUnderTheRecordedCap(t *testing.T) {
	if testing.Short() {
		t.Skip("long")
	}
	for name, variant := range map[string]Variant{"llama_lora_oom": Default, "llama_lora_expandable": Expandable} {
		var measured uint64
		var requests, alike, failedAt int
		result := play(t, recorded(t, name), Options{Variant: variant, Limit: recordedCap, Observe: func(step *trace.Step, now Result) {
			switch step.Kind {
			case trace.Held:
				measured = step.Size
			case trace.Refused:
				failedAt = step.Line
			case trace.Alloc:
				if requests++; now.Held == measured {
					alike++
				}
			default:
			}
		}})
		if result.FirstRefusal != failedAt || alike != requests {
			t.Errorf("%s: the model first refuses at event %d, and PyTorch did at %d; they hold the same after %d of %d requests",
				name, result.FirstRefusal, failedAt, alike, requests)
		}
	}
}
