package alloc

import (
	"cmp"
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// census checks the census against a walk. That opens it, so that the next audit checks the notes since this one.
func (a *audit) census(p *pool) {
	byAddress := func(x, y run) int { return cmp.Compare(x.lo, y.lo) }
	for from := OnDevice; from <= OnHost; from++ {
		var listed, walked []run
		var bytes uint64
		for _, r := range p.rosters(true) {
			listed, bytes = r.appendShortlist(listed, from, everything), bytes+r.bytes[from]
			for shelf := range r.shelves[from] {
				for h := range r.shelves[from][shelf].lowestFirst {
					a.check(r.order > wire.ShortlistByUse || h.rank[0] == h.span.used, "block %#x is ranked by an old use", h.span.addr)
				}
			}
		}
		for _, arena := range p.ranges.arenas {
			for i := 0; i < len(arena.regions) && !arena.reserved; i++ {
				walked = arena.regions[i].appendLiveRuns(walked, from)
			}
		}
		slices.SortFunc(listed, byAddress)
		slices.SortFunc(walked, byAddress)
		a.check(slices.Equal(listed, walked) && bytes == totalSize(walked),
			"location %d: the census has %d bytes in %d runs, and a walk finds %d in %d", from, bytes, len(listed), totalSize(walked), len(walked))
		graphs := totalSize(p.graphRuns(from))
		a.check(*cmp.Or(p.census.graphBytes[from], &graphs) == graphs, "location %d: the census is wrong about the graphs' %d bytes", from, graphs)
		p.census.graphBytes[from] = &graphs
	}
	var largest uint64
	p.ranges.blocks.each(func(s *span) { largest = max(largest, s.asked) })
	s := p.largestBlock()
	a.check((s == nil && largest == 0) || (s != nil && s.isBlock() && s.asked == largest), "the largest block, of %d bytes, was missed", largest)
}

// HasCensus reports whether a pool notes the blocks that change.
func (e *Engine) HasCensus(device int) bool { return e.existing(device).census.open }
