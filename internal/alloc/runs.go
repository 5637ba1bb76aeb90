package alloc

import (
	"math"
	"slices"
	"time"
)

// A run is consecutive pages: cached ones, or those of one live block.
type run struct {
	span   *span // the live block, or a free span at or below lo
	region *region
	lo, hi Ptr
	used   uint64
	usedAt time.Duration
	busy   bool
}

func (r run) size() uint64 { return uint64(r.hi - r.lo) }

func (r run) class() sizeClass { return r.region.arena.class }

func (r run) pages() int { return r.class().pages(r.size()) }

// top is the run's highest pages. What stays then still adjoins the block below.
func (r run) top(pages int) run {
	r.lo = r.hi - Ptr(r.class().times(min(pages, r.pages())))
	return r
}

// eachSpan visits the spans over a run of live data, those that only share its first page too.
func (r run) eachSpan(visit func(*span)) {
	for r.span.addr > r.lo {
		r.span = r.span.prev
	}
	r.eachFree(visit)
}

// eachFree visits the free spans under a cached run.
func (r run) eachFree(visit func(*span)) {
	for s := r.span; s != nil && s.addr < r.hi; s = s.next {
		if s.end() > r.lo {
			visit(s)
		}
	}
}

func totalSize(runs []run) (size uint64) {
	for _, r := range runs {
		size += r.size()
	}
	return size
}

// stretch returns the ends of the row of usable spans around seed, unless this scan has seen it.
func (rs *ranges) stretch(seed *span, usable func(*span) bool) (first, last *span) {
	if seed.scan == rs.scans || !usable(seed) {
		return nil, nil
	}
	first, last = seed, seed
	seed.scan = rs.scans
	for s := seed.prev; s != nil && s.index != nil && usable(s); s = s.prev {
		first, s.scan = s, rs.scans
	}
	for s := seed.next; s != nil && s.index != nil && usable(s); s = s.next {
		last, s.scan = s, rs.scans
	}
	return first, last
}

// cachedRuns appends the cached pages of one size whose fences the caller accepts.
func (rs *ranges) cachedRuns(runs []run, where Location, class sizeClass, accept func(fence) bool) []run {
	kind := freeKind(where)
	usable := func(s *span) bool { return s.kind == kind && accept(s.fence) }
	for _, a := range rs.arenas {
		if a.class != class || a.reserved || a.freePages[where] == 0 {
			continue
		}
		rs.scans++
		found := 0
		collect := func(seed *span) {
			first, last := rs.stretch(seed, usable)
			if first == nil || class.up(first.addr) >= class.down(last.end()) {
				return
			}
			r := run{span: first, region: first.region, lo: class.up(first.addr), hi: class.down(last.end())}
			r.eachFree(func(s *span) {
				r.busy = r.busy || !s.fence.passed()
				r.used, r.usedAt = max(r.used, s.used), max(r.usedAt, s.usedAt)
			})
			found += r.pages()
			runs = append(runs, r)
		}
		// Very small spans are skipped: there are many, and they seldom make up a whole page.
		for _, least := range [...]uint64{class.bytes() / 4, 0} {
			if found < a.freePages[where] {
				a.eachIndex(where, func(x *index) { x.each(least, collect) })
			}
		}
	}
	return runs
}

func anyFence(fence) bool { return true }

// detach takes a cached run's pages from under their addresses, which stay
// mapped, and out of use, until the work queued on them is done.
func (rs *ranges) detach(list []*page, r run) []*page {
	s := rs.take(r.span, r.lo, r.hi)
	s.kind = staleSpan
	rs.stale = append(rs.stale, s)
	slots := s.slots()
	for i := range slots {
		slots[i].stale, slots[i].paused = true, false
		list = append(list, slots[i].page)
		rs.pages.countFree(r.region.arena, slots[i].where, -1)
	}
	return list
}

// firstPages cuts runs off after size bytes, rounded to pages.
func firstPages(runs []run, size uint64, atLeast bool) []run {
	var kept []run
	for _, r := range runs {
		pages := int(size >> r.class().shift())
		if atLeast {
			pages = r.class().pages(size)
		}
		if pages = min(pages, r.pages()); pages > 0 {
			r.hi = r.lo + Ptr(r.class().times(pages))
			size = above(size, r.size())
			kept = append(kept, r)
		}
	}
	return kept
}

