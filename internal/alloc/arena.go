package alloc

import (
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

const (
	alignment = 512
	// largePage trades waste at block edges against driver time: mapping costs
	// about 47 µs a page on an H100, whatever the page's size.
	largePage = 16 * units.MiB
	// smallPage is the driver's granularity.
	smallPage = 2 * units.MiB
	// smallBlock is the largest block on small pages, where it cannot pin a large one.
	smallBlock = 1 * units.MiB
)

// A sizeClass is one of the two page sizes.
type sizeClass uint8

const (
	small sizeClass = iota
	large
)

var sizeClasses = [...]sizeClass{large, small}

func (c sizeClass) other() sizeClass { return 1 - c }

func (c sizeClass) shift() uint { return 21 + 3*uint(c&1) }

func (c sizeClass) bytes() uint64 { return 1 << c.shift() }

// pages is how many it takes to hold size bytes.
func (c sizeClass) pages(size uint64) int {
	return int(size>>c.shift()) + int(min(size&(c.bytes()-1), 1))
}

func (c sizeClass) times(pages int) uint64 { return uint64(pages) << c.shift() }

func (c sizeClass) down(addr Ptr) Ptr { return addr &^ Ptr(c.bytes()-1) }

func (c sizeClass) up(addr Ptr) Ptr { return c.down(addr + Ptr(c.bytes()-1)) }

// An arena is the address space of the blocks that may share pages.
type arena struct {
	class     sizeClass
	evictable bool   // its blocks are whole pages
	graph     *graph // nil for ordinary memory
	// reserved is set while a graph may still use the arena's free pages, which
	// then do not count as the pool's cache.
	reserved   bool
	regions    []*region
	nextRegion uint64

	// The free spans over device pages are filed by which streams can use them without a wait.
	idle      *index   // any stream
	byLane    []*index // one stream, by lane.position
	laneCount int      // the indexes in byLane
	mixed     *index   // none
	onHost    *index
	holes     *index

	freePages [2]int // mapped pages with no live block, by Location
	// nextWideSearch is the count of allocations at which a search may look at very small spans again.
	nextWideSearch uint64
}

// A region is one reservation of addresses.
type region struct {
	arena *arena
	base  Ptr
	size  uint64
	first *span
	slots []slot // up to the highest page ever mapped
}

// A slot is the page table entry of one page-sized range of addresses.
type slot struct {
	page   *page  // nil where nothing is mapped
	users  uint16 // the live blocks on it, and the mover while it has a claim
	state  pageState
	where  Location
	stale  bool // the page now belongs elsewhere
	paused bool // Pause moved it, so Resume brings it back
	absent bool // the page is not mapped yet, which only a shut gate allows
}

func (r *region) slotOf(addr Ptr) int { return int(uint64(addr-r.base) >> r.arena.class.shift()) }

func (r *region) addrOf(slot int) Ptr { return r.base + Ptr(r.arena.class.times(slot)) }

// between is the slots that the range touches. They must exist.
func (r *region) between(lo, hi Ptr) []slot {
	shift := r.arena.class.shift()
	return r.slots[(lo-r.base)>>shift : (hi-1-r.base)>>shift+1]
}

func (r *region) extendTo(hi Ptr) {
	if missing := r.slotOf(hi-1) + 1 - len(r.slots); missing > 0 {
		r.slots = append(r.slots, make([]slot, missing)...)
	}
}

func (r *region) kindAt(i int) spanKind {
	switch {
	case i >= len(r.slots) || (r.slots[i].page == nil && r.slots[i].users == 0):
		return holeSpan
	case r.slots[i].stale:
		return staleSpan
	case r.slots[i].state != settled || r.slots[i].page == nil:
		return frozenSpan
	}
	return freeKind(r.slots[i].where)
}

func freeKind(where Location) spanKind {
	if where == OnHost {
		return hostSpan
	}
	return deviceSpan
}

// backing says what lies under addr, and for how much of size it stays the same.
func (r *region) backing(addr Ptr, size uint64) (spanKind, uint64) {
	first, last := r.slotOf(addr), r.slotOf(addr+Ptr(size)-1)
	kind := r.kindAt(first)
	for i := first + 1; i <= min(last, len(r.slots)); i++ {
		if r.kindAt(i) != kind {
			return kind, uint64(r.addrOf(i) - addr)
		}
	}
	return kind, size
}

// ownIndex holds the spans that only this lane can use without a wait. It may be nil.
func (a *arena) ownIndex(l *lane) *index {
	if uint(l.position) < uint(len(a.byLane)) {
		return a.byLane[l.position]
	}
	return nil
}

func (a *arena) indexFor(s *span) *index {
	switch {
	case s.kind == holeSpan:
		return a.holes
	case s.kind == hostSpan:
		return a.onHost
	case len(s.fence) == 0:
		return a.idle
	case len(s.fence) > 1:
		return a.mixed
	}
	l := s.fence[0].lane
	if x := a.ownIndex(l); x != nil {
		return x
	}
	if l.position == unlisted {
		if !s.fence.passed() {
			return a.mixed
		}
		s.fence = s.fence[:0]
		return a.idle
	}
	for len(a.byLane) <= l.position {
		a.byLane = append(a.byLane, nil)
	}
	a.byLane[l.position] = newIndex()
	a.laneCount++
	return a.byLane[l.position]
}

// mergeable says whether neighbours from these indexes become one span. Idle
// memory joins a stream's free memory only while no other stream is competing for it.
func (a *arena) mergeable(x, y *index) bool {
	if x == y {
		return x != a.mixed
	}
	if a.laneCount != 1 || (x != a.idle && y != a.idle) {
		return false
	}
	other := a.busier(x, y)
	return other != a.mixed && other != a.holes && other != a.onHost
}

// busier is the index of a span merged from these two.
func (a *arena) busier(x, y *index) *index {
	if x == a.idle {
		return y
	}
	return x
}

// eachIndex visits the indexes of the free spans over pages of one location.
func (a *arena) eachIndex(where Location, visit func(*index)) {
	if where == OnHost {
		visit(a.onHost)
		return
	}
	visit(a.idle)
	for _, x := range a.byLane {
		if x != nil {
			visit(x)
		}
	}
	visit(a.mixed)
}
