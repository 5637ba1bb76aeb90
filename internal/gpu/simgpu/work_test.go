package simgpu

import (
	"testing"

	"pgregory.net/rapid"
)

func TestSpansAgreeWithAByteMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 24
		var want [size]uint64
		s := &stream{batch: 1}
		uses := streamUses{latest: batch{stream: s}}
		for range rapid.IntRange(1, 30).Draw(t, "steps") {
			s.batch += rapid.Uint64Range(0, 1).Draw(t, "marks")
			from := rapid.Uint64Range(0, size-1).Draw(t, "from")
			to := rapid.Uint64Range(from+1, size).Draw(t, "to")
			uses.add(span{from, to, s.batch})
			for i := from; i < to; i++ {
				want[i] = s.batch
			}
		}
		var got [size]uint64
		var previous span
		for _, used := range uses.spans {
			if used.from < previous.to || used.from >= used.to || (used.from == previous.to && used.batch == previous.batch) {
				t.Fatalf("spans are out of order, empty or unmerged: %v", uses.spans)
			}
			for i := used.from; i < used.to; i++ {
				got[i] = used.batch
			}
			previous = used
		}
		if got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
