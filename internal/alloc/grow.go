package alloc

import (
	"cmp"
	"context"
	"errors"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// A shortfall is why one attempt at a request failed. It never leaves the package.
type shortfall struct {
	cause wire.Cause
	bytes uint64
	where Location
	rule  *wire.Rule // for CauseRule
	held  uint64     // by the pool, if the driver itself refused a page
	// forPause is set where Pause is short, which a policy's host cap does not bind.
	forPause bool
}

func (s *shortfall) Error() string { return "short of memory: " + causeNames[s.cause] }

// attempt tries once to back a request, and returns a span for commit.
func (p *pool) attempt(ctx context.Context, r *request) (*span, error) {
	if b := r.account.overspent(r.Size); b != nil {
		return nil, &shortfall{cause: wire.CauseRule, bytes: b.live + r.Size - b.rule.MaxLive, rule: b.rule}
	}
	if r.account.placement == wire.PlaceHost && p.hasHostPages() {
		return p.backOnHost(ctx, r)
	}
	at, err := p.ranges.place(r, deviceOnly)
	if err != nil {
		return nil, err
	}
	if at, err = p.placeWithinRoom(r, at); err != nil {
		return nil, err
	}
	r.missing = at.missing
	r.movable = p.pages.counts[OnDevice].cached - at.cachedUnder(OnDevice)
	if at.missing == 0 && r.account.placement != wire.PlaceAsk {
		return p.build(ctx, r, at)
	}
	growth, noted := p.advisor.askGrow(r)
	if p.advisor.fault != nil {
		return nil, errStartOver
	}
	s, err := p.grow(ctx, r, at, growth)
	if err != nil {
		p.advisor.conclude(noted, outcome(err))
		return nil, err
	}
	r.noted = noted
	return s, nil
}

// tightAllowance is the allowance below which one large page is over an eighth of it.
const tightAllowance = 8 * largePage

// placeWithinRoom looks for another spot where the best one takes more memory than is left, for it
// lies on parts of large pages. Fresh addresses take no more than the block's size in small pages.
func (p *pool) placeWithinRoom(r *request, at spot) (spot, error) {
	most, _ := p.budget.ownAllowance()
	switch usual := r.arena; {
	case at.missing == 0:
	case usual.least == large && most < tightAllowance && p.bytesLacking(&at) > 0:
		r.arena = p.ranges.evictable[0]
		other, err := p.ranges.place(r, deviceOnly)
		if err != nil || most < largePage || p.bytesLacking(&other) == 0 {
			return other, err
		}
		r.arena = usual
	case r.useCache && p.bytesLacking(&at) > 0:
		if other := p.ranges.placeInAnyHome(r); other.from != nil {
			return other, nil
		}
		if at.missing+at.cachedUnder(OnDevice) <= usual.least.roundUp(r.size) {
			break
		}
		if other, err := p.ranges.placeAfresh(r); err != nil || p.bytesLacking(&other) == 0 {
			return other, err
		}
	}
	return at, nil
}

func (p *pool) grow(ctx context.Context, r *request, at spot, growth wire.Growth) (*span, error) {
	host := (growth.Host > 0 || r.useHost) && r.account.placement != wire.PlaceDevice && p.hasHostPages()
	switch {
	case growth.Refuse && (!host || !r.useHost):
		return nil, &shortfall{cause: wire.CauseRefused, bytes: max(r.missing, r.Size)}
	case host && (growth.Refuse || growth.Host >= r.Size):
		return p.backOnHost(ctx, r)
	}
	var onHost uint64
	if host {
		onHost = min(at.missing, r.arena.least.roundUp(growth.Host))
	}
	if host && r.useHost && p.bytesLacking(&at) > onHost {
		var err error
		if at, onHost, err = p.placeAcross(r, at); err != nil {
			return nil, err
		}
	}
	deviceGaps, hostGaps := cutGaps(at.gaps(), at.missing-onHost)
	var whole []gap
	if !host {
		whole = p.wholeGaps(r, &at, growth)
	}
	if whole != nil {
		if deviceGaps = whole; growth.Move > 0 {
			growth.Move = min(growth.Move, at.missing) + sizeOfGaps(whole) - at.missing
		}
	}
	device := p.supply(r, &at, OnDevice, deviceGaps, growth)
	if busy := device.busyMisfit; busy != nil && growth.Wait > 0 && p.mayWaitToTrade(r) {
		p.advisor.conclude(device.noted, "")
		return nil, p.waitToTrade(ctx, r, *busy, growth.Wait)
	}
	r.ahead = above(growth.Create, device.create.bytes())
	s, err := p.build(ctx, r, at, device, p.supply(r, &at, OnHost, hostGaps, wire.Growth{}))
	if lacks := (*shortfall)(nil); whole != nil && errors.As(err, &lacks) {
		r.cutToBlock, err = true, errStartOver // no request is refused for bytes that it does not need
	}
	return s, err
}

// wholeGaps is what a spot lacks as far as the end of a large page, or nil where the block is to get pages cut to it.
func (p *pool) wholeGaps(r *request, at *spot, growth wire.Growth) []gap {
	if !growth.WholePages || r.cutToBlock || cmp.Or(growth.PageSize, largePage) < largePage {
		return nil
	}
	if gaps := at.wholeGaps(); sizeOfGaps(gaps)+at.cachedUnder(OnDevice) <= p.obtainable(OnDevice) {
		return gaps
	}
	return nil
}

func (p *pool) backOnHost(ctx context.Context, r *request) (*span, error) {
	at, err := p.ranges.place(r, hostOnly)
	if err != nil {
		return nil, err
	}
	return p.build(ctx, r, at, p.supply(r, &at, OnHost, at.gaps(), wire.Growth{}))
}

// obtainable is the memory that the pool could put to use: its cache and its room.
func (p *pool) obtainable(where Location) uint64 {
	room, _ := p.budget.room(where)
	counts := &p.pages.counts[where]
	cached := counts.cached
	if p.quiet.capturing() {
		// Pages that have no event to wait for cannot be counted on.
		cached -= totalSize(p.ranges.cachedRuns(where, anyFence))
		cached += totalSize(p.ranges.cachedRuns(where, func(f fence) bool { return f.waitable(nil) }))
	}
	return uint64(max(0, room+int64(cached+counts.draining)))
}

// bytesLacking is how much of a spot's missing pages the device cannot give.
func (p *pool) bytesLacking(at *spot) uint64 {
	return at.region.arena.least.roundUp(above(at.missing, above(p.obtainable(OnDevice), at.cachedUnder(OnDevice))))
}

// placeAcross places a block that must lie partly on the host, and says how much
// to add there. It prefers a spot that has host pages already, as in a loop that
// spills at every step, unless that puts more of the block there.
func (p *pool) placeAcross(r *request, onDevice spot) (at spot, onHost uint64, err error) {
	excess := p.bytesLacking(&onDevice)
	if at, err = p.ranges.place(r, backings{device: true, maxHost: excess}); err != nil {
		return at, 0, err
	}
	if onHost = p.bytesLacking(&at); at.host+onHost <= excess {
		return at, onHost, nil
	}
	if at, err = p.ranges.place(r, deviceOnly); err != nil {
		return at, 0, err
	}
	return at, p.bytesLacking(&at), nil
}

// build carries out a plan. Every step that can be refused comes first, so a refusal leaves the spot unchanged.
func (p *pool) build(ctx context.Context, r *request, at spot, supplies ...supply) (s *span, err error) {
	defer func() {
		for _, from := range supplies {
			p.advisor.conclude(from.noted, outcome(err))
		}
	}()
	var underSpot, underMoved fence
	at.each(func(s *span) { underSpot.join(s.fence) })
	for i := range supplies {
		if err := p.makeRoom(r, &supplies[i]); err != nil {
			return nil, err
		}
		for _, moved := range supplies[i].moved {
			moved.eachFree(func(s *span) { underMoved.join(s.fence) })
		}
	}
	if p.advisor.fault != nil {
		return nil, errStartOver
	}
	if r.arena.graph == nil {
		underSpot.join(underMoved)
		err = p.order(ctx, r, underSpot)
	} else if !underMoved.passed() {
		err = p.awaitAndStartOver(ctx, underMoved)
	}
	if err != nil {
		return nil, err
	}
	pages, err := p.collect(supplies)
	if err != nil {
		return nil, err
	}
	return p.cover(at, pages, underSpot)
}

// cover maps pages under a spot's holes, and returns the spot as one span.
func (p *pool) cover(at spot, pages []placed, behind fence) (*span, error) {
	lo, hi := at.lo, at.hi
	if len(pages) > 0 {
		last := pages[len(pages)-1]
		lo, hi = min(lo, pages[0].at), max(hi, last.at+Ptr(last.page.class.bytes()))
	}
	s := p.ranges.take(run{span: at.from, region: at.region, lo: lo, hi: hi})
	s.fence.join(behind)
	s.fence.prune()
	s.used, s.usedAt = p.moment(), p.now
	if err := p.pages.mapPages(at.region, pages); err != nil {
		p.ranges.loosen(s)
		for _, pl := range pages {
			p.pages.doom(pl.page)
		}
		return nil, err
	}
	if lo < at.lo {
		below := s
		s = p.ranges.split(below, uint64(at.lo-lo))
		p.ranges.loosen(below)
	}
	if hi > at.hi {
		p.ranges.loosen(p.ranges.split(s, uint64(at.hi-at.lo)))
	}
	return s, nil
}
