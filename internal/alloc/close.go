package alloc

import (
	"errors"
	"fmt"
)

// Close waits for queued work and gives everything back to the driver, live
// blocks too. A second Close does nothing.
func (e *Engine) Close() error {
	e.policyMu.Lock()
	defer e.policyMu.Unlock()
	e.poolsMu.Lock()
	already := e.closed.Swap(true)
	e.poolsMu.Unlock()
	if already {
		return nil
	}
	e.stopBackground()
	var errs []error
	for i := range e.pools {
		if p := e.pools[i].Load(); p != nil {
			errs = append(errs, p.named(p.close()))
		}
	}
	return errors.Join(errs...)
}

func (p *pool) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed, p.direct = true, false
	p.advisor.ticker.cancel()
	p.chores.cancel()
	p.budget.rest.look.cancel()
	p.share.roomLapses.cancel()
	p.share.following.step.cancel()
	p.wakeSleepers()
	for p.away > 0 {
		p.back.Wait()
	}
	if p.device == nil {
		return nil
	}
	p.idleness.watch.cancel()
	dropMark(&p.idleness.mark)
	dropMark(&p.latch.blocker)
	defer p.letProgramGo()
	errs := []error{p.advisor.tenure.stop()}
	capturing := p.quiet.capturing()
	p.engine.captures.forget(p.ordinal)
	if err := persist(p.device.Synchronize); err != nil && capturing {
		return fmt.Errorf("cannot wait for the device during a capture, so its memory stays: %w", err)
	} else if err != nil {
		// The context is dead, so nothing runs that an unmap could hurt.
		errs = append(errs, fmt.Errorf("waiting for the device: %w", err))
	}
	p.fences.eachLane(func(l *lane) { p.fences.finish(l, l.epoch) })
	errs = append(errs, p.releaseEverything(), persist(p.device.Close))
	return errors.Join(errs...)
}

// releaseEverything goes on after a failure, and returns the first.
func (p *pool) releaseEverything() error {
	first := p.mover.remap()
	try := func(what string, call func() error) {
		if err := persist(call); err != nil && first == nil {
			first = fmt.Errorf("%s: %w", what, err)
		}
	}
	for _, im := range p.imports {
		try("ending an import", im.unmap)
	}
	p.dropShadows()
	pages := p.pages.quarantine
	for where := range p.pages.counts {
		pages = append(pages, p.pages.takeChosenSpare(Location(where), func(sizeClass) bool { return true })...)
	}
	p.ranges.eachSlot(func(r *region, i int) {
		pg := r.slots[i].page
		if !r.slots[i].absent {
			try("unmapping a page", func() error { return p.device.Unmap(r.addrOf(i), pg.class.bytes()) })
		}
		pages = append(pages, pg)
	})
	released := make(map[*page]bool, len(pages))
	for _, pg := range pages {
		if !released[pg] {
			released[pg] = true
			try("releasing a page", func() error { return p.pages.releasePage(pg) })
		}
	}
	for _, a := range p.ranges.allArenas() {
		for _, r := range a.regions {
			try("freeing addresses", func() error { return p.device.FreeAddresses(r.base, r.size) })
		}
	}
	return first
}
