package alloc

import (
	"fmt"
	"slices"
)

// A page is one physical allocation. It is in use under one address, or spare, or
// doomed: about to be released. In each case old addresses may still map it.
type page struct {
	handle  Page
	class   sizeClass
	where   Location
	maps    int  // the slots that hold it
	anchors int  // the anchored blocks on it
	doomed  bool // to be released when maps reaches zero
	// window is an address of the page's own, through which live data is copied
	// onto it. It is made at the first copy and kept.
	window       Ptr
	windowMapped bool
	windowOpen   bool
}

// A pageStore has a pool's physical pages, on the device and on the host. The pool's lock guards it.
type pageStore struct {
	*card
	effects *effects
	pinned  *pinnedTotal
	// onRelease is called when a page has gone back to the driver.
	onRelease func()

	counts [2]pageCounts // by Location
	// quarantine holds pages that a copy may still be writing to, until the whole context has been idle.
	quarantine           []*page
	peakHeld, markedHeld uint64 // on the device: ever, and since ResetPeaks
	turnover             Turnover
}

// pageCounts counts the pages of one Location, in bytes.
type pageCounts struct {
	held     uint64
	cached   uint64 // spare, or mapped with no live block
	draining uint64 // doomed
	promised uint64 // to pages that are about to be made; not part of held
	// spare pages are under no address in use, and no queued work touches them.
	spare pageStack
}

// kept is what stays held once the queued work is done.
func (l *pageCounts) kept() uint64 { return l.held - l.draining }

func (l *pageCounts) inUse() uint64 { return l.kept() - l.cached }

// above is a - b, or zero.
func above(a, b uint64) uint64 { return a - min(a, b) }

// promise sets room aside for count pages, which must each be booked or called off.
// It fails if another pool has just taken the host's room, which is hostCap in all.
func (ps *pageStore) promise(where Location, class sizeClass, count int, hostCap uint64) bool {
	if where == OnHost && count > 0 && !ps.pinned.add(class.times(count), hostCap) {
		return false
	}
	ps.counts[where].promised += class.times(count)
	return true
}

func (ps *pageStore) callOff(where Location, class sizeClass, count int) {
	ps.counts[where].promised -= class.times(count)
	if where == OnHost {
		ps.pinned.remove(class.times(count))
	}
}

// book takes in a promised page that the driver has made.
func (ps *pageStore) book(handle Page, where Location, class sizeClass) *page {
	ps.counts[where].promised -= class.bytes()
	ps.counts[where].held += class.bytes()
	ps.effects.created += class.bytes()
	if t := &ps.turnover; where == OnDevice {
		t.PagesMade, t.Made = t.PagesMade+1, t.Made+class.bytes()
		t.PeakPages = max(t.PeakPages, t.pages())
	}
	ps.notePeakHeld()
	return &page{handle: handle, class: class, where: where}
}

// createPages makes count pages, or as many as the driver gives before an error.
func (ps *pageStore) createPages(where Location, class sizeClass, count int, hostCap uint64) (list []*page, err error) {
	if !ps.promise(where, class, count, hostCap) {
		return nil, ErrDriverFull
	}
	for len(list) < count {
		handle, err := ps.device.CreatePage(class.bytes(), where)
		if err != nil {
			ps.callOff(where, class, count-len(list))
			return list, fmt.Errorf("creating a page: %w", err)
		}
		list = append(list, ps.book(handle, where, class))
	}
	return list, nil
}

func (ps *pageStore) putSpare(pages ...*page) {
	for _, pg := range pages {
		ps.counts[pg.where].spare.push(pg)
		ps.counts[pg.where].cached += pg.class.bytes()
	}
}

// takeSpare appends up to count spare pages of one size to list.
func (ps *pageStore) takeSpare(list []*page, where Location, class sizeClass, count int) []*page {
	counts := &ps.counts[where]
	for range min(count, len(counts.spare[class])) {
		list = append(list, counts.spare.pop(class))
		counts.cached -= class.bytes()
	}
	return list
}

// takeChosenSpare takes the spare pages that choose accepts, the largest first.
func (ps *pageStore) takeChosenSpare(where Location, choose func(sizeClass) bool) (list []*page) {
	for _, class := range sizeClasses {
		for len(ps.counts[where].spare[class]) > 0 && choose(class) {
			list = ps.takeSpare(list, where, class, 1)
		}
	}
	return list
}

// doom gives pages back to the driver as soon as no address maps them.
func (ps *pageStore) doom(pages ...*page) {
	for _, pg := range pages {
		ps.condemn(pg)
		ps.releaseIfDue(pg)
	}
}

func (ps *pageStore) condemn(pg *page) {
	pg.doomed = true
	ps.counts[pg.where].draining += pg.class.bytes()
	ps.effects.released += pg.class.bytes()
}

