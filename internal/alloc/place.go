package alloc

// A spot is where a block could lie: a range of free spans and holes.
type spot struct {
	from    *span // at or below lo
	region  *region
	lo, hi  Ptr
	missing uint64 // the bytes of the pages that it lacks
	host    uint64 // bytes already over host pages
	waits   bool   // for another stream's work
	gap     uint64 // the size of the free stretch that it lies in
}

// better prefers less driver work, then no wait, then the tighter fit.
func (s *spot) better(than *spot) bool {
	switch {
	case than.from == nil:
		return true
	case s.missing != than.missing:
		return s.missing < than.missing
	case s.waits != than.waits:
		return than.waits
	}
	return s.gap < than.gap
}

// backings says which pages a block may lie on, as they are.
type backings struct {
	device  bool
	maxHost uint64
}

var (
	deviceOnly = backings{device: true}
	hostOnly   = backings{maxHost: everything}
)

// mayHave reports whether the request could take a free span, if need be behind a wait.
func (r *request) mayHave(f fence) bool {
	if r.arena.graph != nil {
		// Inside a graph the engine adds no wait between streams, since that would change the graph.
		return len(f) == 0 || (len(f) == 1 && f[0].lane == r.lane)
	}
	return r.mayMove(f)
}

// mayMove reports whether the request could have a cached run's pages moved under it.
func (r *request) mayMove(f fence) bool {
	own := r.lane
	if r.arena.graph != nil {
		own = nil // a graph is replayed on any stream
	}
	if r.startsOver > maxStartsOver {
		return f.clearFor(own)
	}
	return f.waitable(own)
}

// place finds the best spot for a request, reserving more addresses if there is none.
func (rs *ranges) place(r *request, on backings) (spot, error) {
	best := rs.placeInOneSpan(r, on)
	if best.from != nil {
		return best, nil
	}
	rs.settle(r.arena)
	if best = rs.search(r, on); best.from != nil {
		return best, nil
	}
	hole, err := rs.addRegion(r.arena, r.size)
	if err != nil {
		return spot{}, err
	}
	return measure(r, hole, hole.addr, hole.size), nil
}

// placeInAnyHome finds a spot that lacks nothing in whichever home has one. It is for a request that would be refused otherwise.
func (rs *ranges) placeInAnyHome(r *request) (best spot) {
	own := r.arena
	if own.evictable || own.graph != nil {
		return best
	}
	defer func() { r.arena = own }()
	for _, r.arena = range rs.homes.all {
		if here := rs.placeInOneSpan(r, deviceOnly); here.from != nil && here.better(&best) {
			best = here
		}
	}
	return best
}

// placeAfresh finds a spot with no pages under it, which takes no more than the block's own size.
func (rs *ranges) placeAfresh(r *request) (_ spot, err error) {
	hole := r.arena.holes.fit(r.size)
	if hole == nil {
		if hole, err = rs.addRegion(r.arena, r.size); err != nil {
			return spot{}, err
		}
	}
	return measure(r, hole, hole.addr, hole.size), nil
}

// placeInOneSpan tries the best fit of each index, which is much cheaper than a full search.
func (rs *ranges) placeInOneSpan(r *request, on backings) (best spot) {
	where := OnDevice
	if !on.device {
		where = OnHost
	}
	r.arena.eachIndex(where, func(x *index) {
		if s := x.fit(r.size); s != nil && r.mayHave(s.fence) {
			if here := measure(r, s, s.addr, s.size); here.better(&best) {
				best = here
			}
		}
	})
	return best
}

// settle hands the spans that several streams used back to one, as far as the others are done.
func (rs *ranges) settle(a *arena) {
	if a.reserved && rs.quiet.capturing() {
		return
	}
	a.mixed.each(0, func(s *span) {
		if s.fence.prune(); len(s.fence) == 1 {
			rs.loosen(s)
		}
	})
	rs.tidy()
}

// manySeeds is where a search starts to cost more than the pages that it may save.
const manySeeds = 2048

