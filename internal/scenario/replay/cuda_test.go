package replay

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
	"github.com/gpupolicy/gpupolicy/internal/testing/fakecuda"
)

func verified(options Options) Options {
	options.CUDA, options.Verify = new(int), true
	return options
}

func near(bytes, other uint64) bool { return math.Abs(over(bytes, other)-1) <= 0.01 }

// wantVerified replays on the driver that the process has, checks every block, and holds the result to NVML's.
func wantVerified(t *testing.T, tr *trace.Trace, choice trace.Choice, options Options) *Result {
	t.Helper()
	real := run(t, tr, choice, verified(options))
	t.Logf("held %d, NVML %+v, host %d, driver %.3f s", real.PeakHeld, real.NVML, real.PeakHost, real.DriverSeconds)
	if real.Failed > 0 || real.Verified != real.Allocations || real.Modelled {
		t.Errorf("on the card: %+v", real)
	}
	if real.NVML == nil || !near(real.NVML.Held, real.PeakHeld) {
		t.Errorf("held %d, but NVML says %+v", real.PeakHeld, real.NVML)
	}
	return real
}

// wantAsSimulated holds a verified replay to the simulator's too.
func wantAsSimulated(t *testing.T, tr *trace.Trace, choice trace.Choice, options Options) {
	t.Helper()
	real := wantVerified(t, tr, choice, options)
	options.Capacity = real.Total
	modelled := run(t, tr, choice, options)
	if t.Logf("simulated %d", modelled.PeakHeld); !near(modelled.PeakHeld, real.PeakHeld) {
		t.Errorf("on the card: %+v\nsimulated: %+v", real, modelled)
	}
}

// wantSameAsSimulated queues no kernels, so that the driver and the simulator have just the same to do.
func wantSameAsSimulated(t *testing.T, tr *trace.Trace) {
	t.Helper()
	real := run(t, tr, lazyinit, Options{CUDA: new(int)})
	modelled := run(t, tr, lazyinit, Options{Capacity: real.Total})
	if real.PeakHeld != modelled.PeakHeld || real.PageMoves != modelled.PageMoves || real.Modelled {
		t.Errorf("on the card: %+v\nsimulated: %+v", real, modelled)
	}
}

func TestVerifyOnTheFakeDriver(t *testing.T) {
	fakecuda.Use(t).Set("context", 100*units.MiB)
	tr := scenario(t, `alloc small 1000 count=3; alloc a 32MiB stream=1 evictable; alloc b 20MiB stream=2; use b stream=1
		free b stream=3 busy=1ms; done stream=2; alloc c 48MiB; touch a stream=3; pause; resume; free c; sleep 1m; alloc d 16MiB`)
	wantAsSimulated(t, tr, lazyinit, Options{})
	wantAsSimulated(t, tr, spill, Options{Limit: limit(66 * units.MiB), Exclusive: true})
}

// scribbler overwrites the end of each block that line 2 makes.
type scribbler struct{ *cudaCard }

func (s scribbler) write(stream engine.Stream, block engine.Block, line int, evictable bool) error {
	if err := s.cudaCard.write(stream, block, line, evictable); err != nil || line != 2 {
		return err
	}
	return s.Fill(stream, block.Ptr+1008, 16, 0)
}

func TestVerifyFindsADamagedBlock(t *testing.T) {
	fakecuda.Use(t)
	for _, steps := range []string{"alloc a 1KiB; alloc b 1KiB; free b", "alloc a 1KiB; alloc b 1KiB"} {
		tr, result := scenario(t, steps), &Result{}
		options := verified(Options{Policy: must(library.Load(lazyinit))(t)})
		_, err := runOn(t.Context(), scribbler{must(openCUDA(tr, options, result))(t)}, tr, options, result)
		if err == nil || !strings.Contains(err.Error(), "allocated at s:2 has 2 wrong words from byte 1008") {
			t.Errorf("%s: got %v", steps, err)
		}
	}
}

func TestRecordedJobsOnARealCard(t *testing.T) {
	if !fakecuda.WantGPU() {
		t.Skip("needs a card, and GPUPOLICY_TEST_GPU=1")
	}
	eachJob(t, func(t *testing.T, name string, tr *trace.Trace) {
		t.Run("no kernels", func(t *testing.T) { wantSameAsSimulated(t, tr) })
		t.Run("lazyinit", func(t *testing.T) {
			if name != "prefetch_streams" {
				wantAsSimulated(t, tr, lazyinit, Options{})
				return
			}
			// Verifying keeps its side streams' cache busy, as it never is on the simulator, and lazyinit holds new pages beside busy ones.
			if real := wantVerified(t, tr, lazyinit, Options{}); over(real.PeakHeld, real.PeakLive) > jobs[name] {
				t.Errorf("held too much: %+v", real)
			}
		})
		if name == "llama_lora" {
			t.Run("fraction", func(t *testing.T) { wantAsSimulated(t, tr, fraction, Options{}) })
		}
		most := limit(must(NewSurvey(tr))(t).PeakLive / 10 * 8)
		for _, exclusive := range []bool{false, true} {
			t.Run(fmt.Sprint("spill/exclusive=", exclusive), func(t *testing.T) {
				wantAsSimulated(t, tr, spill, Options{Limit: most, Exclusive: exclusive})
			})
		}
	})
}
