package alloc

// fewBlocks is how many live blocks are simply walked. That costs about as much as a shortlist.
const fewBlocks = 128

// A census spares a pool with many blocks a walk of them all for each decision. The pool's lock guards it.
//
// The first question opens it with one walk. From then on the pool notes each block that changes, and the
// next question goes through those notes only. Once there are more notes than blocks it closes, so that
// a pool which has stopped asking pays nothing.
//
// Whatever makes, frees, pins, marks or moves a live block must note it, or else close the census.
type census struct {
	open      bool
	notes     []blockNote
	mostNotes int

	// Each of these is made when it is first needed.
	rosters    [2]*roster // for the evictable arenas, and for the ordinary ones
	bySize     *ranking[*span]
	graphBytes [2]*uint64 // what may leave each Location of the graphs' pages
}

// A blockNote says that the pages from lo to hi must be counted again.
// By the time it is read, its span may have been freed and be another block's.
type blockNote struct {
	span        *span
	asked, born uint64
	arena       *arena
	lo, hi      Ptr
}

func (c *census) close() { *c = census{} }

// note is for a live block.
func (c *census) note(s *span) {
	if c.open {
		c.add(s)
	}
}

// noteFree is for a block that is about to be freed.
func (c *census) noteFree(s *span) {
	if c.open {
		c.addWithNeighbours(s)
	}
}

func (c *census) add(s *span) {
	if len(c.notes) >= c.mostNotes {
		c.close()
		return
	}
	r := s.region
	c.notes = append(c.notes, blockNote{s, s.asked, s.born, r.arena, r.pageDown(s.addr), r.pageUp(s.end())})
}

// addWithNeighbours leaves a way to the pages that the block shares, since its own span will be gone.
func (c *census) addWithNeighbours(s *span) {
	c.add(s)
	lo, hi := s.region.pageDown(s.addr), s.region.pageUp(s.end())
	for n := s.prev; n != nil && n.end() > lo; n = n.prev {
		if n.isBlock() {
			c.note(n)
			break
		}
	}
	for n := s.next; n != nil && n.addr < hi; n = n.next {
		if n.isBlock() {
			c.note(n)
			break
		}
	}
}

// noteMove is for the pages that the mover has claimed, before and after they move.
func (c *census) noteMove(m *mover) {
	for _, s := range m.blocks {
		if s.moving {
			c.note(s)
		}
	}
	for i := range m.transfers {
		c.noteArena(m.transfers[i].region.arena) // a graph's page may have no live block
	}
}

func (c *census) noteArena(a *arena) {
	if a.reserved {
		c.graphBytes = [2]*uint64{}
	}
}

// noteRelease is for a graph whose blocks become ordinary ones.
func (c *census) noteRelease(g *graph) {
	c.graphBytes = [2]*uint64{}
	for i := 0; i < len(g.arenas) && c.open; i++ {
		g.arenas[i].eachBlock(c.note)
	}
}

// takeCensus opens the census, or brings it up to date.
func (p *pool) takeCensus() *census {
	c := &p.census
	for _, n := range c.notes {
		c.noteArena(n.arena)
		if c.bySize == nil {
			continue
		}
		if at := sizeRank(n.asked, n.born); n.span.born == n.born {
			c.bySize.put(at, n.span)
		} else {
			c.bySize.remove(at)
		}
	}
	for _, r := range c.rosters {
		if r != nil {
			r.recount(c.notes)
		}
	}
	c.open, c.notes, c.mostNotes = true, c.notes[:0], max(p.ranges.blocks.count, fewBlocks)
	return c
}

// isBlock is safe to ask of a span that may have been freed, and merged into another, since it was seen.
func (s *span) isBlock() bool { return s.kind == liveSpan && s.born != 0 }

func (a *arena) eachBlock(visit func(*span)) {
	for _, r := range a.regions {
		for s := r.first; s != nil; s = s.next {
			if s.isBlock() {
				visit(s)
			}
		}
	}
}

func sizeRank(asked, born uint64) rank { return rank{asked, ^born} }

// largestBlock is the oldest of the largest, or nil.
func (p *pool) largestBlock() (largest *span) {
	// Ranking costs many walks, so a refusal that comes alone only opens the census.
	asksAgain := p.census.open
	c := p.takeCensus()
	if !asksAgain {
		p.ranges.blocks.each(func(s *span) {
			if largest == nil || s.asked > largest.asked || (s.asked == largest.asked && s.born < largest.born) {
				largest = s
			}
		})
		return largest
	}
	if c.bySize == nil {
		c.bySize = new(ranking[*span])
		p.ranges.blocks.each(func(s *span) { c.bySize.put(sizeRank(s.asked, s.born), s) })
	}
	for s := range c.bySize.highestFirst {
		return s
	}
	return nil
}
