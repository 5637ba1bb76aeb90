package alloc

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// A page is one physical allocation. It is under one address that is in use,
// or spare, or doomed. Whichever it is, stale addresses may still map it.
type page struct {
	handle Page
	class  sizeClass
	where  Location
	maps   int  // the slots that hold it
	doomed bool // to be released when maps reaches zero
	// window is an address of the page's own, through which live data is copied
	// onto it. It is made at the first copy and kept.
	window       Ptr
	windowMapped bool
	windowOpen   bool
}

// A ledger counts the pages of one Location, in bytes.
type ledger struct {
	held     uint64
	cached   [2]uint64 // by sizeClass: spare, or mapped with no live block
	draining uint64    // doomed
	// spare pages are under no address in use, and no queued work touches them.
	spare [2][]*page
}

func (l *ledger) cachedBytes() uint64 { return l.cached[small] + l.cached[large] }

// kept is what stays held once the queued work is done.
func (l *ledger) kept() uint64 { return l.held - l.draining }

func (l *ledger) inUse() uint64 { return l.kept() - l.cachedBytes() }

// above is a - b, or zero.
func above(a, b uint64) uint64 { return a - min(a, b) }

func (p *pool) limitBytes() uint64 {
	return units.LimitBytes(p.limit.Bytes, p.limit.Share, p.info.Total)
}

// allowance is the most that the pool may hold on the device, and who says so.
func (p *pool) allowance() (uint64, wire.Cause) {
	most, cause := p.info.Total, wire.CauseCard
	if limit := p.limitBytes(); limit != 0 && above(limit, p.charged) < most {
		most, cause = above(limit, p.charged), wire.CauseLimit
	}
	if p.plan.Ceiling != 0 && p.plan.Ceiling < most {
		most, cause = p.plan.Ceiling, wire.CauseCeiling
	}
	return most, cause
}

func (p *pool) excess() uint64 {
	most, _ := p.allowance()
	return above(p.books[OnDevice].kept(), most)
}

// room is how much more the pool may create, below zero if it holds too much, and what bounds it.
func (p *pool) room(where Location) (int64, wire.Cause) {
	if where == OnHost {
		room := int64(p.hostSpare())
		if p.plan.HostCeiling != 0 && !p.pausing {
			room = min(room, int64(min(p.plan.HostCeiling, p.hostTotal))-int64(p.books[OnHost].held))
		}
		return room, wire.CauseHost
	}
	most, cause := p.allowance()
	room := int64(most) - int64(p.books[OnDevice].held)
	if free := int64(p.cardFree()); free < room {
		return free, wire.CauseCard
	}
	return room, cause
}

// cardFree is what nobody holds on the card. If the driver does not say, creating pages will tell.
func (p *pool) cardFree() uint64 {
	ours := p.books[OnDevice].held + p.charged
	free, err := p.device.FreeMemory()
	if err != nil {
		return above(p.info.Total, ours)
	}
	if outside := above(p.info.Total, free+ours); outside != p.outside {
		p.outside = outside
		p.record(Step{Kind: StepOutside, Size: outside})
	}
	return free
}

// hostSpare is how much more host memory can be pinned. Pinned memory cannot be
// swapped out, so a sixteenth is left for the process to live on.
func (p *pool) hostSpare() uint64 {
	if p.hostTotal == 0 {
		return 0
	}
	total, available, err := p.device.HostMemory()
	if err != nil {
		return 0
	}
	return min(above(available, total/16), above(total-total/16, p.books[OnHost].held))
}

// hasHostPages says once if the answer is no.
func (p *pool) hasHostPages() bool {
	if p.hostTotal == 0 && !p.warnedOfNoHost {
		p.warnedOfNoHost = true
		p.log.Warn("this driver cannot back device addresses with host memory, so nothing is evicted")
	}
	return p.hostTotal != 0
}

// createPages appends count new pages to list, or as many as the driver gives before an error.
func (p *pool) createPages(list []*page, where Location, class sizeClass, count int) ([]*page, error) {
	for range count {
		handle, err := p.device.CreatePage(class.bytes(), where)
		if err != nil {
			return list, fmt.Errorf("creating a page: %w", err)
		}
		list = append(list, &page{handle: handle, class: class, where: where})
		p.books[where].held += class.bytes()
		p.created += class.bytes()
		p.notePeakHeld()
	}
	return list, nil
}

func (p *pool) putSpare(pages ...*page) {
	for _, pg := range pages {
		books := &p.books[pg.where]
		books.spare[pg.class] = append(books.spare[pg.class], pg)
		books.cached[pg.class] += pg.class.bytes()
	}
}

