package simgpu

import (
	"github.com/google/btree"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

const (
	rangeAlignment = 16 * units.MiB
	// A process has 47 bits of addresses.
	firstAddress gpu.Ptr = 1 << 40
	endAddress   gpu.Ptr = 1 << 47

	treeDegree = 16 // arbitrary
)

type reservation struct {
	base, end gpu.Ptr
	mappings  int
}

// next is the lowest address at which a reservation may follow.
func (r *reservation) next() gpu.Ptr { return (r.end + rangeAlignment - 1) &^ (rangeAlignment - 1) }

// A gap is all the free addresses between two reservations.
type gap struct{ base, end gpu.Ptr }

func (g gap) size() uint64 { return uint64(g.end - g.base) }

// addressSpace holds one process's reservations, on all its cards.
type addressSpace struct {
	reserved *btree.BTreeG[*reservation] // by address
	gaps     *btree.BTreeG[gap]          // by size, then by address
}

func newAddressSpace() addressSpace {
	s := addressSpace{
		reserved: btree.NewG(treeDegree, func(a, b *reservation) bool { return a.base < b.base }),
		gaps: btree.NewG(treeDegree, func(a, b gap) bool {
			return a.size() < b.size() || (a.size() == b.size() && a.base < b.base)
		}),
	}
	s.addGap(firstAddress, endAddress)
	return s
}

func (s addressSpace) addGap(base, end gpu.Ptr) {
	if base < end {
		s.gaps.ReplaceOrInsert(gap{base, end})
	}
}

// reserve takes the start of the smallest gap that is large enough.
func (s addressSpace) reserve(size uint64) (base gpu.Ptr, ok bool) {
	var found gap
	s.gaps.AscendGreaterOrEqual(gap{end: gpu.Ptr(size)}, func(g gap) bool {
		found, ok = g, true
		return false
	})
	if !ok {
		return 0, false
	}
	r := &reservation{base: found.base, end: found.base + gpu.Ptr(size)}
	s.reserved.ReplaceOrInsert(r)
	s.gaps.Delete(found)
	s.addGap(r.next(), found.end)
	return r.base, true
}

func (s addressSpace) free(r *reservation) {
	s.reserved.Delete(r)
	joined := gap{firstAddress, endAddress}
	if below := s.atOrBelow(r.base); below != nil {
		joined.base = below.next()
	}
	s.reserved.AscendGreaterOrEqual(r, func(above *reservation) bool {
		joined.end = above.base
		return false
	})
	s.gaps.Delete(gap{joined.base, r.base})
	s.gaps.Delete(gap{r.next(), joined.end})
	s.addGap(joined.base, joined.end)
}

func (s addressSpace) atOrBelow(at gpu.Ptr) (found *reservation) {
	s.reserved.DescendLessOrEqual(&reservation{base: at}, func(r *reservation) bool {
		found = r
		return false
	})
	return found
}

// holding is the reservation that holds the whole range, or nil.
func (s addressSpace) holding(at gpu.Ptr, size uint64) *reservation {
	if r := s.atOrBelow(at); r != nil && at < r.end && size <= uint64(r.end-at) {
		return r
	}
	return nil
}