// leastSeed is the smallest span that a search starts from. Smaller ones than
// the request add up only where streams have left them side by side, and may be
// very many: so they are searched only every so many requests, or when
// the request would otherwise be refused.
func (rs *ranges) leastSeed(r *request) uint64 {
	a := r.arena
	switch {
	case len(a.seated) <= 1 && a.mixed.empty():
		return r.size
	case r.useCache && rs.counters.host == 0:
		return 0
	case rs.counters.allocations < a.nextWideSearch:
		return r.size
	}
	return r.size / 4
}

// search tries every stretch of free addresses that is long enough.
func (rs *ranges) search(r *request, on backings) (best spot) {
	usable := func(s *span) bool {
		switch s.kind {
		case deviceSpan:
			return on.device && r.mayHave(s.fence)
		case hostSpan:
			return on.maxHost > 0 && r.mayHave(s.fence)
		}
		return true
	}
	consider := func(from *span, lo Ptr, gap uint64) {
		if here := measure(r, from, lo, gap); here.host <= on.maxHost && here.better(&best) {
			best = here
		}
	}
	tryStretch := func(seed *span) {
		first, last := rs.stretch(seed, usable)
		if first == nil || uint64(last.end()-first.addr) < r.size {
			return
		}
		// Flush against a neighbour, a block leaves one page partly used and not two.
		gap := uint64(last.end() - first.addr)
		consider(first, first.addr, gap)
		if last.next != nil {
			consider(first, last.end()-Ptr(r.size), gap)
		}
		for s, start := first, first; s != last.next; s = s.next {
			if s.kind == holeSpan {
				start = s.next
			} else if start != first && uint64(s.end()-start.addr) >= r.size {
				consider(start, start.addr, gap)
				start = s.next
			}
		}
	}
	rs.scans++
	if on.device {
		least, seen := rs.leastSeed(r), uint64(0)
		r.arena.eachIndex(OnDevice, func(x *index) {
			x.each(least, func(s *span) {
				seen++
				tryStretch(s)
			})
		})
		if seen > manySeeds {
			r.arena.nextWideSearch = rs.counters.allocations + seen/8
		}
	}
	if on.maxHost > 0 {
		if s := r.arena.onHost.fit(r.size); s != nil {
			tryStretch(s)
		}
		r.arena.onHost.each(r.arena.least.bytes(), tryStretch)
	}
	r.arena.holes.each(0, tryStretch)
	return best
}

func measure(r *request, from *span, lo Ptr, gap uint64) spot {
	here := spot{from: from, region: from.region, lo: lo, hi: lo + Ptr(r.size), gap: gap}
	here.each(func(s *span) {
		lo, hi := max(s.addr, here.lo), min(s.end(), here.hi)
		switch s.kind {
		case holeSpan:
			here.missing += r.arena.gapOver(lo, hi).size()
		case hostSpan:
			here.host += uint64(hi - lo)
		}
		here.waits = here.waits || !s.fence.clearFor(r.lane)
	})
	return here
}

func (s *spot) run() run { return run{span: s.from, region: s.region, lo: s.lo, hi: s.hi} }

func (s *spot) each(visit func(*span)) { s.run().eachFree(visit) }

// cachedUnder is the cache that the block would take up where it lies.
func (s *spot) cachedUnder(where Location) (size uint64) {
	if s.region.arena.reserved {
		return 0
	}
	for _, sl := range s.run().slots() {
		if sl.page != nil && sl.where == where && sl.users == 0 {
			size += sl.class().bytes()
		}
	}
	return size
}

// exclude cuts the spot's own pages out of cached runs.
func (s *spot) exclude(runs []run) []run {
	lo, hi := s.region.pageDown(s.lo), s.region.pageUp(s.hi)
	kept := make([]run, 0, len(runs)+1)
	for _, r := range runs {
		if r.region != s.region || r.hi <= lo || r.lo >= hi {
			kept = append(kept, r)
			continue
		}
		if below := r; r.lo < lo {
			below.hi = lo
			kept = append(kept, below)
		}
		if r.hi > hi {
			r.lo = hi
			kept = append(kept, r)
		}
	}
	return kept
}