// appendLiveRuns counts a page that blocks share as the youngest one's, so that
// moving an old block never drags a younger one along.
func (r *region) appendLiveRuns(runs []run, from Location) []run {
	owners, held, wanted := make([]*span, len(r.slots)), make([]bool, len(r.slots)), make([]bool, len(r.slots))
	for s := r.first; s != nil; s = s.next {
		if s.kind != liveSpan {
			continue
		}
		for i := r.slotOf(s.addr); i <= r.slotOf(s.end()-1); i++ {
			held[i] = held[i] || s.staysAt(from)
			wanted[i] = wanted[i] || from == OnDevice || !s.paused()
			if owners[i] == nil || s.born > owners[i].born {
				owners[i] = s
			}
		}
	}
	for i, s := range owners {
		if !wanted[i] || held[i] || r.slots[i].page == nil || r.slots[i].where != from || r.slots[i].state != settled {
			continue
		}
		runs = s.appendPage(runs, i)
	}
	return runs
}

// appendPage adds one page of a live block, to the last run if it goes on from that.
func (s *span) appendPage(runs []run, slot int) []run {
	r := s.region
	if last := len(runs) - 1; last >= 0 && runs[last].span == s && runs[last].hi == r.addrOf(slot) {
		runs[last].hi = r.addrOf(slot + 1)
		return runs
	}
	busy := r.arena.evictable && !s.fence.passed()
	return append(runs, run{span: s, region: r, lo: r.addrOf(slot), hi: r.addrOf(slot + 1), used: s.used, usedAt: s.usedAt, busy: busy})
}

// at is the test for runsWhere that finds the pages which may leave a Location.
func at(where Location) func(*slot) bool {
	return func(sl *slot) bool { return sl.where == where && sl.page.anchors == 0 }
}

// runsWhere lists the pages that hold data, a graph's free ones included, and that pass a test.
// It leaves out every page that holds data of a span that is skipped.
func (rs *ranges) runsWhere(wanted func(*slot) bool, skipped func(*span) bool) (runs []run) {
	for _, a := range rs.arenas {
		for _, r := range a.regions {
			firsts, left := make([]*span, len(r.slots)), make([]bool, len(r.slots))
			for s := r.first; s != nil; s = s.next {
				if s.kind != liveSpan && (!a.reserved || s.kind == holeSpan || s.kind == staleSpan) {
					continue
				}
				skip := skipped(s)
				for i := r.slotOf(s.addr); i <= r.slotOf(s.end()-1); i++ {
					if left[i] = left[i] || skip; firsts[i] == nil {
						firsts[i] = s
					}
				}
			}
			for i, s := range firsts {
				if last := len(runs) - 1; s == nil || left[i] || r.slots[i].page == nil || !wanted(&r.slots[i]) {
					continue
				} else if last >= 0 && runs[last].region == r && runs[last].hi == r.addrOf(i) {
					runs[last].hi = r.addrOf(i + 1)
				} else {
					runs = append(runs, run{span: s, region: r, lo: r.addrOf(i), hi: r.addrOf(i + 1)})
				}
			}
		}
	}
	return runs
}

// reap unmaps the stale addresses whose work is done.
func (rs *ranges) reap() { rs.reapAtMost(math.MaxInt) }

// reapAtMost stops after so many pages, and reports whether it had to.
func (rs *ranges) reapAtMost(pages int) (stopped bool) {
	rs.stale = slices.DeleteFunc(rs.stale, func(s *span) bool {
		if stopped || !s.fence.passed() {
			return false
		}
		r := s.region
		for i := r.slotOf(s.addr); i <= r.slotOf(s.end()-1); i++ {
			if r.slots[i].page == nil {
				continue
			}
			if stopped = pages == 0; stopped || rs.pages.unmapSlot(r, i) != nil {
				return false // the next reap goes on from here
			}
			pages--
		}
		rs.loosen(s)
		return true
	})
	return stopped
}
