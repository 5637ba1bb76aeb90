package alloc

import (
	"context"
	"errors"
	"fmt"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// A discarded block keeps its addresses, and loses the pages that no other kind of block shares.
// Such a slot has users and no page, so the free spans over it are frozen.

// discard drops the contents of a tag's blocks. The caller has the turn, and no work touches them.
func (p *pool) discard(tag string) error {
	if _, can := p.device.(gpu.Zeroer); !can {
		return errors.New("cannot discard: this device cannot clear memory")
	}
	blocks := p.blocksTagged(tag)
	for _, s := range blocks {
		if s.marks&anchored != 0 {
			return invalid.Errorf("cannot discard the tag %q: a block of it is anchored, since another process or device may use it", tag)
		}
	}
	if err := p.mover.remap(); err != nil {
		return err
	}
	p.record(Step{Kind: StepPause, Tag: tag, Discard: true})
	for _, s := range blocks {
		s.marks |= discarded
	}
	// A graph's replay may use the free spans between its blocks. They have no tag, so their pages stay.
	runs := p.ranges.runsWhere(func(*slot) bool { return true }, func(s *span) bool { return !s.hasTag(tag) })
	freed, err := p.takePages(runs)
	for _, s := range blocks {
		p.recountHost(s)
	}
	p.ranges.tidy()
	for where, bytes := range freed {
		keep := above(p.pages.counts[where].kept(), bytes)
		p.releaseInTurns(Location(where), max(keep, [...]uint64{OnDevice: p.floor(), OnHost: p.hostToKeep()}[where]))
	}
	return err
}

// takePages unmaps the runs' pages and makes them spare. It returns their bytes, by Location.
func (p *pool) takePages(runs []run) (freed [2]uint64, err error) {
	for _, r := range runs {
		r.eachSpan(func(s *span) {
			if s.kind != liveSpan && s.kind != frozenSpan {
				p.ranges.loosen(s)
			}
		})
		for i, sl := range r.slots() {
			before := *sl
			if err := persist(func() error { return p.pages.unmapSlot(r.region, i) }); err != nil {
				return freed, fmt.Errorf("unmapping a page: %w", err)
			}
			r.region.setPage(i, before.page)
			*sl = slot{users: before.users, reach: before.reach} // the page that it gets back must be of this size
			p.pages.putSpare(before.page)
			freed[before.where] += before.page.class.bytes()
		}
	}
	return freed, nil
}

func (p *pool) discardedBlocks(tag string) (blocks []*span) {
	for _, s := range p.blocksTagged(tag) {
		if s.marks&discarded != 0 {
			blocks = append(blocks, s)
		}
	}
	return blocks
}

// A vacancy is the place of a discarded page.
type vacancy struct {
	region *region
	slot   int
}

func (p *pool) vacancies(tag string) (list []vacancy, sizes pageTally) {
	seen := map[vacancy]bool{}
	for _, s := range p.discardedBlocks(tag) {
		for i, sl := range s.slots() {
			if v := (vacancy{s.region, i}); sl.page == nil && !seen[v] {
				list, seen[v] = append(list, v), true
				sizes[sl.class()]++
			}
		}
	}
	return list, sizes
}

// refill gives a tag's discarded blocks pages, on the host where the card has no room, and clears them.
// After an error they are all still discarded. The caller has the turn.
func (p *pool) refill(tag string) error {
	if len(p.discardedBlocks(tag)) == 0 {
		return nil
	}
	err := p.fillVacancies(tag, OnDevice)
	if err == nil && p.hostTotal != 0 {
		err = p.fillVacancies(tag, OnHost)
	}
	_, left := p.vacancies(tag)
	lacking := left.bytes()
	blocks := p.discardedBlocks(tag)
	if err == nil && lacking > 0 {
		return p.outOfMemory(&request{Request: Request{Size: lacking}}, &shortfall{cause: wire.CauseCard, bytes: lacking})
	}
	if err == nil {
		err = p.clear(blocks)
	}
	return p.named(err)
}

func (p *pool) fillVacancies(tag string, where Location) error {
	_, wanted := p.vacancies(tag)
	pages, err := p.pagesFor(move{to: where, forPause: where == OnHost}, wanted)
	p.reapInTurns()
	vacancies, _ := p.vacancies(tag) // the lock was let go, so blocks may have been freed
	for _, v := range vacancies {
		if err != nil || p.closed {
			break
		}
		sl := &v.region.slots[v.slot]
		if pg := pages.pop(sl.class()); pg != nil {
			pg.maps++
			sl.page, sl.where, sl.paused = pg, where, where == OnHost
			p.mover.unmapped = append(p.mover.unmapped, mapping{region: v.region, slot: v.slot, addr: v.region.addrOf(v.slot), page: pg})
			err = p.mover.remap()
		}
	}
	for _, left := range pages {
		p.pages.putSpare(left...)
	}
	for _, s := range p.discardedBlocks(tag) {
		p.recountHost(s)
	}
	p.ranges.thaw()
	p.notePeaks()
	return errors.Join(err, p.errIfClosed())
}

// clear keeps the lock while it waits: a block that was freed meanwhile could be another's before it is cleared.
func (p *pool) clear(blocks []*span) error {
	p.dropShadows()
	if err := p.mover.mapAbsent(); err != nil {
		return err
	}
	zeroer, _ := p.device.(gpu.Zeroer) // discard has checked
	for _, s := range blocks {
		cleared, err := zeroer.Zero(s.addr, s.size)
		if err == nil {
			err = persist(func() error { return p.device.WaitEvent(context.Background(), cleared) })
			p.device.ReleaseEvent(cleared)
		}
		if err != nil {
			return fmt.Errorf("clearing a discarded block: %w", err)
		}
	}
	for _, s := range blocks {
		s.marks &^= discarded
		p.census.note(s)
	}
	return nil
}
