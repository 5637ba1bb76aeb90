package wasmguard_test

import (
	"maps"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmguard"
)

// FuzzAdmission holds that no input panics the rewriter, that its output is valid exactly
// when its input was, and that both then do the same until the metered one is stopped.
func FuzzAdmission(f *testing.F) {
	for _, module := range soundModules() {
		f.Add(module)
	}
	for _, refusal := range refusals() {
		if len(refusal.file) < 4096 {
			f.Add(refusal.file)
		}
	}
	f.Fuzz(func(t *testing.T, file []byte) { _ = compareWithOriginal(t, file) })
}

func TestSoundModulesAreAdmitted(t *testing.T) {
	for name, file := range soundModules() {
		if err := compareWithOriginal(t, file); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// compareWithOriginal returns why the module was not admitted, if it was not.
func compareWithOriginal(t rapid.TB, file []byte) error {
	m, err := wasmguard.Parse(file)
	if err != nil {
		return err
	}
	rewritten, err := m.Meter()
	if err != nil {
		return err
	}
	metered, meteredErr := newTestSandbox(rewritten, 2_000_000)
	defer metered.close()
	original, originalErr := newTestSandbox(m.SafeForWazero(), 0)
	defer original.close()
	if (meteredErr == nil) != (originalErr == nil) {
		t.Fatalf("validity differs:\noriginal: %v\nmetered: %v", originalErr, meteredErr)
	}
	if meteredErr != nil {
		return meteredErr
	}
	names := slices.Sorted(maps.Keys(m.Exports))
	calls := metered.exercise(m, names, math.MaxInt)
	if metered.stopped != nil && calls == 0 {
		return nil // the original might never return
	}
	original.exercise(m, names, calls)
	for i := range max(len(original.events), len(metered.events)) {
		if want, got := at(original.events, i), at(metered.events, i); want != got {
			t.Fatalf("behaviour differs:\noriginal: %s\nmetered: %s", want, got)
		}
	}
	return nil
}

func at(events []string, i int) string {
	if i < len(events) {
		return events[i]
	}
	return "nothing"
}