func (ps *pageStore) releaseIfDue(pg *page) {
	if pg.doomed && pg.maps == 0 {
		ps.released(pg, persist(func() error { return ps.releasePage(pg) }))
	}
}

// released books what came of giving a doomed page back.
func (ps *pageStore) released(pg *page, err error) {
	counts := &ps.counts[pg.where]
	counts.draining -= pg.class.bytes()
	if err != nil {
		ps.log.Warn("cannot release a page, which stays cached", "error", err)
		pg.doomed = false
		ps.putSpare(pg)
		return
	}
	if counts.held -= pg.class.bytes(); pg.where == OnHost {
		ps.pinned.remove(pg.class.bytes())
	} else {
		ps.turnover.PagesReleased++
		ps.turnover.Released += pg.class.bytes()
	}
	ps.onRelease()
}

// releasePage touches only the page, so it needs no lock. It can be called again after a failure.
func (ps *pageStore) releasePage(pg *page) error {
	if err := ps.closeWindow(pg); err != nil {
		return err
	}
	return ps.device.ReleasePage(pg.handle)
}

// closeWindow needs no lock either.
func (ps *pageStore) closeWindow(pg *page) error {
	if pg.windowMapped {
		if err := ps.device.Unmap(pg.window, pg.class.bytes()); err != nil {
			return err
		}
		pg.windowMapped, pg.windowOpen = false, false
	}
	if pg.window != 0 {
		if err := ps.device.FreeAddresses(pg.window, largePage); err != nil {
			return err
		}
		pg.window = 0
	}
	return nil
}

// persist tries a call a few times: for those whose failure would leak memory or strand data.
func persist(call func() error) (err error) {
	const tries = 3
	for range tries {
		if err = call(); err == nil {
			break
		}
	}
	return err
}

// A placed page is to be mapped at an address.
type placed struct {
	at   Ptr
	page *page
}

// mapPages puts pages, in the order of their addresses, under the holes of a span that the caller
// has taken. After a failure no page is in use there, and the caller must loosen the span.
func (ps *pageStore) mapPages(r *region, pages []placed) (err error) {
	mapped := 0
	for _, pl := range pages {
		if err = ps.device.Map(pl.at, pl.page.class.bytes(), pl.page.handle); err != nil {
			break
		}
		pl.page.maps++
		r.setPage(r.slotOf(pl.at), pl.page)
		mapped++
	}
	for rest := pages; len(rest) > 0 && err == nil; {
		first, size := rest[0], uint64(0)
		for ; len(rest) > 0 && rest[0].at == first.at+Ptr(size) && rest[0].page.where == first.page.where; rest = rest[1:] {
			size += rest[0].page.class.bytes()
		}
		err = ps.device.SetAccess(first.at, size)
	}
	for _, pl := range pages[:mapped] {
		if i := r.slotOf(pl.at); err == nil {
			ps.countFree(r.arena, &r.slots[i])
		} else if ps.unmapSlot(r, i) != nil {
			r.slots[i].stale = true
		}
	}
	if err != nil {
		return fmt.Errorf("mapping a page: %w", err)
	}
	return nil
}

func (ps *pageStore) unmapSlot(r *region, i int) error {
	pg := r.slots[i].page
	if !r.slots[i].absent {
		if err := ps.device.Unmap(r.addrOf(i), pg.class.bytes()); err != nil {
			return err
		}
	}
	r.clearPage(i)
	pg.maps--
	ps.releaseIfDue(pg)
	return nil
}

func (ps *pageStore) notePeakHeld() {
	ps.peakHeld = max(ps.peakHeld, ps.counts[OnDevice].held)
	ps.markedHeld = max(ps.markedHeld, ps.counts[OnDevice].held)
}

// countFree notes that a mapped page has no live block any more.
func (ps *pageStore) countFree(a *arena, sl *slot) {
	a.free[sl.where&1] += sl.class().bytes()
	if !a.reserved {
		ps.counts[sl.where&1].cached += sl.class().bytes()
	}
}

// countTaken undoes countFree.
func (ps *pageStore) countTaken(a *arena, sl *slot) {
	a.free[sl.where&1] -= sl.class().bytes()
	if !a.reserved {
		ps.counts[sl.where&1].cached -= sl.class().bytes()
	}
}

// endQuarantine makes spare those of the pages that are still in quarantine.
func (ps *pageStore) endQuarantine(pages []*page) {
	ps.quarantine = slices.DeleteFunc(ps.quarantine, func(pg *page) bool {
		over := slices.Contains(pages, pg)
		if over {
			ps.putSpare(pg)
		}
		return over
	})
}
