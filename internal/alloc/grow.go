package alloc

import (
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
	if at, err = p.placeUnderTightLimit(r, at); err != nil {
		return nil, err
	}
	r.missing = r.arena.class.times(at.missing)
	r.movable = p.pages.counts[OnDevice].cachedBytes() - at.cachedUnder(OnDevice)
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

// placeUnderTightLimit moves a request to small pages where only those fit under the pool's allowance.
func (p *pool) placeUnderTightLimit(r *request, at spot) (spot, error) {
	most, _ := p.budget.ownAllowance()
	if at.missing == 0 || r.arena.class == small || most >= tightAllowance || p.pagesLacking(&at) == 0 {
		return at, nil
	}
	usual := r.arena
	r.arena = p.ranges.smallTwinOf(usual)
	other, err := p.ranges.place(r, deviceOnly)
	if err != nil || most < largePage || p.pagesLacking(&other) == 0 {
		return other, err
	}
	r.arena = usual
	return at, nil
}

func (p *pool) grow(ctx context.Context, r *request, at spot, growth wire.Growth) (*span, error) {
	class := r.arena.class
	host := (growth.Host > 0 || r.useHost) && r.account.placement != wire.PlaceDevice && p.hasHostPages()
	switch {
	case growth.Refuse && (!host || !r.useHost):
		return nil, &shortfall{cause: wire.CauseRefused, bytes: max(r.missing, r.Size)}
	case host && (growth.Refuse || growth.Host >= r.Size):
		return p.backOnHost(ctx, r)
	}
	onHost := 0
	if host {
		onHost = min(at.missing, class.pages(growth.Host))
	}
	if host && r.useHost && p.pagesLacking(&at) > onHost {
		var err error
		if at, onHost, err = p.placeAcross(r, at); err != nil {
			return nil, err
		}
	}
	move := min(growth.Move, everything)
	if r.useCache {
		move = class.times(at.missing)
	}
	device := p.source(r, &at, OnDevice, at.missing-onHost, move)
	r.ahead = above(growth.Create, class.times(device.create))
	return p.build(ctx, r, at, device, p.source(r, &at, OnHost, onHost, class.times(onHost)))
}

func (p *pool) backOnHost(ctx context.Context, r *request) (*span, error) {
	at, err := p.ranges.place(r, hostOnly)
	if err != nil {
		return nil, err
	}
	return p.build(ctx, r, at, p.source(r, &at, OnHost, at.missing, r.arena.class.times(at.missing)))
}

// obtainable is the memory that the pool could put to use: its cache and its room.
func (p *pool) obtainable(where Location) uint64 {
	room, _ := p.budget.room(where)
	counts := &p.pages.counts[where]
	cached := counts.cachedBytes()
	if p.quiet.capturing() {
		for _, class := range sizeClasses { // these pages have no event to wait for, so they cannot be counted on
			cached -= totalSize(p.ranges.cachedRuns(nil, where, class, anyFence))
			cached += totalSize(p.ranges.cachedRuns(nil, where, class, func(f fence) bool { return f.waitable(nil) }))
		}
	}
	return uint64(max(0, room+int64(cached+counts.draining)))
}

// pagesLacking is how many of a spot's missing pages the device cannot give.
func (p *pool) pagesLacking(at *spot) int {
	class := at.from.region.arena.class
	return max(0, at.missing-int(above(p.obtainable(OnDevice), at.cachedUnder(OnDevice))>>class.shift()))
}

// placeAcross places a block that must lie partly on the host, and says how many
// host pages to add. It prefers a spot that has them already, as in a loop that
// spills at every step, unless that puts more of the block there.
func (p *pool) placeAcross(r *request, onDevice spot) (at spot, onHost int, err error) {
	class := r.arena.class
	excess := class.times(p.pagesLacking(&onDevice))
	if at, err = p.ranges.place(r, backings{device: true, maxHost: excess}); err != nil {
		return at, 0, err
	}
	if onHost = p.pagesLacking(&at); at.host+class.times(onHost) <= excess {
		return at, onHost, nil
	}
	if at, err = p.ranges.place(r, deviceOnly); err != nil {
		return at, 0, err
	}
	return at, p.pagesLacking(&at), nil
}

// A source says where a block's missing pages of one Location come from.
type source struct {
	where  Location
	spare  int
	runs   []run
	create int
	// trade is the cache of the other page size to give up for the new pages.
	trade uint64
	noted *note
}

// source plans for count pages, up to move bytes of them from the cache. It changes nothing.
func (p *pool) source(r *request, at *spot, where Location, count int, move uint64) source {
	class := r.arena.class
	src := source{where: where, spare: min(count, len(p.pages.counts[where].spare[class]))}
	src.create = count - src.spare
	wanted := min(count, class.pages(move)) - src.spare
	if wanted <= 0 {
		return src
	}
	runs := at.exclude(p.ranges.cachedRuns(nil, where, class, r.mayMove))
	runs, src.noted = p.orderCached(wire.ToMove, runs, class.times(wanted), false)
	for _, candidate := range runs {
		if wanted > 0 {
			taken := candidate.top(wanted)
			src.runs = append(src.runs, taken)
			wanted -= taken.pages()
			src.create -= taken.pages()
		}
	}
	if where == OnDevice && !r.useCache {
		// Giving up less than a page's worth saves no page, and that cache would soon be needed again.
		src.trade = class.times(min(wanted, int(p.pages.counts[where].cached[class.other()]>>class.shift())))
	}
	return src
}

// makeRoom releases cache so that a source's new pages fit, unless they would not fit even then.
func (p *pool) makeRoom(r *request, src *source) error {
	if src.create == 0 {
		return nil
	}
	counts, other := &p.pages.counts[src.where], r.arena.class.other()
	need := int64(r.arena.class.times(src.create))
	room, cause := p.budget.room(src.where)
	lacking := need - room - int64(counts.draining)
	if beyond := lacking - int64(counts.cached[other]); beyond > 0 {
		return &shortfall{cause: cause, bytes: uint64(beyond), where: src.where}
	}
	trade := src.trade
	if lacking > 0 && (r.useCache || src.where == OnHost) {
		trade = max(trade, uint64(lacking))
	}
	if trade > 0 && counts.cached[other] > 0 {
		p.releaseCache(release{where: src.where, size: trade, classes: []sizeClass{other}, atLeast: true})
		room, cause = p.budget.room(src.where)
	}
	if need > room {
		return &shortfall{cause: cause, bytes: uint64(need - room), where: src.where}
	}
	return nil
}

// build carries out a plan. Every step that can be refused comes first, so a refusal leaves the spot unchanged.
func (p *pool) build(ctx context.Context, r *request, at spot, sources ...source) (s *span, err error) {
	defer func() {
		for _, src := range sources {
			p.advisor.conclude(src.noted, outcome(err))
		}
	}()
	var underSpot, underMoved fence
	at.each(func(s *span) { underSpot.join(s.fence) })
	for i := range sources {
		if err := p.makeRoom(r, &sources[i]); err != nil {
			return nil, err
		}
		for _, moved := range sources[i].runs {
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
	pages, err := p.collect(r.arena.class, sources)
	if err != nil {
		return nil, err
	}
	return p.cover(at, pages, underSpot)
}

// collect gets the pages of a plan, those of each source together.
func (p *pool) collect(class sizeClass, sources []source) ([]*page, error) {
	var created [2][]*page
	for _, src := range sources {
		var err error
		if created[src.where], err = p.pages.createPages(src.where, class, src.create, p.budget.hostCap()); err == nil {
			continue
		}
		lacks := &shortfall{cause: wire.CauseCard, bytes: class.times(src.create - len(created[src.where])), where: src.where}
		if src.where == OnHost {
			lacks.cause = wire.CauseHost
		}
		p.pages.doom(append(created[OnDevice], created[OnHost]...)...)
		if errors.Is(err, ErrDriverFull) {
			return nil, lacks
		}
		return nil, err
	}
	var pages []*page
	for _, src := range sources {
		pages = p.pages.takeSpare(append(pages, created[src.where]...), src.where, class, src.spare)
		for _, moved := range src.runs {
			pages = p.ranges.detach(pages, moved)
			p.moves += uint64(moved.pages())
		}
	}
	return pages, nil
}

// cover maps pages under a spot's holes, and returns the spot as one span.
func (p *pool) cover(at spot, pages []*page, behind fence) (*span, error) {
	region := at.from.region
	class := region.arena.class
	lo, hi := at.lo, at.hi
	if region.kindAt(region.slotOf(lo)) == holeSpan {
		lo = class.down(lo)
	}
	if region.kindAt(region.slotOf(hi-1)) == holeSpan {
		hi = class.up(hi)
	}
	s := p.ranges.take(at.from, lo, hi)
	s.fence.join(behind)
	s.fence.prune()
	s.used, s.usedAt = p.sequence, p.now
	if err := p.pages.mapPages(s, pages); err != nil {
		p.ranges.loosen(s)
		p.pages.doom(pages...)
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
