package alloc

import (
	"fmt"
	"slices"

	"github.com/google/btree"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// ranges has a pool's addresses: which hold blocks, which are free, and where a
// request fits. The pool's lock guards it.
type ranges struct {
	*card
	pages    *pageStore
	quiet    *quiet
	counters *counters

	blocks      blockTable
	unusedSpans *span
	loose       []*span
	stale       []*span
	frozen      []*span
	scans       uint32

	homes     homes
	evictable [2]*arena // on small pages, and on large ones
	graphs    map[Graph]*graph
	// An arena is in one of these two. Only the first has cache, so a request never looks at the many that graphs may keep.
	arenas, reserved []*arena
	// unsettled are the reserved arenas with spans that several streams used.
	unsettled []*arena
	regions   *btree.BTreeG[*region] // by address
	probe     region                 // what regionAt looks for
}

// open makes the arenas that every pool has.
func (rs *ranges) open() {
	total := rs.info.Total
	rs.partHomes(0)
	rs.evictable = [2]*arena{
		rs.newArena(arena{evictable: true, nextRegion: 4 * units.GiB}),
		rs.newArena(arena{least: large, most: large, evictable: true, nextRegion: 2 * total}),
	}
}

// forget drops a lane's indexes. The next tidy files their spans as idle.
func (rs *ranges) forget(l *lane) {
	for a := range l.seats {
		a.unseat(l).each(0, rs.loosen)
	}
}

// newArena completes an arena of the given shape. Its regions may be large, since addresses cost nothing.
func (rs *ranges) newArena(a arena) *arena {
	a.holes = newIndex()
	if a.reserved {
		a.position, rs.reserved = len(rs.reserved), append(rs.reserved, &a)
	} else {
		rs.arenas = append(rs.arenas, &a)
	}
	return &a
}

// addRegion reserves addresses for at least size bytes, and returns them as a hole.
func (rs *ranges) addRegion(a *arena, size uint64) (*span, error) {
	size = large.roundUp(max(size, a.nextRegion))
	base, err := rs.device.ReserveAddresses(size)
	if err != nil {
		return nil, fmt.Errorf("reserving %s of addresses: %w", units.Size(size), err)
	}
	const largestStep = units.TiB
	a.nextRegion = min(2*size, largestStep)
	s := rs.newSpan()
	r := &region{arena: a, base: base, size: size, first: s}
	s.addr, s.size, s.region, s.kind, s.prev, s.next, s.fence = base, size, r, holeSpan, nil, nil, s.fence[:0]
	a.regions = append(a.regions, r)
	rs.regions.ReplaceOrInsert(r)
	a.holes.insert(s)
	return s, nil
}

func (rs *ranges) regionAt(at Ptr) (found *region) {
	rs.probe.base = at
	rs.regions.DescendLessOrEqual(&rs.probe, func(r *region) bool {
		if uint64(at-r.base) < r.size {
			found = r
		}
		return false
	})
	return found
}

func newRegionTree() *btree.BTreeG[*region] {
	const degree = 16
	return btree.NewG(degree, func(a, b *region) bool { return a.base < b.base })
}

func (rs *ranges) allArenas() []*arena { return slices.Concat(rs.arenas, rs.reserved) }

func (rs *ranges) spanAt(at Ptr) *span {
	r := rs.regionAt(at)
	if r == nil {
		return nil
	}
	return r.spanAt(at)
}

// eachSlot visits every slot that has a page.
func (rs *ranges) eachSlot(visit func(r *region, i int)) {
	for _, a := range rs.allArenas() {
		for _, r := range a.regions {
			for i := range r.slots {
				if r.slots[i].page != nil {
					visit(r, i)
				}
			}
		}
	}
}
