package alloc

import (
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// This file says what live data may move: the pages at one Location that no pin, rule, graph
// or capture holds there. Without plainToo, only those of evictable blocks count.

// candidates is what the policy chooses need bytes from.
func (p *pool) candidates(from Location, plainToo bool, need uint64) []run {
	if p.advisor.tenure.has(wire.HookEvict) && p.advisor.plan.Shortlist == wire.ShortlistAll {
		return p.liveRuns(from, plainToo)
	}
	return p.shortlist(from, plainToo, need)
}

// shortlist costs in proportion to need, however large the pool is.
func (p *pool) shortlist(from Location, plainToo bool, need uint64) (runs []run) {
	if !p.quiet.mayMove() || p.walkIsShort(plainToo) {
		return p.liveRuns(from, plainToo)
	}
	for _, r := range p.rosters(plainToo) {
		runs = r.appendShortlist(runs, from, need)
	}
	return runs
}

// candidateBytes is the size of all the candidates, shortlisted or not.
func (p *pool) candidateBytes(from Location, plainToo bool) (bytes uint64) {
	if !p.quiet.mayMove() || p.walkIsShort(plainToo) {
		return totalSize(p.liveRuns(from, plainToo))
	}
	for _, r := range p.rosters(plainToo) {
		bytes += r.bytes[from]
	}
	return bytes
}

// movableBytes is all that may leave one Location while the program is quiet, the graphs' pages too.
func (p *pool) movableBytes(from Location) uint64 {
	if p.walkIsShort(true) || len(p.ranges.graphs) == 0 {
		return p.candidateBytes(from, true) + totalSize(p.graphRuns(from))
	}
	c := p.takeCensus()
	if c.graphBytes[from] == nil {
		bytes := totalSize(p.graphRuns(from))
		c.graphBytes[from] = &bytes
	}
	return p.candidateBytes(from, true) + *c.graphBytes[from]
}

// likelyToMove is what a move of size bytes would take while the program is quiet, if the policy had no opinion.
func (p *pool) likelyToMove(from Location, size uint64) []run {
	runs := p.shortlist(from, true, size)
	plainOrder([...]wire.Purpose{OnDevice: wire.ToHost, OnHost: wire.ToDevice}[from], runs)
	return p.withGraphs(runs, from, size)
}

// withGraphs cuts runs off after size bytes, and makes up for a lack with the graphs' pages.
func (p *pool) withGraphs(runs []run, from Location, size uint64) []run {
	if kept := firstPages(runs, size, from == OnDevice); totalSize(kept) >= size {
		return kept
	}
	return firstPages(append(runs, p.graphRuns(from)...), size, from == OnDevice)
}

// graphRuns lists the graphs' pages at one Location that may move while the program is quiet.
func (p *pool) graphRuns(from Location) []run {
	return runsIn(p.ranges.reserved, at(from), func(s *span) bool {
		return s.kind == liveSpan && (s.staysAt(from) || (from == OnHost && s.paused()))
	})
}

// liveRuns is every candidate, from a walk of the blocks.
func (p *pool) liveRuns(from Location, plainToo bool) (runs []run) {
	if !p.quiet.mayMove() {
		return nil
	}
	for _, a := range p.ranges.arenas {
		if a.evictable || plainToo {
			for _, r := range a.regions {
				runs = r.appendLiveRuns(runs, from)
			}
		}
	}
	return runs
}

func (p *pool) walkIsShort(plainToo bool) bool {
	if few := p.ranges.blocks.count <= fewBlocks; few || plainToo {
		return few
	}
	pages := 0 // no two evictable blocks share one
	for _, a := range p.ranges.evictable {
		for _, r := range a.regions {
			pages += len(r.slots)
		}
	}
	return pages <= fewBlocks
}

// rosters are up to date: that of the evictable blocks, and with plainToo that of the others.
func (p *pool) rosters(plainToo bool) []*roster {
	rosters := p.takeCensus().rosters[:1+bit(plainToo)]
	for i := range rosters {
		if rosters[i] == nil {
			rosters[i] = newRoster(&p.ranges, i == 0, p.advisor.plan.Shortlist)
		}
	}
	return rosters
}
