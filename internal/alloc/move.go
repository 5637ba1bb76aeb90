package alloc

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// This file takes a move through its steps, and lets go of the pool's lock for each driver call.

// awaitMover returns once no move is in flight. The lock is held from then on, so the turn is the caller's to take.
func (p *pool) awaitMover(ctx context.Context) error {
	for p.mover.busy() {
		done := p.mover.done
		err := p.unlocked(func() error {
			select {
			case <-done:
				return nil
			case <-ctx.Done():
				return fmt.Errorf("gave up waiting for data that is moving: %w", ctx.Err())
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// withTurn runs moves with no other in flight, unless a capture forbids them. Call awaitMover first.
func (p *pool) withTurn(moves func() error) (ran bool, err error) {
	leave, ok := p.quiet.beginMove()
	if !ok {
		return false, nil
	}
	defer leave()
	p.mover.done = make(chan struct{})
	defer func() {
		close(p.mover.done)
		p.mover.done = nil
		p.reopen()
	}()
	if err = moves(); p.closed {
		err = ErrClosed
	}
	return true, err
}

// A move says where the data of runs, which no work may touch, is to go.
type move struct {
	runs []run
	to   Location
	// forPause marks the pages for Resume, and lifts the policy's host cap.
	forPause bool
	// release gives the device pages that the move frees back to the card.
	// releaseEach does so page by page, for another process that waits for them.
	release, releaseEach bool
	// unmapped saves mapping the host pages, where the gate will stay shut. thenSleep keeps it so.
	unmapped, thenSleep bool
	// shadowOnly keeps the copies as shadows, and changes no address. Work may touch the runs.
	shadowOnly bool
	// noTrade takes only free room for new pages, and gives up no cache of other sizes.
	noTrade bool
	// largePages is for moveChosen: see wire.Recovery.
	largePages bool
	// heldBefore is what the pool held at the destination before it gave up any.
	heldBefore uint64
	// stop is asked between pages, and may be nil.
	stop func() bool
}

func (m *move) calledOff() bool { return m.stop != nil && m.stop() }

// carryOut moves as much as there are pages for, and returns the bytes of the pages that
// moved or had no need to any more. The caller has the turn.
//
// Each page is copied to its successor before the address changes hands, so the
// data is whole on one side or the other whichever call fails.
func (p *pool) carryOut(what move) (moved uint64, err error) {
	if err := p.mover.remap(); err != nil {
		return 0, err
	}
	p.mover.claim(what.runs, what.to)
	p.census.noteMove(&p.mover)
	ready, err := p.findSuccessors(what)
	err = errors.Join(err, p.copyAndSwitch(ready, what))
	p.reapInTurns()
	for i := range p.mover.transfers {
		t := &p.mover.transfers[i]
		if sl := t.entry(); sl.page == t.to {
			sl.paused = what.forPause
		} else if !t.abandoned() {
			continue
		}
		moved += t.from.class.bytes()
	}
	before := p.host
	p.census.noteMove(&p.mover)
	for _, s := range p.mover.release() {
		p.recountHost(s)
	}
	p.evicted += above(p.host, before)
	p.restored += above(before, p.host)
	p.notePeaks()
	if what.thenSleep && moved > 0 {
		p.fallAsleep()
	}
	if what.release {
		p.releaseInTurns(OnDevice, max(p.floor(), above(p.pages.counts[OnDevice].kept(), moved)))
	}
	p.wakeSleepers()
	if err != nil {
		return moved, fmt.Errorf("moving live data: %w", err)
	}
	return moved, nil
}

// findSuccessors finds a page for as many of the claimed ones as it can, in order.
func (p *pool) findSuccessors(what move) (ready []*transfer, err error) {
	var wanted pageTally
	shadowsHold := what.to == OnHost && !what.shadowOnly && p.shadowsHold()
	needy := make([]*transfer, 0, len(p.mover.transfers))
	for i := range p.mover.transfers {
		t := &p.mover.transfers[i]
		switch shadowed := p.shadows.of[t.from] != nil; {
		case shadowed && shadowsHold:
			t.to, t.hasData = p.shadows.take(t.from), true
			ready = append(ready, t)
		case !shadowed || !what.shadowOnly:
			p.dropShadow(t.from)
			needy = append(needy, t)
			wanted[t.from.class]++
		}
	}
	if what.to == OnHost && !what.shadowOnly && p.shadows.bytes > 0 && wanted.bytes() > p.obtainable(OnHost) {
		p.dropShadows() // data that must leave comes before data that may
	}
	pages, err := p.pagesFor(what, wanted)
	for _, t := range needy {
		if t.to = pages.pop(t.from.class); t.to != nil {
			p.dropShadow(t.to)
			ready = append(ready, t)
		}
	}
	return ready, err
}

// pagesFor gets as many of the wanted pages as it can: idle cache, and then new ones.
func (p *pool) pagesFor(what move, wanted pageTally) (pages pageStack, err error) {
	p.reapInTurns() // pages that have drained leave room
	pages.push(p.takeIdle(what.to, func() bool { return wanted != pageTally{} }, wanted.take)...)
	what.heldBefore = p.pages.counts[what.to].held
	for _, class := range sizeClasses {
		if err == nil {
			pages[class], err = p.createForMove(pages[class], what, class, wanted[class])
		}
	}
	return pages, err
}

// takeIdle takes the cached pages that no work touches and that choose accepts, while more are wanted.
// Their old addresses stay mapped until the caller reaps.
func (p *pool) takeIdle(where Location, wantsMore func() bool, choose func(sizeClass) bool) []*page {
	pages := p.pages.takeChosenSpare(where, choose)
	if !wantsMore() {
		return pages
	}
	runs := p.ranges.cachedRuns(where, fence.passed)
	plainOrder(wire.ToMove, runs)
	for _, r := range runs {
		if wantsMore() {
			pages = p.ranges.detach(pages, r.appendChosen(nil, choose)...)
		}
	}
	return pages
}

// createForMove appends up to count new pages, giving up cache of other sizes for them.
func (p *pool) createForMove(list []*page, what move, class sizeClass, count int) ([]*page, error) {
	if count == 0 {
		return list, nil
	}
	where, hostCap, heldBefore := what.to, p.budget.hostCap(), what.heldBefore
	room := func() int64 {
		bytes, _ := p.budget.roomInTrade(where, heldBefore)
		return bytes
	}
	if what.forPause {
		hostCap, room = p.budget.mostPinned(), func() int64 { return int64(p.budget.hostSpareInTrade(heldBefore)) }
	}
	lacking := func() uint64 { return uint64(max(int64(class.times(count))-room(), 0)) }
	if lacking() > 0 && !what.noTrade && p.pages.counts[where].cached > 0 {
		p.reapInTurns() // or the release would unmap all that takeIdle took in one hold of the lock
		p.releaseCache(release{where: where, size: lacking(), keeps: func(c sizeClass) bool { return c == class }, atLeast: true, forced: true})
	}
	left := min(count, class.within(uint64(max(room(), 0))))
	if !p.pages.promise(where, class, left, hostCap) {
		return list, nil
	}
	defer func() { p.pages.callOff(where, class, left) }()
	for ; left > 0 && !p.closed && !what.calledOff(); left-- {
		var handle Page
		var err error
		p.outside(func() {
			if where == OnHost {
				p.engine.awaitBreather()
			}
			handle, err = p.device.CreatePage(class.bytes(), where)
		})
		if errors.Is(err, ErrDriverFull) {
			break
		} else if err != nil {
			return list, fmt.Errorf("creating a page: %w", err)
		}
		list = append(list, p.pages.book(handle, where, class))
	}
	return list, nil
}

// copiesAhead lets one copy run while the page before it changes hands. With more in the
// queue, an H100 makes each mapping wait behind them: 60% of a plain copy's rate against 79%.
const copiesAhead = 2

func (p *pool) copyAndSwitch(ready []*transfer, what move) error {
	var copyErr, switchErr error
	started, stopped := 0, false
	for i, t := range ready {
		stopped = stopped || what.calledOff()
		for ; started < min(i+copiesAhead, len(ready)) && copyErr == nil && switchErr == nil && !p.closed && !stopped; started++ {
			if next := ready[started]; !next.abandoned() && !next.hasData {
				next.entry().state = copying
				p.outside(func() { copyErr = p.mover.startCopy(next) })
			}
		}
		if what.to == OnDevice {
			p.ranges.reapAtMost(1) // a successor's old address: on the way back, the copies leave time for it
		}
		if t.copied != 0 {
			if err := p.awaitCopy(t); err != nil {
				p.pages.quarantine = append(p.pages.quarantine, t.to)
				switchErr = err
				continue
			}
			t.hasData, t.entry().state = true, shadowed
		}
		switch {
		case !t.hasData || switchErr != nil || stopped || t.abandoned():
			p.pages.putSpare(t.to)
		case what.shadowOnly:
			// Closing the window now spares the eviction that call.
			p.outside(func() { switchErr = p.pages.closeWindow(t.from) })
			p.shadows.add(t.from, t.to)
		default:
			switchErr = p.switchPage(t, what.unmapped || what.thenSleep)
			if what.releaseEach && switchErr == nil {
				p.releaseUnlocked(p.pages.takeSpare(nil, OnDevice, t.from.class, 1))
			}
		}
	}
	return errors.Join(copyErr, switchErr)
}

// awaitCopy falls back on a wait for the whole context.
func (p *pool) awaitCopy(t *transfer) (err error) {
	if p.outside(func() { err = p.mover.finishCopy(t) }); err == nil {
		return nil
	}
	if leave, ok := p.quiet.beginSynchronize(p.quiet.reach()); ok {
		defer leave()
		p.outside(func() { err = persist(p.device.Synchronize) })
	}
	return err
}

func (p *pool) switchPage(t *transfer, leaveAbsent bool) (err error) {
	t.entry().state = switching
	var now mapping
	var usable bool
	p.outside(func() { now, usable, err = p.mover.switchPage(t, leaveAbsent) })
	p.mover.switched(t, now, usable)
	return err
}

// reapInTurns is reap for many pages: other threads get the lock between every few.
func (p *pool) reapInTurns() {
	const pagesATurn = 4
	for p.ranges.reapAtMost(pagesATurn) {
		p.outside(runtime.Gosched)
	}
}

// releaseInTurns gives back the idle cache of one Location down to keep bytes held, mostly
// without the lock. The caller has the turn, so a request that needs the room waits for it.
func (p *pool) releaseInTurns(where Location, keep uint64) {
	what := release{size: above(p.pages.counts[where].kept(), keep)}
	p.releaseIdle(where, what.wantsMore, what.takes)
}

// releaseIdle gives back the pages that takeIdle finds, and may let go of the lock.
func (p *pool) releaseIdle(where Location, wantsMore func() bool, choose func(sizeClass) bool) {
	pages := p.takeIdle(where, wantsMore, choose)
	p.reapInTurns()
	p.releaseUnlocked(pages)
}

// releaseUnlocked gives back pages that the caller has taken, and lets go of the lock for each.
func (p *pool) releaseUnlocked(pages []*page) {
	for _, pg := range pages {
		p.pages.condemn(pg)
	}
	for _, pg := range slices.DeleteFunc(pages, func(pg *page) bool { return pg.maps > 0 }) {
		var err error
		p.outside(func() { err = persist(func() error { return p.pages.releasePage(pg) }) })
		p.pages.released(pg, err)
	}
}

// recountHost works out how much of a live block lies on the host.
func (p *pool) recountHost(s *span) {
	p.census.note(s)
	r, end := s.region, s.addr+Ptr(s.asked)
	p.host -= s.host
	s.host, s.spilled = 0, false
	for i, sl := range s.slots() {
		if sl.where == OnHost {
			s.spilled = true
			s.host += above(uint64(min(end, r.addrOf(r.after(i)))), uint64(max(s.addr, r.addrOf(i))))
		}
	}
	p.host += s.host
	p.peakHost = max(p.peakHost, p.host)
}
