package render

import (
	"fmt"
	"image/color"
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/scenario/replay"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// compareRivals has a batch job wait for the middle third of the scenario, for a process whose name and job are hostile.
func compareRivals(t *testing.T) (text, page string) {
	steps := fmt.Sprintf(`device 8GiB
share fairshare
process %[1]q priority=1 job=%[1]q
alloc weights 5GiB
sleep 10s
process batch
alloc state 5GiB
work 1h
sleep 10m
process %[1]q
work 10m
sleep 15m
alloc huge 1TiB
exit
sleep 5m`, hostile)
	return compare(t, hostile, steps, replay.Options{}, trace.Choice{}, trace.Choice{Name: replay.Fallback})
}

func TestASharedCardsComparison(t *testing.T) {
	text, page := compareRivals(t)
	for _, output := range []string{text, page} {
		wantAll(t, output, "2 processes on one card", "Under fairshare, batch waited longest (10.0 min).", "Under fallback, ",
			"Requests were refused to ", "Work ran with data on the host", "Work was left at the end in batch (", "modelled", "does not overlap")
		if strings.ContainsAny(output, "\x1b\u202e") {
			t.Error("a name's control characters came through")
		}
	}
	if wantAll(t, page, "&lt;script&gt;", `class="refusal"`, `class="exit"`); strings.Contains(page, "<script") || strings.Contains(page, "<img") || strings.Contains(page, "Zgotmpl") {
		t.Error("a name became markup, or a figure was filtered out")
	}
}

func TestAReplayOfNoTimeHasAPage(t *testing.T) {
	_, page := compare(t, "s", "share fairshare\nprocess a", replay.Options{}, trace.Choice{})
	if wantAll(t, page, "1 process on one card", "no kernel waited"); strings.Contains(page, "NaN") || strings.Contains(page, "Inf") {
		t.Error("the page has a figure that is no number")
	}
}

func TestBandsLieOnEachOther(t *testing.T) {
	s := stack{top: 10}
	if got, want := s.add([]float64{1, 2, 0})+" "+s.add([]float64{3, 0, 5}), "M0 900H1V800H2V1000H0Z M0 600H1V900H0ZM2 500H3V1000H2Z"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAWaitIsPlainInABrowser(t *testing.T) {
	_, page := compareRivals(t)
	document, shot := render(t, page)
	if strings.Contains(document, "<script") || strings.Contains(document, "<img") {
		t.Error("a process's name became markup")
	}
	// The plots run from x = 264 to 1130.
	waits, longest, end := color.RGBA{0xe8, 0x59, 0x0c, 0xff}, 0, 0
	for y := range shot.Bounds().Dy() {
		for x, run := 0, 0; x < shot.Bounds().Dx(); x++ {
			if run++; color.RGBAModel.Convert(shot.At(x, y)) != waits {
				run = 0
			} else if run > longest {
				longest, end = run, x
			}
		}
	}
	if longest < 270 || longest > 300 || end < 820 || end > 865 {
		t.Errorf("the wait is %d pixels long, and ends at %d", longest, end)
	}
}
