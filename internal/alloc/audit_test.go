package alloc

import (
	"errors"
	"fmt"
)

// Audit works every figure of every pool out afresh from the spans and the page tables.
func (e *Engine) Audit() error {
	var errs []error
	var pinned, counted uint64
	e.peek(AllDevices, func(p *pool) bool {
		pinned, counted = pinned+p.pages.counts[OnHost].held, e.pinned.bytes() // under the lock, as others may be allocating
		if p.device != nil {
			errs = append(errs, p.audit())
		}
		return false
	})
	if counted != pinned && !e.closed.Load() {
		errs = append(errs, fmt.Errorf("the pools have %d of host pages, counted as %d", pinned, counted))
	}
	return errors.Join(errs...)
}

// LaneCount is how many streams a pool keeps a record of.
func (e *Engine) LaneCount(device int) (count int) {
	e.peek(device, func(p *pool) bool {
		p.fences.eachLane(func(*lane) { count++ })
		return true
	})
	return count
}

type audit struct {
	errs                         []error
	live, host                   uint64
	blocks, stale, frozen, filed int
	maps                         map[*page]int
	owned                        map[*page]bool
	cached                       [2]uint64
}

func (a *audit) check(ok bool, format string, args ...any) {
	if !ok && len(a.errs) < 5 {
		a.errs = append(a.errs, fmt.Errorf(format, args...))
	}
}

func (p *pool) audit() error {
	a := &audit{maps: map[*page]int{}, owned: map[*page]bool{}}
	a.check(!p.mover.busy(), "a move is in flight")
	a.check(p.pages.counts[OnDevice].promised+p.pages.counts[OnHost].promised == 0, "pages are promised")
	a.check(len(p.ranges.loose) == 0, "%d spans are loose", len(p.ranges.loose))
	indexed := 0
	for _, arena := range p.ranges.allArenas() {
		var free [2]uint64
		for _, r := range arena.regions {
			a.region(p, r, &free)
		}
		a.check(free == arena.free, "an arena counts %v free pages and has %v", arena.free, free)
		count := func(x *index) { x.each(0, func(*span) { indexed++ }) }
		count(arena.holes)
		for where := OnDevice; where <= OnHost; where++ {
			arena.eachIndex(where, count)
			if !arena.reserved {
				a.cached[where] += free[where]
			}
		}
	}
	a.check(indexed == a.filed, "the indexes hold %d spans and the regions %d", indexed, a.filed)
	a.check(a.blocks == p.ranges.blocks.count, "%d live spans, %d in the table", a.blocks, p.ranges.blocks.count)
	a.check(a.stale == len(p.ranges.stale), "%d stale spans, %d listed", a.stale, len(p.ranges.stale))
	a.check(a.live == p.live && a.host == p.host, "live %d and host %d, counted as %d and %d", a.live, a.host, p.live, p.host)
	a.check(a.frozen == len(p.ranges.frozen), "%d frozen spans, %d listed", a.frozen, len(p.ranges.frozen))
	var byClient uint64
	for _, t := range p.accounts.clients.all {
		byClient += t.live
	}
	a.check(byClient == p.live, "the clients add up to %d of %d", byClient, p.live)
	a.pages(p)
	a.census(p)
	return errors.Join(a.errs...)
}

func (a *audit) region(p *pool, r *region, free *[2]uint64) {
	users := make([]uint16, len(r.slots))
	at := r.base
	for s := r.first; s != nil; s = s.next {
		a.check(s.addr == at && s.size > 0 && (s.next == nil || s.next.prev == s), "the spans break at %#x", at)
		at = s.end()
		a.check(r.spanAt(s.addr) == s && r.spanAt(at-1) == s, "span %#x cannot be found", s.addr)
		switch s.kind {
		case liveSpan:
			a.blocks++
			a.live += s.asked
			a.host += s.host
			_, found := p.ranges.blocks.find(s.addr)
			a.check(found == s && s.index == nil && !s.moving && s.asked <= s.size, "block %#x is misfiled", s.addr)
			for i := range s.slots() {
				users[i]++
				a.check((r.slots[i].page != nil || s.marks&discarded != 0) && !r.slots[i].stale, "block %#x lacks a page", s.addr)
				a.check(!r.slots[i].absent || p.latch.held, "block %#x is unmapped with the gate open", s.addr)
			}
		case staleSpan:
			a.stale++
		case frozenSpan:
			a.frozen++
			under := r.slots[r.slotOf(s.addr)]
			a.check(under.page == nil && under.users > 0, "free span %#x is frozen for no reason", s.addr)
		default:
			a.filed++
			kind, size := r.backing(s.addr, s.size)
			a.check(kind == s.kind && size == s.size && s.index != nil, "free span %#x is of kind %d over %d", s.addr, s.kind, kind)
		}
	}
	a.check(at == r.base+Ptr(r.size), "the spans end at %#x", at)
	for i, sl := range r.slots {
		a.check(sl.users == users[i] && sl.state == settled, "page %#x counts %d users and has %d", r.addrOf(i), sl.users, users[i])
		for back := 1; back <= int(sl.reach); back++ {
			a.check(r.slots[i+back] == slot{reach: int8(-back)}, "page %#x overlaps another", r.addrOf(i))
		}
		if sl.page == nil {
			a.check(sl.reach == 0 || sl.users > 0 || r.after(r.slotOf(r.addrOf(i))) > i && sl.reach < 0, "slot %#x is left over", r.addrOf(i))
			continue
		}
		a.check(sl.class() == sl.page.class && sl.class() >= r.arena.least && sl.class() <= r.arena.most, "page %#x has the wrong size", r.addrOf(i))
		if a.maps[sl.page]++; sl.stale {
			continue
		}
		a.own(sl.page)
		if sl.users == 0 {
			free[sl.where] += sl.class().bytes()
		}
	}
}

func (a *audit) own(pg *page) {
	a.check(!a.owned[pg] && !pg.doomed, "page %d has two owners", pg.handle)
	a.owned[pg] = true
	a.maps[pg] += 0
}

func (a *audit) pages(p *pool) {
	for _, pg := range p.shadows.of {
		a.own(pg)
	}
	for _, pg := range p.pages.quarantine {
		a.own(pg)
	}
	for where := range p.pages.counts {
		for _, class := range sizeClasses {
			for _, pg := range p.pages.counts[where].spare[class] {
				a.own(pg)
				a.cached[where] += class.bytes()
			}
		}
	}
	var held, draining [2]uint64
	for pg, maps := range a.maps {
		a.check(maps == pg.maps, "page %d counts %d mappings and has %d", pg.handle, pg.maps, maps)
		a.check(a.owned[pg] || pg.doomed, "page %d is lost", pg.handle)
		held[pg.where] += pg.class.bytes()
		if pg.doomed {
			draining[pg.where] += pg.class.bytes()
		}
	}
	for where, counts := range p.pages.counts {
		a.check(counts.held == held[where] && counts.draining == draining[where] && counts.cached == a.cached[where],
			"location %d: held %d, draining %d and cached %v are counted as %d, %d and %v",
			where, held[where], draining[where], a.cached[where], counts.held, counts.draining, counts.cached)
	}
}

// ErrCaptureGoingOn is for tests in which one thread captures while another pauses.
var ErrCaptureGoingOn = errCaptureGoingOn
