package replay

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// spiky has one copy that lasts a microsecond, among many steps that last a second each.
func spiky(t *testing.T, steps int) *trace.Trace {
	half := strings.Repeat("alloc x 1MiB; sleep 1s; free x;", steps/2)
	return scenario(t, "alloc data 1GiB tag=data;"+half+"alloc copy 256MiB count=4 tag=copy; sleep 1us; free copy;"+half)
}

func TestSurveyFindsTheShortLivedCopy(t *testing.T) {
	s := must(NewSurvey(spiky(t, 10)))(t)
	want := []PeakBlock{
		{Origin: Origin{Tag: "data"}, Size: units.GiB, Count: 1, Line: 1, Lifetime: 10*time.Second + time.Microsecond},
		{Origin: Origin{Tag: "copy"}, Size: 256 * units.MiB, Count: 4, Line: 17, Lifetime: time.Microsecond, Freed: true, ShortLived: true},
	}
	if !slices.Equal(s.Largest, want) || s.PeakLive != 2*units.GiB || s.ShortLived != units.GiB || s.PeakAt != 5*time.Second || s.LowerBound {
		t.Errorf("%+v", s)
	}
}

func TestSurveyOfAbsurdSizes(t *testing.T) {
	s := must(NewSurvey(scenario(t, "alloc a 15EiB; alloc b 15EiB; alloc c 5; refused 15EiB; free a; alloc d 9 fails")))(t)
	if s.PeakLive != 5 || len(s.Largest) != 1 || !s.LowerBound {
		t.Errorf("%+v", s)
	}
}

func TestTimelineKeepsThePeakOfAnyLength(t *testing.T) {
	for _, steps := range []int{2, 500, 5000} {
		tr := spiky(t, steps)
		result := run(t, tr, spill, Options{Timeline: true, Limit: limit(1536 * units.MiB)})
		for _, series := range []Series{result.Timeline.ByTime, result.Timeline.BySteps} {
			var most Sample
			spikes := 0
			for _, b := range series.Buckets {
				most = Sample{max(most.Live, b.Live), max(most.Held, b.Held), max(most.Host, b.Host)}
				if b.Live == result.PeakLive {
					spikes++
				} else if b.Live < units.GiB {
					t.Fatalf("%d steps: a bucket lacks the block that is always live", steps)
				}
			}
			if most != (Sample{result.PeakLive, result.PeakHeld, result.PeakHost}) || spikes > 2 || len(series.Buckets) > Buckets {
				t.Errorf("%d steps: %d buckets, %d at the peak, reach %+v; the result is %+v", steps, len(series.Buckets), spikes, most, result)
			}
		}
	}
}

func TestTimelineSeesAReleaseInTheMiddleOfASleep(t *testing.T) {
	tr := scenario(t, "alloc a 1GiB; free a; sleep 90s; alloc b 100GiB")
	buckets := run(t, tr, lazyinit, Options{Timeline: true}).Timeline.ByTime.Buckets
	if early, late := buckets[50].Held, buckets[450].Held; early != units.GiB || late != 0 || buckets[Buckets-1].Refusals != 1 {
		t.Errorf("held %d after 5 s and %d after 45 s; the last bucket is %+v", early, late, buckets[Buckets-1])
	}
}

func TestCommonSettingsGoToThePoliciesThatHaveThem(t *testing.T) {
	choices := []trace.Choice{lazyinit, fraction, spill.With(map[string]string{"idle": "1s"})}
	shared := must(library.Share(choices, map[string]string{"idle": "5s", "size": "1GiB"}))(t)
	if got := fmt.Sprint(shared); got != "[lazyinit idle=5s fraction size=1GiB spill idle=1s]" {
		t.Error(got)
	}
	if _, err := library.Share(choices, map[string]string{"ordr": "lru"}); err == nil || !strings.Contains(err.Error(), `did you mean "order"`) {
		t.Error(err)
	}
}

func TestFitIsTheSmallestLimit(t *testing.T) {
	tr := recorded(t, "prefetch_streams")
	if testing.Short() {
		tr = spiky(t, 10)
	}
	choices := []trace.Choice{lazyinit, spill.With(map[string]string{"max_host": "1GiB"}), fraction.With(map[string]string{"size": "1GiB"})}
	fits := must(library.Fit(t.Context(), tr, choices, Options{}))(t).Fits
	for i, fit := range fits[:2] {
		for _, c := range []struct {
			limit uint64
			good  func(*Result) bool
		}{{*fit.Limit, serves}, {*fit.DeviceOnly, servesOnDevice}} {
			at, below := run(t, tr, choices[i], Options{Limit: limit(c.limit)}), run(t, tr, choices[i], Options{Limit: limit(c.limit - limitStep)})
			if !c.good(at) || c.good(below) {
				t.Errorf("%v at %d: %+v\nand below: %+v", choices[i], c.limit, at, below)
			}
		}
	}
	if fit := fits[0]; *fit.Limit != *fit.DeviceOnly || fit.Host > 0 || fit.Below != nil {
		t.Errorf("lazyinit: %+v", fit)
	}
	if fit := fits[1]; *fit.Limit >= *fit.DeviceOnly || fit.Host == 0 || fit.Host > units.GiB || len(fit.Below) < 2 || fit.Below[0].Host >= fit.Below[1].Host {
		t.Errorf("spill: %+v", fit)
	}
	if fit := fits[2]; fit.Limit != nil || fit.Refusal == "" {
		t.Errorf("a fraction that is too small: %+v", fit)
	}
}

func TestFitLooksPastTheUsualCardAndTheScenariosLimit(t *testing.T) {
	f := must(library.Fit(t.Context(), scenario(t, "device 4GiB; limit 1GiB; alloc a 5GiB"), []trace.Choice{lazyinit}, Options{}))(t)
	if fit := f.Fits[0]; fit.Limit == nil || *fit.Limit != 5*units.GiB {
		t.Errorf("%+v", fit)
	}
}
