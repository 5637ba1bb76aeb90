package alloc

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// A transfer is one page of live data on its way to another page.
type transfer struct {
	region *region
	slot   int
	to     *page
	copied Event
}

// A mapping is a page that belongs under an address, and is not yet usable there.
type mapping struct {
	region *region
	slot   int
	page   *page
	mapped bool
}

// migrate moves the data of runs that no work touches to the other Location,
// as far as there are pages for it, and returns the bytes of the pages moved.
//
// Each page is copied to its successor before the address changes hands, so the
// data is whole on one side or the other whichever call fails.
func (p *pool) migrate(runs []run, to Location) (moved uint64, err error) {
	if err := p.remap(); err != nil {
		return 0, err
	}
	p.ranges.tidy()
	transfers, err := p.planTransfers(runs, to)
	var copyErr, switchErr error
	started := 0
	for i := range transfers {
		// One copy runs while the page before it changes hands. With more in the queue, an
		// H100 makes each mapping wait behind them: 60% of a plain copy's rate against 79%.
		for ; started < min(i+2, len(transfers)) && copyErr == nil && switchErr == nil; started++ {
			copyErr = p.startCopy(&transfers[started])
		}
		t := transfers[i]
		if t.copied == 0 {
			p.pages.putSpare(t.to)
		} else if waitErr := p.finishCopy(t.copied); waitErr != nil {
			p.pages.quarantine = append(p.pages.quarantine, t.to)
			switchErr = waitErr
		} else if switchErr != nil {
			p.pages.putSpare(t.to)
		} else {
			switchErr = p.switchPage(t)
		}
		if t.region.slots[t.slot].page == t.to {
			moved += t.to.class.bytes()
		}
	}
	before := p.host
	for _, r := range runs {
		p.relocated(r)
	}
	p.evicted += above(p.host, before)
	p.restored += above(before, p.host)
	p.ranges.tidy()
	p.notePeaks()
	if err = errors.Join(err, copyErr, switchErr); err != nil {
		return moved, fmt.Errorf("moving live data: %w", err)
	}
	return moved, nil
}

// planTransfers finds a page for as many of the runs' pages as it can, in order.
func (p *pool) planTransfers(runs []run, to Location) (transfers []transfer, err error) {
	var wanted [2]int
	for _, r := range runs {
		for i := r.region.slotOf(r.lo); i < r.region.slotOf(r.hi); i++ {
			if r.region.slots[i].where != to {
				transfers = append(transfers, transfer{region: r.region, slot: i})
				wanted[r.class()]++
			}
		}
	}
	var pages [2][]*page
	for _, class := range sizeClasses {
		pages[class] = p.takeIdle(to, class, wanted[class])
	}
	for _, class := range sizeClasses {
		if err == nil {
			pages[class], err = p.createWithinRoom(pages[class], to, class, wanted[class]-len(pages[class]))
		}
	}
	for i := range transfers {
		if left := &pages[transfers[i].region.arena.class]; len(*left) > 0 {
			transfers[i].to, *left = (*left)[0], (*left)[1:]
		}
	}
	return slices.DeleteFunc(transfers, func(t transfer) bool { return t.to == nil }), err
}

// takeIdle takes up to count cached pages that no work touches.
func (p *pool) takeIdle(where Location, class sizeClass, count int) []*page {
	pages := p.pages.takeSpare(nil, where, class, count)
	if len(pages) == count {
		return pages
	}
	runs := p.ranges.cachedRuns(nil, where, class, fence.passed)
	plainOrder(wire.ToMove, runs)
	for _, r := range runs {
		if len(pages) < count {
			pages = p.ranges.detach(pages, r.top(count-len(pages)))
		}
	}
	p.ranges.reap()
	return pages
}

// createWithinRoom appends up to count new pages, giving up cache of the other size for them.
func (p *pool) createWithinRoom(list []*page, where Location, class sizeClass, count int) ([]*page, error) {
	if count == 0 {
		return list, nil
	}
	room, _ := p.budget.room(where)
	if lacking := int64(class.times(count)) - room; lacking > 0 && p.pages.counts[where].cached[class.other()] > 0 {
		p.releaseCache(release{where: where, size: uint64(lacking), classes: []sizeClass{class.other()}, atLeast: true, forced: true})
		room, _ = p.budget.room(where)
	}
	list, err := p.pages.createPages(list, where, class, min(count, int(max(room, 0)>>class.shift())))
	if errors.Is(err, ErrDriverFull) {
		return list, nil
	}
	return list, err
}

