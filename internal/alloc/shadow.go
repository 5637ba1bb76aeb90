package alloc

import (
	"errors"
	"fmt"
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
	if p.unshadowed(runs) == [2]int{} {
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

// unshadowed counts the runs' pages that have no shadow, by sizeClass.
func (p *pool) unshadowed(runs []run) (count [2]int) {
	for _, r := range runs {
		for _, sl := range r.region.between(r.lo, r.hi) {
			if p.shadows.of[sl.page] == nil {
				count[r.class()]++
			}
		}
	}
	return count
}

// prepareHostFor makes the host pages that evicting the runs would need.
func (p *pool) prepareHostFor(runs []run, stop func() bool) error {
	wanted, cached := p.unshadowed(runs), &p.pages.counts[OnHost].cached
	if err := p.reclaimHost(small.times(wanted[small]) + large.times(wanted[large])); err != nil {
		return err
	}
	for _, class := range sizeClasses {
		if err := p.stockHost(class, wanted[class]-class.pages(cached[class]), stop); err != nil {
			return err
		}
	}
	return nil
}

// keepHost makes up to most large host pages towards size bytes of them, and small ones as far as it has use for those.
func (p *pool) keepHost(size, most uint64, stop func() bool) error {
	host := &p.pages.counts[OnHost]
	lacking := func() uint64 { return above(size, host.kept()) }
	if lacking() < smallPage || !p.hasHostPages() {
		return nil
	}
	movable := p.withGraphs(p.shortlist(OnDevice, true, size), OnDevice, everything)
	onSmallPages := slices.DeleteFunc(movable, func(r run) bool { return r.class() != small })
	count := min(p.unshadowed(onSmallPages)[small]-small.pages(host.cached[small]), int(lacking()>>small.shift()))
	if err := p.stockHost(small, count, stop); err != nil {
		return err
	}
	return p.stockHost(large, int(min(lacking()>>large.shift(), most)), stop)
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
