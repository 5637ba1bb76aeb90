package alloc

import "slices"

// A gap is a range of addresses that lacks pages.
type gap struct {
	lo, hi Ptr
}

func (g gap) size() uint64 { return uint64(g.hi - g.lo) }

func sizeOfGaps(gaps []gap) (size uint64) {
	for _, g := range gaps {
		size += g.size()
	}
	return size
}

// gapOver widens a part of a hole to what the arena's smallest pages can cover.
func (a *arena) gapOver(lo, hi Ptr) gap {
	step := Ptr(a.least.bytes())
	return gap{lo: lo / step * step, hi: (hi + step - 1) / step * step}
}

// gaps lists what a spot lacks, from the bottom up.
func (s *spot) gaps() (list []gap) {
	a := s.region.arena
	s.each(func(hole *span) {
		if hole.kind != holeSpan {
			return
		}
		g := a.gapOver(max(hole.addr, s.lo), min(hole.end(), s.hi))
		if a.ownEdges && g.lo < s.lo && g.size() > smallPage {
			list = append(list, gap{lo: g.lo, hi: g.lo + smallPage})
			g.lo += smallPage
		}
		if a.ownEdges && g.hi > s.hi && g.size() > smallPage {
			list = append(list, gap{lo: g.lo, hi: g.hi - smallPage})
			g.lo = g.hi - smallPage
		}
		list = append(list, g)
	})
	return list
}

// wholeGaps is gaps with the last one widened to whole large pages, or nil if the addresses after the spot are taken.
func (s *spot) wholeGaps() []gap {
	a := s.region.arena
	var last *span
	s.each(func(under *span) { last = under })
	if !a.ownEdges || last.kind != holeSpan {
		return nil
	}
	whole := a.gapOver(max(last.addr, s.lo), s.hi)
	if whole.hi = whole.lo + Ptr(large.roundUp(whole.size())); whole.hi > last.end() {
		return nil
	}
	return append(slices.DeleteFunc(s.gaps(), func(g gap) bool { return g.lo >= whole.lo }), whole)
}

// cutGaps divides gaps after size bytes.
func cutGaps(gaps []gap, size uint64) (first, rest []gap) {
	for _, g := range gaps {
		cut := g.lo + Ptr(min(size, g.size()))
		size -= uint64(cut - g.lo)
		switch cut {
		case g.hi:
			first = append(first, g)
		case g.lo:
			rest = append(rest, g)
		default:
			first, rest = append(first, gap{lo: g.lo, hi: cut}), append(rest, gap{lo: cut, hi: g.hi})
		}
	}
	return first, rest
}

// A layout fills gaps with pages, each from the bottom up.
type layout struct {
	arena *arena
	gaps  []gap // what is left of them
	tiles []tile
}

// A tile is the place for a page of one size.
type tile struct {
	at    Ptr
	class sizeClass
}

// snuggest is the smallest gap that holds a page, or nil.
func (l *layout) snuggest(class sizeClass) (best *gap) {
	if class < l.arena.least || class > l.arena.most {
		return nil
	}
	for i := range l.gaps {
		if g := &l.gaps[i]; g.size() >= class.bytes() && (best == nil || g.size() < best.size()) {
			best = g
		}
	}
	return best
}

// put lays a page at the bottom of a gap that holds it.
func (l *layout) put(g *gap, class sizeClass) {
	l.tiles = append(l.tiles, tile{g.lo, class})
	g.lo += Ptr(class.bytes())
}

// complete fills what is left with the fewest pages of at most the given size, and counts those.
func (l *layout) complete(most sizeClass) (added pageTally) {
	for i := range l.gaps {
		for g := &l.gaps[i]; g.size() > 0; {
			class := max(l.arena.least, min(classWithin(g.size()), l.arena.most, most))
			l.put(g, class)
			added[class]++
		}
	}
	return added
}
