package torchmodel

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// scenario reads steps with semicolons between them.
func scenario(t *testing.T, steps string) *trace.Trace {
	t.Helper()
	tr, err := trace.Read("test", strings.NewReader(strings.ReplaceAll(steps, ";", "\n")), trace.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(tr.Close)
	return tr
}

func repeat(n int, steps string) string {
	var all strings.Builder
	for i := 1; i <= n; i++ {
		all.WriteString(strings.ReplaceAll(steps, "$", fmt.Sprint(i)) + ";")
	}
	return all.String()
}

func TestWhatIsHeldAtTheEnd(t *testing.T) {
	const shared = "alloc a 40MiB stream=1; use a stream=2; free a busy=1s;"
	const captured = "capture begin; alloc a 40MiB stream=1 graph=1; free a; capture end;"
	for _, c := range []struct {
		rule, steps         string
		segments, expanding uint64 // MiB
	}{
		{"nothing for no bytes", "alloc a 0; free a", 0, 0},
		{"requests round to 512 bytes", "alloc a 1 count=4097", 4, 4},
		{"1 MiB is small", "alloc a 1MiB count=2", 2, 2},
		{"small and large keep apart", "alloc a 1048577; alloc b 1", 22, 22},
		{"blocks under 10 MiB share a segment", "alloc a 9MiB count=3", 40, 40},
		{"10 MiB has its own", "alloc a 10MiB; alloc b 21MiB", 32, 40},
		{"a rest of 1 MiB stays with the block", "alloc a 60MiB; free a; alloc x 40MiB; alloc y 20MiB; free x; alloc b 39MiB; free y; alloc c 21MiB", 82, 60},
		{"a freed block joins its neighbours", "alloc a 60MiB; free a; alloc b 20MiB count=3; free b; alloc c 60MiB", 60, 60},
		{"segments never join", "alloc a 20MiB count=2; free a; alloc b 40MiB", 80, 40},
		{"the best fit wins", "alloc a 60MiB; alloc w 20MiB; alloc b 40MiB; alloc x 20MiB; free a; free b; alloc c 40MiB; alloc d 60MiB", 140, 140},
		{"a tail that can grow is spared", "alloc a 60MiB; alloc w 20MiB; alloc b 40MiB; free a; free b; alloc c 40MiB; alloc d 60MiB", 120, 140},
		{"each stream has its cache", "alloc a 40MiB; free a; alloc b 40MiB stream=1", 80, 80},
		{"a stream reuses its busy memory", "alloc a 40MiB; free a busy=1s; alloc b 40MiB", 40, 40},
		{"a block waits for another stream", shared + "sleep 999ms; alloc b 40MiB stream=1", 80, 80},
		{"and comes back to its own", shared + "sleep 1s; alloc b 40MiB stream=1", 40, 40},
		{"but not during a capture", "alloc a 40MiB; use a stream=2; capture begin; free a; alloc b 40MiB", 80, 80},
		{"a free on another stream waits too", "alloc a 40MiB; free a stream=1 busy=1s; alloc b 40MiB", 80, 80},
		{"emptying the cache waits for work", shared + "trim", 0, 0},
		{"a survivor pins its segment, or its page", "alloc a 100MiB; free a; alloc b 2MiB; trim", 100, 20},
		{"a capture begins on an empty cache", "alloc a 40MiB; free a; capture begin", 0, 0},
		{"a graph keeps what it has freed", captured + "trim; alloc b 40MiB stream=1", 80, 80},
		{"and shares it with its pool", captured + captured, 40, 40},
		{"a released graph's memory is not reused", captured + "release graph=1; alloc b 40MiB stream=1", 80, 80},
		{"but is given back", captured + "release graph=1; trim", 0, 0},
		{"an output may outlive its graph", "alloc a 40MiB graph=1; release graph=1; trim; free a; trim", 0, 0},
		{"a small graph takes two segments", repeat(200, "capture begin; alloc a$ 1280KiB graph=$; alloc b$ 256KiB graph=$; capture end"), 4400, 4400},
		// On a card, the default allocator held 360 MiB for these.
		{"results keep apart from temporaries", repeat(224, "alloc t$ 64MiB; alloc r$ 1536KiB") + repeat(224, "free t$") + "trim", 360, 4720},
	} {
		tr := scenario(t, c.steps)
		for variant, want := range map[Variant]uint64{Default: c.segments, Expandable: c.expanding} {
			if got := play(t, tr, Options{Variant: variant}); got.Held != want*units.MiB || got.Refused > 0 {
				t.Errorf("%s: %s holds %s, want %d MiB; %d refused", c.rule, variant, units.Size(got.Held), want, got.Refused)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	const room = 100 * units.MiB
	for _, c := range []struct {
		rule, steps         string
		options             Options
		segments, expanding uint64
	}{
		{"the cache yields", "alloc a 80MiB; free a busy=1s; alloc b 100MiB stream=1", Options{Limit: room}, 0, 0},
		{"but not during a capture", "alloc a 80MiB; capture begin; free a; alloc b 40MiB graph=1", Options{Room: room}, 1, 1},
		{"a split segment does not", "alloc a 100MiB; free a; alloc b 2MiB; alloc c 40MiB stream=1", Options{Room: room}, 1, 0},
		{"a card need only have the missing pages", "alloc a 50MiB; alloc b 50MiB", Options{Room: room}, 0, 0},
		{"a cap must have the whole request", "alloc a 50MiB; alloc b 50MiB", Options{Limit: room}, 0, 1},
		{"others take room", "outside 40MiB; alloc a 80MiB; outside 0; alloc b 80MiB", Options{Room: room}, 1, 1},
		{"each block counts", "alloc a 20MiB count=8", Options{Room: room}, 3, 3},
		{"an expected one does not", "alloc a 1GiB fails; alloc b 80MiB fails; alloc c 80MiB stream=1", Options{Room: room}, 0, 0},
		{"absurd sizes", "alloc a 15EiB; refused 18446744073709551615; outside 15EiB; alloc b 1", Options{}, 3, 3},
	} {
		tr := scenario(t, c.steps)
		for variant, want := range map[Variant]uint64{Default: c.segments, Expandable: c.expanding} {
			c.options.Variant = variant
			if got := play(t, tr, c.options).Refused; got != want {
				t.Errorf("%s: %s refuses %d, want %d", c.rule, variant, got, want)
			}
		}
	}
}

func TestBlocksNeverOverlapAndAllComesBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := newAllocator(rapid.Bool().Draw(t, "expandable"))
		a.room = 400 * units.MiB
		var live []*block
		t.Repeat(map[string]func(*rapid.T){
			"alloc": func(t *rapid.T) {
				size := rapid.Uint64Range(1, 100).Draw(t, "size") << rapid.SampledFrom([]int{4, 14, 17, 20}).Draw(t, "scale")
				b := a.alloc(size, rapid.Uint64Range(0, 1).Draw(t, "stream"), 0)
				if b == nil {
					return
				}
				for _, other := range live {
					if other.cache == b.cache && other.address < b.address+b.size && b.address < other.address+other.size {
						t.Fatalf("%+v lies on %+v", b, other)
					}
				}
				if live = append(live, b); b.size < size || a.held > a.room {
					t.Fatalf("%d bytes for a request of %d, with %d held", b.size, size, a.held)
				}
			},
			"free": func(t *rapid.T) {
				if len(live) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(live)-1).Draw(t, "which")
				a.free(live[i])
				live = append(live[:i], live[i+1:]...)
			},
			"release": func(*rapid.T) { a.releaseCached() },
		})
		for _, b := range live {
			a.free(b)
		}
		if a.releaseCached(); a.held != 0 || len(a.ordinary.caches) != 0 {
			t.Fatalf("%d bytes and %d caches are left", a.held, len(a.ordinary.caches))
		}
	})
}

