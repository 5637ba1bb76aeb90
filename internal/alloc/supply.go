package alloc

import (
	"cmp"
	"errors"
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// A supply says where a block's missing pages of one Location come from. Cached pages that fit
// its gaps are moved. Those that do not are traded: released, for new ones of the right sizes.
type supply struct {
	where Location
	layout
	spare, create pageTally
	moved         []run
	// The misfits may be traded: the spare ones first, then the runs in order.
	spareMisfits pageTally
	misfits      []run
	// optional is set where misfits go because the policy says so, and not only to make room.
	optional bool
	// slight is the largest idle page that is traded, and not moved, for a gap that holds a large one.
	slight uint64
	// busyMisfit is one that would have been traded, were its work done.
	busyMisfit *run
	noted      *note
}

// supply plans pages for gaps, as growth says. It changes nothing.
func (p *pool) supply(r *request, at *spot, where Location, gaps []gap, growth wire.Growth) supply {
	// Host pages are dear to make, and a refused request needs no more than room.
	s := supply{where: where, layout: layout{arena: r.arena, gaps: gaps}, optional: where == OnDevice && !r.useCache}
	wanted := sizeOfGaps(gaps)
	if s.optional {
		wanted, s.slight = min(wanted, growth.Move), slightPage
	} else if where == OnDevice && r.largePages {
		s.slight = largePage - smallPage
	}
	spare := p.pages.counts[where].spare.tally()
	for _, class := range sizeClasses {
		for ; s.spare[class] < spare[class] && s.snuggest(class) != nil; s.spare[class]++ {
			s.put(s.snuggest(class), class)
			wanted = above(wanted, class.bytes())
		}
	}
	if wanted > 0 && where == OnHost {
		wanted += p.budget.hostExcess() // no new page fits until that has gone too
	}
	if wanted > 0 {
		runs := at.exclude(p.ranges.cachedRuns(where, r.mayMove))
		runs, s.noted = p.orderCached(wire.ToMove, runs, wanted, false)
		s.takeFromCache(runs, spare.beyond(s.spare), wanted)
	}
	s.create = s.complete(classWithin(max(cmp.Or(growth.PageSize, largePage), smallPage)))
	return s
}

// slightPage is the largest that is quicker to trade, with others, for a large page than to move.
const slightPage = 2 * smallPage

// takeFromCache chooses wanted bytes to move or to trade. It takes runs from the top, so that what stays is in one piece.
func (s *supply) takeFromCache(runs []run, spare pageTally, wanted uint64) {
	moveTop := func(r *run) bool {
		pg := r.topPage()
		g := s.snuggest(classWithin(pg.size()))
		if g == nil || (!r.busy && pg.size() <= s.slight && g.size() >= largePage && s.arena.most == large) {
			return false
		}
		s.put(g, classWithin(pg.size()))
		wanted, s.moved, r.hi = above(wanted, pg.size()), appendBelow(s.moved, pg), pg.lo
		return true
	}
	for i := range runs {
		for more := true; more; {
			more = runs[i].size() > 0 && wanted > 0 && moveTop(&runs[i])
		}
	}
	for _, class := range slices.Backward(sizeClasses[:]) {
		for ; s.spareMisfits[class] < spare[class] && wanted > 0; s.spareMisfits[class]++ {
			wanted = above(wanted, class.bytes())
		}
	}
	for i := range runs {
		r := &runs[i]
		if r.busy && s.optional { // it would be held beside the new pages until its work is done
			if r.size() > 0 && s.busyMisfit == nil {
				s.busyMisfit = r
			}
			continue
		}
		for r.size() > 0 && wanted > 0 {
			if pg := r.topPage(); !moveTop(r) {
				wanted, s.misfits, r.hi = above(wanted, pg.size()), appendBelow(s.misfits, pg), pg.lo
			}
		}
	}
	if wanted == 0 {
		s.busyMisfit = nil
	}
}

func (s *supply) tradable() uint64 { return s.spareMisfits.bytes() + totalSize(s.misfits) }

// makeRoom releases misfits so that a supply's new pages fit, unless they would not fit even then.
func (p *pool) makeRoom(r *request, s *supply) error {
	need := int64(s.create.bytes())
	if need == 0 {
		return nil
	}
	counts := &p.pages.counts[s.where]
	r.heldBefore[s.where] = max(r.heldBefore[s.where], counts.held)
	room, cause := p.budget.roomInTrade(s.where, r.heldBefore[s.where])
	lacking := need - room - int64(counts.draining)
	if beyond := lacking - int64(s.tradable()); beyond > 0 {
		return &shortfall{cause: cause, bytes: uint64(beyond), where: s.where}
	}
	what := release{size: uint64(max(lacking, 0)), atLeast: true}
	if s.optional {
		what.size = s.tradable()
	} else if most := r.heldAtRefusal[s.where]; most > 0 { // a driver does not give out all that it calls free
		what.size = max(what.size, above(counts.kept()+uint64(need), most))
	}
	if what.wantsMore() {
		for class, count := range s.spareMisfits {
			for ; count > 0 && what.takes(sizeClass(class)); count-- {
				p.pages.doom(p.pages.takeSpare(nil, s.where, sizeClass(class), 1)...)
			}
		}
		for _, misfit := range s.misfits {
			p.pages.doom(p.ranges.detach(nil, misfit.appendChosen(nil, what.takes)...)...)
		}
		p.ranges.reap()
		room, cause = p.budget.roomInTrade(s.where, r.heldBefore[s.where])
	}
	if need > room {
		return &shortfall{cause: cause, bytes: uint64(need - room), where: s.where}
	}
	return nil
}

// collect gets the pages of a plan, in the order of their addresses.
func (p *pool) collect(supplies []supply) (row []placed, err error) {
	var stacks [2]pageStack
	var created []*page
	for _, s := range supplies {
		lacking := s.create.bytes()
		for _, class := range sizeClasses {
			pages, err := p.pages.createPages(s.where, class, s.create[class], p.budget.hostCap())
			created, lacking = append(created, pages...), lacking-class.times(len(pages))
			if stacks[s.where].push(pages...); err == nil {
				continue
			}
			held := p.pages.counts[s.where].held
			if p.pages.doom(created...); errors.Is(err, ErrDriverFull) {
				cause := [...]wire.Cause{OnDevice: wire.CauseCard, OnHost: wire.CauseHost}[s.where]
				return nil, &shortfall{cause: cause, bytes: lacking, where: s.where, held: held}
			}
			return nil, err
		}
	}
	for _, s := range supplies {
		stack := &stacks[s.where]
		for class, count := range s.spare {
			stack.push(p.pages.takeSpare(nil, s.where, sizeClass(class), count)...)
		}
		moved := p.ranges.detach(nil, s.moved...)
		stack.push(moved...)
		p.moves += uint64(len(moved))
		for _, t := range s.tiles {
			row = append(row, placed{t.at, stack.pop(t.class)})
		}
	}
	slices.SortFunc(row, func(a, b placed) int { return cmp.Compare(a.at, b.at) })
	return row, nil
}
