package alloc

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// This file makes host pages ahead of an eviction. Data can only move to a page of the size that it lies on.

// A working program's pages change size all the time, and a host page is dear. So a full stock is compared
// with the live data once in stockLook, and traded only as far as it has been wrong throughout stockPatience.
const (
	stockLook     = time.Second
	stockPatience = 5 * time.Second
)

// A mismatch is the host pages that the live data would lack, and those that it would leave unused.
type mismatch struct{ lacking, surplus pageTally }

// A hostStock is what keepHost remembers. The pool's lock guards it.
type hostStock struct {
	lasting         mismatch // the least of every look from since on
	since, nextLook time.Duration
}

// settled takes in a look, and returns the part of it that has lasted.
func (h *hostStock) settled(now time.Duration, seen mismatch) mismatch {
	h.lasting = mismatch{h.lasting.lacking.common(seen.lacking), h.lasting.surplus.common(seen.surplus)}
	if h.lasting.lacking == (pageTally{}) || h.lasting.surplus == (pageTally{}) {
		h.lasting, h.since = seen, now
	}
	if now-h.since < stockPatience {
		return mismatch{}
	}
	return h.lasting
}

// hostMismatch compares the host pages that hold no data with those that are wanted.
func (p *pool) hostMismatch(wanted pageTally) mismatch {
	cached := p.pages.counts[OnHost].spare.tally()
	for _, r := range p.ranges.cachedRuns(OnHost, anyFence) {
		for _, sl := range r.slots() {
			cached[sl.class()]++
		}
	}
	return mismatch{wanted.beyond(cached), cached.beyond(wanted)}
}

// dropSurplus releases size bytes of the given host pages, as far as they are idle.
func (p *pool) dropSurplus(surplus pageTally, size uint64) {
	what := release{size: size, atLeast: true}
	if what.wantsMore() && surplus != (pageTally{}) {
		p.releaseIdle(OnHost, what.wantsMore, func(class sizeClass) bool { return surplus.take(class) && what.takes(class) })
	}
}

// prepareHostFor makes the host pages that evicting the runs would need, if need be in place of others.
func (p *pool) prepareHostFor(runs []run, stop func() bool) error {
	wanted := p.unshadowed(runs)
	if err := p.reclaimHost(wanted.bytes()); err != nil {
		return err
	}
	seen := p.hostMismatch(wanted)
	if room, _ := p.budget.room(OnHost); room >= 0 {
		p.dropSurplus(seen.surplus, above(seen.lacking.bytes(), uint64(room)))
	}
	for _, class := range sizeClasses {
		if err := p.stockHost(class, seen.lacking[class], stop); err != nil {
			return err
		}
	}
	return nil
}

// keepHost makes up to most bytes of host pages towards size bytes of them.
// Those that the live data would need come first, and the rest are large.
func (p *pool) keepHost(size, most uint64, stop func() bool) (made bool, err error) {
	host, memory := &p.pages.counts[OnHost], &p.hostStock
	if size <= host.inUse() || !p.hasHostPages() || (size < host.kept()+largePage && p.now < memory.nextLook) {
		return false, nil
	}
	seen := p.hostMismatch(p.unshadowed(p.likelyToMove(OnDevice, size-host.inUse()+p.shadows.bytes)))
	lasting := memory.settled(p.now, seen)
	due := min(lasting.lacking.bytes(), most)
	p.dropSurplus(lasting.surplus, min(due, above(host.kept()+due, size)))
	before := host.kept()
	stock := func(class sizeClass, count int) {
		if room := above(min(size, before+most), host.kept()); err == nil {
			err = p.stockHost(class, min(count, class.within(room)), stop)
		}
	}
	for _, lacking := range []pageTally{lasting.lacking, seen.lacking.beyond(lasting.lacking)} {
		for _, class := range slices.Backward(sizeClasses[:]) {
			stock(class, lacking[class])
		}
	}
	stock(large, math.MaxInt)
	if made = host.kept() > before; !made {
		memory.nextLook = p.now + stockLook
	}
	return made, err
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
