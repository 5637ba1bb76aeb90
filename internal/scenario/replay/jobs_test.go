package replay

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

const (
	recordedFolder = "../../../testdata/traces"
	// Other people's traces are no part of the project. They are tested where a checkout has them beside it.
	publicFolder = "../../../../shared/traces"
)

// jobs are the five recorded jobs, with the most that lazyinit may hold over peak live.
var jobs = map[string]float64{"gpt2_fixed": 1.02, "llama_lora": 1.02, "llama_serve": 1.02, "resnet_multiscale": 1.02, "prefetch_streams": 1.05}

func recorded(t testing.TB, name string) *trace.Trace {
	return open(t, filepath.Join(recordedFolder, name+".pickle.gz"))
}

func readJSON[T any](t *testing.T, path string) (value T) {
	if err := json.Unmarshal(must(os.ReadFile(path))(t), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func wantPeak(t *testing.T, path string, want uint64) {
	t.Run(filepath.Base(path), func(t *testing.T) {
		if testing.Short() && strings.Contains(path, "llama") {
			t.Skip("long")
		}
		tr := open(t, path)
		result, survey := run(t, tr, lazyinit, Options{}), must(NewSurvey(tr))(t)
		if result.PeakLive != want || survey.PeakLive != want || result.Failed > 0 {
			t.Errorf("peak live %d, by the survey %d, want %d; %d refused", result.PeakLive, survey.PeakLive, want, result.Failed)
		}
	})
}

func TestPeakLiveOfRecordedTraces(t *testing.T) {
	for name, want := range readJSON[map[string]uint64](t, recordedFolder+"/peak_live_bytes.json") {
		wantPeak(t, filepath.Join(recordedFolder, name), want)
	}
}

func TestPeakLiveOfOtherPeoplesTraces(t *testing.T) {
	if _, err := os.Stat(publicFolder); err != nil {
		t.Skipf("other people's traces are not part of the project, and %s is absent", publicFolder)
	}
	type expected struct {
		PeakLive uint64 `json:"peak_live_bytes"`
	}
	for name, want := range readJSON[map[string]expected](t, publicFolder+"/expected.json") {
		if strings.HasPrefix(name, "public/") {
			wantPeak(t, filepath.Join(publicFolder, name), want.PeakLive)
		}
	}
}

func eachJob(t *testing.T, test func(t *testing.T, name string, tr *trace.Trace)) {
	for name := range jobs {
		if !testing.Short() || name == "prefetch_streams" {
			t.Run(name, func(t *testing.T) { test(t, name, recorded(t, name)) })
		}
	}
}

func over(part, whole uint64) float64 { return float64(part) / float64(whole) }

func TestLazyinitPacksTightly(t *testing.T) {
	eachJob(t, func(t *testing.T, name string, tr *trace.Trace) {
		r := run(t, tr, lazyinit, Options{})
		t.Logf("held %.3f times live, in %.3f s of modelled driver time", over(r.PeakHeld, r.PeakLive), r.DriverSeconds)
		if over(r.PeakHeld, r.PeakLive) > jobs[name] || r.DriverSeconds > 0.15 || r.Failed > 0 || r.PolicyFaults > 0 {
			t.Errorf("%+v", r)
		}
		if name != "llama_lora" {
			return
		}
		loose := run(t, tr, lazyinit.With(map[string]string{"slack": "100%"}), Options{})
		if t.Logf("with slack=100%%: %.3f", over(loose.PeakHeld, r.PeakLive)); over(loose.PeakHeld, r.PeakHeld) < 1.1 {
			t.Error("the packing is not the policy's doing")
		}
	})
}

func TestSpillFinishesInEightyPercent(t *testing.T) {
	eachJob(t, func(t *testing.T, _ string, tr *trace.Trace) {
		roomy := run(t, tr, spill, Options{Exclusive: true})
		if roomy.PeakHost > 0 {
			t.Errorf("with room to spare, %d bytes went to the host", roomy.PeakHost)
		}
		for _, exclusive := range []bool{false, true} {
			most := roomy.PeakLive / 10 * 8
			r := run(t, tr, spill, Options{Limit: limit(most), Exclusive: exclusive})
			t.Logf("exclusive %v: host %.3f of live, evicted %.2f of live", exclusive, over(r.PeakHost, r.PeakLive), over(r.Evicted, r.PeakLive))
			if r.Failed > 0 || r.PeakHeld > most || over(r.PeakHost, r.PeakLive) > 0.25 || (r.Evicted > 0) != exclusive || r.PolicyFaults > 0 {
				t.Errorf("exclusive %v: %+v", exclusive, r)
			}
		}
	})
}

func TestSurveyHasWhatPyTorchHeld(t *testing.T) {
	// As torch.cuda.max_memory_reserved() gave it.
	for name, want := range map[string]uint64{"gpt2_fixed": 14938013696, "prefetch_streams": 14048821248} {
		if got := must(NewSurvey(recorded(t, name)))(t).PeakHeld; got != want {
			t.Errorf("%s: held %d, want %d", name, got, want)
		}
	}
}
