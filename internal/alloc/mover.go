package alloc

import (
	"context"
	"errors"
	"fmt"
)

// A pageState is how far the data under one address is on its way to another page.
// It goes settled, claimed, copying, shadowed, switching and settled again, on the
// device or on the host. Until switching, the old page has the data and the address.
type pageState uint8

const (
	settled   pageState = iota
	claimed             // no block may land on it, and it is not cache even if its blocks are freed
	copying             // the copy to its successor is queued
	shadowed            // both pages hold the data
	switching           // the address is changing hands, and may be mapped to neither
)

// The mover has the one move that a pool may have in flight. The pool's lock guards
// it, and is let go for every driver call of a move.
type mover struct {
	*card
	pages  *pageStore
	ranges *ranges

	// done is nil unless some thread has the turn to move, and is closed when that ends.
	done      chan struct{}
	transfers []transfer
	blocks    []*span // those that were live over claimed pages; freeing one clears span.moving
	// unmapped are live pages that a failed move left out of reach.
	unmapped []mapping
	// anyAbsent is set once a move has left pages unmapped on purpose.
	anyAbsent bool
}

// A transfer is one page of live data on its way to another page. Only the
// thread that has the turn touches it, so that needs no lock.
type transfer struct {
	region   *region
	slot     int
	addr     Ptr
	from, to *page
	copied   Event
	// absent is set if from is not mapped at addr, and hasData if to is its shadow.
	absent, hasData bool
}

// entry must not be kept while the lock is let go: a region's slots move when it grows.
func (t *transfer) entry() *slot { return &t.region.slots[t.slot] }

// A mapping is a page that belongs under an address, and is not yet usable there.
type mapping struct {
	region *region
	slot   int
	addr   Ptr
	page   *page
	mapped bool
	absent bool // left unmapped on purpose
}

func (m *mover) busy() bool { return m.done != nil }

// claim makes a transfer of each of the runs' pages that is not at its destination yet.
func (m *mover) claim(runs []run, to Location) {
	for _, r := range runs {
		for i, sl := range r.slots() {
			if sl.page == nil || sl.where == to || sl.state != settled || sl.page.anchors > 0 {
				continue
			}
			sl.state = claimed
			if sl.users++; sl.users == 1 {
				m.pages.countTaken(r.region.arena, sl)
			}
			m.transfers = append(m.transfers, transfer{region: r.region, slot: i, addr: r.region.addrOf(i), from: sl.page, absent: sl.absent})
		}
		r.eachSpan(func(s *span) {
			if s.kind == frozenSpan {
				return // it is listed as such
			}
			if s.kind != liveSpan {
				m.ranges.loosen(s)
			} else if !s.moving {
				s.moving = true
				m.blocks = append(m.blocks, s)
			}
		})
	}
	m.ranges.tidy()
}

// abandoned reports whether every block on a claimed page has been freed, so that it need not move.
func (t *transfer) abandoned() bool { return t.entry().users == 1 && !t.region.arena.reserved }

// release ends every claim, and returns the claimed blocks that are still live.
func (m *mover) release() (blocks []*span) {
	for i := range m.transfers {
		t := &m.transfers[i]
		sl := t.entry()
		sl.state = settled
		if sl.users--; sl.users == 0 {
			m.pages.countFree(t.region.arena, sl)
		}
	}
	for _, s := range m.blocks {
		if s.moving {
			s.moving = false
			blocks = append(blocks, s)
		}
	}
	m.transfers, m.blocks = nil, nil
	m.ranges.thaw()
	return blocks
}

// openWindow needs no lock, for a page that is the caller's alone.
func (m *mover) openWindow(pg *page) error {
	size := pg.class.bytes()
	if pg.window == 0 {
		window, err := m.device.ReserveAddresses(largePage)
		if err != nil {
			return err
		}
		pg.window = window
	}
	if !pg.windowMapped {
		if err := m.device.Map(pg.window, size, pg.handle); err != nil {
			return err
		}
		pg.windowMapped = true
	}
	if !pg.windowOpen {
		if err := m.device.SetAccess(pg.window, size); err != nil {
			return err
		}
		pg.windowOpen = true
	}
	return nil
}

// startCopy needs no lock.
func (m *mover) startCopy(t *transfer) error {
	if err := m.openWindow(t.to); err != nil {
		return err
	}
	source := t.addr
	if t.absent {
		source = t.from.window // it was copied onto through that
	}
	copied, err := m.device.Copy(t.to.window, source, t.to.class.bytes())
	if err == nil {
		t.copied = copied
	}
	return err
}

// finishCopy needs no lock. It cannot be cancelled: the page is not safe to use again until the copy is over.
func (m *mover) finishCopy(t *transfer) error {
	defer m.device.ReleaseEvent(t.copied)
	return persist(func() error { return m.device.WaitEvent(context.Background(), t.copied) })
}

// switchPage needs no lock. It puts the successor under the address, or failing that the old
// page back, and returns which. Unless usable, that mapping is still to be completed.
func (m *mover) switchPage(t *transfer, leaveAbsent bool) (now mapping, usable bool, err error) {
	now = mapping{region: t.region, slot: t.slot, addr: t.addr, page: t.from}
	size := t.to.class.bytes()
	if !t.absent {
		if err := m.device.Unmap(t.addr, size); err != nil {
			return now, true, err
		}
	}
	if leaveAbsent {
		now.page, now.absent = t.to, true
		return now, true, nil
	}
	if err = m.device.Map(t.addr, size, t.to.handle); err == nil {
		now.page, now.mapped = t.to, true
	}
	incomplete := m.complete(&now)
	return now, incomplete == nil, errors.Join(err, incomplete)
}

// switched books what switchPage did. Whichever page is left over becomes spare.
func (m *mover) switched(t *transfer, now mapping, usable bool) {
	sl := t.entry()
	sl.absent, m.anyAbsent = now.absent, m.anyAbsent || now.absent
	if now.page == t.to {
		t.from.maps--
		t.to.maps++
		sl.page, sl.where = t.to, t.to.where
		m.pages.putSpare(t.from)
	} else {
		m.pages.putSpare(t.to)
	}
	if !usable {
		m.unmapped = append(m.unmapped, now)
	}
}

// mapAbsent is remap for the pages that moves left unmapped too. None of them may be claimed.
func (m *mover) mapAbsent() error {
	if m.anyAbsent {
		m.ranges.eachSlot(func(r *region, i int) {
			if sl := &r.slots[i]; sl.absent && !sl.stale {
				sl.absent = false
				m.unmapped = append(m.unmapped, mapping{region: r, slot: i, addr: r.addrOf(i), page: sl.page})
			}
		})
		m.anyAbsent = false
	}
	return m.remap()
}

// remap makes live pages usable at their addresses. If it fails the data is
// kept, the pool serves nothing, and every later call tries again.
func (m *mover) remap() error {
	for len(m.unmapped) > 0 {
		last := &m.unmapped[len(m.unmapped)-1]
		if last.region.slots[last.slot].page == last.page {
			if err := m.complete(last); err != nil {
				return err
			}
		}
		m.unmapped = m.unmapped[:len(m.unmapped)-1]
	}
	return nil
}

func (m *mover) complete(what *mapping) error {
	size := what.page.class.bytes()
	err := persist(func() error {
		if !what.mapped {
			if err := m.device.Map(what.addr, size, what.page.handle); err != nil {
				return err
			}
			what.mapped = true
		}
		return m.device.SetAccess(what.addr, size)
	})
	if err != nil {
		return fmt.Errorf("live data is kept but cannot be mapped at its address: %w", err)
	}
	return nil
}
