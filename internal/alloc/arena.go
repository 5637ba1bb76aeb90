package alloc

import "slices"

const alignment = 512

// An arena is the address space of the blocks that may share pages.
type arena struct {
	least, most sizeClass // of its pages
	evictable   bool      // its blocks are whole pages
	graph       *graph    // nil for ordinary memory
	// lodgings are the other homes whose free memory its blocks may use where it lies.
	lodgings []*arena
	// ownEdges gives a new page that two blocks will share the smallest size, so that neither pins much of the other's.
	ownEdges bool
	// reserved is set while a graph may still use the arena's free pages, which
	// then do not count as the pool's cache.
	reserved   bool
	position   int  // in ranges.reserved, while it is
	unsettled  bool // it is in ranges.unsettled
	regions    []*region
	nextRegion uint64

	// The free spans over device pages are filed by which streams can use them without a wait.
	// An index is large, so those that a graph may never need are nil until then.
	idle   *index   // any stream
	byLane []*index // one stream, by lane.position
	seated []*lane  // the lanes that have an index in byLane
	mixed  *index   // none
	onHost *index
	holes  *index

	free [2]uint64 // the bytes of mapped pages with no live block, by Location
	// nextWideSearch is the count of allocations at which a search may look at very small spans again.
	nextWideSearch uint64
}

// ownIndex holds the spans that only this lane can use without a wait. It may be nil.
func (a *arena) ownIndex(l *lane) *index {
	if uint(l.position) < uint(len(a.byLane)) {
		return a.byLane[l.position]
	}
	return nil
}

// fitFor is a free span of at least size that a lane can use without a wait, or nil.
func (a *arena) fitFor(l *lane, size uint64) *span {
	return preferred(a.ownIndex(l).fit(size), a.idle.fit(size))
}

func (a *arena) indexFor(s *span) *index {
	switch {
	case s.kind == holeSpan:
		return a.holes
	case s.kind == hostSpan:
		return made(&a.onHost)
	case len(s.fence) == 0:
		return made(&a.idle)
	case len(s.fence) > 1:
		return made(&a.mixed)
	}
	l := s.fence[0].lane
	if x := a.ownIndex(l); x != nil {
		return x
	}
	switch x := a.seat(l); {
	case x != nil:
		return x
	case !s.fence.passed():
		return made(&a.mixed)
	}
	s.fence = s.fence[:0]
	return made(&a.idle)
}

// maxSeats bounds the indexes that a search goes through, however many streams there are.
const maxSeats = 48

// seat gives a lane an index, unless as many others as may have one are using theirs.
// A graph has no such bound: a fence that seems to have passed still says which of its streams may use a span.
func (a *arena) seat(l *lane) (x *index) {
	if l.position == unlisted {
		return nil
	}
	if len(a.seated) < maxSeats {
		x = newIndex()
	} else if i := slices.IndexFunc(a.seated, func(other *lane) bool { return a.ownIndex(other).empty() }); i >= 0 {
		x = a.unseat(a.seated[i])
	} else if a.reserved {
		x = newIndex()
	} else {
		return nil
	}
	a.byLane = append(a.byLane, make([]*index, max(0, l.position+1-len(a.byLane)))...)
	a.byLane[l.position], a.seated = x, append(a.seated, l)
	if l.seats == nil {
		l.seats = map[*arena]struct{}{}
	}
	l.seats[a] = struct{}{}
	return x
}

// unseat takes a lane's index away, and returns it.
func (a *arena) unseat(l *lane) *index {
	x := a.byLane[l.position]
	a.byLane[l.position], a.seated = nil, slices.DeleteFunc(a.seated, func(other *lane) bool { return other == l })
	delete(l.seats, a)
	return x
}

// mergeable says whether neighbours from these indexes become one span. Idle
// memory joins a stream's free memory only while no other stream is competing for it.
func (a *arena) mergeable(x, y *index) bool {
	if x == y {
		return x != a.mixed
	}
	if len(a.seated) != 1 || (x != a.idle && y != a.idle) {
		return false
	}
	other := a.busier(x, y)
	return other != a.mixed && other != a.holes && other != a.onHost
}

// busier is the index of a span merged from these two.
func (a *arena) busier(x, y *index) *index {
	if x == a.idle {
		return y
	}
	return x
}

// eachIndex visits the indexes of the free spans over pages of one location.
func (a *arena) eachIndex(where Location, visit func(*index)) {
	if where == OnHost {
		visit(a.onHost)
		return
	}
	visit(a.idle)
	for _, l := range a.seated {
		visit(a.byLane[l.position])
	}
	visit(a.mixed)
}
