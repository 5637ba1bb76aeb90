package alloc

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// This file does ahead of time what makes an eviction slow: making host pages, and copying onto them.

// shadows are copies on the host of device pages, made while the program was idle. A page changes only
// through the gate or as a move's successor, whatever blocks lie on it. The pool's lock guards them.
type shadows struct {
	of     map[*page]*page
	passed uint64 // the gate's count when they were begun
	bytes  uint64
}

func (s *shadows) add(original, shadow *page) {
	if s.of == nil {
		s.of = map[*page]*page{}
	}
	s.of[original] = shadow
	s.bytes += shadow.class.bytes()
}

// take returns nil if the page has none.
func (s *shadows) take(original *page) *page {
	shadow := s.of[original]
	if shadow != nil {
		delete(s.of, original)
		s.bytes -= shadow.class.bytes()
	}
	return shadow
}

func (p *pool) dropShadow(original *page) {
	if shadow := p.shadows.take(original); shadow != nil {
		p.pages.putSpare(shadow)
	}
}

func (p *pool) dropShadows() {
	for original := range p.shadows.of {
		p.dropShadow(original)
	}
}

// shadowsHold reports whether the shadows are sure to be current, which takes a shut gate.
func (p *pool) shadowsHold() bool {
	return p.shadows.bytes > 0 && p.latch.still && p.engine.gate.Traffic().Passed == p.shadows.passed
}

// shadow copies live data to the host until size bytes have a shadow. The gate stays as it is.
func (p *pool) shadow(size uint64) error {
	for original := range p.shadows.of {
		if original.doomed {
			p.dropShadow(original)
		}
	}
	passed := p.idleness.passed
	if !p.idleness.idle || p.shadows.bytes >= size || !p.hasHostPages() {
		return nil
	}
	what := move{to: OnHost, shadowOnly: true, noTrade: true, stop: func() bool { return p.disturbed(passed) }}
	runs := p.likelyToMove(OnDevice, size)
	if p.unshadowed(runs) == (pageTally{}) {
		return nil
	}
	if err := p.prepareHostFor(runs, what.stop); err != nil || p.mover.busy() || what.calledOff() {
		return err
	}
	if p.shadows.passed != passed {
		p.dropShadows()
		p.shadows.passed = passed
	}
	_, err := p.withTurn(func() error {
		var noted *note
		what.runs, noted = p.choose(OnHost, size)
		_, err := p.carryOut(what)
		p.advisor.conclude(noted, outcome(err))
		return err
	})
	return err
}

// unshadowed counts the runs' pages that have no shadow.
func (p *pool) unshadowed(runs []run) (count pageTally) {
	for _, r := range runs {
		for _, sl := range r.slots() {
			if p.shadows.of[sl.page] == nil {
				count[sl.class()]++
			}
		}
	}
	return count
}

// cachedOnHost counts the host pages that hold no data.
func (p *pool) cachedOnHost() pageTally {
	count := p.pages.counts[OnHost].spare.tally()
	for _, r := range p.ranges.cachedRuns(OnHost, anyFence) {
		for _, sl := range r.slots() {
			count[sl.class()]++
		}
	}
	return count
}

// prepareHostFor makes the host pages that evicting the runs would need.
func (p *pool) prepareHostFor(runs []run, stop func() bool) error {
	wanted := p.unshadowed(runs)
	if err := p.reclaimHost(wanted.bytes()); err != nil {
		return err
	}
	lacking := wanted.beyond(p.cachedOnHost())
	for _, class := range sizeClasses {
		if err := p.stockHost(class, lacking[class], stop); err != nil {
			return err
		}
	}
	return nil
}

// keepHost makes up to most bytes of host pages towards size bytes of them. A page can only move to one of its own size,
// so those that the live data would need come first, in place of any that it would not. The rest are large.
func (p *pool) keepHost(size, most uint64, stop func() bool) (made bool, err error) {
	host := &p.pages.counts[OnHost]
	if size <= host.inUse() || !p.hasHostPages() {
		return false, nil
	}
	wanted := p.unshadowed(p.likelyToMove(OnDevice, size-host.inUse()+p.shadows.bytes))
	cached := p.cachedOnHost()
	lacking, surplus := wanted.beyond(cached), cached.beyond(wanted)
	if excess := above(host.kept()+min(lacking.bytes(), most), size); lacking != (pageTally{}) && excess > 0 {
		what := release{size: min(excess, lacking.bytes()), atLeast: true}
		unwanted := func(class sizeClass) bool { return surplus.take(class) && what.takes(class) }
		p.releaseUnlocked(p.takeIdle(OnHost, what.wantsMore, unwanted))
	}
	before := host.kept()
	stock := func(class sizeClass, count int) {
		if room := above(min(size, before+most), host.kept()); err == nil {
			err = p.stockHost(class, min(count, class.within(room)), stop)
		}
	}
	for _, class := range slices.Backward(sizeClasses[:]) {
		stock(class, lacking[class])
	}
	stock(large, math.MaxInt)
	return host.kept() > before, err
}

// stockHost adds up to count spare host pages, each ready to be copied onto.
func (p *pool) stockHost(class sizeClass, count int, stop func() bool) error {
	what := move{to: OnHost, noTrade: true, stop: stop}
	for ; count > 0 && p.engine.background.Err() == nil; count-- {
		made, err := p.createForMove(nil, what, class, 1)
		if len(made) == 0 {
			return errors.Join(err, p.errIfClosed())
		}
		p.outside(func() { err = p.mover.openWindow(made[0]) })
		if p.pages.putSpare(made[0]); err != nil {
			return fmt.Errorf("preparing a host page: %w", err)
		}
	}
	return p.errIfClosed()
}
