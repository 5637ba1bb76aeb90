package alloc

import (
	"fmt"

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

	plain     [2]*arena // by sizeClass
	evictable [2]*arena
	graphs    map[Graph]*graph
	arenas    []*arena // all of the above
}

// open makes the arenas that every pool has.
func (rs *ranges) open() {
	rs.plain = [2]*arena{rs.newArena(small, 4*units.GiB), rs.newArena(large, 4*rs.info.Total)}
	rs.evictable = [2]*arena{rs.newArena(small, 4*units.GiB), rs.newArena(large, 2*rs.info.Total)}
	rs.evictable[small].evictable, rs.evictable[large].evictable = true, true
}

// forget drops a lane's indexes. The next tidy files their spans as idle.
func (rs *ranges) forget(l *lane) {
	for _, a := range rs.arenas {
		if x := a.ownIndex(l); x != nil {
			x.each(0, rs.loosen)
			a.byLane[l.position] = nil
			a.laneCount--
		}
	}
}

// newArena makes an arena whose first region will have the given size. Addresses cost nothing.
func (rs *ranges) newArena(class sizeClass, regionSize uint64) *arena {
	a := &arena{class: class, nextRegion: regionSize, idle: newIndex(), mixed: newIndex(), onHost: newIndex(), holes: newIndex()}
	rs.arenas = append(rs.arenas, a)
	return a
}

// addRegion reserves addresses for at least size bytes, and returns them as a hole.
func (rs *ranges) addRegion(a *arena, size uint64) (*span, error) {
	size = large.times(large.pages(max(size, a.nextRegion)))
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
	a.holes.insert(s)
	return s, nil
}

func (rs *ranges) regionAt(at Ptr) *region {
	for _, a := range rs.arenas {
		for _, r := range a.regions {
			if at >= r.base && uint64(at-r.base) < r.size {
				return r
			}
		}
	}
	return nil
}

func (rs *ranges) spanAt(at Ptr) *span {
	r := rs.regionAt(at)
	if r == nil {
		return nil
	}
	s := r.first
	for s.end() <= at {
		s = s.next
	}
	return s
}

// eachSlot visits every slot that has a page.
func (rs *ranges) eachSlot(visit func(r *region, i int)) {
	for _, a := range rs.arenas {
		for _, r := range a.regions {
			for i := range r.slots {
				if r.slots[i].page != nil {
					visit(r, i)
				}
			}
		}
	}
}

// smallTwinOf is the arena for the same kind of block on small pages.
func (rs *ranges) smallTwinOf(a *arena) *arena {
	switch {
	case a.graph != nil:
		return a.graph.arenas[small]
	case a.evictable:
		return rs.evictable[small]
	}
	return rs.plain[small]
}
