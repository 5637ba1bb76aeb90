package alloc

import "iter"

// A region is one reservation of addresses, with its page table.
type region struct {
	arena *arena
	base  Ptr
	size  uint64
	first *span
	slots []slot // up to the highest page ever mapped
	// hints has, at even steps of address, a span that once lay there. spanAt makes them, and checks each before use.
	hints []*span
}

// A slot is the page table entry of a small page's worth of addresses. A larger page
// has several: the first says everything, and the others only lead back to it.
type slot struct {
	page   *page  // nil where nothing is mapped
	users  uint16 // the live blocks on it, and the mover while it has a claim
	reach  int8   // in a page's first slot, how many more it has; in those, the way back
	state  pageState
	where  Location
	stale  bool // the page now belongs elsewhere
	paused bool // Pause moved it, so Resume brings it back
	absent bool // the page is not mapped yet, which only a shut gate allows
}

// class also holds for the place of a page that was discarded.
func (sl *slot) class() sizeClass { return sizeClass(sl.reach) }

// slotOf is the first slot of the page under addr. It may lie beyond the table.
func (r *region) slotOf(addr Ptr) int {
	i := int(uint64(addr-r.base) / smallPage)
	if i < len(r.slots) {
		i += int(min(r.slots[i].reach, 0))
	}
	return i
}

// slotsBelow is how many slots begin below addr.
func (r *region) slotsBelow(addr Ptr) int {
	return int((uint64(addr-r.base) + smallPage - 1) / smallPage)
}

// after is the slot that follows the page in slot i.
func (r *region) after(i int) int {
	if i < len(r.slots) {
		i += int(r.slots[i].reach)
	}
	return i + 1
}

func (r *region) addrOf(slot int) Ptr { return r.base + Ptr(slot)*smallPage }

// pageDown rounds an address down to where a page begins.
func (r *region) pageDown(addr Ptr) Ptr { return r.addrOf(r.slotOf(addr)) }

// pageUp rounds an address up to where a page ends.
func (r *region) pageUp(addr Ptr) Ptr {
	if addr == r.base {
		return addr
	}
	return r.addrOf(r.after(r.slotOf(addr - 1)))
}

// between yields the first slot of each page that the range touches, and each empty slot, as far as the table goes.
func (r *region) between(lo, hi Ptr) iter.Seq2[int, *slot] {
	return func(yield func(int, *slot) bool) {
		for i, end := r.slotOf(lo), min(r.slotsBelow(hi), len(r.slots)); i < end; {
			next := r.after(i) // yield may empty the slot
			if !yield(i, &r.slots[i]) {
				return
			}
			i = next
		}
	}
}

// setPage enters a page in empty slots.
func (r *region) setPage(i int, pg *page) {
	if missing := i + int(pg.class) + 1 - len(r.slots); missing > 0 {
		r.slots = append(r.slots, make([]slot, missing)...)
	}
	r.slots[i] = slot{page: pg, where: pg.where, reach: int8(pg.class)}
	for back := 1; back <= int(pg.class); back++ {
		r.slots[i+back].reach = int8(-back)
	}
}

func (r *region) clearPage(i int) { clear(r.slots[i:r.after(i)]) }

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
	first, end := r.slotOf(addr), min(r.slotsBelow(addr+Ptr(size)), len(r.slots)+1)
	kind := r.kindAt(first)
	for i := r.after(first); i < end; i = r.after(i) {
		if r.kindAt(i) != kind {
			return kind, uint64(r.addrOf(i) - addr)
		}
	}
	return kind, size
}

// leadsTo reports whether a walk upwards from a span, which may have been merged away or reused since, reaches addr.
func (r *region) leadsTo(s *span, addr Ptr) bool {
	return s != nil && s.size != 0 && s.region == r && s.addr <= addr
}

// spanFrom is the span over addr. It starts from a span that the caller saw at or below addr, if that still is.
func (r *region) spanFrom(s *span, addr Ptr) *span {
	if !r.leadsTo(s, addr) {
		return r.spanAt(addr)
	}
	for s.end() <= addr {
		s = s.next
	}
	return s
}

// spanAt is the span over an address of the region. It leaves hints on its way, so
// that the next walk nearby passes only the spans between two of them.
func (r *region) spanAt(addr Ptr) *span {
	step := Ptr(smallPage)
	if r.arena.most == small && !r.arena.evictable {
		step /= 32 // a page may have thousands of blocks
	}
	hinted := func(i int) Ptr { return r.base + Ptr(i)*step }
	if missing := int((r.addrOf(len(r.slots))-r.base)/step) + 1 - len(r.hints); missing > 0 {
		r.hints = append(r.hints, make([]*span, missing)...)
	}
	last := min(int((addr-r.base)/step), len(r.hints)-1)
	i, s := last, r.first
	for i > 0 && !r.leadsTo(r.hints[i], hinted(i)) {
		i--
	}
	if i > 0 {
		s = r.hints[i]
	}
	for ; i <= last; i++ {
		s = r.spanFrom(s, hinted(i))
		r.hints[i] = s
	}
	return r.spanFrom(s, addr)
}