func (p *pool) startCopy(t *transfer) (err error) {
	pg, size := t.to, t.to.class.bytes()
	if pg.window == 0 {
		window, err := p.device.ReserveAddresses(largePage)
		if err != nil {
			return err
		}
		pg.window = window
	}
	if !pg.windowMapped {
		if err := p.device.Map(pg.window, size, pg.handle); err != nil {
			return err
		}
		pg.windowMapped = true
	}
	if !pg.windowOpen {
		if err := p.device.SetAccess(pg.window, size); err != nil {
			return err
		}
		pg.windowOpen = true
	}
	copied, err := p.device.Copy(pg.window, t.region.addrOf(t.slot), size)
	if err == nil {
		t.copied = copied
	}
	return err
}

// finishCopy cannot be cancelled: the page is not safe to use again until the copy is over.
func (p *pool) finishCopy(copied Event) error {
	defer p.device.ReleaseEvent(copied)
	if persist(func() error { return p.device.WaitEvent(context.Background(), copied) }) == nil {
		return nil
	}
	return persist(p.device.Synchronize)
}

// switchPage puts a page that holds the same data under a live address. Whichever page is left over becomes spare.
func (p *pool) switchPage(t transfer) error {
	a, sl, addr := t.region.arena, &t.region.slots[t.slot], t.region.addrOf(t.slot)
	if err := p.device.Unmap(addr, a.class.bytes()); err != nil {
		p.pages.putSpare(t.to)
		return err
	}
	old := sl.page
	mapErr := p.device.Map(addr, a.class.bytes(), t.to.handle)
	if mapErr != nil {
		p.pages.putSpare(t.to)
	} else {
		old.maps--
		t.to.maps++
		if sl.users == 0 {
			p.pages.countFree(a, old.where, -1)
			p.pages.countFree(a, t.to.where, 1)
		}
		sl.page, sl.where, sl.paused = t.to, t.to.where, p.quiet.pausing
		p.pages.putSpare(old)
	}
	p.unmapped = append(p.unmapped, mapping{region: t.region, slot: t.slot, page: sl.page, mapped: mapErr == nil})
	return errors.Join(mapErr, p.remap())
}

// remap makes live pages usable at their addresses. If it fails the data is
// kept, the pool serves nothing, and every later call tries again.
func (p *pool) remap() (err error) {
	for len(p.unmapped) > 0 && err == nil {
		m := &p.unmapped[len(p.unmapped)-1]
		if m.region.slots[m.slot].page == m.page {
			err = persist(func() error { return p.complete(m) })
		}
		if err == nil {
			p.unmapped = p.unmapped[:len(p.unmapped)-1]
		}
	}
	if err != nil {
		return fmt.Errorf("live data is kept but cannot be mapped at its address: %w", err)
	}
	return nil
}

func (p *pool) complete(m *mapping) error {
	addr, size := m.region.addrOf(m.slot), m.page.class.bytes()
	if !m.mapped {
		if err := p.device.Map(addr, size, m.page.handle); err != nil {
			return err
		}
		m.mapped = true
	}
	return p.device.SetAccess(addr, size)
}

// relocated brings the spans over a run up to date with where its pages are.
func (p *pool) relocated(r run) {
	s := r.span
	for s.addr > r.lo {
		s = s.prev
	}
	for ; s != nil && s.addr < r.hi; s = s.next {
		switch {
		case s.end() <= r.lo:
		case s.kind == liveSpan:
			p.recountHost(s)
		default:
			p.ranges.loosen(s)
		}
	}
}

// recountHost works out how much of a live block lies on the host.
func (p *pool) recountHost(s *span) {
	r, end := s.region, s.addr+Ptr(s.asked)
	p.host -= s.host
	s.host, s.spilled = 0, false
	for i := r.slotOf(s.addr); i <= r.slotOf(s.end()-1); i++ {
		if r.slots[i].where == OnHost {
			s.spilled = true
			s.host += above(uint64(min(end, r.addrOf(i+1))), uint64(max(s.addr, r.addrOf(i))))
		}
	}
	p.host += s.host
	p.peakHost = max(p.peakHost, p.host)
}
