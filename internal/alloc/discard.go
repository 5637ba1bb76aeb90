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
		for i := r.region.slotOf(r.lo); i < r.region.slotOf(r.hi); i++ {
			before := r.region.slots[i]
			if err := persist(func() error { return p.pages.unmapSlot(r.region, i) }); err != nil {
				return freed, fmt.Errorf("unmapping a page: %w", err)
			}
			r.region.slots[i].users = before.users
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

// A gap is a slot of a discarded block that has no page.
type gap struct {
	region *region
	slot   int
}

func (p *pool) gaps(tag string, class sizeClass) (gaps []gap) {
	seen := map[gap]bool{}
	for _, s := range p.discardedBlocks(tag) {
		r := s.region
		for i := r.slotOf(s.addr); i <= r.slotOf(s.end()-1) && r.arena.class == class; i++ {
			if g := (gap{r, i}); r.slots[i].page == nil && !seen[g] {
				gaps, seen[g] = append(gaps, g), true
			}
		}
	}
	return gaps
}

// refill gives a tag's discarded blocks pages, on the host where the card has no room, and clears them.
// After an error they are all still discarded. The caller has the turn.
func (p *pool) refill(tag string) error {
	if len(p.discardedBlocks(tag)) == 0 {
		return nil
	}
	var err error
	var lacking uint64
	for _, class := range sizeClasses {
		for _, where := range [...]Location{OnDevice, OnHost} {
			if err == nil && (where == OnDevice || p.hostTotal != 0) {
				err = p.fillGaps(tag, class, where)
			}
		}
	}
	for _, class := range sizeClasses {
		lacking += class.times(len(p.gaps(tag, class)))
	}
	blocks := p.discardedBlocks(tag)
	if err == nil && lacking > 0 {
		return p.outOfMemory(&request{Request: Request{Size: lacking}}, &shortfall{cause: wire.CauseCard, bytes: lacking})
	}
	if err == nil {
		err = p.clear(blocks)
	}
	return p.named(err)
}

func (p *pool) fillGaps(tag string, class sizeClass, where Location) error {
	count := len(p.gaps(tag, class))
	pages := p.takeIdle(where, class, count)
	pages, err := p.createForMove(pages, move{to: where, forPause: where == OnHost}, class, count-len(pages))
	// The lock was let go, so blocks may have been freed.
	for _, g := range p.gaps(tag, class) {
		if len(pages) == 0 || err != nil || p.closed {
			break
		}
		pg := pages[0]
		pg.maps++
		pages = pages[1:]
		sl := &g.region.slots[g.slot]
		sl.page, sl.where, sl.paused = pg, where, where == OnHost
		p.mover.unmapped = append(p.mover.unmapped, mapping{region: g.region, slot: g.slot, addr: g.region.addrOf(g.slot), page: pg})
		err = p.mover.remap()
	}
	p.pages.putSpare(pages...)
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
