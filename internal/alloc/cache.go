package alloc

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// everything is more bytes than any pool holds, yet safe to add to.
const everything = math.MaxUint64 >> 2

// A run is consecutive pages: cached ones, or those of one live block.
type run struct {
	span   *span // the live block, or a free span at or below lo
	region *region
	lo, hi Ptr
	used   uint64
	usedAt time.Duration
	busy   bool
}

func (r run) size() uint64     { return uint64(r.hi - r.lo) }
func (r run) class() sizeClass { return r.region.arena.class }
func (r run) pages() int       { return r.class().pages(r.size()) }

// top is the run's highest pages. What stays then still adjoins the block below.
func (r run) top(pages int) run {
	r.lo = r.hi - Ptr(r.class().times(min(pages, r.pages())))
	return r
}

// eachFree visits the free spans under a cached run.
func (r run) eachFree(visit func(*span)) {
	for s := r.span; s != nil && s.addr < r.hi; s = s.next {
		if s.end() > r.lo {
			visit(s)
		}
	}
}

// stretch returns the ends of the row of usable spans around seed, unless this scan has seen it.
func (p *pool) stretch(seed *span, usable func(*span) bool) (first, last *span) {
	if seed.scan == p.scans || !usable(seed) {
		return nil, nil
	}
	first, last = seed, seed
	seed.scan = p.scans
	for s := seed.prev; s != nil && s.index != nil && usable(s); s = s.prev {
		first, s.scan = s, p.scans
	}
	for s := seed.next; s != nil && s.index != nil && usable(s); s = s.next {
		last, s.scan = s, p.scans
	}
	return first, last
}

// cachedRuns appends the cached pages of one size whose fences the caller accepts.
func (p *pool) cachedRuns(runs []run, where Location, class sizeClass, accept func(fence) bool) []run {
	kind := freeKind(where)
	usable := func(s *span) bool { return s.kind == kind && accept(s.fence) }
	for _, a := range p.arenas {
		if a.class != class || a.reserved || a.freePages[where] == 0 {
			continue
		}
		p.scans++
		found := 0
		collect := func(seed *span) {
			first, last := p.stretch(seed, usable)
			if first == nil || class.up(first.addr) >= class.down(last.end()) {
				return
			}
			r := run{span: first, region: first.region, lo: class.up(first.addr), hi: class.down(last.end())}
			r.eachFree(func(s *span) {
				r.busy = r.busy || !s.fence.passed()
				r.used, r.usedAt = max(r.used, s.used), max(r.usedAt, s.usedAt)
			})
			found += r.pages()
			runs = append(runs, r)
		}
		// Slivers are many, and seldom all there is on a page.
		for _, least := range [...]uint64{class.bytes() / 4, 0} {
			if found < a.freePages[where] {
				a.eachIndex(where, func(x *index) { x.each(least, collect) })
			}
		}
	}
	return runs
}

func anyFence(fence) bool { return true }

// idleFirst is the order that the engine offers cached runs in, and takes them in unless the policy has another.
func idleFirst(a, b run) int {
	if a.busy != b.busy {
		if b.busy {
			return -1
		}
		return 1
	}
	return cmp.Compare(a.used, b.used)
}

// orderCached says in which order to take cached runs. The policy may spare
// some, unless the engine takes what it needs in any case.
func (p *pool) orderCached(purpose wire.Purpose, runs []run, need uint64, forced bool) ([]run, *note) {
	slices.SortStableFunc(runs, idleFirst)
	// The policy knows the device's cache alone, and the order is moot when everything goes.
	if len(runs) == 0 || runs[0].region.slots[runs[0].region.slotOf(runs[0].lo)].where == OnHost ||
		(forced && need >= totalSize(runs)) {
		return runs, nil
	}
	chosen, report := p.askEvict(purpose, runs, need)
	if chosen == nil {
		return runs, report
	}
	if !forced {
		return append(chosen, runs[min(len(runs), wire.MaxCandidates):]...), report
	}
	taken := make(map[Ptr]bool, len(chosen))
	for _, r := range chosen {
		taken[r.lo] = true
	}
	return append(chosen, slices.DeleteFunc(runs, func(r run) bool { return taken[r.lo] })...), report
}

func totalSize(runs []run) (size uint64) {
	for _, r := range runs {
		size += r.size()
	}
	return size
}

// detach takes a cached run's pages from under their addresses, which stay
// mapped, and out of use, until the work queued on them is done.
func (p *pool) detach(list []*page, r run) []*page {
	s := p.take(r.span, r.lo, r.hi)
	s.kind = staleSpan
	p.stale = append(p.stale, s)
	slots := s.slots()
	for i := range slots {
		slots[i].stale, slots[i].paused = true, false
		list = append(list, slots[i].page)
		p.countFree(r.region.arena, slots[i].where, -1)
	}
	return list
}

// reap unmaps the stale addresses whose work is done.
func (p *pool) reap() {
	p.stale = slices.DeleteFunc(p.stale, func(s *span) bool {
		if !s.fence.passed() {
			return false
		}
		r := s.region
		for i := r.slotOf(s.addr); i <= r.slotOf(s.end()-1); i++ {
			if r.slots[i].page != nil && p.unmapSlot(r, i) != nil {
				return false // the next reap goes on from here
			}
		}
		p.loosen(s)
		return true
	})
}

