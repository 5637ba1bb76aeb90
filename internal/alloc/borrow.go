package alloc

// leastLodging is the least free span in which a block lies outside its home. Less than
// that is where the home is growing, and the block would end up between two smaller ones.
const leastLodging = 2 * smallPage

// borrow looks beyond the request's own free memory: in its lodgings, and at what other streams
// freed. It returns nil if anything stands in the way.
func (p *pool) borrow(r *Request, b *binding) *span {
	// A home's own blocks fill a span from below, so from the top this one keeps clear of them.
	for _, a := range b.arena.lodgings {
		if s := a.fitFor(b.lane, max(b.size, leastLodging)); s != nil {
			return p.ranges.carveTop(s, b.size)
		}
	}
	if b.arena.graph != nil || !p.quiet.mayRecord() {
		return nil
	}
	if s := p.behindOthers(r, b.lane, b.arena, b.size); s != nil {
		return p.ranges.carve(s, b.size)
	}
	for _, a := range b.arena.lodgings {
		if s := p.behindOthers(r, b.lane, a, max(b.size, leastLodging)); s != nil {
			return p.ranges.carveTop(s, b.size)
		}
	}
	return nil
}

// behindOthers finds a span that other streams freed, and has the request's stream wait for them on
// the GPU. It calls the driver for those streams alone, where the slow path would poll them all.
func (p *pool) behindOthers(r *Request, own *lane, a *arena, size uint64) *span {
	var best *span
	bestCost := 0
	a.eachIndex(OnDevice, func(x *index) {
		s := x.fit(size)
		if s == nil {
			return
		}
		if cost, ok := s.fence.costTo(own); ok && (best == nil || cost < bestCost || (cost == bestCost && s.size < best.size)) {
			best, bestCost = s, cost
		}
	})
	if best == nil {
		return nil
	}
	for _, m := range best.fence {
		if m.lane == own {
			continue
		}
		if !m.passed() && m.event() == nil {
			p.fences.seal(m.lane)
		}
		if e := m.event(); !m.passed() && (e == nil || p.device.StreamWait(r.Stream, e.handle) != nil) {
			return nil
		}
	}
	return best
}

// costTo ranks what it takes to put own behind a fence: nothing, a wait for old
// work, or a wait for all that is queued now. ok is false if no event can be had.
func (f fence) costTo(own *lane) (cost int, ok bool) {
	for _, m := range f {
		switch {
		case m.lane == own || m.passed():
		case m.event() != nil:
			cost = max(cost, 1)
		case m.lane.lasting && !m.lane.ended:
			cost = 2
		default:
			return 0, false
		}
	}
	return cost, true
}