// takeSpare appends up to count spare pages to list.
func (p *pool) takeSpare(list []*page, where Location, class sizeClass, count int) []*page {
	books := &p.books[where]
	spare := books.spare[class]
	left := max(0, len(spare)-count)
	list = append(list, spare[left:]...)
	books.cached[class] -= class.times(len(spare) - left)
	books.spare[class] = slices.Delete(spare, left, len(spare))
	return list
}

// doom gives pages back to the driver as soon as no address maps them.
func (p *pool) doom(pages ...*page) {
	for _, pg := range pages {
		pg.doomed = true
		p.books[pg.where].draining += pg.class.bytes()
		p.released += pg.class.bytes()
		p.releaseIfDue(pg)
	}
}

func (p *pool) releaseIfDue(pg *page) {
	if !pg.doomed || pg.maps > 0 {
		return
	}
	books := &p.books[pg.where]
	books.draining -= pg.class.bytes()
	if err := persist(func() error { return p.releasePage(pg) }); err != nil {
		p.log.Warn("cannot release a page, which stays cached", "error", err)
		pg.doomed = false
		p.putSpare(pg)
		return
	}
	books.held -= pg.class.bytes()
	p.wakeSleepers()
}

// releasePage can be called again after a failure.
func (p *pool) releasePage(pg *page) error {
	if pg.windowMapped {
		if err := p.device.Unmap(pg.window, pg.class.bytes()); err != nil {
			return err
		}
		pg.windowMapped, pg.windowOpen = false, false
	}
	if pg.window != 0 {
		if err := p.device.FreeAddresses(pg.window, largePage); err != nil {
			return err
		}
		pg.window = 0
	}
	return p.device.ReleasePage(pg.handle)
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

// mapPages puts pages under the empty slots of a span that the caller has
// taken, in order. After a failure no page is in use there, and the caller must
// loosen the span.
func (p *pool) mapPages(s *span, pages []*page) error {
	r, class := s.region, s.region.arena.class
	r.extendTo(s.end())
	filled := make([]int, 0, len(pages))
	var err error
	for i := r.slotOf(s.addr); len(filled) < len(pages) && err == nil; i++ {
		if r.slots[i].page != nil {
			continue
		}
		pg := pages[len(filled)]
		if err = p.device.Map(r.addrOf(i), class.bytes(), pg.handle); err == nil {
			pg.maps++
			r.slots[i] = slot{page: pg, where: pg.where}
			filled = append(filled, i)
		}
	}
	for rest := filled; len(rest) > 0 && err == nil; {
		n := 1
		for n < len(rest) && rest[n] == rest[0]+n && r.slots[rest[n]].where == r.slots[rest[0]].where {
			n++
		}
		err = p.device.SetAccess(r.addrOf(rest[0]), class.times(n))
		rest = rest[n:]
	}
	for _, i := range filled {
		if err == nil {
			p.countFree(r.arena, r.slots[i].where, 1)
		} else if p.unmapSlot(r, i) != nil {
			r.slots[i].stale = true
		}
	}
	if err != nil {
		return fmt.Errorf("mapping a page: %w", err)
	}
	return nil
}

func (p *pool) unmapSlot(r *region, i int) error {
	pg := r.slots[i].page
	if err := p.device.Unmap(r.addrOf(i), pg.class.bytes()); err != nil {
		return err
	}
	r.slots[i] = slot{}
	pg.maps--
	p.releaseIfDue(pg)
	return nil
}

// stock adds up to size bytes of new pages to an arena's cache, as room allows.
func (p *pool) stock(a *arena, size uint64) {
	if size < a.class.bytes() {
		return
	}
	room, _ := p.room(OnDevice)
	count := int(min(size, uint64(max(room, 0))) >> a.class.shift())
	pages, err := p.createPages(nil, OnDevice, a.class, count)
	if len(pages) > 0 {
		err = errors.Join(err, p.mapAsCache(a, pages))
	}
	if err != nil && !errors.Is(err, ErrDriverFull) {
		p.log.Warn("cannot add to the cache", "error", err)
	}
}

// mapAsCache maps new pages at the start of the largest hole, so that they extend what is there.
func (p *pool) mapAsCache(a *arena, pages []*page) (err error) {
	p.tidy()
	size := a.class.times(len(pages))
	var hole *span
	a.holes.each(size, func(s *span) {
		if s.size >= size && (hole == nil || s.size > hole.size) {
			hole = s
		}
	})
	if hole == nil {
		hole, err = p.addRegion(a, size)
	}
	if err == nil {
		s := p.take(hole, hole.addr, hole.addr+Ptr(size))
		s.used, s.usedAt = p.sequence, p.now
		err = p.mapPages(s, pages)
		p.loosen(s)
	}
	if err != nil {
		p.doom(pages...)
	}
	return err
}