// A release says how much cache to give back.
type release struct {
	where   Location
	size    uint64
	classes []sizeClass
	// atLeast rounds size up to pages, not down.
	atLeast bool
	// forced also takes what the policy would spare.
	forced bool
}

// releaseCache dooms cached pages. Those that queued work may touch drain first.
func (p *pool) releaseCache(what release) {
	left := what.size
	pagesWanted := func(class sizeClass) int {
		if what.atLeast {
			return class.pages(left)
		}
		return int(left >> class.shift())
	}
	doom := func(class sizeClass, pages []*page) {
		left = above(left, class.times(len(pages)))
		p.doom(pages...)
	}
	var runs []run
	for _, class := range what.classes {
		doom(class, p.takeSpare(nil, what.where, class, pagesWanted(class)))
	}
	for _, class := range what.classes {
		if pagesWanted(class) > 0 {
			runs = p.cachedRuns(runs, what.where, class, anyFence)
		}
	}
	runs, report := p.orderCached(wire.ToRelease, runs, left, what.forced)
	for _, r := range runs {
		if n := pagesWanted(r.class()); n > 0 {
			doom(r.class(), p.detach(nil, r.top(n)))
		}
	}
	p.reap()
	p.conclude(report, "")
}

// releaseAboveFloor gives back up to size bytes of the device's cache.
func (p *pool) releaseAboveFloor(size uint64) {
	size = min(size, above(p.books[OnDevice].kept(), p.floor()))
	if size >= smallPage && p.books[OnDevice].cachedBytes() > 0 {
		p.releaseCache(release{where: OnDevice, size: size, classes: sizeClasses[:]})
	}
}

// trim gives back all the device's cache above the floor: large pages first, to land on it exactly.
func (p *pool) trim() {
	for _, class := range sizeClasses {
		size := above(p.books[OnDevice].kept(), p.floor())
		p.releaseCache(release{where: OnDevice, size: size, classes: []sizeClass{class}, forced: true})
	}
}

func (p *pool) releaseHostCache(size uint64) {
	if size > 0 && p.books[OnHost].cachedBytes() > 0 {
		p.releaseCache(release{where: OnHost, size: size, classes: sizeClasses[:]})
	}
}

// shed drops cache while the pool holds more than it may.
func (p *pool) shed() {
	if excess := p.excess(); excess > 0 && p.books[OnDevice].cachedBytes() > 0 {
		p.releaseCache(release{where: OnDevice, size: excess, classes: sizeClasses[:], atLeast: true, forced: true})
		p.tidy()
	}
}

// drain waits for as much queued work as it takes to release size bytes of doomed pages.
func (p *pool) drain(ctx context.Context, where Location, size uint64) error {
	books := &p.books[where]
	goal := above(books.draining, size)
	for tries := len(p.stale); tries > 0 && books.draining > goal; tries-- {
		next := slices.IndexFunc(p.stale, func(s *span) bool {
			return !s.fence.passed() && (p.captures == 0 || s.fence.waitable(nil)) &&
				slices.ContainsFunc(s.slots(), func(sl slot) bool { return sl.page != nil && sl.page.doomed && sl.where == where })
		})
		if next < 0 {
			break
		}
		if err := p.await(ctx, p.stale[next].fence); err != nil {
			return err
		}
		p.reap()
	}
	p.reap()
	return nil
}

// awaitCache waits until size bytes of the cache are free of queued work, or all of it is.
func (p *pool) awaitCache(ctx context.Context, where Location, size uint64) error {
	var runs []run
	for _, class := range sizeClasses {
		size = above(size, class.times(len(p.books[where].spare[class])))
		runs = p.cachedRuns(runs, where, class, anyFence)
	}
	slices.SortStableFunc(runs, idleFirst)
	var work fence
	for _, r := range runs {
		if size > 0 {
			r.eachFree(func(s *span) { work.join(s.fence) })
			size = above(size, r.size())
		}
	}
	return p.await(ctx, work)
}

// choreDelay is how often the pool looks again while pages drain. It is arbitrary.
const choreDelay = 20 * time.Millisecond

func (p *pool) scheduleChores() {
	due := p.books[OnDevice].draining > 0 || p.books[OnHost].draining > 0 || len(p.unmapped) > 0 ||
		(p.over && p.books[OnDevice].cachedBytes() > 0)
	if due && p.chores.stop == nil {
		p.schedule(&p.chores, choreDelay, p.doChores)
	}
}

func (p *pool) doChores() {
	if err := p.remap(); err != nil {
		p.log.Debug("still cannot map live data", "error", err)
	}
	p.catchUp()
	p.fillFloor()
	eventless := func(s *span) bool { return !s.fence.waitable(nil) }
	if slices.ContainsFunc(p.stale, eventless) && p.maySynchronize() && p.synchronize() == nil {
		p.reap()
	}
}
