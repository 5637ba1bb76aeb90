package simgpu

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

func TestReservationsStayApartAndLeaveNoAddressBehind(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newAddressSpace()
		var all []*reservation
		for range rapid.IntRange(1, 60).Draw(t, "steps") {
			if len(all) > 0 && rapid.Bool().Draw(t, "free") {
				i := rapid.IntRange(0, len(all)-1).Draw(t, "which")
				if s.free(all[i]); s.holding(all[i].base, 1) != nil {
					t.Fatalf("%#x is still reserved", all[i].base)
				}
				all = slices.Delete(all, i, i+1)
				continue
			}
			size := granule * rapid.Uint64Range(1, 40).Draw(t, "granules")
			base, _ := s.reserve(size)
			end := base + gpu.Ptr(size)
			overlaps := slices.ContainsFunc(all, func(r *reservation) bool { return r.base < end && base < r.end })
			r := s.holding(base, size)
			if overlaps || base%rangeAlignment != 0 || r == nil || s.holding(end-1, 1) != r || s.holding(end-1, 2) != nil {
				t.Fatalf("reserved %#x to %#x, which is held by %v", base, end, r)
			}
			all = append(all, r)
		}
		for _, r := range all {
			s.free(r)
		}
		_, whole := s.reserve(uint64(endAddress - firstAddress))
		if _, more := s.reserve(granule); !whole || more {
			t.Fatalf("reserving every address: %v, and then more: %v", whole, more)
		}
	})
}