func TestSmallestLooksBelowAValueThatFails(t *testing.T) {
	// With room to keep a's segment, b pins it. With less, x has it released first.
	tr := scenario(t, "alloc a 100MiB; free a; alloc x 20MiB stream=1; alloc b 2MiB; free x; alloc c 80MiB stream=2")
	if play(t, tr, Options{Room: 140 * units.MiB}).Refused == 0 {
		t.Fatal("the trace is served at the middle of the range")
	}
	if got, err := SmallestRoom(t.Context(), tr, Options{}); got != 100*units.MiB || err != nil {
		t.Errorf("%s, %v", units.Size(got), err)
	}
	if got, err := SmallestRoom(t.Context(), tr, Options{Room: 98 * units.MiB}); got != 0 || err != nil {
		t.Errorf("on too small a card: %s, %v", units.Size(got), err)
	}
}

func TestPlayEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := SmallestLimit(ctx, scenario(t, repeat(contextSteps, "alloc a$ 1")), Options{}); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestWhatIsNotCovered(t *testing.T) {
	for steps, want := range map[string]bool{
		"gate; alloc a 1GiB client=cupy; work 1s; trim": true,
		"alloc a 1GiB evictable":                        false,
		"alloc a 1GiB; pause":                           false,
		"charge 1GiB":                                   false,
		"share fairshare; process p; alloc a 1GiB":      false,
	} {
		if got, err := Covers(scenario(t, steps)); got != want || err != nil {
			t.Errorf("%s: %v, %v", steps, got, err)
		}
	}
}
