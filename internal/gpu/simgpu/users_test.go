package simgpu

import (
	"testing"

	"pgregory.net/rapid"
)

func TestSpansAgreeWithAByteMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 24
		var want [size]uint64
		s := New().GPU(0).stream(1)
		var uses spans
		for range rapid.IntRange(1, 30).Draw(t, "steps") {
			s.timeline.batch += rapid.Uint64Range(0, 1).Draw(t, "marks")
			from := rapid.Uint64Range(0, size-1).Draw(t, "from")
			to := rapid.Uint64Range(from+1, size).Draw(t, "to")
			uses.add(s, from, to)
			for i := from; i < to; i++ {
				want[i] = s.timeline.batch
			}
		}
		var got [size]uint64
		var previous span
		for _, used := range uses {
			if used.from < previous.to || used.from >= used.to || (used.from == previous.to && used.latest == previous.latest) {
				t.Fatalf("spans are out of order, empty or unmerged: %v", uses)
			}
			for i := used.from; i < used.to; i++ {
				got[i] = used.latest.number
			}
			previous = used
		}
		if got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
