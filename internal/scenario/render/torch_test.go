package render

import (
	"regexp"
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/scenario/replay"
)

func wantRows(t *testing.T, text string, rows ...string) {
	t.Helper()
	wantAll(t, regexp.MustCompile(" +").ReplaceAllString(text, " "), rows...)
}

// twoHalves leaves PyTorch's default allocator two segments that it cannot join.
const twoHalves = "alloc a 1000MiB count=2\nfree a\nalloc pin 2MiB\nalloc b 1500MiB\n"

func TestModelsOfPyTorchStandBesideThePolicies(t *testing.T) {
	text, page := compare(t, "s", twoHalves, replay.Options{}, lazyinit)
	wantRows(t, text, "PyTorch default (modelled) 3.42 GiB 1.750 0 -", "PyTorch expandable (modelled) 1.95 GiB 1.000 0 -")
	wantAll(t, page, "<td>PyTorch default (modelled)</td>", "PyTorch default <span>modelled: held 3.42 GiB<", "PyTorch expandable <span>modelled: held 1.95 GiB<")
	if strings.Contains(text, "recorded") {
		t.Errorf("nothing was recorded:\n%s", text)
	}
}

func TestModelsOfPyTorchHaveThePoliciesRoom(t *testing.T) {
	for _, room := range []string{"limit 2200MiB\n", "device 4400MiB\nlimit 50%\n", "device 3200MiB\ncontext 1000MiB\n", "device 4GiB\ncontext 0\noutside 1896MiB\n"} {
		text, page := compare(t, "s", room+twoHalves, replay.Options{}, lazyinit)
		wantRows(t, text, "PyTorch default (modelled) 1.95 GiB 1.000 1 -", "PyTorch expandable (modelled) 1.95 GiB 1.000 0 -")
		wantAll(t, page, "modelled: held 1.95 GiB, 1 refusal", `class="refusal"`)
	}
}

func TestModelsOfPyTorchAreSilentOnEviction(t *testing.T) {
	if text, page := compare(t, "s", "alloc a 1GiB evictable", replay.Options{}, spill); strings.Contains(text+page, "PyTorch") {
		t.Error(text)
	}
}
